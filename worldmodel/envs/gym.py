"""Gymnasium environments as simulators: classic control, MuJoCo, Atari and the user's own."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from worldmodel.data.images import channels_last
from worldmodel.envs.global_generators import GlobalGenerators
from worldmodel.envs.gym_actions import ActionMap, map_actions
from worldmodel.envs.gym_making import make_env
from worldmodel.envs.gym_observations import ObservationReader
from worldmodel.envs.masks import MaskReader
from worldmodel.envs.simulator import Outcome
from worldmodel.settings.schema import EnvSettings
from worldmodel.system import gl

if TYPE_CHECKING:
    from worldmodel.envs.camera import Camera


class Gym:
    may_terminate = True

    def __init__(self, settings: EnvSettings, seed: int) -> None:
        self._name = settings.name
        self._env = make_env(settings, seed)
        task: Any = self._env.unwrapped
        is_given = settings.name.startswith("python:")
        self.portable = settings.name.count(":") > 1 or (_is_ours(task) and not is_given)
        self.repeatable = all(map(_is_ours, _layers(self._env))) and not (
            is_given or settings.wrappers
        )
        self._generators = None if self.repeatable else GlobalGenerators(0)
        self._lent: AbstractContextManager = self._generators or nullcontext()
        self.seconds_per_step = 1 / (task.metadata.get("render_fps") or 30)

        self._is_minigrid = is_minigrid(self._env)
        self._reader = ObservationReader(self._env.observation_space, settings, self._is_minigrid)
        self._actions = actions = map_actions(self._env.action_space)
        self.action_size, self.discrete = actions.size, actions.discrete
        self.state_parts = self._reader.state_parts
        self._mask = MaskReader(self._reader, self._env.action_space, settings)
        self.notes = self._reader.notes | {
            "action": [f"action, {self._env.action_space}: {actions.note}"]
        }

        mujoco_module = sys.modules.get("gymnasium.envs.mujoco.mujoco_env")
        self._physics = (
            task if mujoco_module and isinstance(task, mujoco_module.MujocoEnv) else None
        )
        self._camera = _mujoco_camera(task, settings) if self._physics else None

    def reset(self, seed: int) -> None:
        if self._generators:
            self._generators.seed(seed)
        with self._lent:
            result = self._env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise ValueError("reset() must return (observation, info)")
        self._observation, self._info = result

    def step(self, action: np.ndarray) -> Outcome:
        native = self._actions.to_native(action)
        with self._lent:
            self._observation, reward, terminated, truncated, self._info = self._env.step(native)
        if self._physics and _diverged(self._physics):
            raise FloatingPointError("the MuJoCo simulation became unstable")
        if not isinstance(reward, float):  # a whole number, or an array of one
            reward = np.asarray(reward, float).item()
        info = self._info
        if self._is_minigrid:  # it reports no success, but pays only for one
            info = {"success": bool(terminated and reward > 0)} | info
        return Outcome(float(reward), bool(terminated), bool(truncated), info)

    def observe(self) -> dict[str, np.ndarray]:
        return self._reader.read(self._observation)

    def action_mask(self) -> np.ndarray | None:
        return self._mask.read(self._observation, self._info)

    def adapters(self) -> tuple[ObservationReader, ActionMap]:
        return self._reader, self._actions

    def draw(self, size: int) -> np.ndarray:
        if self._camera:
            return self._camera.render(size)
        if self._env.render_mode != "rgb_array":
            raise gl.CannotRenderError(f"{self._name} has no rgb_array render mode.")
        with self._lent:
            frame = channels_last(np.asarray(self._env.render()))
        if frame.dtype.kind in "fb" and frame.max() <= 1:
            frame = (255.0 * frame).round()
        return frame.clip(0, 255).astype(np.uint8, copy=False)

    def close(self) -> None:
        if self._camera:
            self._camera.close()
        self._env.close()


def is_minigrid(env: gymnasium.Env) -> bool:
    return any(kind.__module__.startswith("minigrid.") for kind in type(env.unwrapped).__mro__)


def _layers(env: gymnasium.Env) -> Iterator[gymnasium.Env]:
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from _layers(env.env)


def _is_ours(layer: gymnasium.Env) -> bool:
    """Anything else may drive a robot, or hold state that a seed does not set."""
    return type(layer).__module__.partition(".")[0] in (
        "gymnasium",
        "ale_py",
        "minigrid",
        "worldmodel",
    )


def _mujoco_camera(task: Any, settings: EnvSettings) -> "Camera":
    from worldmodel.envs.camera import Camera

    names = [task.model.camera(index).name for index in range(task.model.ncam)]
    choices = (
        settings.camera,
        task.camera_id,
        task.camera_name,
        "track" if "track" in names else None,
    )
    which = next((choice for choice in choices if choice is not None), None)
    camera = Camera(task.model, task.data, which, settings.render == "fast")
    for name, value in (task.mujoco_renderer.default_cam_config or {}).items():
        setattr(camera.view, name, value)
    return camera


def _diverged(task: Any) -> bool:
    """MuJoCo answers a blow-up by resetting itself and counting a warning, not by raising."""
    import mujoco

    kinds = mujoco.mjtWarning
    counts = task.data.warning.number
    return bool(counts[int(kinds.mjWARN_BADQPOS) : int(kinds.mjWARN_BADQACC) + 1].any())
