"""What off-policy agents share: replay, and the schedule on which it is filled and learned from."""

from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from worldmodel.data.recorder import CHUNK, Recorder
from worldmodel.data.replay import Replay
from worldmodel.data.steps import Steps
from worldmodel.data.storage import Storage
from worldmodel.settings.learning import ReplaySettings
from worldmodel.training.agent import Agent, Context, to_tensors

# After this many rewards, a task shows the way by itself, and aids to exploring stop.
FIRST_REWARDS = 50


class ReplayAgent(Agent):
    """Its settings have a `replay` group. Nothing overwrites the steps of a dataset."""

    learns_from_files = True

    def __init__(self, settings: Any, context: Context) -> None:
        super().__init__(settings, context)
        self._schedule: ReplaySettings = settings.replay
        env_count, backend = context.env_count, context.backend
        capacities = _capacities(self._schedule.capacity, context)
        size = sum(capacities) * sum(part.nbytes for part in context.spaces.blank_step().values())
        near = context.episodes.path if context.episodes else Path("episodes")
        storage = Storage.choose(size, backend.device, near)
        # A data set's order means nothing.
        recency = [self._schedule.recency] * env_count + [0.0] * bool(context.dataset)
        self.replay = Replay(
            context.spaces, capacities, storage, recency, self._schedule.near_resets
        )
        self.notes.append(
            f"Replay holds {sum(capacities):,} steps: {size / 2**20:,.0f} MiB {storage}"
        )
        self._recorder = Recorder(
            self.replay, context.spaces, env_count, context.episodes, self._schedule.max_return
        )
        self._sample = self.sampler(self.replay.sample)
        self._rng = np.random.default_rng(context.seed)
        self._noise: np.ndarray | None = None
        self._positive_rewards = 0
        self.updates = 0
        self.env_step_tensor = torch.zeros((), device=backend.device)  # for captured code to read
        self.has_terminated = False  # whether any step in replay so far has ended its task
        self.has_terminated_tensor = torch.tensor(False, device=backend.device)
        self._paid_steps = 0.0  # those that have had their share of updates

    @abstractmethod
    def track(self, steps: dict[str, Tensor]) -> None:
        """Take steps that have entered replay into the running statistics."""

    @property
    def is_prefilling(self) -> bool:
        return (
            self.context.dataset is None
            and self._recorder.episodes < self._schedule.random_episodes
            and self.env_step < self._schedule.random_steps
        )

    def random_actions(self, count: int, mask: np.ndarray | None = None) -> np.ndarray:
        return self.context.spaces.random_actions(count, self._rng, mask)

    def held_noise(self, step: Steps, explore: bool, hold: float) -> Tensor | None:
        """Standard normal noise for each action, kept from the last decision with chance `hold`.

        Pushing one way for a while reaches states that fresh noise never does. But it hides quick
        movements and tips runners over, so noise is only kept until the task has begun to pay.
        """
        if not (explore and hold):
            return None
        shape = (len(step["is_first"]), self.context.spaces.action_size)
        fresh = self._rng.standard_normal(shape, np.float32)
        if self._noise is not None and self._noise.shape == shape:
            is_kept = (self._rng.random(shape[0]) < hold) & ~step["is_first"]
            is_kept &= self._positive_rewards < FIRST_REWARDS
            fresh[is_kept] = self._noise[is_kept]
        self._noise = fresh
        return torch.from_numpy(fresh)

    def unless_prefilling(
        self, action: Tensor, step: Steps, explore: bool, noise: Tensor | None = None
    ) -> np.ndarray:
        """The policy's actions or, until replay has enough to learn from, uniformly random ones."""
        if not (explore and self.is_prefilling):
            return action.cpu().numpy()
        if noise is None:
            return self.random_actions(len(action), step.get("action_mask"))
        if self.context.spaces.discrete:
            return np.where(step.get("action_mask", True), noise.numpy(), -np.inf).argmax(-1)
        return torch.erf(noise / 2**0.5).numpy()

    def start(self) -> None:
        self._load_dataset(is_new=True)

    def observe(self, step: Steps) -> None:
        self._track(self._recorder.add(step))

    def end_episodes(self, mask: np.ndarray) -> None:
        self._track(self._recorder.close(mask))

    def claim_update(self) -> bool:
        """Whether one is due, which then counts as made. The random steps earn updates too."""
        paid_steps = self._paid_steps + self._schedule.steps_per_update
        if paid_steps > self.env_step or self.is_prefilling or not len(self.replay):
            return False
        self._paid_steps = paid_steps
        self.updates += 1
        self.env_step_tensor.fill_(self.env_step)
        return True

    def sampler(self, sample: Callable) -> Callable:
        """A function that reads replay, as a graph if replay is on the device."""
        backend = self.context.backend
        return backend.graph(sample) if self.replay.device == backend.device else sample

    def next_batch(self, batch: int, length: int) -> dict[str, Tensor] | None:
        """Sequences for an update, if one is due."""
        return self._sample(batch, length) if self.claim_update() else None

    def state_dict(self) -> dict[str, Any]:
        return {
            "recorder": self._recorder.state_dict(),
            "random": self._rng.bit_generator.state,
            "noise": self._noise,
            "positive_rewards": self._positive_rewards,
            "has_terminated": self.has_terminated,
            "updates": self.updates,
            "paid_steps": self._paid_steps,
            "dataset_steps": self.context.dataset.steps if self.context.dataset else 0,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._recorder.load_state_dict(state["recorder"])
        self._rng.bit_generator.state = state["random"]
        self._noise = state.get("noise")  # format 1 lacks these three
        self._positive_rewards = state.get("positive_rewards", 0)
        self._note_termination(state.get("has_terminated", False))
        self.updates, self._paid_steps = state["updates"], state["paid_steps"]
        self._load_dataset(is_new=state["dataset_steps"] != self.state_dict()["dataset_steps"])

    def _load_dataset(self, is_new: bool) -> None:
        for steps in self.context.dataset or ():
            self.replay.append(self.context.env_count, steps)
            self._track([steps] if is_new else [])

    def _track(self, chunks: list[Steps]) -> None:
        for chunk in chunks:
            self.track(to_tensors(chunk, self.context.backend.device))
            self._positive_rewards += int((chunk["reward"] > 0).sum())
            self._note_termination(chunk["is_terminal"].any())

    def _note_termination(self, terminated: bool | np.bool_) -> None:
        if terminated and not self.has_terminated:
            self.has_terminated = True
            self.has_terminated_tensor.fill_(True)


def _capacities(capacity: int, context: Context) -> list[int]:
    env_count = context.env_count
    # A short run needs less: a record for each decision, and at most as many again for resets.
    needed = 2 * context.steps // context.min_steps_per_decision + CHUNK * env_count
    collected = [max(2, min(capacity, needed) // env_count) for _ in range(env_count)]
    return collected + ([context.dataset.steps] if context.dataset else [])
