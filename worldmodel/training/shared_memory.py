"""Parameters, Adam's state and counters in memory that several workers have mapped."""

import fcntl
import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from worldmodel.backend.optimiser import Optimiser
from worldmodel.data.packing import Packing
from worldmodel.training.agent import Agent


class SharedMemory:
    """One file. Workers that ask for the same things in the same order get the same memory.

    Worker 0 leads: it makes the room and fills in the values, before any other asks.
    """

    def __init__(self, descriptor: int, worker: int) -> None:
        self.leads = worker == 0
        self._descriptor, self._used = descriptor, 0

    def tensors(self, values: list[Tensor]) -> list[Tensor]:
        packing = Packing(values)
        shared = packing.views(torch.frombuffer(self._map(packing.size), dtype=torch.uint8))
        if self.leads:
            copy(shared, values)
        return shared

    def integers(self, count: int) -> Any:
        return memoryview(self._map(8 * count)).cast("q")[:count]

    @contextmanager
    def lock(self) -> Iterator[None]:
        """The system lets go of it if its holder dies."""
        fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)

    def _map(self, size: int) -> mmap.mmap:
        start = self._used
        self._used += (size // mmap.ALLOCATIONGRANULARITY + 1) * mmap.ALLOCATIONGRANULARITY
        if self.leads:
            os.pwrite(self._descriptor, bytes(self._used - start), start)
        return mmap.mmap(self._descriptor, self._used - start, offset=start)


class SharedOptimiser(Optimiser):
    """Applies this worker's gradient to the shared parameters, and pulls them back.

    Running statistics are the leader's, which it passes on at each of its steps.
    """

    def __init__(self, own: Optimiser, agent: Agent, memory: SharedMemory) -> None:
        vars(self).update(vars(own))
        self._lock = memory.lock if agent.locks else nullcontext
        self.weights, self.means, self.squares, (self.steps,) = map(
            memory.tensors, (own.weights, own.means, own.squares, [own.steps])
        )
        self.learning_rate = own.learning_rate.cpu()
        own_buffers = list(agent.components.buffers())
        buffers = memory.tensors(own_buffers)
        to, source = (buffers, own_buffers) if memory.leads else (own_buffers, buffers)
        self._to, self._from = [*own.weights, *to], [*self.weights, *source]
        copy(self._to, self._from)

    def step(self, gradients: Sequence[Tensor]) -> None:
        with self._lock():
            super().step(gradients)
            copy(self._to, self._from)


def copy(to: list[Tensor], source: list[Tensor]) -> None:
    for target, value in zip(to, source, strict=True):
        target.copy_(value)
