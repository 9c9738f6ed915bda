"""Gridworld: reach the goal, and keep out of the pit."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

GRIDWORLD_ID = "worldmodel/Gridworld-v0"
MODES = ("static", "player", "random")
MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))  # up, down, left, right
MAX_SIZE = 64

Cell = tuple[int, int]

# Player, goal, pit and wall, in the order of the observation's planes.
_STATIC: list[Cell] = [(0, 3), (0, 0), (0, 1), (1, 1)]
_COLOURS = np.array([(60, 130, 255), (60, 200, 80), (230, 60, 50), (150, 150, 150)], np.uint8)
_CELL_PIXELS = 16


class Gridworld(gymnasium.Env):
    """`static` fixes the board, `player` draws the player's cell, and `random` draws all four
    uniformly, so that a few boards cannot be won.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 3}  # noqa: RUF012

    def __init__(
        self,
        mode: str = "static",
        size: int = 4,
        wall_penalty: bool = False,
        render_mode: str | None = None,
    ) -> None:
        if mode not in MODES:
            raise ValueError(f"the mode must be one of {', '.join(MODES)}")
        if not isinstance(size, int) or not 4 <= size <= MAX_SIZE:
            raise ValueError(f"the size must be a whole number from 4 to {MAX_SIZE}")
        self.mode, self.size, self.render_mode = mode, size, render_mode
        self._bump_reward, self._noise = (-5.0, 0.01) if wall_penalty else (-1.0, 0.1)
        self.action_space = spaces.Discrete(len(MOVES))
        self.observation_space = spaces.Box(0, 1 + self._noise, (4 * size * size,))
        self.pieces = list(_STATIC)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        fixed = _STATIC[{"static": 0, "player": 1, "random": 4}[self.mode] :]
        free = [cell for cell in np.ndindex(self.size, self.size) if cell not in fixed]
        drawn = self.np_random.choice(len(free), len(_STATIC) - len(fixed), replace=False)
        self.pieces = [(free[index][0], free[index][1]) for index in drawn] + fixed
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        (row, column), goal, pit, wall = self.pieces
        cell = (row + MOVES[action][0], column + MOVES[action][1])
        if cell == wall or min(cell) < 0 or max(cell) >= self.size:
            reward = self._bump_reward
        else:
            self.pieces[0] = cell
            reward = {goal: 10.0, pit: -10.0}.get(cell, -1.0)
        return self._observe(), reward, cell in (goal, pit), False, {"is_success": cell == goal}

    def render(self) -> Any:
        board = np.zeros((self.size, self.size, 3), np.uint8)
        for cell, colour in reversed(list(zip(self.pieces, _COLOURS, strict=True))):
            board[cell] = colour  # the player last, on top
        return board.repeat(_CELL_PIXELS, 0).repeat(_CELL_PIXELS, 1)

    def _observe(self) -> np.ndarray:
        planes = self._noise * self.np_random.random((4, self.size, self.size), np.float32)
        for plane, cell in zip(planes, self.pieces, strict=True):
            plane[cell] += 1
        return planes.ravel()


gymnasium.register(GRIDWORLD_ID, f"{__name__}:Gridworld", max_episode_steps=50)
