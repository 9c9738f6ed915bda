"""The Python values that captured code has read, and so has fixed for good.

Compiled code and CUDA graphs repeat tensor operations, and run no Python. If such a value changes,
as the step count does, only eager code is still right.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

from worldmodel.models.freezing import is_plain_layer

_SCALARS = (bool, int, float, str, type(None), np.generic)
_NEVER_WATCHED = ("builtins", "collections", "functools", "numpy", "torch", "worldmodel")
_COUNTERS = ("env_step", "updates")
# torch's own bookkeeping, and `training`, which is always the same for one captured function.
_MODULE_INTERNALS = frozenset(vars(nn.Module()))
_MAX_ITEMS = 256  # of a container that is compared at every call


class _Read(NamedTuple):
    owner: Any
    name: str
    value: Any
    summary: Any

    def has_changed(self) -> bool:
        return _summary(getattr(self.owner, self.name, None)) != self.summary


class UncapturableError(Exception):
    """The function is sound, but must run eagerly."""


class Guards:
    def __init__(self, on_failure: Callable[[str], None]) -> None:
        self.roots: Callable[[], Iterable[object]] = tuple  # the agent, then what it is made of
        self._on_failure, self._have_failed = on_failure, False
        self._reads: dict[tuple[int, str], _Read] = {}
        self._is_rehearsal = self._is_comparing = False

    def hold(self) -> bool:
        if self._reads and not self._have_failed:
            self._is_comparing = True
            changed = next((read for read in self._reads.values() if read.has_changed()), None)
            self._is_comparing = False
            if changed:
                self._fail(changed.owner, changed.name, "which changes. Keep it in a tensor")
        return not self._have_failed

    @contextmanager
    def watching(self, rehearsal: bool = False) -> Iterator[None]:
        """Note what is read. A `rehearsal` is undone, and raises if it must not be compiled."""
        self._is_rehearsal, earlier = rehearsal, set(self._reads)
        try:
            with ExitStack() as self._patches:
                self._watched: set[type] = set()
                for index, root in enumerate(self.roots()):
                    if isinstance(root, nn.Module):
                        self._watch_module(root)
                    elif not index or _is_users(root):
                        self._watch(type(root))
                yield
        finally:
            for key in self._reads.keys() - earlier if rehearsal else ():
                if (read := self._reads[key]).has_changed():
                    self._fail(read.owner, read.name, "which changes. Keep it in a tensor")
                    setattr(read.owner, read.name, read.value)
        if rehearsal and self._have_failed:
            raise UncapturableError

    def _watch_module(self, module: nn.Module) -> None:
        for weight in module.parameters(recurse=False) if self._is_rehearsal else ():
            self._patches.callback(setattr, weight, "grad", weight.grad)  # `backward()` sets it
        if not is_plain_layer(module):
            for name, buffer in module.named_buffers(recurse=False):
                self._note(module, name, buffer)
            self._watch(type(module))

    def _watch(self, kind: type) -> None:
        if kind in self._watched:
            return
        self._watched.add(kind)
        read: Any = kind.__getattribute__

        def watched_read(instance: Any, name: str) -> Any:
            value = read(instance, name)
            if not (self._is_comparing or name.startswith("__") or name in _MODULE_INTERNALS):
                self._on_read(instance, name, value)
            return value

        with suppress(TypeError):  # a class that is written in C cannot be changed
            self._patches.enter_context(patch.object(kind, "__getattribute__", watched_read))

    def _on_read(self, owner: Any, name: str, value: Any) -> None:
        if isinstance(value, torch.optim.Optimizer):  # its rate and its first step are Python's
            self._fail(owner, name, "from torch.optim. Use worldmodel's Optimiser")
        elif name in _COUNTERS:
            self._fail(owner, name, "which changes. Pass it as a tensor")
        elif hasattr(getattr(type(owner), name, None), "__get__"):
            pass  # a method or a property, whose own reads are seen
        elif _summary(value) is not ...:
            self._note(owner, name, value)
        elif _is_users(value) and hasattr(value, "__dict__") and not isinstance(value, type):
            self._watch(type(value))
        if self._have_failed and self._is_rehearsal:
            raise UncapturableError

    def _note(self, owner: Any, name: str, value: Any) -> None:
        if (key := (id(owner), name)) not in self._reads:
            kept = value if isinstance(value, Tensor) else copy(value)
            self._reads[key] = _Read(owner, name, kept, _summary(value))

    def _fail(self, owner: Any, name: str, why: str) -> None:
        if not self._have_failed:
            self._have_failed = True
            self._on_failure(f"Captured code reads {type(owner).__name__}.{name}, {why}")


def _is_users(value: object) -> bool:
    return type(value).__module__.partition(".")[0] not in _NEVER_WATCHED


def _summary(value: Any) -> Any:
    """Equal summaries trace alike. It is `...` for what is not plain data."""
    if isinstance(value, _SCALARS):
        return value if value == value else "NaN"
    if isinstance(value, Tensor):  # whose contents may change freely
        return id(value)
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, dict | list | tuple) and len(value) <= _MAX_ITEMS:
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [(key, _summary(item)) for key, item in items]
    return ...
