"""Episode files from any source, as the step record: checked, aligned and completed."""

import re
from collections.abc import Sequence

import numpy as np

from worldmodel.data.images import channels_last, resize, stretch
from worldmodel.data.steps import FLAGS, Spaces, Steps, any_allowed
from worldmodel.data.transition_rows import Arrays
from worldmodel.settings.schema import DataSettings, EnvSettings

_NOT_STATE = {"format", "image", "action", "reward", "discount", "logprob", "physics", *FLAGS}
_DREAMER_V3_EXTRAS = {"stepid", "id", "reset", "consec", "deter", "stoch"}
_ENDING_WORD = re.compile(
    r"(^|_)(done|termin[a-z]*|trunc[a-z]*|time_?out|time_?limit|reset|first|last|end|start|new|over"
    r"|mask|cont|continue|step_?type)s?(_|$)"
)
_EPISODE_COUNTER = re.compile(r"(episode|ep|traj|trajectory)s?(_(id|idx|index|num|number|end)s?)?")
_SET_TRANSITIONS = (
    "If each row has the action chosen from its observation, set data.layout=transitions"
)


def read_steps(
    file: Arrays, spaces: Spaces, keys: Sequence[str], data: DataSettings, env: EnvSettings
) -> Steps:
    """`keys` names the arrays that make up the state, in order. A fault is a ValueError."""
    is_dreamer_v3 = _is_dreamer_v3(file, data.layout)
    if data.check and not is_dreamer_v3:
        _refuse_unknown_flags(file, data.layout)
    reward = file["reward"].astype(np.float32)
    length = len(reward)
    steps = {"reward": reward, "action": _actions(file["action"], spaces), **_flags(file, length)}
    if "image" in spaces.observations:
        steps["image"] = read_images(file, env)
    if spaces.masked:
        allowed = np.ones((length, spaces.action_size), bool)
        steps["action_mask"] = (
            any_allowed(file["action_mask"] != 0) if "action_mask" in file else allowed
        )
    if "state" in spaces.observations:
        steps["state"] = read_state(file, keys)
    steps = {key: _fit(key, steps[key], length, like) for key, like in spaces.blank_step().items()}
    first = steps["is_first"]
    first[0] |= "is_first" not in file
    if is_dreamer_v3:  # it stores the action chosen after a row, before the task has clipped it
        action = np.roll(steps["action"], 1, 0)
        steps["action"] = action if spaces.discrete else action.clip(-1, 1)
    elif data.layout == "auto":
        _check_alignment(steps)
    first[0] = True  # a file may begin in the middle of an episode
    steps["is_last"] = np.roll(first, -1)
    steps["reward"][first] = steps["action"][first] = 0
    _check_values(steps, spaces)
    return steps


def read_images(file: Arrays, env: EnvSettings) -> np.ndarray:
    images, size = file["image"], env.image_size
    if images.dtype != np.uint8 or images.ndim not in (3, 4):
        raise ValueError(f"image is {images.dtype} {images.shape}, not uint8 frames along time")
    if env.scale_images and images.max(initial=0) == 1:  # a mask
        return np.array([stretch(channels_last(image), 1, size) for image in images])
    if images.ndim == 4 and images.shape[1:3] == (size, size):
        return images
    return np.array([resize(channels_last(image), size) for image in images])


def state_keys(file: Arrays, parts: Sequence[str], layout: str) -> list[str]:
    """`state`; or else these parts; or else the arrays in which Dreamer keeps a state's parts."""
    if "state" in file:
        return ["state"]
    if parts and all(key in file for key in parts):
        return list(parts)
    keys = [key for key in file if key not in _NOT_STATE and not key.startswith("log_")]
    if _is_dreamer_v3(file, layout):  # its latents and logs have names such as dyn/deter
        return [key for key in keys if key not in _DREAMER_V3_EXTRAS and "/" not in key]
    return keys


def _is_dreamer_v3(file: Arrays, layout: str) -> bool:
    return layout == "auto" and ("stepid" in file or ("id" in file and "reset" in file))


def _refuse_unknown_flags(file: Arrays, layout: str) -> None:
    has_own_flags = layout != "transitions" and any(key in file for key in (*FLAGS, "discount"))
    for key in sorted(set(file) - _NOT_STATE - {"state", "action_mask"}):
        name = key.lower().replace("-", "_")
        is_counter = _EPISODE_COUNTER.fullmatch(name) and not has_own_flags
        is_named = _ENDING_WORD.search(name) and not key.startswith("log_")
        if is_counter or (is_named and _is_flag(file[key])):
            other_layout = "" if layout == "transitions" else f"{_SET_TRANSITIONS}. Or else: "
            raise ValueError(
                f"{key} seems to mark episodes. {other_layout}Rename it to is_first, is_last or "
                "is_terminal; or, if it is part of the observation, set data.check=false"
            )


def _is_flag(values: np.ndarray) -> bool:
    return values.squeeze().ndim == 1 and bool(np.isin(values, (0, 1, 2)).all())


def _check_alignment(steps: Steps) -> None:
    first = steps["is_first"]
    for key in ("action", "reward"):
        if steps[key][first].any():
            raise ValueError(
                f"an episode's first {key} is not zero, which suggests a row per transition. "
                f"{_SET_TRANSITIONS}; if it has the action that led to it, data.layout=steps"
            )


def read_state(file: Arrays, keys: Sequence[str]) -> np.ndarray:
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


def _flags(file: Arrays, length: int) -> Steps:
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
