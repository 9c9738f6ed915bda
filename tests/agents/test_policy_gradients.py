"""REINFORCE, and what one A3C worker computes."""

import numpy as np
import pytest
import torch
from helpers import (
    BOTH,
    DISCRETE,
    STATE,
    as_batch,
    feed,
    gradients,
    join,
    make_agent,
    make_episode,
    rows_of,
    shake,
)
from scipy import special, stats

import worldmodel
from worldmodel.data.steps import select
from worldmodel.models.losses import weighted_sum

either_action = pytest.mark.parametrize("spaces", [DISCRETE, STATE], ids=["discrete", "continuous"])


def make(name, *words, spaces=DISCRETE):
    plain = "agent={normalise: false, discount: 0.75}"
    agent = make_agent(f"agent={name}", plain, *words, spaces=spaces)
    shake(agent.components, 0.3)
    return agent


@torch.no_grad()
def score(agent, state, action):
    """An action's log-probability and the policy's entropy, by SciPy."""
    output = agent.actor.network(torch.tensor(state)).numpy()
    if agent.actor.discrete:
        return special.log_softmax(output)[action], stats.entropy(special.softmax(output))
    normal = stats.norm(output, agent.actor.log_std.exp().numpy())
    clipped = np.where(action > 0, normal.logsf(1), normal.logcdf(-1))
    return np.where(abs(action) < 1, normal.logpdf(action), clipped).sum(), normal.entropy().sum()


def value(agent, state):
    return agent.value(torch.tensor(state)).item()


@either_action
def test_the_actor_critic_loss_agrees_with_one_worked_out_step_by_step(spaces):
    agent = make("a3c", "agent={entropy: 0.3, critic_weight: 0.7}", spaces=spaces)
    sequences = [
        make_episode(5, spaces, seed=1),
        join(
            make_episode(2, spaces, terminal=True, past=1, seed=2), make_episode(1, spaces, seed=3)
        ),
        join(make_episode(2, spaces, seed=4), make_episode(2, spaces, seed=5)),
    ]
    if not spaces.discrete:
        sequences[0]["action"][2] = [1, -1]
    pieces = [
        (0, 0, 5, False),
        (1, 0, 2, True),
        (1, 4, 5, False),
        (2, 0, 2, False),
        (2, 3, 5, False),
    ]
    rows = []
    for index, first, last, terminal in pieces:
        steps = sequences[index]
        goal = 0 if terminal else value(agent, steps["state"][last])
        for time in reversed(range(first, last)):
            goal = steps["reward"][time + 1] + 0.75 * goal
            advantage = goal - value(agent, steps["state"][time])
            log_prob, entropy = score(agent, steps["state"][time], steps["action"][time + 1])
            rows.append(-log_prob * advantage + 0.7 * advantage**2 - 0.3 * entropy)
    loss = weighted_sum(agent.loss_terms(as_batch(*sequences)), agent.loss_weights)
    assert loss.item() == pytest.approx(np.mean(rows), rel=1e-5)


@either_action
def test_the_entropy_bonus_raises_the_entropy(spaces):
    agent = make("a3c", "agent={entropy: 1000, rollout: 5}", spaces=spaces)
    entropies = []
    for _ in range(4):
        agent._rollout = []
        feed(agent, make_episode(5, spaces))
        entropies.append(float(agent.update()["a3c/entropy"]))
    assert (np.diff(entropies) > 0).all()


def test_a_workers_gradient_is_cleared_between_rollouts():
    agent, found = make("a3c"), []
    for _ in range(2):
        parts, _ = agent.backward(as_batch(make_episode(5, DISCRETE)))
        found.append(torch.nn.utils.parameters_to_vector(parts))
    assert found[0].any()
    assert torch.equal(*found)


@pytest.mark.parametrize("spaces", [DISCRETE, BOTH], ids=["discrete", "both"])
def test_reinforce_pads_episodes_for_graphs_and_learns_the_same(spaces):
    weights, lengths = [], []
    for pads in (False, True):
        agent = make("reinforce", "agent={normalise: true, entropy: 0.1}", spaces=spaces)
        agent.context.backend.cuda_graphs = pads
        agent._learn = lambda steps, learn=agent.learn: (
            lengths.append(len(steps["reward"])) or learn(steps)
        )
        for moves in (4, 7, 8):
            feed(agent, make_episode(moves, spaces, terminal=moves == 4, seed=moves))
            agent.update()
        weights.append([agent.components.state_dict(), agent.optimisers["policy"].means])
    assert lengths == [5, 8, 9, 8, 8, 16]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-4)


def test_each_transition_is_in_exactly_one_rollout():
    agent, seen = make("a3c", "agent.rollout=4"), []
    agent._backward = lambda steps: (
        seen.extend(steps["reward"][1:, 0].tolist()) or agent.backward(steps)
    )
    episode = make_episode(12, DISCRETE)
    for time in range(13):
        agent.observe(select(episode, slice(time, time + 1)))
        agent.update()
    assert seen == episode["reward"][1:].tolist()


@either_action
@pytest.mark.parametrize("baseline", [False, True])
def test_reinforce_weights_each_action_by_its_own_episodes_standardised_return(spaces, baseline):
    """The first episode times out, which must not join it to the second."""
    agent = make("reinforce", f"agent={{episodes: 2, baseline: {baseline}}}", spaces=spaces)
    episodes = [make_episode(3, spaces, seed=1), make_episode(4, spaces, terminal=True, past=1)]
    returns, log_probs = [], []
    for episode, length in zip(episodes, (3, 4), strict=True):
        episode["reward"][1:] = np.arange(1, len(episode["reward"]))  # whole numbers
        for time in range(length):
            later = episode["reward"][time + 1 : length + 1]
            expected = value(agent, episode["state"][time]) if baseline else 0
            returns.append(later @ 0.75 ** np.arange(len(later)) - expected)
            log_probs.append(score(agent, episode["state"][time], episode["action"][time + 1])[0])
    feed(agent, episodes[0])
    assert agent.update() is None
    feed(agent, episodes[1])
    loss = agent.update()["reinforce/actor_loss"].item()
    assert loss == pytest.approx(-np.mean(stats.zscore(returns) * log_probs), rel=1e-3)


@pytest.mark.parametrize("reward", [0, 1, 1e6])
def test_a_one_step_episode_gives_no_gradient_rather_than_nan(reward):
    agent = make("reinforce", "agent.baseline=false")
    episode = make_episode(1, DISCRETE, terminal=True)
    episode["reward"][1] = reward
    feed(agent, episode)
    agent.update()
    assert (gradients(agent)["policy"] == 0).all()


def test_logged_returns_are_the_tasks_own(tmp_path, no_media):
    worldmodel.train("preset=debug", agent="a3c", env="gym:CartPole-v1", logdir=tmp_path)
    episodes = [row for row in rows_of(tmp_path) if "train/return" in row]
    assert len(episodes) > 5
    assert all(row["train/return"] == row["train/length"] for row in episodes)
