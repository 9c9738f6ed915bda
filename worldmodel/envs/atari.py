"""Atari games under the Atari-100k protocol (Kaiser et al., arXiv 1903.00374).

The game's own minimal actions, no sticky actions, up to 30 no-ops at the start, and the game's own
score. A lost life ends nothing. The frame skip is `env.action_repeat`, so `steps` counts frames.
"""

from typing import Any

import gymnasium
import numpy as np

from worldmodel.errors import unknown
from worldmodel.system.user_modules import import_optional

PROTOCOL = {"frameskip": 1, "repeat_action_probability": 0.0, "full_action_space": False}
_MAX_NO_OPS = 30


def register_games() -> None:
    ale = import_optional("ale_py", "Atari", "ale-py")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)  # or each copy prints a banner


def game_id(name: str) -> str:
    """`MsPacman` may also be written `ms_pacman`."""
    register_games()
    ids = (key for key in gymnasium.registry if key.startswith("ALE/") and key.endswith("-v5"))
    games = {key.removeprefix("ALE/").removesuffix("-v5"): key for key in ids}
    for game, key in games.items():
        if game.lower() == name.lower().replace("_", ""):
            return key
    raise unknown("Atari game", name, games)


class AtariFrames(gymnasium.Wrapper):
    """Each observation is the brighter of the last two frames, as sprites are drawn in turns."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        self._previous, info = self.env.reset(seed=seed, options=options)
        observation = self._previous
        for _ in range(self.np_random.integers(_MAX_NO_OPS + 1)):
            observation, *_, info = self.step(0)
        return observation, info

    def step(self, action: Any) -> Any:
        frame, *rest = self.env.step(action)
        observation, self._previous = np.maximum(frame, self._previous), frame
        return observation, *rest
