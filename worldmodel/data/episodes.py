"""Episode files: compressed .npz, each holding the step record along time.

Besides our own, this reads DreamerV2's, and any that leave out what can be worked out.
"""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile

from worldmodel.data.images import channels_last, resize
from worldmodel.data.steps import FLAGS, Spaces, Steps
from worldmodel.errors import UserError, check_format
from worldmodel.files import atomic

EPISODE_FORMAT = 1
MAX_UNPACKED_BYTES = 8 * 2**30
_OTHER_LAYOUT = {"done", "dones", "terminals", "terminated", "truncated", "timeouts"}
_NOT_STATE = {"format", "image", "action", "reward", "discount", "logprob", "physics", *FLAGS}


def write_steps(path: Path, steps: Steps) -> None:
    arrays: dict[str, Any] = {"format": EPISODE_FORMAT, **steps}
    with atomic(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, **arrays)


@contextmanager
def open_episodes(path: Path) -> Iterator[NpzFile]:
    """Whatever is wrong with the file, found here or by the caller, names it."""
    try:
        with path.open("rb") as stream, NpzFile(stream, allow_pickle=False) as file:
            assert file.zip is not None
            if sum(member.file_size for member in file.zip.infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError("it unpacks to over 8 GiB. Split it")
            if "format" in file:
                check_format(file["format"].item(), EPISODE_FORMAT, path)
            yield file
    except KeyError as error:
        raise UserError(f"Cannot use {path}: {error.args[0]}.") from None
    except (OSError, EOFError, ValueError, TypeError, MemoryError, BadZipFile, zlib.error) as error:
        raise UserError(f"Cannot use {path}: {error}.") from None


def read_own_steps(path: Path, spaces: Spaces) -> Steps:
    """Exactly as written, so a piece of a long episode goes on from the piece before."""
    with open_episodes(path) as file:
        return {key: file[key] for key in spaces.blank_step()}


def read_steps(path: Path, spaces: Spaces, parts: Sequence[str]) -> Steps:
    """Checked, and completed. `parts` names the arrays that make up the state, in order."""
    with open_episodes(path) as file:
        if other := [key for key in file if key in _OTHER_LAYOUT or key.startswith("next_")]:
            raise ValueError(
                f"{other[0]} suggests a row per transition. Give each row an observation with the "
                "action and reward that led to it, and mark the ends with is_terminal and is_last"
            )
        reward = file["reward"].astype(np.float32)
        length = len(reward)
        steps = {
            "reward": reward,
            "action": _actions(file["action"], spaces),
            **_flags(file, length),
        }
        if "image" in spaces.observations:
            steps["image"] = read_images(file, spaces.observations["image"][0])
        if "state" in spaces.observations:
            steps["state"] = read_state(file, parts)
        blank = spaces.blank_step()
        steps = {key: _fit(key, steps[key], length, like) for key, like in blank.items()}
        first = steps["is_first"]
        first[0] = True
        steps["is_last"] = np.roll(first, -1)
        steps["reward"][first] = steps["action"][first] = 0
        _check_values(steps, spaces)
        return steps


def read_images(file: NpzFile, size: int) -> np.ndarray:
    images = file["image"]
    if images.dtype != np.uint8 or images.ndim not in (3, 4):
        raise ValueError(f"image is {images.dtype} {images.shape}, not uint8 frames along time")
    if images.ndim == 4 and images.shape[1:3] == (size, size):
        return images
    return np.array([resize(channels_last(image), size) for image in images])


def state_keys(file: NpzFile) -> list[str]:
    """`state`, or else the arrays that DreamerV2 keeps its parts in."""
    if "state" in file:
        return ["state"]
    return [key for key in file if key not in _NOT_STATE and not key.startswith("log_")]


def read_state(file: NpzFile, keys: Sequence[str]) -> np.ndarray:
    parts = [file[key] for key in (["state"] if "state" in file or not keys else keys)]
    return np.concatenate([part.reshape(len(part), -1) for part in parts], 1, dtype=np.float32)


def is_one_hot(actions: np.ndarray) -> bool:
    """As DreamerV2 stores a choice, with zeros where an episode starts."""
    if actions.ndim != 2 or actions.shape[1] < 2:
        return False
    return bool(np.isin(actions, (0, 1)).all() and actions.sum(1).max() == 1)


def _actions(actions: np.ndarray, spaces: Spaces) -> np.ndarray:
    if not spaces.discrete:
        return actions.astype(np.float32)
    if is_one_hot(actions) and actions.shape[1] == spaces.action_size:
        return actions.argmax(1)
    if (actions != actions.round()).any():
        raise ValueError("action holds fractions, but this task's actions are discrete")
    return actions.astype(np.int64)


def _flags(file: NpzFile, length: int) -> Steps:
    flags = {key: file[key] != 0 if key in file else np.zeros(length, bool) for key in FLAGS}
    if "is_terminal" not in file and "discount" in file:
        flags["is_terminal"] = file["discount"] == 0
    if "is_first" not in file:
        ends = flags["is_last"] if "is_last" in file else flags["is_terminal"]
        flags["is_first"] = np.roll(ends, 1)
    return flags


def _fit(key: str, values: np.ndarray, length: int, like: np.ndarray) -> np.ndarray:
    """An axis of size 1 more or less makes no difference."""
    shape = (length, *like.shape)
    if not length or values.squeeze().shape != tuple(size for size in shape if size != 1):
        raise ValueError(f"{key} has shape {values.shape}, where {shape} is needed")
    return values.reshape(shape)


def _check_values(steps: Steps, spaces: Spaces) -> None:
    for key in ("state", "action", "reward"):
        if key in steps and (bad := np.argwhere(~np.isfinite(steps[key]))).size:
            raise ValueError(f"{key} holds NaN or infinity at step {bad[0, 0]}")
    low, high = (0, spaces.action_size - 1) if spaces.discrete else (-1, 1)
    action = steps["action"]
    if (bad := np.argwhere((action < low - 1e-4) | (action > high + 1e-4))).size:
        raise ValueError(f"action is outside [{low}, {high}] at step {bad[0, 0]}. Rescale it")
