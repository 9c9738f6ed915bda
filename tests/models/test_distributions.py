import pytest
import torch
from torch import distributions as reference
from torch.testing import assert_close

from worldmodel.models import distributions


@pytest.fixture
def draws():
    return torch.randn(4, 50, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def test_kl(draws):
    mean_q, mean_p, std_q, std_p = *draws[:2], *draws[2:].exp()
    expected = reference.kl_divergence(
        reference.Normal(mean_q, std_q), reference.Normal(mean_p, std_p)
    )
    assert_close(distributions.gaussian_kl(mean_q, std_q, mean_p, std_p), expected.sum(-1))


def test_squashed_log_probability(draws):
    mean, log_std, noise = draws[0], 0.3 * draws[1], draws[2]
    action, log_prob = distributions.squashed_gaussian(mean, log_std, noise)
    squashed = reference.TransformedDistribution(
        reference.Normal(mean, log_std.exp()), reference.TanhTransform()
    )
    assert_close(log_prob, squashed.log_prob(action).sum(-1))


def test_a_saturated_action_has_a_finite_log_probability():
    action, log_prob = distributions.squashed_gaussian(
        torch.tensor([50.0, -50]), *torch.zeros(2, 2)
    )
    assert action.tolist() == [1, -1]
    assert log_prob.isfinite()


def test_categorical():
    logits = torch.tensor([0.1, 0.6, 0.3]).log()
    noise = torch.randn(50_000, 3, generator=torch.Generator().manual_seed(0))
    shares = distributions.sample_categorical(logits, noise).bincount() / len(noise)
    assert_close(shares, logits.exp(), atol=0.01, rtol=0)
    assert distributions.sample_categorical(logits, torch.zeros(3)) == 1
    assert_close(
        distributions.categorical_entropy(logits), reference.Categorical(logits=logits).entropy()
    )
