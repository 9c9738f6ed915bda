"""An off-policy agent's replay, with the schedule on which it is filled and learned from."""

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from worldmodel.console import say
from worldmodel.data.recorder import CHUNK, Recorder
from worldmodel.data.replay import Replay
from worldmodel.data.steps import Steps
from worldmodel.settings import Settings
from worldmodel.training.agent import Context

_MAX_SHARE_OF_FREE_GPU_MEMORY = 0.5


class ReplaySettings(Settings):
    capacity: PositiveInt = 1_000_000  # decisions
    max_return: float | None = None
    # Actions are random until either is reached.
    random_episodes: NonNegativeInt = 5
    random_steps: NonNegativeInt = 5_000
    steps_per_update: PositiveFloat = 10


class Memory:
    def __init__(self, settings: ReplaySettings, context: Context) -> None:
        self._settings, self._spaces = settings, context.spaces
        lanes, backend = context.env_count, context.backend
        # A short run needs less: a record for each decision, and as many again for resets.
        capacity = min(
            settings.capacity, 2 * context.steps // context.action_repeat + CHUNK * lanes
        )
        self.replay = Replay(context.spaces, capacity, lanes, _replay_device(capacity, context))
        self._recorder = Recorder(self.replay, lanes, context.episode_folder, settings.max_return)
        self._sample = self.replay.sample
        if self.replay.device == backend.device:
            self._sample = backend.capture(self.replay.sample)
        self._rng = np.random.default_rng(context.seed)
        self.env_step = 0
        self.updates = 0

    @property
    def is_prefilling(self) -> bool:
        return (
            self._recorder.episodes < self._settings.random_episodes
            and self.env_step < self._settings.random_steps
        )

    def random_actions(self, count: int) -> np.ndarray:
        return self._spaces.random_actions(count, self._rng)

    def add(self, step: Steps, env_step: int) -> list[Steps]:
        """Returns the chunks of steps that entered replay."""
        self.env_step = env_step
        return self._recorder.add(step)

    def next_batch(self, batch: int, length: int) -> dict[str, Tensor] | None:
        """Sequences for an update, if one is due. The random steps earn their updates too."""
        due = self.env_step / self._settings.steps_per_update >= self.updates + 1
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
