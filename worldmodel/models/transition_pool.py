"""The transitions of the last few model updates, for SAC to draw minibatches from."""

import torch

from worldmodel.models.sac import Transitions


class TransitionPool:
    """One model batch is a few sequences of near-identical neighbours. Mixing several batches
    gives varied minibatches without encoding anything twice. All changes are in place, so that
    a CUDA graph can capture them.
    """

    def __init__(self, batches: int) -> None:
        self._batches = batches
        self._rows: Transitions | None = None

    def add(self, *groups: Transitions) -> None:
        """Replace the oldest batch. Every batch must have the same number of rows."""
        batch = Transitions(*(torch.cat(parts) for parts in zip(*groups, strict=True)))
        if self._rows is None:
            self._rows = Transitions(*(torch.cat([part] * self._batches) for part in batch))
            self._oldest = torch.arange(len(batch.valid), device=batch.valid.device)
        for kept, part in zip(self._rows, batch, strict=True):
            kept.index_copy_(0, self._oldest, part)
        self._oldest.add_(len(batch.valid)).remainder_(len(self._rows.valid))

    def sample(self, count: int) -> Transitions:
        assert self._rows is not None, "nothing has been added"
        picks = torch.randint(len(self._rows.valid), (count,), device=self._oldest.device)
        return Transitions(*(part.index_select(0, picks) for part in self._rows))
