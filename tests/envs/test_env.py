import numpy as np
import pytest

from worldmodel import RunError, UserError
from worldmodel.data.steps import episode_return, stack
from worldmodel.envs.env import Env, Seeds
from worldmodel.settings.schema import EnvSettings

COUNTER = "gym:toy_envs:Counter-v0"


def make(name=COUNTER, **settings):
    return Env(EnvSettings(name=name, **settings), Seeds(0, 0))


def play(env, action=None):
    action = env.spaces.blank_action() if action is None else action
    results = [env.step(action)]
    while not results[-1][0]["is_last"]:
        results.append(env.step(action))
    return stack([step for step, _ in results]), [report for _, report in results]


def test_a_time_out_is_last_but_not_terminal():
    episode, reports = play(make(steps_past_termination=2))
    assert episode["state"][:, 0].tolist() == list(range(11))
    assert episode["is_first"].tolist() == [True] + [False] * 10
    assert not episode["is_terminal"].any()
    assert not episode["is_past_terminal"].any()
    assert reports[-1].score.success is False


@pytest.mark.parametrize("extra", [0, 1, 3])
def test_steps_past_termination_are_simulated_flagged_and_not_scored(extra):
    episode, reports = play(make(steps_past_termination=extra, kwargs={"terminate_at": 4}))
    assert episode["state"][:, 0].tolist() == list(range(5 + extra))
    assert np.flatnonzero(episode["is_terminal"]).tolist() == [4]
    assert episode["is_past_terminal"].tolist() == [False] * 5 + [True] * extra
    assert sum(report.env_steps for report in reports) == 4 + extra
    score = reports[-1].score
    assert (score.total_reward, score.length, score.success) == (4, 4, True)
    assert episode_return(episode) == 4


def test_terminating_on_the_last_allowed_step_is_terminal():
    episode, _ = play(make(kwargs={"terminate_at": 10}))
    assert episode["is_terminal"][-1]


def test_action_repeat_sums_rewards_and_stops_at_the_end():
    episode, _ = play(make(action_repeat=4))
    assert episode["reward"].tolist() == [0, 4, 4, 2]
    episode, _ = play(make(action_repeat=4, steps_past_termination=1, kwargs={"terminate_at": 5}))
    assert episode["state"][:, 0].tolist() == [0, 4, 5, 6]


@pytest.mark.parametrize("name", [COUNTER, "dmc:cartpole-balance"])
@pytest.mark.parametrize("limit", [3, 1200])
def test_the_time_limit_replaces_the_tasks_own(name, limit):
    episode, reports = play(make(name, time_limit=limit, action_repeat=2))
    assert reports[-1].score.length == limit
    assert not episode["is_terminal"].any()


def test_actions_are_rescaled_for_the_simulator_only():
    episode, _ = play(make(kwargs={"bound": 8}), np.array([0.5], np.float32))
    assert episode["state"][1, 1] == 6
    assert episode["action"][:2, 0].tolist() == [0, 0.5]


@pytest.mark.parametrize("fault", ["raise", "reward", "observation"])
def test_a_failure_restarts_the_episode_without_ending_it(fault):
    episode, reports = play(make(kwargs={"fail_at": 3, "fail_episodes": [0], "fault": fault}))
    assert episode["state"][:5, 0].tolist() == [0, 1, 2, 0, 1]
    assert np.flatnonzero(episode["is_first"]).tolist() == [0, 3]
    assert reports[3].failure
    assert [report.score.length for report in reports if report.score] == [10]


def test_repeated_failures_stop_with_the_cause():
    with pytest.raises(RunError, match=r"3 episodes in a row.*lost the simulator"):
        play(make(kwargs={"fail_at": 3, "fail_episodes": [0, 1, 2]}))


def test_structured_observations_become_one_image_and_one_state():
    env = make("gym:toy_envs:Cameras-v0", image_size=16)
    episode, _ = play(env)
    assert env.spaces.observations == {"image": (16, 16, 4), "state": (4,)}
    assert (episode["image"] == [10, 20, 30, 40]).all()
    assert episode["state"][0].tolist() == [0, 0, 1, 4]


@pytest.mark.parametrize("name", ["dmc:reacher-easy", "gym:Pendulum-v1"])
def test_each_episode_has_its_own_repeatable_start(name):
    env = make(name, time_limit=2)
    first, second = play(env)[0]["state"], play(env)[0]["state"]
    assert not np.array_equal(first, second)
    env.restart(Seeds(0, 0, copy=1, copies=5))
    np.testing.assert_array_equal(play(env)[0]["state"], second)
    env.restart(Seeds(0, stream=1))
    assert not np.array_equal(play(env)[0]["state"], first)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("cartpole", {}, "dmc:DOMAIN-TASK"),
        ("dmc:cartpole-swingop", {}, "Did you mean 'cartpole-swingup'"),
        ("dmc:cartpole-swingup", {"steps_past_termination": 1}, "resets when stepped past"),
        ("dmc:cartpole-swingup", {"camera": "fixd"}, "Did you mean 'fixed'"),
        ("dmc:cartpole-swingup", {"kwargs": {"mass": 1}}, "env.kwargs"),
        ("gym:CartPol-v1", {}, "CartPole"),
        ("gym:no_such_module:A-v0", {}, "no_such_module"),
        (COUNTER, {"kwargs": {"bound": np.inf}}, "unbounded actions"),
        (COUNTER, {"obs": "pixels"}, "no rgb_array render mode"),
    ],
)
def test_mistakes_are_named(name, settings, message):
    with pytest.raises(UserError, match=message):
        make(name, **settings)
