"""What an adapter provides, in its simulator's own steps."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from worldmodel.data.images import resize
from worldmodel.errors import UserError

if TYPE_CHECKING:
    from worldmodel.envs.gym_actions import ActionMap
    from worldmodel.envs.gym_observations import ObservationReader

VIDEO_SIZE = 256


class ImageRangeError(UserError):
    """An image's values contradict its declared space, which no new episode would mend."""


class Outcome(NamedTuple):
    reward: float
    terminated: bool
    truncated: bool
    info: Mapping[str, Any] = MappingProxyType({})


class Simulator(Protocol):
    """An adapter lifts its simulator's time limit when `env.time_limit` replaces it."""

    action_size: int
    discrete: bool
    seconds_per_step: float
    portable: bool  # whether another process can build it from the settings alone
    repeatable: bool  # whether an episode may be played again from its seed and actions
    may_terminate: bool
    state_parts: list[str]  # the names of what `state` joins, in order, if they have names
    notes: dict[str, list[str]]  # how the `state`, the `image` and the `action` were understood

    def reset(self, seed: int) -> None: ...

    def step(self, action: np.ndarray) -> Outcome:
        """Advance once, with an action in [-1, 1] or an index from 0."""

    def observe(self) -> dict[str, np.ndarray]:
        """The task's own observation, as `state`, `image` or both."""

    def action_mask(self) -> np.ndarray | None:
        """The choices that are allowed now, if the task says."""

    def draw(self, size: int) -> np.ndarray:
        """A uint8 picture, which is of that size if the simulator can choose."""

    def adapters(self) -> tuple["ObservationReader", "ActionMap"]:
        """How its raw observations and actions become an agent's, for export and outside data."""

    def close(self) -> None: ...


def render(simulator: Simulator, size: int) -> np.ndarray:
    return resize(simulator.draw(size), size)


def in_order(parts: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """The order that an agent has learned, if these are the parts that it has learned from."""
    return list(wanted if sorted(parts) == sorted(wanted) else parts)


def to_bounds(action: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Map a flat action in [-1, 1] onto a box of any shape."""
    scaled = low + (action.reshape(low.shape) + 1.0) * (0.5 * (high - low))
    return np.minimum(np.maximum(scaled, low), high)
