"""Distributions as plain functions of tensors: torch.distributions validates on the host.

Noise is passed in, so that compiled, captured and eager code can be given the same draw.
"""

import math
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def gaussian_kl(mean_q: Tensor, std_q: Tensor, mean_p: Tensor, std_p: Tensor) -> Tensor:
    """KL(q || p) of diagonal Gaussians, summed over the last axis."""
    ratio = std_q / std_p
    distance = (mean_q - mean_p) / std_p
    return (0.5 * (ratio.square() + distance.square() - 1) - ratio.log()).sum(-1)


def gaussian_log_prob(standardised: Tensor, log_std: Tensor) -> Tensor:
    """The log-density at mean + std * standardised, summed over the last axis."""
    return (-0.5 * standardised.square() - log_std - _LOG_SQRT_2PI).sum(-1)


def clipped_gaussian_log_prob(action: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """Of a Gaussian clipped to [-1, 1]: each bound holds the whole mass beyond it."""
    standardised = (action - mean) / log_std.exp()
    inside = gaussian_log_prob(standardised[..., None], log_std[..., None])
    beyond = torch.special.log_ndtr(-action.sign() * standardised)
    return torch.where(action.abs() < 1, inside, beyond).sum(-1)


def gaussian_entropy(log_std: Tensor) -> Tensor:
    return (log_std + 0.5 + _LOG_SQRT_2PI).sum(-1)


def squashed_gaussian(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """A reparameterised sample of tanh(Gaussian), and its log-density."""
    raw = mean + log_std.exp() * noise
    # log(1 - tanh²), in a form that stays finite where tanh rounds to 1.
    log_slope = 2 * (math.log(2) - raw - F.softplus(-2 * raw))
    return raw.tanh(), gaussian_log_prob(noise, log_std) - log_slope.sum(-1)


def sample_categorical(logits: Tensor, noise: Tensor) -> Tensor:
    """The Gumbel-max trick, from standard normal noise. Zero noise gives the mode."""
    uniform = torch.special.ndtr(noise).clamp(1e-20, 1 - 1e-7)
    return (logits - (-uniform.log()).log()).argmax(-1)


def categorical_entropy(logits: Tensor) -> Tensor:
    log_probs = logits.log_softmax(-1)
    return -(log_probs.exp() * log_probs).sum(-1)


def with_mask(features: Tensor, steps: Mapping[str, Tensor]) -> Tensor:
    """Where a task has an action mask, it travels as the last columns of a policy's features."""
    if "action_mask" not in steps:
        return features
    return torch.cat([features, steps["action_mask"].to(features.dtype)], -1)


def mask_of(features: Tensor, choices: int) -> Tensor:
    return features[..., -choices:] > 0


def only_allowed(scores: Tensor, features: Tensor) -> Tensor:
    """Logits or values (..., choices), with those that `with_mask` forbids far below the rest."""
    return scores.masked_fill(~mask_of(features, scores.shape[-1]), -1e9)


def action_vector(action: Tensor, size: int) -> Tensor:
    """An action as a network's input: an index becomes one-hot."""
    if action.is_floating_point():
        return action
    return (action[..., None] == torch.arange(size, device=action.device)).float()
