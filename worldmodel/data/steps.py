"""The one step record that environments, replay, episode files and agents share.

    image             uint8 (height, width, channels); present if the task has pixels
    state             float32 (size,); present if the task has a vector observation
    action_mask       bool (choices,), the actions allowed from this step; present if the task says
    action            what led to this step: float32 (size,) in [-1, 1], or an int64 index
    reward            float32, received on the way to this step
    is_first          the episode starts here; action and reward are zero
    is_last           the episode has no further step
    is_terminal       the task ended here, so nothing follows in value; false for a time-out
    is_past_terminal  the simulator was stepped after the task had ended

Every field gains leading axes for time or for a batch.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Steps = dict[str, np.ndarray]

FLAGS = ("is_first", "is_last", "is_terminal", "is_past_terminal")


@dataclass(frozen=True)
class Spaces:
    """What an agent sees and does. `action_size` counts dimensions, or choices if `discrete`."""

    observations: dict[str, tuple[int, ...]]
    action_size: int
    discrete: bool
    masked: bool = False  # whether steps have an `action_mask`

    @property
    def state_size(self) -> int:
        return self.observations.get("state", (0,))[0]

    @property
    def mask_size(self) -> int:
        return self.action_size * self.masked

    def blank_step(self) -> Steps:
        """A step of zeros, with every field's shape and type."""
        step: Steps = {
            key: np.zeros(shape, np.uint8 if key == "image" else np.float32)
            for key, shape in self.observations.items()
        }
        if self.masked:
            step["action_mask"] = np.ones(self.action_size, bool)
        step["action"] = self.blank_action()
        step["reward"] = np.zeros((), np.float32)
        return step | {flag: np.zeros((), bool) for flag in FLAGS}

    def blank_action(self) -> np.ndarray:
        return np.zeros((), np.int64) if self.discrete else np.zeros(self.action_size, np.float32)

    def random_actions(
        self, count: int, rng: np.random.Generator, mask: np.ndarray | None = None
    ) -> np.ndarray:
        if mask is not None:
            return np.where(mask, rng.random(mask.shape), -1).argmax(-1)
        if self.discrete:
            return rng.integers(self.action_size, size=count)
        return rng.uniform(-1, 1, (count, self.action_size)).astype(np.float32)

    def __str__(self) -> str:
        seen = [f"{key} {'x'.join(map(str, shape))}" for key, shape in self.observations.items()]
        kind = "masked " * self.masked + ("discrete" if self.discrete else "continuous")
        return f"{' and '.join(seen)}, {kind} action of size {self.action_size}"


def stack(steps: Sequence[Steps]) -> Steps:
    return {key: np.array([step[key] for step in steps]) for key in steps[0]}


def concatenate(parts: Sequence[Steps]) -> Steps:
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def pad_to_a_power_of_two(steps: Steps) -> Steps:
    """With blank first steps, which no transition leads to."""
    length = len(steps["is_first"])
    missing = 2 ** (length - 1).bit_length() - length
    blank = {key: np.zeros((missing, *part.shape[1:]), part.dtype) for key, part in steps.items()}
    blank["is_first"][:] = True
    return concatenate([steps, blank])


def select(steps: Steps, index: int | slice) -> Steps:
    return {key: value[index] for key, value in steps.items()}


def episode_return(episode: Steps) -> float:
    return float(episode["reward"][~episode["is_past_terminal"]].sum(dtype=np.float64))


def any_allowed(mask: np.ndarray) -> np.ndarray:
    """A mask that allows nothing, as at the end of a game, is taken to allow everything."""
    return mask | ~mask.any(-1, keepdims=True)


def first_allowed(step: Steps, spaces: Spaces) -> np.ndarray:
    """An action that does as little as any, for trying a simulator out."""
    return np.asarray(step["action_mask"].argmax()) if spaces.masked else spaces.blank_action()
