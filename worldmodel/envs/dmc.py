"""The dm_control suite."""

import logging
import math
import warnings
from importlib.util import find_spec
from typing import Any

import numpy as np

from worldmodel.envs.simulator import Outcome, in_order, to_bounds
from worldmodel.errors import UserError, unknown
from worldmodel.settings.schema import EnvSettings
from worldmodel.system import gl

# It sets an array's shape, which NumPy has deprecated.
warnings.filterwarnings("ignore", category=DeprecationWarning, module="dm_control")
# Pictures come from `Camera`, so dm_control needs no GL of its own and state runs need none at all.
with gl.disabled():
    if find_spec("dm_control") is None:
        raise UserError("dm_control is missing. Run: pip install --no-deps dm-control")
    from dm_control import suite

from worldmodel.envs.camera import Camera  # noqa: E402

_UNLIMITED = 1e9  # MuJoCo's bound for an actuator with no range is 1e10
# Each load of the suite's own cheetah warns of this, and a user can do nothing about it.
logging.getLogger("absl").addFilter(lambda record: "settotalmass" not in record.getMessage())


class DmControl:
    discrete = False
    portable = repeatable = True

    def __init__(self, name: str, settings: EnvSettings) -> None:
        tasks = {f"{domain}-{task}": (domain, task) for domain, task in suite.ALL_TASKS}
        if name not in tasks:
            raise unknown("dm_control task", name, tasks)
        if settings.wrappers or settings.keys:
            raise UserError("env.wrappers and env.keys are for Gymnasium tasks. dmc: has env.hide.")
        if settings.steps_past_termination:
            raise UserError(
                "dm_control resets when stepped past its end. Set env.steps_past_termination=0."
            )
        # lqr draws its model on loading: every copy must get the same one.
        arguments = {"random": 0} | settings.kwargs
        if settings.time_limit is not None:
            arguments["time_limit"] = math.inf
        try:
            self._env = suite.load(*tasks[name], task_kwargs=arguments)
        except TypeError as error:
            raise UserError(f"dmc:{name} does not take these env.kwargs: {error}") from None
        physics = self._env.physics
        # quadruped-escape uploads its terrain to `physics.contexts`, unless there are none.
        physics.__class__ = type("Physics", (type(physics),), {"contexts": None})

        spec = self._env.action_spec()
        self._low = np.where(spec.minimum < -_UNLIMITED, -1.0, spec.minimum)
        self._high = np.where(spec.maximum > _UNLIMITED, 1.0, spec.maximum)
        self.action_size = len(self._low)
        parts = list(self._env.observation_spec())
        if strangers := set(settings.hide) - set(parts):
            raise unknown("observation in env.hide", min(strangers), parts)
        shown = [part for part in parts if part not in settings.hide]
        self.state_parts = in_order(shown, settings.state_parts)
        if not self.state_parts:
            raise UserError("env.hide leaves nothing to observe.")
        self.notes = {"state": [f"state: {', '.join(self.state_parts)}"]}
        self.may_terminate = name.startswith("lqr")
        self.seconds_per_step = self._env.control_timestep()
        camera = 0 if settings.camera is None and physics.model.ncam else settings.camera
        self._camera = Camera(
            physics.model.ptr, physics.data.ptr, camera, settings.render == "fast"
        )

    def reset(self, seed: int) -> None:
        self._env.task.random.seed(seed)
        self._observation = self._env.reset().observation
        self._camera.refresh_terrain()

    def step(self, action: np.ndarray) -> Outcome:
        result = self._env.step(to_bounds(action, self._low, self._high))
        self._observation = result.observation
        terminated = result.last() and result.discount == 0
        return Outcome(float(result.reward), terminated, result.last() and not terminated)

    def observe(self) -> dict[str, np.ndarray]:
        parts = [self._observation[part] for part in self.state_parts]
        return {"state": np.concatenate(parts, axis=None, dtype=np.float32)}

    def action_mask(self) -> None:
        return None

    def draw(self, size: int) -> np.ndarray:
        return self._camera.render(size)

    def adapters(self) -> Any:
        from gymnasium.spaces import Box, Dict

        from worldmodel.envs.gym_actions import map_actions
        from worldmodel.envs.gym_observations import ObservationReader

        specs = self._env.observation_spec()
        space = Dict(
            {name: Box(-np.inf, np.inf, specs[name].shape, np.float64) for name in self.state_parts}
        )
        reader = ObservationReader(space, EnvSettings(state_parts=tuple(self.state_parts)))
        return reader, map_actions(Box(self._low, self._high, dtype=np.float64))

    def close(self) -> None:
        self._camera.close()
