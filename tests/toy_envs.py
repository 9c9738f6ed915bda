"""Environments whose right answers are obvious. Use them as gym:toy_envs:NAME-v0."""

import os
import time
from pathlib import Path
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Observes [steps taken, last action] and pays 1 a step."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, terminate_at=None, fail_at=None, fail_episodes=(), fault="raise", bound=2):
        self.action_space = spaces.Box(0, bound, (1,))
        self.terminate_at, self.fail_at, self.fault = terminate_at, fail_at, fault
        self.fail_episodes = fail_episodes
        self.episode = -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.time += 1
        self.episode += self.time == 1
        observation, reward = np.array([self.time, action[0]], np.float32), 1
        if self.time == self.fail_at and self.episode in self.fail_episodes:
            if self.fault == "raise":
                raise OSError("lost the simulator")
            if self.fault == "reward":
                reward = np.inf
            else:
                observation[0] = np.nan
        terminated = self.terminate_at is not None and self.time >= self.terminate_at
        return observation, reward, terminated, False, {"is_success": terminated}


class Recall(gymnasium.Env):
    """Shows a sign once; three steps later, pays 1 for naming it. Without memory, 0.5 is best."""

    observation_space = spaces.Box(-3, 3, (2,))

    def __init__(self, discrete=True, hides=True, prize=1.0):
        self.discrete, self.hides, self.prize = discrete, hides, prize
        self.action_space = spaces.Discrete(2, start=5) if discrete else spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.time = self.np_random.choice([-1, 1]), 0
        return np.array([self.sign, 0], np.float32), {}

    def step(self, action):
        self.time += 1
        guess = (1 if action == 6 else -1) if self.discrete else np.sign(action[0])
        done = self.time == 3
        return (
            np.array([0 if self.hides else self.sign, self.time], np.float32),
            self.prize * float(done and guess == self.sign),
            done,
            False,
            {},
        )


class Cameras(gymnasium.Env):
    """Its own images in two layouts, beside a vector and a choice."""

    metadata: ClassVar = {"render_modes": []}
    action_space = spaces.Box(-1, 1, (2, 2))
    observation_space = spaces.Dict(
        {
            "front.camera": spaces.Box(0, 255, (3, 40, 60), np.uint8),
            "gear": spaces.Discrete(3),
            "grey": spaces.Box(0, 255, (20, 20), np.uint8),
            "speed": spaces.Box(-9, 9, ()),
        }
    )

    def reset(self, *, seed=None, options=None):
        front = np.broadcast_to(np.array([10, 20, 30], np.uint8)[:, None, None], (3, 40, 60))
        grey = np.full((20, 20), 40, np.uint8)
        return {"front.camera": front, "gear": 2, "grey": grey, "speed": np.float32(4)}, {}

    def step(self, action):
        assert action.shape == (2, 2)
        return self.reset()[0], 0.0, False, False, {}


class Shaped(gymnasium.Env):
    """Takes its spaces from `SPACES`, checks each action, and pays whole numbers."""

    def __init__(self, observation="box", action="box"):
        self.observation_space, self.action_space = SPACES[observation], SPACES[action]

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space, action
        self.action = action
        return self.observation_space.sample(), np.int64(3), False, False, {}


class Troubled(Counter):
    """In every process but the first to make one, it raises on `make` or hangs in `step`."""

    def __init__(self, first, trouble):
        super().__init__()
        if not Path(first).exists():
            Path(first).write_text(str(os.getpid()))
        self.hangs = trouble == "hang always"
        if Path(first).read_text() != str(os.getpid()):
            self.hangs = True
            if trouble == "raise":
                raise ZeroDivisionError("no licence left")

    def step(self, action):
        if self.hangs and self.episode > 3:
            time.sleep(600)
        return super().step(action)


class Slow(Counter):
    """Takes 5 ms a step, so that a run lasts as long on any machine."""

    def step(self, action):
        time.sleep(0.005)
        return super().step(action)


SPACES = {
    "box": spaces.Box(-1, 1, (2,)),
    "scalar": spaces.Box(-5, 1e6, (), np.float64),
    "matrix": spaces.Box(np.float32([[0, -3], [2, 7]]), np.float32([[1, 5], [2, 9]])),
    "discrete": spaces.Discrete(3, start=-1),
    "multi": spaces.MultiDiscrete([2, 3], start=[5, -1]),
    "many": spaces.MultiDiscrete([9, 9, 9]),
    "binary": spaces.MultiBinary(3),
    "integers": spaces.Box(-1, 1, (2,), np.int32),
    "huge": spaces.Box(-3e38, 3e38, (1,)),
    "text": spaces.Text(5),
    "sequence": spaces.Sequence(spaces.Discrete(2)),
    "long": spaces.Box(-1, 1, (100_001,)),
    "tuple": spaces.Tuple([spaces.Discrete(4), spaces.Dict({"reward": spaces.Box(0, 1, (3,))})]),
    "float image": spaces.Box(0, 1, (3, 20, 30)),
    "grey first": spaces.Box(0, 255, (1, 84, 84), np.uint8),
    "stack": spaces.Box(0, 255, (2, 12, 17, 3), np.uint8),
    "table": spaces.Box(0, 1, (10, 10)),
}

for toy in (Counter, Recall, Cameras, Shaped, Troubled, Slow):
    gymnasium.register(f"{toy.__name__}-v0", toy, max_episode_steps=10)
