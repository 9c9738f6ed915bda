"""SAC's losses against values worked out with torch.distributions, one row at a time."""

import math

import pytest
import torch
from helpers import CPU, feed, make_agent, make_episode, shake
from torch import distributions
from torch.testing import assert_close

from worldmodel.agents.common.sac_head import SacHead
from worldmodel.agents.common.transitions import Transitions
from worldmodel.backend import Backend
from worldmodel.settings.sac import SacSettings

ROWS, FEATURES, ACTIONS = 7, 5, 3
either_action = pytest.mark.parametrize("discrete", [False, True])
either_join = pytest.mark.parametrize("twins", ["mean", "min"])


def make(discrete, **options):
    torch.manual_seed(0)
    settings = SacSettings(layers=(8,), **options)
    sac = SacHead(FEATURES, ACTIONS, discrete, settings, Backend(CPU))
    shake(torch.nn.ModuleDict(sac.components), 0.3)  # the twins, and their targets, now all differ
    batch = Transitions(
        features=torch.randn(ROWS, FEATURES),
        action=torch.randint(ACTIONS, (ROWS,)) if discrete else torch.rand(ROWS, ACTIONS),
        reward=torch.randn(ROWS),
        discount=torch.full((ROWS,), 0.9),
        next_features=torch.randn(ROWS, FEATURES),
        valid=torch.arange(ROWS) > 0,
    )
    return sac, batch, torch.randn(ROWS, ACTIONS)


def q_value(twin, features, action):
    return twin(torch.cat([features, action]))[0] if action.ndim else twin(features)[action]


def soft_value(sac, critic, features, noise, twins):
    temperature = sac.actor.log_temperature.exp()

    def joined(action):
        one, other = (q_value(twin, features, action) for twin in critic.twins)
        return min(one, other) if twins == "min" else (one + other) / 2

    if sac.actor.discrete:
        policy = distributions.Categorical(logits=sac.actor.network(features))
        return sum(
            policy.probs[a] * (joined(a) - temperature * policy.log_prob(a))
            for a in torch.arange(ACTIONS)
        )
    mean, log_std = sac.actor.gaussian(features)
    squash = distributions.TanhTransform(cache_size=1)
    policy = distributions.TransformedDistribution(
        distributions.Normal(mean, log_std.exp()), squash
    )
    action = squash(mean + log_std.exp() * noise)
    return joined(action) - temperature * policy.log_prob(action).sum()


@either_action
@either_join
def test_each_row_backs_up_its_own_next_state_through_the_target_twins(discrete, twins):
    sac, batch, noise = make(discrete, twins=twins)
    errors = []
    for row in range(1, ROWS):
        following = soft_value(sac, sac.critic.target, batch.next_features[row], noise[row], twins)
        target = batch.reward[row] + 0.9 * following
        for twin in sac.critic.online.twins:
            errors.append(q_value(twin, batch.features[row], batch.action[row]) - target)
    assert_close(sac.critic_loss(batch, noise), torch.stack(errors).square().mean())


@either_action
@either_join
def test_the_actor_climbs_both_online_twins(discrete, twins):
    sac, batch, noise = make(discrete, twins=twins)
    values = [
        soft_value(sac, sac.critic.online, batch.features[row], noise[row], twins)
        for row in range(1, ROWS)
    ]
    weights = list(sac.actor.network.parameters())
    expected = torch.autograd.grad(-torch.stack(values).mean(), weights)
    assert_close(
        torch.autograd.grad(sac.actor_losses(batch, noise)[0]["actor_loss"], weights), expected
    )


@either_action
def test_the_target_moves_towards_the_online_critic(discrete):
    sac, batch, _ = make(discrete, polyak=0.75)
    before = [weight.clone() for weight in sac.critic.target.parameters()]
    sac.update(batch)
    online, target = sac.critic.online.parameters(), sac.critic.target.parameters()
    for old, source, new in zip(before, online, target, strict=True):
        assert_close(new, 0.75 * old + 0.25 * source)


@either_action
@pytest.mark.parametrize(("target_entropy", "direction"), [(50, 1), (-50, -1)])
def test_a_tuned_temperature_chases_its_target_and_reaches_both_losses(
    discrete, target_entropy, direction
):
    sac, batch, noise = make(discrete)
    sac.target_entropy = target_entropy
    before = sac.actor.log_temperature.item()
    sac.update(batch)
    assert (sac.actor.log_temperature.item() - before) * direction > 0
    target, value = sac.target(batch, noise), sac.actor_losses(batch, noise)[0]["actor_loss"]
    sac.actor.log_temperature.data += 1
    assert (sac.target(batch, noise) != target).all()
    assert sac.actor_losses(batch, noise)[0]["actor_loss"] != value


def test_a_fixed_temperature_stays():
    sac, batch, _ = make(False, temperature={"tune": False})
    before = sac.actor.log_temperature.item()
    sac.update(batch)
    assert sac.actor.log_temperature.item() == before


@either_action
def test_the_greedy_action_is_the_averaged_actors(discrete):
    sac, batch, _ = make(discrete, average=0.75)
    actor = sac.actor
    before = [weight.clone() for weight in actor.average.parameters()]
    sac.update(batch)
    weights = zip(before, actor.network.parameters(), actor.average.parameters(), strict=True)
    for old, source, new in weights:
        assert_close(new, 0.75 * old + 0.25 * source)
    greedy = actor.act(batch.features, explore=False)
    actor.network.load_state_dict(actor.average.state_dict())
    likeliest = actor.network(batch.features).argmax(-1)
    assert_close(greedy, likeliest if discrete else actor.gaussian(batch.features)[0].tanh())


@pytest.mark.parametrize(
    ("discrete", "target"), [(False, -0.5 * ACTIONS), (True, 0.25 * math.log(ACTIONS))]
)
def test_the_temperatures_gradient_is_the_entropy_above_its_target(discrete, target):
    sac, batch, noise = make(
        discrete, temperature={"continuous_entropy": -0.5, "discrete_entropy": 0.25}
    )
    terms, entropy = sac.actor_losses(batch, noise)
    (gradient,) = torch.autograd.grad(sum(terms.values()), sac.actor.log_temperature)
    assert_close(gradient, entropy.detach() - target)


def test_gradients_are_clipped_and_their_norm_is_that_before_clipping():
    sac, batch, _ = make(False, max_gradient_norm=0.01)
    sac.update(batch)
    for optimiser in sac.optimisers.values():
        applied = torch.cat([mean.flatten() for mean in optimiser.means]).norm() / 0.1
        assert applied.item() == pytest.approx(0.01, rel=1e-3)
        assert optimiser.gradient_norm > 0.1


@either_action
@either_join
def test_a_binned_target_has_the_plain_targets_mean(discrete, twins):
    sac, batch, noise = make(discrete, twins=twins, bins=32)
    batch = batch._replace(reward=30 * batch.reward, discount=torch.linspace(0, 0.9, ROWS))
    bins = sac.critic.online.bins
    chances = sac.target_chances(batch, noise, bins)
    assert chances.min() >= 0
    assert_close(chances.sum(1), torch.ones(ROWS))
    assert_close(bins.mean(chances), sac.target(batch, noise), atol=1e-3, rtol=1e-4)


@either_action
def test_a_binned_critic_starts_at_zero_and_learns_each_rows_return(discrete):
    _, batch, _ = make(discrete)
    batch = batch._replace(reward=20 * batch.reward, discount=torch.zeros(ROWS))
    settings = SacSettings(layers=(32,), bins=64, learning_rate=0.03)
    sac = SacHead(FEATURES, ACTIONS, discrete, settings, Backend(CPU))
    assert sac.critic.online(batch.features, batch.action).abs().max() < 1e-3
    for _ in range(200):
        sac.update_critic(batch)
    values = sac.critic.online(batch.features, batch.action)
    assert_close(values[:, 1:], batch.reward[1:].expand(2, -1), atol=0.5, rtol=0)


@pytest.mark.parametrize(("reward", "expected"), [(1e30, 2000), (-1e30, -2000), (math.nan,) * 2])
def test_a_return_beyond_the_bins_counts_as_the_last_and_nan_shows(reward, expected):
    sac, batch, noise = make(discrete=False, bins=64)
    bins = sac.critic.online.bins
    chances = sac.target_chances(batch._replace(reward=torch.full((ROWS,), reward)), noise, bins)
    assert bins.mean(chances).tolist() == pytest.approx([expected] * ROWS, rel=1e-4, nan_ok=True)


def test_bins_need_scaled_rewards_and_few_choices():
    assert make_agent().sac.critic.online.bins and make_agent("agent=sac").sac.critic.online.bins
    assert not make_agent("agent.model.normalise=false").sac.critic.online.bins
    assert not make_agent("agent=sac", "agent.normalise=false").sac.critic.online.bins
    assert not SacHead(FEATURES, 21, True, SacSettings(bins=64), Backend(CPU)).critic.online.bins


@pytest.mark.parametrize("name", ["planet_sac", "sac"])
def test_the_lower_twin_counts_once_an_episode_has_terminated_even_after_resuming(name):
    agent, resumed = make_agent(f"agent={name}"), make_agent(f"agent={name}")
    lower, mean = torch.tensor([1.0, 2.0])
    feed(agent, make_episode(3))
    agent.env_step = 1000
    assert agent.update() and agent.sac.join(lower, mean, is_target=True) == mean
    feed(agent, make_episode(3, terminal=True))
    resumed.load_state_dict(agent.state_dict())
    feed(resumed, make_episode(3))
    for each in (agent, resumed):
        each.env_step = 1000
        assert each.update() and each.sac.join(lower, mean, is_target=True) == lower
        assert each.sac.join(lower, mean, is_target=False) == mean


@pytest.mark.parametrize("name", ["planet_sac", "sac"])
@pytest.mark.parametrize(
    ("step", "ratio", "horizon"), [(20, 1, 100 * 0.25**0.9), (100, 2, 50), (300, 3, 100)]
)
def test_the_critics_updates_and_the_horizon_rise_over_the_ramp(name, step, ratio, horizon):
    agent = make_agent(
        f"agent={name}",
        "agent.sac={ramp_steps: 200, early_horizon: 0.25, discount: 0.99}",
        "agent.replay.random_steps=0",
    )
    feed(agent, make_episode(20))
    agent.env_step = step
    assert agent.update()
    assert [agent.optimisers[key].steps for key in ("critic", "actor")] == [2 * ratio, 2]
    assert 1 / (1 - agent.sac.discount.item()) == pytest.approx(horizon, rel=1e-4)


@pytest.mark.parametrize("name", ["planet_sac", "sac"])
def test_the_horizon_is_whole_once_an_episode_has_terminated(name):
    agent = make_agent(f"agent={name}", "agent.replay.random_steps=0")
    feed(agent, make_episode(20, terminal=True))
    agent.env_step = 20
    assert agent.update()
    assert agent.sac.discount.item() == pytest.approx(agent.settings.sac.discount)


@pytest.mark.parametrize(("steps", "ramp"), [(5_000, 2_000), (100_000, 40_000), (10**6, 40_000)])
def test_a_short_run_finishes_its_ramp_and_a_long_one_does_not_stretch_it(steps, ramp):
    assert make_agent(f"steps={steps}").settings.sac.ramp_steps == ramp


def test_a_critic_sees_the_action_at_its_scale():
    (plain, batch, _), (scaled, *_) = make(discrete=False), make(discrete=False, action_scale=4)
    scaled.critic.load_state_dict(plain.critic.state_dict())
    values = scaled.critic.online(batch.features, batch.action)
    assert_close(values, plain.critic.online(batch.features, 4 * batch.action))
    assert not torch.allclose(values, plain.critic.online(batch.features, batch.action))
