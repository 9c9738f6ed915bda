"""The Python values that captured code has read, and so has fixed for good.

Compiled code and CUDA graphs repeat tensor operations, and run no Python. If such a value changes,
as the step count does, only eager code is still right.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

_SCALARS = (bool, int, float, str, type(None))
_NEVER_WATCHED = ("builtins", "collections", "functools", "numpy", "torch", "worldmodel")
_COUNTERS = ("env_step", "updates")


class UncapturableError(Exception):
    """The function is sound, but must run eagerly."""


class Guards:
    def __init__(self, on_failure: Callable[[str], None]) -> None:
        self.roots: Callable[[], Iterable[object]] = tuple  # the agent, then what it is made of
        self._on_failure, self._have_failed = on_failure, False
        self._reads: dict[tuple[int, str], tuple[dict, str, Any, str]] = {}
        self._may_raise = False

    def hold(self) -> bool:
        for owner, name, value, label in self._reads.values():
            if not _is_same(owner.get(name), value):
                self._fail(f"Captured code reads {label}, which changes. Keep it in a tensor")
                break
        return not self._have_failed

    @contextmanager
    def watching(self, rehearsal: bool = False) -> Iterator[None]:
        """Note what is read. A `rehearsal` is undone, and raises if it must not be compiled."""
        self._may_raise = rehearsal
        earlier = set(self._reads)
        with ExitStack() as self._patches:
            self._watched: set[type] = set()
            for index, root in enumerate(self.roots()):
                if rehearsal and isinstance(root, nn.Module):  # `backward()` would leave gradients
                    for weight in root.parameters(recurse=False):
                        self._patches.callback(setattr, weight, "grad", weight.grad)
                if not index or _is_users(root):
                    self._watch(type(root))
                    buffers = vars(root).get("_buffers", {})  # a module keeps these apart
                    for name, buffer in buffers.items():
                        self._note(buffers, name, buffer, f"{type(root).__name__}.{name}")
            try:
                yield
            finally:
                new = [read for key, read in self._reads.items() if key not in earlier]
                if rehearsal and not self.hold():
                    for owner, name, value, _ in new:
                        if not _is_same(owner.get(name), value):
                            owner[name] = value
        if rehearsal and self._have_failed:
            raise UncapturableError

    def _watch(self, kind: type) -> None:
        if kind in self._watched:
            return
        self._watched.add(kind)
        read: Any = kind.__getattribute__

        def watched_read(instance: Any, name: str) -> Any:
            value = read(instance, name)
            if not name.startswith("__") and name != "training":
                owner = getattr(instance, "__dict__", {})
                if name in owner:
                    self._on_read(owner, name, value, f"{type(instance).__name__}.{name}")
            return value

        with suppress(TypeError):  # a class that is written in C cannot be changed
            self._patches.enter_context(patch.object(kind, "__getattribute__", watched_read))

    def _on_read(self, owner: dict, name: str, value: Any, label: str) -> None:
        if isinstance(value, torch.optim.Optimizer):  # its rate and its first step are Python's
            self._fail(f"Captured code steps {label}, from torch.optim. Use worldmodel's Optimiser")
        elif name in _COUNTERS:
            self._fail(f"Captured code reads {label}, which changes. Pass it as a tensor")
        elif isinstance(value, (*_SCALARS, Tensor)):
            self._note(owner, name, value, label)
        elif isinstance(value, dict | list | tuple):
            items = value.values() if isinstance(value, dict) else value
            if items and all(isinstance(item, _SCALARS) for item in items):
                self._note(owner, name, copy(value), label)
        elif _is_users(value) and hasattr(value, "__dict__") and not isinstance(value, type):
            self._watch(type(value))
        if self._have_failed and self._may_raise:
            raise UncapturableError

    def _note(self, owner: dict, name: str, value: Any, label: str) -> None:
        self._reads.setdefault((id(owner), name), (owner, name, value, label))

    def _fail(self, reason: str) -> None:
        if not self._have_failed:
            self._have_failed = True
            self._on_failure(reason)


def _is_users(value: object) -> bool:
    return type(value).__module__.partition(".")[0] not in _NEVER_WATCHED


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (
        type(one) is type(other) and not isinstance(one, Tensor) and one == other
    )
