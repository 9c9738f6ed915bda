"""Soft actor-critic (arXiv 1812.05905) on observations: `planet_sac` without its world model.

The critic's loss trains the image encoder, as in DrQ-v2 (arXiv 2107.09645).
"""

import numpy as np
import torch
from torch import Tensor

from worldmodel.data.steps import Steps
from worldmodel.models.networks import Tensors
from worldmodel.training.agent import Context, Metrics, fields_to_tensors

from .common.sac_head import SacHead
from .common.transition_agent import TransitionAgent
from .common.transitions import Experience
from .settings import ModelFreeSacSettings


class Sac(TransitionAgent):
    settings_class = ModelFreeSacSettings
    settings: ModelFreeSacSettings

    def __init__(self, settings: ModelFreeSacSettings, context: Context) -> None:
        super().__init__(settings, context)
        spaces, backend = context.spaces, context.backend
        self.sac = SacHead(
            self.encoder.size,
            spaces.action_size,
            spaces.discrete,
            settings.sac,
            backend,
            self.encoder.parameters(),
            spaces.masked,
            settings.normalise,
        )
        self.sac.critic.scale = self.reward_scale
        self.components.update({"encoder": self.encoder, **self.sac.components})
        self.optimisers |= self.sac.optimisers
        self._policy = backend.capture(self.policy, to_host=True)
        self._learn = backend.capture(self.learn)

    def act(self, step: Steps, state: Tensors, explore: bool) -> tuple[np.ndarray, Tensors]:
        noise = self.held_noise(step, explore, self.settings.sac.noise_hold)
        action, state = self._policy(
            fields_to_tensors(step, self.encoder.reads), state, explore, noise
        )
        return self.unless_prefilling(action, step, explore, noise), state

    @torch.no_grad()
    def policy(
        self, step: Tensors, window: Tensors, explore: bool, noise: Tensor | None = None
    ) -> tuple[Tensor, Tensors]:
        features, window = self.encoder.encode_step(step, window)
        return self.sac.actor.act(features, explore, noise), window

    def greedy(self, step: Tensors, state: Tensors) -> tuple[Tensor, Tensors]:
        return self.policy(step, state, explore=False)

    def update(self) -> Metrics | None:
        if not self.claim_update():
            return None
        self.sac.follow_schedule(self.env_step, self.has_terminated)
        sac, each = self.settings.sac, self.sac.critic_updates
        wanted = self.settings.gradient_steps, sac.batch, sac.n_step, self.sac.discount
        batches = [batch for _ in range(each) for batch in self.draw_batches(*wanted)]
        metrics: Metrics = {}
        for number, batch in enumerate(batches, 1):
            metrics = self._learn(batch, number % each == 0)
        return metrics

    def learn(self, batch: Experience, trains_actor: bool = True) -> Metrics:
        with self.context.backend.autocast():
            transitions = batch.encode(self.encoder)
        return (self.sac.update if trains_actor else self.sac.update_critic)(transitions)
