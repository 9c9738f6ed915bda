"""The transitions of the last few model updates, for SAC to draw minibatches from."""

import torch
from torch import Tensor

from worldmodel.models.sac import Transitions


class TransitionPool:
    """One model batch is a few sequences of near-identical neighbours. Mixing several batches
    gives varied minibatches without encoding anything twice.
    """

    def __init__(self, batches: int) -> None:
        self._batches = batches
        self._rows: Transitions | None = None
        self._oldest = torch.arange(0)  # the rows of the oldest batch

    def add(self, *groups: Transitions) -> None:
        """Replace the oldest batch. A batch of another size replaces them all."""
        batch = Transitions(*(torch.cat(parts) for parts in zip(*groups, strict=True)))
        size = len(batch.valid)
        if self._rows is None or (len(self._oldest), len(self._rows.valid)) != (
            size,
            size * self._batches,
        ):
            self._rows = Transitions(*(torch.cat([part] * self._batches) for part in batch))
            self._oldest = torch.arange(size, device=batch.valid.device)
        for kept, part in zip(self._rows, batch, strict=True):
            kept.index_copy_(0, self._oldest, part)
        self._oldest.add_(size).remainder_(len(self._rows.valid))

    def sample(self, count: int) -> Transitions:
        assert self._rows is not None, "nothing has been added"
        picks = torch.randint(len(self._rows.valid), (count,), device=self._oldest.device)
        return Transitions(*(part.index_select(0, picks) for part in self._rows))

    def state_dict(self) -> list[Tensor]:
        return [] if self._rows is None else [self._oldest, *self._rows]

    def load_state_dict(self, state: list[Tensor]) -> None:
        if state:
            self._oldest, self._rows = state[0], Transitions(*state[1:])
