"""The policy of the policy-gradient agents: categorical, or a Gaussian clipped to the bounds."""

import math

import torch
from torch import Tensor, nn

from worldmodel.models.distributions import (
    categorical_entropy,
    clipped_gaussian_log_prob,
    gaussian_entropy,
    only_allowed,
    sample_categorical,
)
from worldmodel.models.networks import mlp
from worldmodel.settings.networks import PolicySettings


class PolicyNetwork(nn.Module):
    def __init__(
        self,
        inputs: int,
        actions: int,
        discrete: bool,
        settings: PolicySettings,
        masked: bool = False,
    ) -> None:
        super().__init__()
        self.actions, self.discrete, self.masked = actions, discrete, masked
        self.network = mlp(inputs, settings.layers, actions, settings, gain=0.01)
        if not discrete:
            self.log_std = nn.Parameter(torch.full((actions,), math.log(settings.initial_std)))

    def forward(self, features: Tensor, explore: bool) -> Tensor:
        """A sampled action, or the likeliest."""
        output = self._output(features)
        if not explore:
            return output.argmax(-1) if self.discrete else output.clamp(-1, 1)
        noise = torch.randn_like(output)
        if self.discrete:
            return sample_categorical(output, noise)
        return torch.addcmul(output, self.log_std.exp(), noise).clamp(-1, 1)

    def score(self, features: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """Each action's log-probability, and the entropy of the policy that it came from."""
        output = self._output(features)
        if self.discrete:
            log_prob = output.log_softmax(-1).gather(-1, action[..., None]).squeeze(-1)
            return log_prob, categorical_entropy(output)
        log_prob = clipped_gaussian_log_prob(action, output, self.log_std)
        return log_prob, gaussian_entropy(self.log_std).expand_as(log_prob)

    def _output(self, features: Tensor) -> Tensor:
        output = self.network(features)
        return only_allowed(output, features) if self.masked else output
