"""Soft actor-critic's actor and twin critics, for either kind of action."""

import math

import torch
from torch import Tensor, nn

from worldmodel.backend.targets import target_copy
from worldmodel.models.distributions import only_allowed, sample_categorical
from worldmodel.models.networks import mlp
from worldmodel.models.value_bins import ValueBins
from worldmodel.settings.sac import MAX_BINNED_CHOICES, SacSettings

_LOG_STD_RANGE = (-5.0, 2.0)


class Actor(nn.Module):
    def __init__(
        self, inputs: int, actions: int, discrete: bool, settings: SacSettings, masked: bool
    ) -> None:
        super().__init__()
        self.actions, self.discrete, self.masked = actions, discrete, masked
        outputs = actions if discrete else 2 * actions
        self.network = mlp(inputs, settings.layers, outputs, settings, gain=0.01)
        self.average = target_copy(self.network)  # steadier than any one update's weights
        initial = torch.tensor(math.log(settings.temperature.initial))
        self.log_temperature = nn.Parameter(initial, requires_grad=settings.temperature.tune)
        if not settings.temperature.tune:  # then it is a setting, whatever a checkpoint holds
            fixed = initial.item()

            def restore_temperature(actor: Actor, _: object) -> None:
                actor.log_temperature.fill_(fixed)

            self.register_load_state_dict_post_hook(restore_temperature)

    def act(self, features: Tensor, explore: bool, noise: Tensor | None = None) -> Tensor:
        """A draw from the policy, or else the averaged policy's likeliest action.

        `noise` is standard normal, and is drawn afresh if it is not given.
        """
        if not explore:
            outputs = self.allowed(self.average(features), features)
            return outputs.argmax(-1) if self.discrete else outputs[:, : self.actions].tanh()
        if noise is None:
            noise = torch.randn(len(features), self.actions, device=features.device)
        if self.discrete:
            return sample_categorical(self.allowed(self.network(features), features), noise)
        mean, log_std = self.gaussian(features)
        return torch.addcmul(mean, log_std.exp(), noise).tanh()

    def allowed(self, logits: Tensor, features: Tensor) -> Tensor:
        """With a mask, which is the features' last columns, forbidden actions get no chance."""
        return only_allowed(logits, features) if self.masked else logits

    def gaussian(self, features: Tensor) -> tuple[Tensor, Tensor]:
        mean, raw = self.network(features).chunk(2, -1)
        low, high = _LOG_STD_RANGE
        # The offset starts the deviation near 0.5.
        return mean, low + (high - low) * (raw + 0.5).sigmoid()


class TwinQ(nn.Module):
    """Two Q-functions: (2, n) values of the given actions, or (2, n, actions) of all choices."""

    def __init__(self, inputs: int, actions: int, discrete: bool, settings: SacSettings) -> None:
        super().__init__()
        inputs, choices = (inputs, actions) if discrete else (inputs + actions, 1)
        self.action_scale = 1.0 if discrete else settings.action_scale
        has_bins = settings.bins and choices <= MAX_BINNED_CHOICES
        self.bins = ValueBins(settings.bins) if has_bins else None
        # With a gain of 0, every value starts at zero.
        bias = self.bins.initial_logits() if self.bins else torch.zeros(1)
        self._shape = (choices, len(bias))
        self.twins = nn.ModuleList()
        for _ in range(2):
            twin = mlp(inputs, settings.layers, choices * len(bias), settings, gain=0.0)
            twin[-1].get_parameter("bias").data.copy_(bias.repeat(choices))
            self.twins.append(twin)

    def forward(self, features: Tensor, action: Tensor | None = None) -> Tensor:
        outputs = self.outputs(features, action)
        return self.bins.mean(outputs.softmax(-1)) if self.bins else outputs.squeeze(-1)

    def outputs(self, features: Tensor, action: Tensor | None = None) -> Tensor:
        """With one more axis than the values: the bins' logits, or else the value alone."""
        if action is not None and action.is_floating_point():
            return self._both(torch.cat([features, self.action_scale * action], -1))
        outputs = self._both(features).unflatten(-1, self._shape)  # (2, n, choices, bins)
        if action is None:
            return outputs
        return outputs.take_along_dim(action[None, :, None, None], 2).squeeze(2)

    def _both(self, inputs: Tensor) -> Tensor:
        return torch.stack([twin(inputs) for twin in self.twins])


class Critic(nn.Module):
    def __init__(self, online: TwinQ) -> None:
        super().__init__()
        self.online = online
        self.target = target_copy(online)
