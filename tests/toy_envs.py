"""Environments whose right answers are obvious. Use them as gym:toy_envs:NAME-v0."""

import os
import random
import time
from copy import deepcopy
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
        self.observation_space, self.action_space = deepcopy((SPACES[observation], SPACES[action]))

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


class Locked(Counter):
    """Needs its key, and pays what its table says."""

    def __init__(self, api_key="open-sesame", table=None):
        super().__init__()
        if api_key != "open-sesame":
            raise TypeError(f"{api_key} is the wrong key")
        self.table = table or {1: (1, np.inf)}

    def step(self, action):
        observation, _, *rest = super().step(action)
        assert self.table[1][1] == np.inf
        return observation, self.table[1][0], *rest


class Rig(gymnasium.Env):
    """One world for all instances, in which step t pays t. `quirk` is `exclusive` or `noisy`."""

    observation_space, action_space = spaces.Box(-99, 99, (1,)), spaces.Box(-1, 1, (1,))
    clock = instances = 0

    def __init__(self, quirk=None):
        if quirk == "exclusive" and Rig.instances:
            raise OSError("the port is in use")
        self.noise = np.random.default_rng().uniform if quirk == "noisy" else float
        Rig.instances += 1

    def reset(self, *, seed=None, options=None):
        Rig.clock = 0
        return np.float32([self.noise()]), {}

    def step(self, action):
        Rig.clock += 1
        return np.float32([Rig.clock + self.noise()]), Rig.clock, False, False, {}

    def close(self):
        Rig.instances -= 1


class Dice(gymnasium.Env):
    """Draws from the global generators when it is built, reset and stepped."""

    observation_space, action_space = spaces.Box(-9, 9, (1,)), spaces.Discrete(2)

    def __init__(self):
        self.bias = self.roll()

    def roll(self):
        return random.random() + np.random.normal()  # noqa: NPY002

    def reset(self, *, seed=None, options=None):
        return np.float32([self.roll()]), {}

    def step(self, action):
        return np.float32([self.roll()]), self.bias + self.roll(), False, False, {}


class Picture(gymnasium.Env):
    """One pixel of `value` on `background`, in a space that runs to `high`."""

    metadata: ClassVar = {"render_modes": ["rgb_array"]}
    action_space = spaces.Discrete(2)

    def __init__(self, high=1, declared="uint8", value=1, background=0, side=32, render_mode=None):
        self.observation_space = spaces.Box(0, high, (side, side), declared)
        self.image, self.render_mode = np.full((side, side), background, type(value)), render_mode
        self.image[5, 5] = value

    def reset(self, *, seed=None, options=None):
        return self.image, {}

    def step(self, action):
        return self.image, 0.0, False, False, {}


class Drawn(Counter):
    """Renders one pixel of `value` on black."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 0.001}

    def __init__(self, value=0, render_mode=None):
        super().__init__()
        self.value, self.render_mode = value, render_mode

    def render(self):
        return np.pad(np.full((1, 1, 3), self.value), [(0, 63), (0, 63), (0, 0)])


class Cue(gymnasium.Env):
    """Pays 1 for choosing the cue that is shown."""

    observation_space = spaces.Dict({"bias": spaces.Box(0, 1, (1,)), "cue": spaces.Box(0, 1, (2,))})
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.integers(2)
        return {"bias": [0.5], "cue": np.eye(2)[self.cue]}, {}

    def step(self, action):
        reward = float(action == self.cue)
        return self.reset()[0], reward, False, False, {}


class Doors(gymnasium.Env):
    """Door d pays d, but some are locked, and trying one of those raises."""

    action_space = spaces.Discrete(4, start=1)

    def __init__(self, where="info", label="action_mask"):
        self.where, self.label = where, label
        extra = {label: spaces.MultiBinary(4)} if where == "observation" else {}
        self.observation_space = spaces.Dict({"time": spaces.Box(0, 10, (1,))} | extra)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show()

    def show(self):
        self.open = self.np_random.permutation(np.int8([1, 1, 0, 0]))
        seen, mask = {"time": np.float32([self.time])}, {self.label: self.open}
        return (seen | mask, {}) if self.where == "observation" else (seen, mask)

    def step(self, action):
        if not self.open[action - 1]:
            raise SystemExit("a locked door was tried")
        self.time += 1
        observation, info = self.show()
        return observation, float(action), False, False, info


class Reporting(Counter):
    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"success": 3 <= self.time < 6, "cost": np.float32(0.5), "name": "text"}


class Scaled(gymnasium.RewardWrapper):
    def __init__(self, env, by=2):
        super().__init__(env)
        self.by = by

    def reward(self, reward):
        return self.by * reward


class Shifted(Scaled):
    def reward(self, reward):
        return self.by + reward


def make_counter(**kwargs):
    return gymnasium.make("Counter-v0", **kwargs)


class Slow(Locked):
    """Takes 5 ms a step, so that a run lasts as long on any machine."""

    def step(self, action):
        time.sleep(0.005)
        return super().step(action)


SPACES = {
    "box": spaces.Box(-1, 1, (2,)),
    "far": spaces.Box(50, 51, (2,)),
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
    "depth": spaces.Box(0.5, 10, (20, 20, 1)),
    "board": spaces.Box(-1, 1, (3, 3), np.int8),
    "words": spaces.Dict(
        {
            "mission": spaces.Text(5),
            "arm": spaces.Dict(
                {"angle": spaces.Box(0, 1, (2,)), "touch": spaces.Box(-1, 1, (8, 8))}
            ),
        }
    ),
    "table": spaces.Box(0, 1, (10, 10)),
}

TOYS = [Counter, Recall, Cameras, Shaped, Troubled, Locked, Rig, Dice, Picture, Drawn, Cue, Slow]
for toy in (*TOYS, Doors, Reporting):
    gymnasium.register(f"{toy.__name__}-v0", toy, max_episode_steps=10)
