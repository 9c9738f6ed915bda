"""Held noise, and the bonus for novelty."""

import numpy as np
import pytest
import torch
from helpers import DISCRETE, STATE, feed, make_agent, make_episode, mixed_batch, shake
from scipy import stats
from torch.testing import assert_close

import worldmodel
from worldmodel.agents.common.exploration import novelty
from worldmodel.data.steps import select

COUNT = 4000


def steps_at(time, spaces=STATE):
    return select(make_episode(1, spaces), np.full(COUNT, time))


def actions(agent, *steps):
    return [agent.act(step, agent.initial_state(COUNT), True)[0] for step in steps]


@pytest.mark.parametrize("spaces", [STATE, DISCRETE], ids=["continuous", "discrete"])
@pytest.mark.parametrize("name", ["planet_sac", "sac"])
def test_held_random_actions_are_uniform_and_repeat_within_an_episode_alone(name, spaces):
    agent = make_agent(f"agent={name}", spaces=spaces)
    one, two, three = actions(agent, *(steps_at(time, spaces) for time in (0, 1, 0)))
    chance = 1 / 3 if spaces.discrete else 0
    assert np.mean(one == two) == pytest.approx(0.75 + 0.25 * chance, abs=0.03)
    assert np.mean(two == three) == pytest.approx(chance, abs=0.03)
    if spaces.discrete:
        assert stats.chisquare(np.bincount(two)).pvalue > 0.001
    else:
        assert stats.kstest(two[:, 0], "uniform", (-1, 2)).pvalue > 0.001


@pytest.mark.parametrize(("paid", "share"), [(49, 0.75), (50, 0)])
@pytest.mark.parametrize("random_steps", [0, 1000])
def test_noise_is_held_until_the_task_has_begun_to_pay(paid, share, random_steps):
    words = "agent=sac", f"agent.replay.random_steps={random_steps}"
    earlier, agent = make_agent(*words), make_agent(*words)
    episode, step = make_episode(70), steps_at(1)
    episode["reward"][1 + paid :] = -1
    feed(earlier, episode)
    agent.load_state_dict(earlier.state_dict())
    one, two = actions(agent, step, step)
    assert np.mean(one == two) == pytest.approx(share, abs=0.03)


def test_novelty_is_the_distance_to_the_sixth_neighbour_over_the_spread():
    torch.manual_seed(0)
    points, references = torch.randn(2, 5, 3), 7 * torch.randn(20, 3)
    spread = (references - references.mean(0)).square().sum(1).mean().sqrt()
    distances = (points[..., None, :] - references).norm(dim=-1)
    assert_close(novelty(points, references), distances.sort().values[..., 5] / spread)


@pytest.mark.parametrize(
    ("rewards", "terminal", "share"),
    [(0, False, 1), (25, False, 0.5), (60, False, 0), (1, True, 0)],
)
def test_the_bonus_fades_with_rewards_and_ends_at_a_termination(rewards, terminal, share):
    words = ["agent.sac.n_step=1", "agent.warm_up=0", "agent.exploration.novelty=2"]
    earlier, agent = make_agent(*words), make_agent(*words)
    episode = make_episode(70, terminal=terminal)
    episode["reward"][1 + rewards :] = 0
    feed(earlier, episode)
    agent.load_state_dict(earlier.state_dict())
    shake(agent.model)
    batch = mixed_batch(STATE)
    batch["reward"].zero_()
    posterior = agent.model.observe(batch, agent.model.noise(6, 3))
    rows = agent.transitions(batch, posterior)
    full = novelty(posterior.mean[1:], posterior.mean[::2].flatten(0, 1)).flatten()[rows.valid]
    assert full.min() > 0
    assert_close(rows.reward[rows.valid], 2 * share * full)


@pytest.mark.parametrize(
    ("task", "aided"), [("gym:CartPole-v1", True), ("gridworld:static", False)]
)
@pytest.mark.parametrize("name", ["planet_sac", "sac"])
def test_a_board_gets_no_held_noise(name, task, aided, tmp_path, no_media):
    worldmodel.train(f"agent={name}", f"env={task}", "preset=debug", steps=10, logdir=tmp_path)
    assert bool(worldmodel.load(tmp_path).agent.settings.sac.noise_hold) == aided
