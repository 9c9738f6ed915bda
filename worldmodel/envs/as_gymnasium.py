"""Any task as agents see it, behind Gymnasium's interface, for a user's own loop."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from worldmodel.data.steps import Spaces, Steps
from worldmodel.envs.batch import EVALUATION_STREAM
from worldmodel.envs.env import Env, Seeds
from worldmodel.envs.simulator import VIDEO_SIZE, render
from worldmodel.errors import RunError, UserError
from worldmodel.settings.schema import EnvSettings


def gymnasium_spaces(task: Spaces) -> tuple[spaces.Dict, spaces.Space]:
    """Of an agent's own observations and actions."""
    size = task.action_size
    observations: dict[str, spaces.Space] = {
        key: spaces.Box(0, 255, shape, np.uint8)
        if key == "image"
        else spaces.Box(-np.inf, np.inf, shape)
        for key, shape in task.observations.items()
    }
    if task.masked:
        observations["action_mask"] = spaces.MultiBinary(size)
    return spaces.Dict(observations), spaces.Discrete(size) if task.discrete else spaces.Box(
        -1, 1, (size,)
    )


def plain_settings(task: Spaces, image_size: int) -> EnvSettings:
    """For reading observations in those spaces, which need no more than to be passed on."""
    return EnvSettings(image_size=image_size, keys={"action_mask": "ignore"} if task.masked else {})


class AsGymnasium(gymnasium.Env):
    """A step is one decision, action repeat included. A seed gives that seed's evaluation."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, settings: EnvSettings) -> None:
        self._seeds, self._episode = Seeds(0, EVALUATION_STREAM), 0
        self._env = Env(settings.model_copy(update={"steps_past_termination": 0}), self._seeds)
        self._has_ended, self.simulator = True, self._env.simulator
        self.observation_space, self.action_space = gymnasium_spaces(self._env.spaces)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Steps, dict]:
        super().reset(seed=seed)
        if seed is not None:
            self._seeds, self._episode = Seeds(seed, EVALUATION_STREAM), 0
        self._env.restart(self._seeds, self._episode)
        self._episode, self._has_ended = self._episode + 1, False
        return self._observation(self._env.step(self._env.spaces.blank_action())[0]), {}

    def step(self, action: Any) -> tuple[Steps, float, bool, bool, dict]:
        if self._has_ended:
            raise gymnasium.error.ResetNeeded("No episode is open: call reset().")
        if np.shape(action) != (shape := self.action_space.shape):
            raise UserError(f"An action has the shape {shape}, not {np.shape(action)}.")
        step, report = self._env.step(np.asarray(action))
        self._has_ended = bool(step["is_last"] or report.failure)
        if report.failure:
            raise RunError(f"The simulator failed: {report.failure}")
        terminated = bool(step["is_terminal"])
        truncated = self._has_ended and not terminated
        return self._observation(step), float(step["reward"]), terminated, truncated, {}

    def render(self) -> Any:
        return render(self._env.simulator, VIDEO_SIZE)

    def close(self) -> None:
        self._env.close()

    def _observation(self, step: Steps) -> Steps:
        seen = {key: step[key] for key in self._env.spaces.observations}
        if self._env.spaces.masked:
            seen["action_mask"] = step["action_mask"].astype(np.int8)
        return seen
