"""Python's, NumPy's and torch's global random generators, lent to one simulator at a time."""

import random
import sys
from typing import Any

import numpy as np


class GlobalGenerators:
    """Inside `with`, the global generators continue this object's own streams.

    A simulator that draws from them is then repeatable, whatever else draws between its steps.
    """

    def __init__(self, seed: int) -> None:
        self.seed(seed)

    def seed(self, seed: int) -> None:
        self._python: Any = random.Random(seed).getstate()
        self._numpy: Any = np.random.MT19937(seed)
        self._seed = seed
        self._torch: Any = None

    def __enter__(self) -> None:
        self._swap()

    def __exit__(self, *error: object) -> None:
        self._swap()

    def _swap(self) -> None:
        python, numpy = random.getstate(), np.random.get_bit_generator()
        random.setstate(self._python)
        np.random.set_bit_generator(self._numpy)
        self._python, self._numpy = python, numpy
        # A simulator process does not load torch for nothing.
        if generator := getattr(sys.modules.get("torch"), "default_generator", None):
            own, self._torch = self._torch, generator.get_state()
            if own is None:
                generator.manual_seed(self._seed)
            else:
                generator.set_state(own)
