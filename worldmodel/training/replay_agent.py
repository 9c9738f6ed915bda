"""What off-policy agents share: replay, and the schedule on which it is filled and learned from."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from worldmodel.console import say
from worldmodel.data.recorder import CHUNK, Recorder
from worldmodel.data.replay import Replay
from worldmodel.data.steps import Steps
from worldmodel.settings import Settings
from worldmodel.training.agent import Agent, Context, to_tensors

_MAX_SHARE_OF_FREE_GPU_MEMORY = 0.5


class ReplaySettings(Settings):
    capacity: PositiveInt = 1_000_000  # decisions
    max_return: float | None = None
    # Actions are random until either is reached.
    random_episodes: NonNegativeInt = 5
    random_steps: NonNegativeInt = 5_000
    steps_per_update: PositiveFloat = 10


class ReplayAgent(Agent):
    """Its settings have a `replay` group."""

    def __init__(self, settings: Any, context: Context) -> None:
        super().__init__(settings, context)
        self._schedule: ReplaySettings = settings.replay
        lanes, backend = context.env_count, context.backend
        # A short run needs less: a record for each decision, and as many again for resets.
        needed = 2 * context.steps // context.action_repeat + CHUNK * lanes
        capacity = min(self._schedule.capacity, needed)
        self.replay = Replay(context.spaces, capacity, lanes, _replay_device(capacity, context))
        self._recorder = Recorder(
            self.replay, context.spaces, lanes, context.episodes, self._schedule.max_return
        )
        self._sample = self.replay.sample
        if self.replay.device == backend.device:
            self._sample = backend.capture(self.replay.sample)
        self._rng = np.random.default_rng(context.seed)
        self.updates = 0

    @abstractmethod
    def track(self, steps: dict[str, Tensor]) -> None:
        """Take steps that have entered replay into the running statistics."""

    @property
    def is_prefilling(self) -> bool:
        return (
            self._recorder.episodes < self._schedule.random_episodes
            and self.env_step < self._schedule.random_steps
        )

    def random_actions(self, count: int) -> np.ndarray:
        return self.context.spaces.random_actions(count, self._rng)

    def observe(self, step: Steps) -> None:
        for chunk in self._recorder.add(step):
            self.track(to_tensors(chunk, self.context.backend.device))

    def next_batch(self, batch: int, length: int) -> dict[str, Tensor] | None:
        """Sequences for an update, if one is due. The random steps earn their updates too."""
        due = self.env_step / self._schedule.steps_per_update >= self.updates + 1
        if not due or self.is_prefilling or not len(self.replay):
            return None
        self.updates += 1
        return self._sample(batch, length)


def _replay_device(capacity: int, context: Context) -> torch.device:
    device = context.backend.device
    if device.type == "cuda":
        size = capacity * sum(field.nbytes for field in context.spaces.blank_step().values())
        if size > _MAX_SHARE_OF_FREE_GPU_MEMORY * torch.cuda.mem_get_info(device)[0]:
            say(f"Replay ({size / 2**30:.1f} GiB) stays in host memory, to leave room on the GPU.")
            return torch.device("cpu")
    return device
