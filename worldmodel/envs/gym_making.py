"""From settings to a wrapped Gymnasium environment."""

import os
import sys
import warnings
from contextlib import suppress
from copy import deepcopy
from typing import Any

import gymnasium

from worldmodel.envs import atari
from worldmodel.envs.global_generators import GlobalGenerators
from worldmodel.envs.gridworld import GRIDWORLD_ID
from worldmodel.errors import UserError, describe
from worldmodel.settings.schema import EnvSettings
from worldmodel.settings.secrets import scrub
from worldmodel.system import gl
from worldmodel.system.user_modules import allow_module, import_class, import_named, import_optional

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
# By the start of an ID, the module that registers it and the package that has the module.
_KNOWN_IDS = dict.fromkeys(("MiniGrid-", "BabyAI-"), ("minigrid", "minigrid"))
_KNOWN_IDS |= dict.fromkeys(
    ("highway-", "intersection-", "merge-", "parking-", "roundabout-"),
    ("highway_env", "highway-env"),
)


class _Borrowed(gymnasium.Wrapper):
    """The caller's own instance, which is theirs to close."""

    def close(self) -> None:
        pass


def make_env(settings: EnvSettings, seed: int) -> gymnasium.Env:
    """`seed` is for what a constructor draws from the global generators."""
    with GlobalGenerators(seed):
        return _make_wrapped(settings)


def _make_wrapped(settings: EnvSettings) -> gymnasium.Env:
    gl.load_triton_first()  # importing mujoco loads Mesa when MUJOCO_GL is set
    if settings.steps_past_termination:
        warnings.filterwarnings("ignore", message=".*already returned terminated = True")
    try:
        env = _make_unwrapped(settings)
    except gymnasium.error.DependencyNotInstalled as error:
        cause = _INSTALL_BOX2D if "Box2D" in str(error) else error
        raise UserError(f"Cannot make {settings.name}: {cause}") from error
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        cause = scrub(str(error), {"env.kwargs": settings.kwargs})
        raise UserError(f"Cannot make {settings.name}: {cause}") from None
    for wrapper in settings.wrappers:
        ((path, arguments),) = ({wrapper: None} if isinstance(wrapper, str) else wrapper).items()
        wrap = import_class(path, "env.wrappers")
        try:
            env = wrap(env, **_as_arguments(arguments or {}))
        except Exception as error:  # the user's own code or arguments may raise anything
            cause = scrub(describe(error), {"env.wrappers": settings.wrappers})
            raise UserError(f"Cannot wrap {settings.name} in {path}: {cause}") from None
        _check_is_env(env, path)
    return env


def _make_unwrapped(settings: EnvSettings) -> gymnasium.Env:
    family, _, name = settings.name.partition(":")
    if family == "python":
        return _from_python(name, settings)
    arguments: dict[str, Any] = {"disable_env_checker": True} | settings.kwargs
    if settings.time_limit is not None:
        arguments["max_episode_steps"] = -1
    if family == "gridworld":
        return _from_registry(GRIDWORLD_ID, arguments | {"mode": name})
    if family == "atari":
        return atari.AtariFrames(
            _from_registry(
                atari.game_id(name), atari.PROTOCOL | {"render_mode": "rgb_array"} | arguments
            )
        )
    module, _, identifier = name.rpartition(":")
    if module:
        with suppress(gl.CannotRenderError):
            gl.backend()  # in case the user's module renders with MuJoCo itself
        with GlobalGenerators(0):  # apart, as only the first copy imports it
            import_named(module)
    elif identifier.startswith("ALE/") or "NoFrameskip-" in identifier:
        atari.register_games()
    for start, (known, package) in _KNOWN_IDS.items():
        if identifier.startswith(start) and identifier not in gymnasium.registry:
            import_optional(known, identifier, package)
    return _from_registry(identifier, arguments)


def _from_registry(identifier: str, arguments: dict[str, Any]) -> gymnasium.Env:
    def construct(**others: Any) -> gymnasium.Env:
        return gymnasium.make(identifier, **_as_arguments(arguments) | others)

    spec = gymnasium.registry.get(identifier)
    if spec and isinstance(spec.entry_point, str):  # it may lie beside the user's module
        allow_module(spec.entry_point.partition(":")[0])
    env = construct()
    if env.render_mode is None and "rgb_array" in env.metadata.get("render_modes", ()):
        env.close()
        env = construct(render_mode="rgb_array")
    return env


def _from_python(name: str, settings: EnvSettings) -> gymnasium.Env:
    source = settings.source
    if source is None and ":" not in name:
        raise UserError(f"The environment {name} was given in Python. Give it again, as env=...")
    source = import_class(name, "env") if source is None else source
    if callable(source):
        return _check_is_env(source(**_as_arguments(settings.kwargs)), name)
    if settings.kwargs:
        raise UserError("env.kwargs cannot change an environment that is made already.")
    return _Borrowed(_check_is_env(source, name))


def _check_is_env(env: Any, maker: str) -> gymnasium.Env:
    if not isinstance(env, gymnasium.Env):
        raise UserError(
            f"{maker} gives a {type(env).__name__}, not one gymnasium.Env. For several copies, set "
            "env.count."
        )
    return env


def _as_arguments(value: Any, name: object = "") -> Any:
    """A copy that the environment may change. YAML has only lists, but a shape is a tuple."""
    if isinstance(value, dict):
        return {key: _as_arguments(item, key) for key, item in value.items()}
    is_shape = isinstance(value, list) and str(name).endswith("shape")
    return tuple(value) if is_shape else deepcopy(value)
