import numpy as np
import pytest
import torch
from helpers import DISCRETE, STATE, as_batch, feed, join, make_agent, make_episode, shake

from worldmodel.agents.common.transitions import Experience
from worldmodel.data.steps import Spaces, select


def make(*words, spaces=DISCRETE):
    plain = "agent={normalise: false, layer_norm: false, activation: relu, discount: 0.5}"
    agent = make_agent("agent=dqn", plain, *words, spaces=spaces)
    shake(agent.components, 0.5)  # which also moves the target away from the online network
    return agent


def q_values(agent, which, state):
    """(branches, choices), in numpy from the checkpoint's tensors."""
    weights = {key: value.numpy() for key, value in agent.components.state_dict().items()}
    prefix = {"online": "critic.online.network", "target": "critic.target.1.network"}[which]
    hidden = np.maximum(0, weights[f"{prefix}.0.weight"] @ state + weights[f"{prefix}.0.bias"])
    output = weights[f"{prefix}.2.weight"] @ hidden + weights[f"{prefix}.2.bias"]
    if not agent.settings.duelling:
        return output.reshape(-1, 3)
    advantages = output[1:].reshape(-1, 3)
    return output[0] + advantages - advantages.mean(1, keepdims=True)


@pytest.mark.parametrize("spaces", [DISCRETE, STATE], ids=["discrete", "continuous"])
@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize(
    ("target", "double", "duelling"),
    [(True, True, True), (True, False, False), (False, True, False)],
)
def test_the_loss_agrees_with_one_worked_out_row_by_row(spaces, n_step, target, double, duelling):
    settings = {"target_network": target, "double": double, "duelling": duelling, "n_step": n_step}
    agent = make({"agent": settings}, spaces=spaces)
    stream = join(
        make_episode(4, spaces, terminal=True, past=1, seed=1),
        make_episode(4, spaces, seed=2),
        make_episode(5, spaces, seed=3),
    )
    stream["reward"][[2, 8]] = [-5, 10]  # large rewards that end nothing
    starts = range(12)
    batch = as_batch(*(select(stream, slice(start, start + n_step + 1)) for start in starts))

    errors = []
    for start in set(starts) - {4, 5, 10}:  # nothing follows the terminal, past or last step
        end = min(start + n_step, next(last for last in (4, 10, 16) if last > start))
        goal = sum(0.5**k * stream["reward"][start + 1 + k] for k in range(end - start))
        if end != 4:
            later = q_values(agent, "target" if target else "online", stream["state"][end])
            judge = q_values(agent, "online", stream["state"][end]) if double else later
            goal += 0.5 ** (end - start) * np.mean(
                [q[j.argmax()] for q, j in zip(later, judge, strict=True)]
            )
        action = stream["action"][start + 1]
        chosen = (
            [action]
            if spaces.discrete
            else [np.abs(a - [-1, 0, 1]).argmin() for a in action[:, None]]
        )
        now = q_values(agent, "online", stream["state"][start])
        errors.append(np.mean([q[c] for q, c in zip(now, chosen, strict=True)]) - goal)

    loss, _ = agent.loss(Experience.sampled(batch, agent.encoder, 0.5, 0))
    assert loss.item() == pytest.approx(np.mean(np.square(errors)), rel=1e-5)


def test_the_target_network_is_copied_on_schedule_and_not_between():
    agent = make("agent={target_every: 6, gradient_steps: 2, replay.steps_per_update: 1}")
    feed(agent, make_episode(120, DISCRETE))
    copied = []
    for _ in range(7):
        agent.update()
        pairs = zip(agent.target.parameters(), agent.online.parameters(), strict=True)
        copied.append(all(torch.equal(*pair) for pair in pairs))
    assert copied == [False, False, True, False, False, True, False]


@pytest.mark.parametrize(("env_step", "epsilon"), [(0, 1), (100, 0.55), (999, 0.1)])
def test_epsilon_falls_from_one_to_a_tenth(env_step, epsilon):
    agent = make("agent={epsilon.steps: 200, replay.random_steps: 0}")
    agent.env_step = env_step
    step = {key: value[:1].repeat(6000, 0) for key, value in make_episode(1, DISCRETE).items()}
    greedy, explored = (agent.act(step, {}, explore)[0] for explore in (False, True))
    assert np.mean(greedy != explored) == pytest.approx(epsilon * 2 / 3, abs=0.02)


def test_outputs_grow_linearly_with_the_action_size():
    agent = make("agent.bins=5", spaces=Spaces({"state": (3,)}, 21, discrete=False))
    assert agent.online[1].network[-1].out_features == 21 * 5 + 1
    action, _ = agent.act(select(make_episode(1), slice(1)), {}, explore=False)
    assert action.shape == (1, 21)
    assert set(action[0].tolist()) <= {-1, -0.5, 0, 0.5, 1}
