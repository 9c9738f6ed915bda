"""The SAC update."""

from collections.abc import Iterable

import torch
from torch import Tensor

from worldmodel.models.sac import SoftActorCritic, Transitions
from worldmodel.models.targets import follow
from worldmodel.settings.learning import AdamSettings
from worldmodel.settings.sac import SacSettings
from worldmodel.training.backend import Backend
from worldmodel.training.optimiser import Optimiser


def sac_architecture(features: str) -> dict[str, tuple[str, ...]]:
    """`features` is the group of settings that shapes SAC's input."""
    keys = ("sac.layers", "sac.activation", "sac.layer_norm", features)
    return {"actor": keys, "critic": keys}


class SacLearner:
    def __init__(
        self,
        sac: SoftActorCritic,
        settings: SacSettings,
        backend: Backend,
        encoder: Iterable[Tensor] = (),
    ) -> None:
        """The critic's loss also trains the `encoder` parameters that made the features."""
        self._sac, self._settings, self._backend = sac, settings, backend
        self._online: list[Tensor] = list(sac.critic.online.parameters())
        self._target: list[Tensor] = list(sac.critic.target.parameters())
        adam = AdamSettings(learning_rate=settings.learning_rate)
        self.optimisers = {
            "critic": Optimiser([*self._online, *encoder], adam),
            "actor": Optimiser(sac.actor.parameters(), adam),
        }

    def update(self, batch: Transitions) -> dict[str, Tensor]:
        noise = torch.randn(2, len(batch.valid), self._sac.actor.actions, device=batch.valid.device)
        metrics = self._update_critic(batch, noise[0]) | self._update_actor(batch, noise[1])
        follow(self._target, self._online, 1 - self._settings.polyak)
        actor = self._sac.actor
        follow(actor.average.parameters(), actor.network.parameters(), 1 - self._settings.average)
        return metrics

    def _update_critic(self, batch: Transitions, noise: Tensor) -> dict[str, Tensor]:
        with self._backend.autocast():
            loss = self._sac.critic_loss(batch, noise)
        self.optimisers["critic"].minimise(loss)
        return {"sac/critic_loss": loss.detach()}

    def _update_actor(self, batch: Transitions, noise: Tensor) -> dict[str, Tensor]:
        # The critic only passes the gradient on to the action.
        trainable = self.optimisers["critic"].trainable
        _set_trainable(trainable, False)
        try:
            with self._backend.autocast():
                loss, value, entropy = self._sac.actor_loss(batch, noise)
            self.optimisers["actor"].minimise(loss)
        finally:
            _set_trainable(trainable, True)
        temperature = self._sac.actor.log_temperature.detach().exp()
        return {"sac/value": value, "sac/entropy": entropy, "sac/temperature": temperature}


def _set_trainable(parameters: Iterable[Tensor], trainable: bool) -> None:
    for parameter in parameters:
        parameter.requires_grad = trainable
