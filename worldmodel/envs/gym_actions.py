"""Gymnasium actions, from an agent's index or its numbers in [-1, 1]."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from worldmodel.envs.simulator import to_bounds
from worldmodel.errors import UserError
from worldmodel.settings.schema import Origin

MAX_COMBINATIONS = 256


class ActionMap(NamedTuple):
    size: int
    discrete: bool
    to_native: Callable[[np.ndarray], Any]
    from_native: Callable[[np.ndarray], np.ndarray]  # for a batch
    note: str
    # Where the action is not discrete: the bounds that [-1, 1] is stretched to, and whether the
    # result is then rounded down to a whole number.
    bounds: tuple[np.ndarray, np.ndarray, bool] | None = None


def map_actions(space: spaces.Space) -> ActionMap:
    if isinstance(space, spaces.Discrete):
        start, count = int(space.start), int(space.n)
        return ActionMap(
            count,
            True,
            lambda action: int(action) + start,
            lambda native: native - start,
            f"one of {count}",
        )
    if isinstance(space, spaces.MultiDiscrete):
        return _whole_numbers(space.start, space.nvec, space.dtype)
    if isinstance(space, spaces.MultiBinary):
        return _whole_numbers(np.zeros(space.shape, int), np.full(space.shape, 2), space.dtype)
    if not isinstance(space, spaces.Box):
        raise UserError(
            f"The actions are {space}. Wrap them into a Discrete, MultiDiscrete or Box."
        )
    low, high = space.low, space.high
    # The largest float is a common way to write "no bound".
    if not space.is_bounded() or max(np.abs(low).max(), np.abs(high).max()) > 1e30:
        raise UserError(
            f"The environment has unbounded actions: {space}. Give its action_space the finite "
            "bounds that an agent should explore, if need be in a gymnasium.ActionWrapper."
        )
    if not np.issubdtype(low.dtype, np.floating):
        return _whole_numbers(low, high.astype(np.int64) - low + 1, space.dtype)
    return ActionMap(
        low.size,
        False,
        lambda action: np.asarray(to_bounds(action, low, high), space.dtype),
        lambda native: _from_bounds(native, low, high),
        f"{low.size} in [-1, 1], rescaled to the bounds",
        (low, high, False),
    )


def check_units(actions: ActionMap, origin: Origin) -> None:
    """An agent's [-1, 1] is stretched to the task's bounds, unless it learned the task's own."""
    if origin.raw_actions and actions.bounds:
        low, high, _ = actions.bounds
        if (low != -1).any() or (high != 1).any():
            raise UserError(
                "The agent learned from actions in the task's own units, without knowing that "
                f"their bounds are {low} to {high}. Train again with env=TASK."
            )


def _whole_numbers(start: np.ndarray, counts: np.ndarray, dtype: Any) -> ActionMap:
    """A choice among all combinations while they are few; otherwise a number for each entry."""
    sizes = counts.ravel().tolist()
    combinations = math.prod(sizes)

    def from_index(action: np.ndarray) -> np.ndarray:
        return (start + np.reshape(np.unravel_index(action, sizes), counts.shape)).astype(dtype)

    def from_numbers(action: np.ndarray) -> np.ndarray:
        bins = np.floor((action.reshape(counts.shape) + 1) / 2 * counts)
        return (start + bins.clip(0, counts - 1)).astype(dtype)

    def to_index(native: np.ndarray) -> np.ndarray:
        offsets = (native.reshape(len(native), -1) - start.ravel()).astype(np.int64)
        return np.ravel_multi_index(tuple(offsets.T), sizes)

    if combinations <= MAX_COMBINATIONS:
        return ActionMap(
            combinations, True, from_index, to_index, f"one of {combinations} combinations"
        )
    note = f"{len(sizes)} in [-1, 1], each cut into equal bins"
    end = start + counts
    return ActionMap(
        len(sizes),
        False,
        from_numbers,
        lambda native: _from_bounds(native + 0.5, start, end),
        note,
        (start, end, True),
    )


def _from_bounds(native: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Clipped, as a task clips what it is sent."""
    if native[:1].size != low.size:
        raise ValueError(f"an action has the shape {native.shape[1:]}, where {low.shape} is needed")
    width = np.where(high > low, high - low, 1).ravel()
    return (
        (2 * (native.reshape(len(native), -1) - low.ravel()) / width - 1)
        .clip(-1, 1)
        .astype(np.float32)
    )
