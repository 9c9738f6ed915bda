"""Environments whose right answers are obvious. Use them as gym:toy_envs:NAME-v0."""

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

    def __init__(self, discrete=True):
        self.discrete = discrete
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
            np.array([0, self.time], np.float32),
            float(done and guess == self.sign),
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


for toy in (Counter, Recall, Cameras):
    gymnasium.register(f"{toy.__name__}-v0", toy, max_episode_steps=10)
