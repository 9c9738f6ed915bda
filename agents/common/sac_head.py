"""Soft actor-critic on any features, for either kind of action: networks, losses and update."""

import math
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from worldmodel.backend import Backend
from worldmodel.backend.optimiser import Optimiser
from worldmodel.backend.targets import soft_update, target_copy
from worldmodel.models.distributions import (
    categorical_entropy,
    mask_of,
    only_allowed,
    sample_categorical,
    squashed_gaussian,
)
from worldmodel.models.losses import as_metrics, masked_mean, weighted_sum
from worldmodel.models.networks import Tensors, mlp
from worldmodel.settings.learning import AdamSettings
from worldmodel.settings.sac import SacSettings

from .transitions import Transitions

_LOG_STD_RANGE = (-5.0, 2.0)
# The two have no parameter in common, so neither needs a weight.
_ACTOR_WEIGHTS = {"actor_loss": 1.0, "temperature_loss": 1.0}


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
        inputs, outputs = (inputs, actions) if discrete else (inputs + actions, 1)
        self.action_scale = 1.0 if discrete else settings.action_scale
        # With a gain of 0, every value starts at zero.
        self.twins = nn.ModuleList(
            mlp(inputs, settings.layers, outputs, settings, gain=0.0) for _ in range(2)
        )

    def forward(self, features: Tensor, action: Tensor | None = None) -> Tensor:
        if action is not None and action.is_floating_point():
            return self._both(torch.cat([features, self.action_scale * action], -1)).squeeze(-1)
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


class SacHead:
    """An agent registers `components` and `optimisers`, and calls `update`, or its two halves."""

    def __init__(
        self,
        inputs: int,
        actions: int,
        discrete: bool,
        settings: SacSettings,
        backend: Backend,
        encoder: Iterable[Tensor] = (),
        masked: bool = False,
        has_terminated: Tensor | None = None,
    ) -> None:
        """The critic's loss also trains the `encoder` parameters that made the features.

        If `masked`, the features end in the action mask. `has_terminated` is for `twins=auto`.
        """
        self.settings, self._backend, self._has_terminated = settings, backend, has_terminated
        self.actor = Actor(inputs, actions, discrete, settings, masked).to(backend.device)
        self.critic = Critic(TwinQ(inputs, actions, discrete, settings)).to(backend.device)
        self.components = {"actor": self.actor, "critic": self.critic}
        adam = AdamSettings(
            learning_rate=settings.learning_rate,
            max_gradient_norm=settings.max_gradient_norm,
            decay_steps=settings.decay_steps,
        )
        self.optimisers = {
            "critic": Optimiser([*self.critic.online.parameters(), *encoder], adam),
            "actor": Optimiser(self.actor.parameters(), adam),
        }
        self.critic_updates = 1  # for each of the actor's
        # A tensor, so that captured code sees it change.
        self.discount = torch.tensor(settings.discount, device=backend.device)
        wanted = settings.temperature
        self.target_entropy = (
            wanted.discrete_entropy * math.log(actions)
            if discrete
            else wanted.continuous_entropy * actions
        )

    def follow_schedule(self, env_step: int, has_terminated: bool) -> None:
        """At first the critics update seldom, and the horizon is short, which is learned sooner.

        But where episodes terminate, a short horizon would not see a fall coming.
        """
        settings = self.settings
        progress = min(1, env_step / settings.ramp_steps)
        self.critic_updates = 1 + int(progress * (settings.critic_updates - 1))
        share = 1 if has_terminated else settings.early_horizon ** (1 - progress)
        self.discount.fill_(max(0, 1 - (1 - settings.discount) / share))

    def update(self, batch: Transitions) -> Tensors:
        return self.update_critic(batch) | self.update_actor(batch)

    def update_critic(self, batch: Transitions) -> Tensors:
        critic, tau = self.critic, 1 - self.settings.polyak
        with self._backend.autocast():
            loss = self.critic_loss(batch, self._noise(batch))
        self.optimisers["critic"].minimise(loss)
        soft_update(critic.target.parameters(), critic.online.parameters(), tau)
        return as_metrics("sac", {"critic_loss": loss})

    def update_actor(self, batch: Transitions) -> Tensors:
        actor, tau = self.actor, 1 - self.settings.average
        # The critic only passes the gradient on to the action.
        with self.optimisers["critic"].paused():
            with self._backend.autocast():
                terms, entropy = self.actor_losses(batch, self._noise(batch))
            self.optimisers["actor"].minimise(weighted_sum(terms, _ACTOR_WEIGHTS))
        soft_update(actor.average.parameters(), actor.network.parameters(), tau)
        temperature = actor.log_temperature.detach().exp()
        others = {
            "value": -terms["actor_loss"].detach(),
            "entropy": entropy,
            "temperature": temperature,
        }
        return as_metrics("sac", terms | others)

    def critic_loss(self, batch: Transitions, noise: Tensor) -> Tensor:
        error = self.critic.online(batch.features, batch.action) - self.target(batch, noise)
        if huber := self.settings.huber:
            loss = 2 * F.huber_loss(error, torch.zeros_like(error), "none", huber)
        else:
            loss = error.square()
        return masked_mean(loss.mean(0), batch.valid)

    def actor_losses(self, batch: Transitions, noise: Tensor) -> tuple[Tensors, Tensor]:
        """The actor's and the temperature's, and the policy's mean entropy."""
        values, entropies = self.soft_value(self.critic.online, batch.features.detach(), noise)
        value, entropy = masked_mean(values, batch.valid), masked_mean(entropies, batch.valid)
        target: float | Tensor = self.target_entropy
        if self.actor.masked:  # a share of the entropy of a uniform choice among those allowed
            uniform = mask_of(batch.features, self.actor.actions).sum(-1).clamp(min=1).log()
            target = self.settings.temperature.discrete_entropy * masked_mean(uniform, batch.valid)
        # A batch with no valid row has no entropy, and must not move the temperature.
        excess = (entropy.detach() - target) * batch.valid.any()
        return {
            "actor_loss": -value,
            "temperature_loss": self.actor.log_temperature * excess,
        }, entropy

    @torch.no_grad()
    def target(self, batch: Transitions, noise: Tensor) -> Tensor:
        """The batch's reward and discount already span n steps."""
        value, _ = self.soft_value(self.critic.target, batch.next_features, noise)
        return batch.reward + batch.discount * value

    def soft_value(self, critic: TwinQ, features: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The policy's value, by both twins, with its entropy bonus; and that entropy."""
        is_target = critic is self.critic.target
        if self.actor.discrete:
            logits = self.actor.allowed(self.actor.network(features), features)
            value = (logits.softmax(-1) * self.join(critic(features), is_target)).sum(-1)
            entropy = categorical_entropy(logits)
        else:
            action, log_prob = squashed_gaussian(*self.actor.gaussian(features), noise)
            value, entropy = self.join(critic(features, action), is_target), -log_prob
        return value + self.actor.log_temperature.detach().exp() * entropy, entropy

    def join(self, twins: Tensor, is_target: bool) -> Tensor:
        """The lower twin slows learning, but pays where too much hope ends an episode."""
        if self.settings.twins == "auto" and is_target and self._has_terminated is not None:
            return torch.where(self._has_terminated, twins.amin(0), twins.mean(0))
        return twins.amin(0) if self.settings.twins == "min" else twins.mean(0)

    def _noise(self, batch: Transitions) -> Tensor:
        return torch.randn(len(batch.valid), self.actor.actions, device=batch.valid.device)
