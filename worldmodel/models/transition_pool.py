"""The transitions of the last few model updates, for SAC to draw minibatches from."""

from typing import Any

import torch

from worldmodel.models.sac import Transitions


class TransitionPool:
    """One model batch is a few sequences of near-identical neighbours. Mixing several batches
    gives varied minibatches without encoding anything twice.
    """

    def __init__(self, batches: int) -> None:
        self._batches = batches
        self._rows: Transitions | None = None
        self._oldest = 0  # which batch

    def add(self, *groups: Transitions) -> None:
        """Replace the oldest batch. A batch of another size replaces them all."""
        batch = Transitions(*(torch.cat(parts) for parts in zip(*groups, strict=True)))
        size = len(batch.valid)
        if self._rows is None or len(self._rows.valid) != size * self._batches:
            self._rows = Transitions(*(torch.cat([part] * self._batches) for part in batch))
        start = self._oldest % self._batches * size
        for kept, part in zip(self._rows, batch, strict=True):
            kept[start : start + size] = part
        self._oldest = (self._oldest + 1) % self._batches

    def sample(self, count: int) -> Transitions:
        assert self._rows is not None, "nothing has been added"
        picks = torch.randint(len(self._rows.valid), (count,), device=self._rows.valid.device)
        return Transitions(*(part.index_select(0, picks) for part in self._rows))

    def state_dict(self) -> list[Any]:
        return [] if self._rows is None else [self._oldest, *self._rows]

    def load_state_dict(self, state: list[Any]) -> None:
        if state:
            self._oldest, self._rows = state[0], Transitions(*state[1:])
