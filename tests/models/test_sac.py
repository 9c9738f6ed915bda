"""SAC's losses against values worked out with torch.distributions, one row at a time."""

import pytest
import torch
from helpers import CPU, shake
from torch import distributions
from torch.testing import assert_close

from worldmodel.models.sac import SoftActorCritic, Transitions
from worldmodel.settings.sac import SacSettings
from worldmodel.training.backend import Backend
from worldmodel.training.sac_learner import SacLearner

ROWS, FEATURES, ACTIONS = 7, 5, 3
either_action = pytest.mark.parametrize("discrete", [False, True])
either_join = pytest.mark.parametrize("twins", ["mean", "min"])


def make(discrete, **options):
    torch.manual_seed(0)
    settings = SacSettings(layers=(8,), **options)
    sac = SoftActorCritic(FEATURES, ACTIONS, discrete, settings)
    shake(sac, 0.3)  # the twins, and their targets, now all differ
    batch = Transitions(
        features=torch.randn(ROWS, FEATURES),
        action=torch.randint(ACTIONS, (ROWS,)) if discrete else torch.rand(ROWS, ACTIONS),
        reward=torch.randn(ROWS),
        discount=torch.full((ROWS,), 0.9),
        next_features=torch.randn(ROWS, FEATURES),
        valid=torch.arange(ROWS) > 0,
    )
    return sac, SacLearner(sac, settings, Backend(CPU)), batch, torch.randn(ROWS, ACTIONS)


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
    sac, _, batch, noise = make(discrete, twins=twins)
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
    sac, _, batch, noise = make(discrete, twins=twins)
    values = [
        soft_value(sac, sac.critic.online, batch.features[row], noise[row], twins)
        for row in range(1, ROWS)
    ]
    weights = list(sac.actor.network.parameters())
    expected = torch.autograd.grad(-torch.stack(values).mean(), weights)
    assert_close(torch.autograd.grad(sac.actor_loss(batch, noise)[0], weights), expected)


@either_action
def test_the_target_moves_towards_the_online_critic(discrete):
    sac, learner, batch, _ = make(discrete, polyak=0.75)
    before = [weight.clone() for weight in sac.critic.target.parameters()]
    learner.update(batch)
    online, target = sac.critic.online.parameters(), sac.critic.target.parameters()
    for old, source, new in zip(before, online, target, strict=True):
        assert_close(new, 0.75 * old + 0.25 * source)


@either_action
@pytest.mark.parametrize(("target_entropy", "direction"), [(50, 1), (-50, -1)])
def test_a_tuned_temperature_chases_its_target_and_reaches_both_losses(
    discrete, target_entropy, direction
):
    sac, learner, batch, noise = make(discrete)
    sac.target_entropy = target_entropy
    before = sac.actor.log_temperature.item()
    learner.update(batch)
    assert (sac.actor.log_temperature.item() - before) * direction > 0
    target, value = sac.target(batch, noise), sac.actor_loss(batch, noise)[1]
    sac.actor.log_temperature.data += 1
    assert (sac.target(batch, noise) != target).all()
    assert sac.actor_loss(batch, noise)[1] != value


def test_a_fixed_temperature_stays():
    sac, learner, batch, _ = make(False, temperature={"tune": False})
    before = sac.actor.log_temperature.item()
    learner.update(batch)
    assert sac.actor.log_temperature.item() == before


@either_action
def test_the_greedy_action_is_the_averaged_actors(discrete):
    sac, learner, batch, _ = make(discrete, average=0.75)
    actor = sac.actor
    before = [weight.clone() for weight in actor.average.parameters()]
    learner.update(batch)
    weights = zip(before, actor.network.parameters(), actor.average.parameters(), strict=True)
    for old, source, new in weights:
        assert_close(new, 0.75 * old + 0.25 * source)
    greedy = actor.act(batch.features, explore=False)
    actor.network.load_state_dict(actor.average.state_dict())
    likeliest = actor.network(batch.features).argmax(-1)
    assert_close(greedy, likeliest if discrete else actor.gaussian(batch.features)[0].tanh())
