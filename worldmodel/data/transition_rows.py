"""Arrays with a row for each transition, as in D4RL and most logs, realigned as the step record."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

Arrays = Mapping[str, Any]  # of NumPy arrays or HDF5 data sets

# A file is read in pieces, so that memory stays near the size of the data.
_BYTES_PER_PIECE = 2**25
_NAMES = {
    "observation": ("observations", "observation", "obs", "states", "state"),
    "action": ("actions", "action"),
    "reward": ("rewards", "reward"),
    "terminal": ("terminals", "terminal", "terminated", "terminations", "is_terminal"),
    "timeout": ("timeouts", "timeout", "truncated", "truncations", "is_last"),
    "done": ("dones", "done", "is_done"),
    "start": ("episode_starts", "is_first"),
    "discount": ("discounts", "discount"),
    "episode": ("episode", "episode_id", "episode_ids", "episode_index", "traj_id"),
}
_FIELDS = {name: field for field, names in _NAMES.items() for name in names}


def has_transition_rows(file: Arrays) -> bool:
    return "actions" in file or any(key.startswith("next_") for key in file)


def as_steps(file: Arrays) -> Iterator[dict[str, np.ndarray]]:
    """In pieces. An episode that is cut between two ends as a time-out. A fault is a ValueError."""
    columns, following = _columns(file)
    length = len(columns["action"])
    for key in set(columns) - set(_NAMES) | ({"observation"} & set(columns)):
        if key not in following and len(columns[key]) == length + 1:  # one episode, with its end
            columns[key], following[key] = columns[key][:-1], columns[key][1:]
    for key, values in [*columns.items(), *following.items()]:
        if len(values) != length:
            raise ValueError(f"{key} has {len(values):,} rows, but there are {length:,} actions")
    row_bytes = sum(values[:1].nbytes for values in columns.values())
    size = max(1000, _BYTES_PER_PIECE // max(1, row_bytes))
    for start in range(0, length, size):
        rows = slice(start, start + size)
        yield _realign(
            *({key: values[rows] for key, values in part.items()} for part in (columns, following))
        )


def _columns(file: Arrays) -> tuple[dict[str, Any], dict[str, Any]]:
    """By our names: the arrays, and those that hold the next observation."""
    columns: dict[str, Any] = {}
    following: dict[str, Any] = {}
    for key in file:
        if not getattr(values := file[key], "ndim", 0):  # a scalar, or a group such as infos/
            continue
        name = key.removeprefix("next_")
        (columns if name == key else following)[_FIELDS.get(name, name)] = values
    for field in ("action", "reward"):
        if field not in columns:
            raise ValueError(f"it has no {' or '.join(_NAMES[field])}")
    return columns, {
        key: values
        for key, values in following.items()
        if key in columns and (key == "observation" or key not in _NAMES)
    }


def _realign(
    columns: dict[str, np.ndarray], following: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    length = len(columns["action"])
    has_terminals = "terminal" in columns
    terminal, timeout, done, start = (
        columns.pop(name, np.zeros(length)).reshape(length) != 0
        for name in ("terminal", "timeout", "done", "start")
    )
    discount = columns.pop("discount", None)
    if not has_terminals:
        terminal = done & ~timeout if discount is None else discount.reshape(length) == 0
    episode = columns.pop("episode", np.zeros(length)).reshape(length)
    ends = terminal | timeout | done | np.roll(start, -1) | (episode != np.roll(episode, -1))
    for key, values in following.items():  # a jump shows an end that no flag marks
        # As replay will hold them, since the two may have been saved in different precisions.
        jumps = values[:-1].astype(np.float32) != columns[key][1:].astype(np.float32)
        ends[:-1] |= jumps.reshape(length - 1, values[0].size).any(1)
    ends[-1] = True

    # Each episode gains a row, for the observation after its last action.
    here = np.arange(length) + np.cumsum(ends) - ends
    total = length + int(ends.sum())
    steps = {}
    for key, values in (columns | {"is_terminal": terminal, "is_last": ends}).items():
        steps[key] = np.zeros((total, *values.shape[1:]), values.dtype)
        if key in ("action", "reward", "is_terminal", "is_last"):
            steps[key][here + 1] = values
        else:
            steps[key][here] = values
            steps[key][here[ends] + 1] = following.get(key, values)[ends]
    steps["is_first"] = np.roll(steps.pop("is_last"), 1)
    if not following:
        # What follows a termination has no value, so its own observation can stand in for it.
        # A time-out must be bootstrapped, so its last transition is dropped.
        known = np.ones(total, bool)
        known[here[ends & ~terminal] + 1] = False
        steps = {key: values[known] for key, values in steps.items()}
    if (seen := steps.pop("observation", None)) is not None:
        steps["image" if seen.dtype == np.uint8 and seen.ndim > 2 else "state"] = seen
    return steps
