"""What an adapter provides, in its simulator's own steps."""

from typing import NamedTuple, Protocol

import numpy as np

VIDEO_SIZE = 256


class Outcome(NamedTuple):
    reward: float
    terminated: bool
    truncated: bool
    success: bool | None = None


class Simulator(Protocol):
    """An adapter lifts its simulator's time limit when `env.time_limit` replaces it."""

    action_size: int
    discrete: bool
    seconds_per_step: float
    portable: bool  # whether another process can build it from the settings alone
    repeatable: bool  # whether an episode may be played again from its seed and actions
    state_parts: list[str]  # the names of what `state` joins, in order
    notes: list[str]  # how each part of the observation and the action was understood

    def reset(self, seed: int) -> None: ...

    def step(self, action: np.ndarray) -> Outcome:
        """Advance once, with an action in [-1, 1] or an index from 0."""

    def observe(self) -> dict[str, np.ndarray]:
        """The task's own observation, as `state`, `image` or both."""

    def render(self, size: int) -> np.ndarray:
        """A (size, size, 3) uint8 picture."""

    def close(self) -> None: ...


def to_bounds(action: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Map a flat action in [-1, 1] onto a box of any shape."""
    scaled = low + (action.reshape(low.shape) + 1.0) * (0.5 * (high - low))
    return np.minimum(np.maximum(scaled, low), high)
