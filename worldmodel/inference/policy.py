"""A trained agent in the user's own Gymnasium loop."""

from typing import Any

import gymnasium
import numpy as np

from worldmodel.data.steps import Spaces, Steps, stack
from worldmodel.envs.as_gymnasium import AsGymnasium, plain_settings
from worldmodel.envs.gym import is_minigrid
from worldmodel.envs.gym_actions import map_actions
from worldmodel.envs.gym_observations import ObservationReader
from worldmodel.envs.masks import MaskReader
from worldmodel.errors import UserError
from worldmodel.settings.schema import EnvSettings
from worldmodel.training.agent import Agent
from worldmodel.training.restore import check_spaces


class Policy:
    """Call it at every step, and `reset` it with the environment. It keeps the agent's memory, and
    holds each action for as many steps as in training.
    """

    def __init__(
        self, agent: Agent, settings: EnvSettings, env: gymnasium.Env, explore: bool
    ) -> None:
        if not isinstance(env, gymnasium.Env):
            raise UserError("A policy needs a Gymnasium environment. `make_env()` gives the run's.")
        self._agent, self._explore, self._spaces = agent, explore, agent.context.spaces
        is_own = isinstance(env.unwrapped, AsGymnasium)
        self._repeat = 1 if is_own else settings.action_repeat
        if is_own:  # which has read the task's observations already
            settings = plain_settings(self._spaces, settings.image_size)
        self._reader = ObservationReader(env.observation_space, settings, is_minigrid(env))
        self._mask = MaskReader(self._reader, env.action_space, settings)
        actions = map_actions(env.action_space)
        self._to_native = actions.to_native
        shapes, wanted = self._reader.shapes, self._spaces.observations
        if "image" in wanted and "image" not in shapes:
            raise UserError(
                "The agent sees images, and this environment's observation has none. "
                "`make_env()` renders them as in training."
            )
        offered = {key: shape for key, shape in shapes.items() if key in wanted}
        check_spaces(
            self._spaces,
            Spaces(offered or shapes, actions.size, actions.discrete, self._spaces.masked),
        )
        self.reset()

    def reset(self) -> None:
        self._state, self._calls, self._reward = self._agent.initial_state(1), 0, 0.0
        self._action = self._spaces.blank_action()

    def __call__(self, observation: Any, reward: float = 0.0, info: Any = None) -> Any:
        """No shipped agent acts on the `reward`. `info` is needed if it holds the action mask."""
        self._reward += reward
        if self._calls % self._repeat == 0:
            step = self._spaces.blank_step() | self._read(observation)
            step["action"], step["reward"] = self._action, np.array(self._reward, np.float32)
            if self._spaces.masked:
                if (mask := self._mask.read(observation, info)) is None:
                    raise UserError(
                        "This task has an action mask: call policy(observation, info=info)."
                    )
                step["action_mask"] = mask
            step["is_first"] = np.array(self._calls == 0)
            actions, self._state = self._agent.act(stack([step]), self._state, self._explore)
            self._action, self._reward = actions[0], 0.0
        self._calls += 1
        return self._to_native(self._action)

    def _read(self, observation: Any) -> Steps:
        try:
            seen = self._reader.read(observation)
            if (shapes := {key: part.shape for key, part in seen.items()}) != self._reader.shapes:
                raise ValueError(f"it is read as {shapes}, not {self._reader.shapes}")
        except (ValueError, TypeError) as error:
            raise UserError(
                f"A policy takes one observation of its environment, without the info: {error}"
            ) from None
        return {key: seen[key] for key in self._spaces.observations}
