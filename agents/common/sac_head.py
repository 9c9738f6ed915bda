"""Soft actor-critic on any features, for either kind of action: its losses and update."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from worldmodel.backend import Backend
from worldmodel.backend.optimiser import Optimiser
from worldmodel.backend.targets import soft_update
from worldmodel.models.distributions import (
    categorical_entropy,
    mask_of,
    squashed_gaussian,
)
from worldmodel.models.losses import as_metrics, masked_mean, weighted_sum
from worldmodel.models.networks import Tensors
from worldmodel.models.value_bins import ValueBins
from worldmodel.settings.learning import AdamSettings
from worldmodel.settings.sac import SacSettings

from .sac_networks import Actor, Critic, TwinQ
from .transitions import Transitions

# The two have no parameter in common, so neither needs a weight.
_ACTOR_WEIGHTS = {"actor_loss": 1.0, "temperature_loss": 1.0}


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
        scaled: bool = True,
    ) -> None:
        """The critic's loss also trains the `encoder` parameters that made the features.

        If `masked`, the features end in the action mask. Only `scaled` rewards fit the bins.
        """
        settings = settings if scaled else settings.model_copy(update={"bins": 0})
        self.settings, self._backend = settings, backend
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
        # Tensors, so that captured code sees them change.
        self._has_terminated = torch.tensor(False, device=backend.device)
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
        self._has_terminated.fill_(has_terminated)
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
        others = {
            "value": -terms["actor_loss"].detach(),
            "entropy": entropy,
            "temperature": self.temperature,
        }
        return as_metrics("sac", terms | others)

    def critic_loss(self, batch: Transitions, noise: Tensor) -> Tensor:
        online = self.critic.online
        if online.bins:
            log_chances = online.outputs(batch.features, batch.action).log_softmax(-1)
            loss = -(self.target_chances(batch, noise, online.bins) * log_chances).sum(-1)
        else:
            loss = (online(batch.features, batch.action) - self.target(batch, noise)).square()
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

    @torch.no_grad()
    def target_chances(self, batch: Transitions, noise: Tensor, bins: ValueBins) -> Tensor:
        """The same target, as (n, bins) chances."""
        action, weights, entropy = self.choose(batch.next_features, noise)
        twins = self.critic.target.outputs(batch.next_features, action).softmax(-1)
        first, second = bins.mean(twins)[..., None]
        chances = self.join(torch.where(first < second, twins[0], twins[1]), twins.mean(0), True)
        if weights is not None:
            chances = (weights[..., None] * chances).sum(1)
        values = bins.values + self.temperature * entropy[:, None]
        return bins.project(batch.reward[:, None] + batch.discount[:, None] * values, chances)

    def soft_value(self, critic: TwinQ, features: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The policy's value, by both twins, with its entropy bonus; and that entropy."""
        action, weights, entropy = self.choose(features, noise)
        twins = critic(features, action)
        value = self.join(twins.amin(0), twins.mean(0), critic is self.critic.target)
        if weights is not None:
            value = (weights * value).sum(-1)
        return value + self.temperature * entropy, entropy

    def choose(
        self, features: Tensor, noise: Tensor
    ) -> tuple[Tensor | None, Tensor | None, Tensor]:
        """A continuous action, or else each choice's chance; and the policy's entropy."""
        if self.actor.discrete:
            logits = self.actor.allowed(self.actor.network(features), features)
            return None, logits.softmax(-1), categorical_entropy(logits)
        action, log_prob = squashed_gaussian(*self.actor.gaussian(features), noise)
        return action, None, -log_prob

    def join(self, lower: Tensor, mean: Tensor, is_target: bool) -> Tensor:
        """The lower twin slows learning, but pays where too much hope ends an episode."""
        if self.settings.twins == "auto" and is_target:
            return torch.where(self._has_terminated, lower, mean)
        return lower if self.settings.twins == "min" else mean

    @property
    def temperature(self) -> Tensor:
        return self.actor.log_temperature.detach().exp()

    def _noise(self, batch: Transitions) -> Tensor:
        return torch.randn(len(batch.valid), self.actor.actions, device=batch.valid.device)
