"""Every shipped task loads and steps, with its shipped settings."""

import gymnasium
import numpy as np
import pytest

from worldmodel.envs.dmc import suite
from worldmodel.envs.env import Env, Seeds
from worldmodel.errors import UserError
from worldmodel.settings.layers import resolve
from worldmodel.settings.schema import EnvSettings

DMC = [f"dmc:{domain}-{task}" for domain, task in suite.ALL_TASKS]
CLASSIC = ["Acrobot-v1", "CartPole-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"]
MUJOCO = [
    name
    for name, spec in gymnasium.registry.items()
    if ".mujoco." in str(spec.entry_point) and spec.version == 5
]
GYM = [f"gym:{name}" for name in CLASSIC + MUJOCO]


def shipped(name):
    return resolve({"env.name": name}).env


@pytest.mark.parametrize("name", DMC + GYM)
def test_task_steps(name):
    env = Env(shipped(name), Seeds(0, 0))
    actions = env.spaces.random_actions(4, np.random.default_rng(0))
    results = [env.step(action) for action in actions]
    assert not any(report.failure for _, report in results)
    assert not np.array_equal(results[0][0]["state"], results[-1][0]["state"])
    layout = {key: (value.shape, value.dtype) for key, value in env.spaces.blank_step().items()}
    assert {key: (value.shape, value.dtype) for key, value in results[-1][0].items()} == layout
    assert env.settings.steps_past_termination == int(name in GYM)


def test_an_unknown_environment_is_never_stepped_past_its_end():
    assert shipped("gym:mine:CartPole-v1").steps_past_termination == 0


def test_a_dm_control_termination_is_terminal():
    env = Env(shipped("dmc:lqr-lqr_2_1"), Seeds(0, 0))
    env.step(env.spaces.blank_action())
    env.simulator._env.physics.reset()  # to the origin, which is where lqr terminates
    step, _ = env.step(env.spaces.blank_action())
    assert step["is_terminal"]
    assert step["is_last"]


@pytest.mark.parametrize("name", ["dmc:cartpole-swingup", "gym:HalfCheetah-v5"])
def test_a_mujoco_blow_up_is_a_failure(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log file
    env = Env(shipped(name), Seeds(0, 0))
    env.step(env.spaces.blank_action())
    env.simulator._camera._data.qvel[:] = 1e30
    step, report = env.step(env.spaces.blank_action())
    assert report.failure
    assert step["is_first"]
    assert not env.step(env.spaces.blank_action())[1].failure


def test_hidden_parts_leave_the_state():
    def first_state(**settings):
        env = Env(EnvSettings(name="dmc:cartpole-swingup", **settings), Seeds(0, 0))
        return env.step(env.spaces.blank_action())[0]["state"].tolist()

    assert first_state(hide=["velocity"]) == first_state()[:3]
    with pytest.raises(UserError, match="Did you mean 'velocity'"):
        first_state(hide=["velocities"])
    with pytest.raises(UserError, match="nothing to observe"):
        first_state(hide=["position", "velocity"])
    with pytest.raises(UserError, match="is for dm_control"):
        Env(EnvSettings(name="gym:CartPole-v1", hide=["velocity"]), Seeds(0, 0))
