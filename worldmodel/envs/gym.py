"""Gymnasium: classic control, MuJoCo and the user's own environments."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from worldmodel.data.images import channels_last, resize
from worldmodel.envs.global_generators import GlobalGenerators
from worldmodel.envs.gym_actions import map_actions
from worldmodel.envs.gym_observations import ObservationReader
from worldmodel.envs.simulator import Outcome
from worldmodel.errors import UserError
from worldmodel.settings.schema import EnvSettings
from worldmodel.settings.secrets import scrub
from worldmodel.system import gl
from worldmodel.system.user_modules import allow_module, import_named

if TYPE_CHECKING:
    from worldmodel.envs.camera import Camera

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")  # it would go to stdout
if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
    # Or pygame complains of having no screen. With `dummy`, highway-env would draw nothing.
    os.environ.setdefault("SDL_VIDEODRIVER", "offscreen")
# Its Acrobot calls NumPy in a way that is to change.
warnings.filterwarnings("ignore", category=FutureWarning, module="gymnasium")

# Gymnasium's own advice fails: Box2D has no wheel, and its build does not ask for swig.
_INSTALL_BOX2D = (
    "Box2D is missing. With a C++ compiler, run `make extras` in a clone, or else: "
    "pip install swig setuptools && pip install --no-build-isolation box2d-py"
)


class Gym:
    may_terminate = True

    def __init__(self, name: str, settings: EnvSettings) -> None:
        self._name = name
        self._env = _make(name, settings)
        task: Any = self._env.unwrapped
        self.portable = ":" in name or _is_ours(task)
        self.repeatable = all(map(_is_ours, _layers(self._env)))
        self._generators = None if self.repeatable else GlobalGenerators(0)
        self._lent: AbstractContextManager = self._generators or nullcontext()
        self.seconds_per_step = 1 / (task.metadata.get("render_fps") or 30)

        self._reader = ObservationReader(self._env.observation_space, settings)
        self.action_size, self.discrete, self._to_native, note = map_actions(self._env.action_space)
        self.state_parts = self._reader.state_parts
        self.notes = self._reader.notes | {"action": [f"action, {self._env.action_space}: {note}"]}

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
        self._observation = result[0]

    def step(self, action: np.ndarray) -> Outcome:
        native = self._to_native(action)
        with self._lent:
            self._observation, reward, terminated, truncated, info = self._env.step(native)
        if self._physics and _diverged(self._physics):
            raise FloatingPointError("the MuJoCo simulation became unstable")
        success = bool(info["is_success"]) if "is_success" in info else None
        if not isinstance(reward, float):  # a whole number, or an array of one
            reward = np.asarray(reward, float).item()
        return Outcome(float(reward), bool(terminated), bool(truncated), success)

    def observe(self) -> dict[str, np.ndarray]:
        return self._reader.read(self._observation)

    def render(self, size: int) -> np.ndarray:
        if self._camera:
            return self._camera.render(size)
        if self._env.render_mode != "rgb_array":
            raise gl.CannotRenderError(f"gym:{self._name} has no rgb_array render mode.")
        with self._lent:
            frame = channels_last(np.asarray(self._env.render()))
        if frame.dtype.kind in "fb" and frame.max() <= 1:
            frame = (255.0 * frame).round()
        return resize(frame.clip(0, 255).astype(np.uint8, copy=False), size)

    def close(self) -> None:
        if self._camera:
            self._camera.close()
        self._env.close()


def _make(name: str, settings: EnvSettings) -> gymnasium.Env:
    gl.load_triton_first()  # importing mujoco loads Mesa when MUJOCO_GL is set
    if ":" in name:
        with suppress(gl.CannotRenderError):
            gl.backend()  # in case the user's module renders with MuJoCo itself
    if settings.steps_past_termination:
        warnings.filterwarnings("ignore", message=".*already returned terminated = True")
    arguments: dict[str, Any] = {"disable_env_checker": True} | settings.kwargs
    if settings.time_limit is not None:
        arguments["max_episode_steps"] = -1
    try:
        module, _, identifier = name.rpartition(":")
        if module:
            with GlobalGenerators(0):
                import_named(module)
        spec = gymnasium.registry.get(identifier)
        if spec and isinstance(spec.entry_point, str):  # it may lie beside the user's module
            allow_module(spec.entry_point.partition(":")[0])
        env = _construct(identifier, arguments)
        if env.render_mode is None and "rgb_array" in env.metadata.get("render_modes", ()):
            env.close()
            env = _construct(identifier, arguments | {"render_mode": "rgb_array"})
    except gymnasium.error.DependencyNotInstalled as error:
        cause = _INSTALL_BOX2D if "Box2D" in str(error) else error
        raise UserError(f"Cannot make {settings.name}: {cause}") from error
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        cause = scrub(str(error), {"env.kwargs": settings.kwargs})
        raise UserError(f"Cannot make {settings.name}: {cause}") from None
    return env


def _construct(identifier: str, arguments: dict[str, Any]) -> gymnasium.Env:
    """Every copy is built from the same draws, and from arguments that it alone may change."""
    with GlobalGenerators(0):
        return gymnasium.make(identifier, **deepcopy(arguments))


def _layers(env: gymnasium.Env) -> Iterator[gymnasium.Env]:
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from _layers(env.env)


def _is_ours(layer: gymnasium.Env) -> bool:
    """Anything else may drive a robot, or hold state that a seed does not set."""
    return type(layer).__module__.partition(".")[0] in ("gymnasium", "worldmodel")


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
