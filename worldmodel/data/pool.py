"""The rows of the last few batches."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor


class Pool[Rows: tuple[Tensor, ...]]:
    """One model batch is a few sequences of near-identical neighbours. Mixing several batches
    gives varied minibatches without encoding anything twice.
    """

    def __init__(self, make: Callable[[Iterable[Tensor]], Rows], batches: int) -> None:
        self._make, self._batches = make, batches
        self._fields: list[Tensor] = []
        self._oldest = 0  # which batch

    def add(self, *groups: Rows) -> bool:
        """Replace the oldest batch. One of another size replaces them all, and returns True."""
        batch = [torch.cat(parts) for parts in zip(*groups, strict=True)]
        size = len(batch[0])
        is_new = not self._fields or len(self._fields[0]) != size * self._batches
        if is_new:
            self._fields = [torch.cat([part] * self._batches) for part in batch]
        start = self._oldest % self._batches * size
        for kept, part in zip(self._fields, batch, strict=True):
            kept[start : start + size] = part
        self._oldest = (self._oldest + 1) % self._batches
        return is_new

    def sample(self, count: int) -> Rows:
        first = self._fields[0]
        picks = torch.randint(len(first), (count,), device=first.device)
        return self._make(field.index_select(0, picks) for field in self._fields)

    def state_dict(self) -> list[Any]:
        return [self._oldest, *self._fields] if self._fields else []

    def load_state_dict(self, state: list[Any]) -> None:
        if state:
            self._oldest, *self._fields = state
