"""Soft actor-critic's networks and losses, on any features, for either kind of action."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from worldmodel.models.distributions import (
    categorical_entropy,
    sample_categorical,
    squashed_gaussian,
)
from worldmodel.models.networks import masked_mean, mlp
from worldmodel.models.returns import Returns
from worldmodel.models.targets import target_copy
from worldmodel.settings.sac import SacSettings

_LOG_STD_RANGE = (-5.0, 2.0)


class Transitions(NamedTuple):
    """Rows whose target is `reward + discount * V(next_features)`; only `valid` ones count."""

    features: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_features: Tensor
    valid: Tensor

    @staticmethod
    def along(features: Tensor, action: Tensor, returns: Returns, valid: Tensor) -> "Transitions":
        """From (time, batch, ...) features, and the (time - 1, batch, ...) moves between them."""
        reward, discount, end = (part[:-1] for part in returns)
        following = features.take_along_dim(end[..., None], 0)
        parts = (features[:-1], action, reward, discount, following, valid)
        return Transitions(*(part.flatten(0, 1) for part in parts))


class Actor(nn.Module):
    def __init__(self, inputs: int, actions: int, discrete: bool, settings: SacSettings) -> None:
        super().__init__()
        self.actions, self.discrete = actions, discrete
        outputs = actions if discrete else 2 * actions
        self.network = mlp(inputs, settings.layers, outputs, settings, gain=0.01)
        self.average = target_copy(self.network)  # steadier than any one update's weights
        initial = torch.tensor(math.log(settings.temperature.initial))
        self.log_temperature = nn.Parameter(initial, requires_grad=settings.temperature.tune)
        if not settings.temperature.tune:  # then it is a setting, whatever a checkpoint holds
            self._fixed = initial.item()
            self.register_load_state_dict_post_hook(Actor._fix_temperature)

    def act(self, features: Tensor, explore: bool) -> Tensor:
        """A draw from the policy, or else the averaged policy's likeliest action."""
        if not explore:
            outputs = self.average(features)
            return outputs.argmax(-1) if self.discrete else outputs[:, : self.actions].tanh()
        noise = torch.randn(len(features), self.actions, device=features.device)
        if self.discrete:
            return sample_categorical(self.network(features), noise)
        mean, log_std = self.gaussian(features)
        return torch.addcmul(mean, log_std.exp(), noise).tanh()

    def gaussian(self, features: Tensor) -> tuple[Tensor, Tensor]:
        mean, raw = self.network(features).chunk(2, -1)
        low, high = _LOG_STD_RANGE
        return mean, low + (high - low) * (raw + 0.5).sigmoid()

    def _fix_temperature(self, _: object) -> None:
        self.log_temperature.fill_(self._fixed)


class TwinQ(nn.Module):
    """Two Q-functions: (2, n) values of the given actions, or (2, n, actions) of all choices."""

    def __init__(self, inputs: int, actions: int, discrete: bool, settings: SacSettings) -> None:
        super().__init__()
        inputs, outputs = (inputs, actions) if discrete else (inputs + actions, 1)
        self.twins = nn.ModuleList(
            mlp(inputs, settings.layers, outputs, settings, gain=0.0) for _ in range(2)
        )

    def forward(self, features: Tensor, action: Tensor | None = None) -> Tensor:
        if action is not None and action.is_floating_point():
            return self._both(torch.cat([features, action], -1)).squeeze(-1)
        values = self._both(features)
        if action is None:
            return values
        return values.gather(-1, action.expand(2, -1)[..., None]).squeeze(-1)

    def _both(self, inputs: Tensor) -> Tensor:
        return torch.stack([twin(inputs) for twin in self.twins])


class Critic(nn.Module):
    def __init__(self, online: TwinQ) -> None:
        super().__init__()
        self.online = online
        self.target = target_copy(online)


class SoftActorCritic(nn.Module):
    def __init__(self, inputs: int, actions: int, discrete: bool, settings: SacSettings) -> None:
        super().__init__()
        self.actor = Actor(inputs, actions, discrete, settings)
        self.critic = Critic(TwinQ(inputs, actions, discrete, settings))
        self._join = torch.mean if settings.twins == "mean" else torch.amin
        wanted = settings.temperature
        self.target_entropy = (
            wanted.discrete_entropy * math.log(actions)
            if discrete
            else wanted.continuous_entropy * actions
        )

    def soft_value(self, critic: TwinQ, features: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The policy's value, by both twins, with its entropy bonus; and that entropy."""
        if self.actor.discrete:
            logits = self.actor.network(features)
            value = (logits.softmax(-1) * self._join(critic(features), 0)).sum(-1)
            entropy = categorical_entropy(logits)
        else:
            action, log_prob = squashed_gaussian(*self.actor.gaussian(features), noise)
            value, entropy = self._join(critic(features, action), 0), -log_prob
        return value + self.actor.log_temperature.detach().exp() * entropy, entropy

    @torch.no_grad()
    def target(self, batch: Transitions, noise: Tensor) -> Tensor:
        value, _ = self.soft_value(self.critic.target, batch.next_features, noise)
        return batch.reward + batch.discount * value

    def critic_loss(self, batch: Transitions, noise: Tensor) -> Tensor:
        error = self.critic.online(batch.features, batch.action) - self.target(batch, noise)
        return masked_mean(error.square().mean(0), batch.valid)

    def actor_loss(self, batch: Transitions, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The actor's loss plus the temperature's, then the mean value and entropy."""
        values, entropies = self.soft_value(self.critic.online, batch.features.detach(), noise)
        value, entropy = masked_mean(values, batch.valid), masked_mean(entropies, batch.valid)
        excess = (entropy.detach() - self.target_entropy) * batch.valid.any()
        return self.actor.log_temperature * excess - value, value.detach(), entropy.detach()
