"""Soft actor-critic (arXiv 1812.05905) on observations: `planet_sac` without its world model.

The critic's loss trains the image encoder, as in DrQ-v2 (arXiv 2107.09645).
"""

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from worldmodel.data.steps import Steps
from worldmodel.models.frames import Experience, FrameEncoder, FrameSettings, Tensors
from worldmodel.models.sac import SacSettings, SoftActorCritic
from worldmodel.models.scaling import RewardScale
from worldmodel.training.agent import Context, Metrics, to_tensors
from worldmodel.training.replay_agent import ReplayAgent, ReplaySettings
from worldmodel.training.sac_learner import SacLearner, sac_architecture


class ModelFreeSacSettings(FrameSettings):
    sac: SacSettings = SacSettings()
    replay: ReplaySettings = ReplaySettings()
    gradient_steps: PositiveInt = 4
    """Per update"""
    shift: NonNegativeInt = 4
    """The largest random shift of an image, in pixels"""


class Sac(ReplayAgent):
    settings_class = ModelFreeSacSettings
    settings: ModelFreeSacSettings
    architecture = {"encoder": FrameEncoder.ARCHITECTURE} | sac_architecture("encoder")

    def __init__(self, settings: ModelFreeSacSettings, context: Context) -> None:
        super().__init__(settings, context)
        spaces, backend = context.spaces, context.backend
        self.encoder = FrameEncoder(spaces.observations, settings)
        self.sac = SoftActorCritic(
            self.encoder.size, spaces.action_size, spaces.discrete, settings.sac
        )
        self.sac.critic.scale = self.reward_scale = RewardScale()
        self.components.update({"encoder": self.encoder, **dict(self.sac.named_children())})
        self.components.to(backend.device)

        self.learner = SacLearner(self.sac, settings.sac, backend, self.encoder.parameters())
        self.optimisers |= self.learner.optimisers
        self._policy = backend.capture(self.policy)
        self._minibatches = backend.capture(self.minibatches)
        self._learn = backend.capture(self.learn)

    def initial_state(self, batch: int) -> Tensors:
        return self.encoder.blank_window(batch, self.context.backend.device)

    def act(self, step: Steps, state: Tensors, explore: bool) -> tuple[np.ndarray, Tensors]:
        action, state = self._policy(to_tensors(step), state, explore)
        if explore and self.is_prefilling:
            return self.random_actions(len(action)), state
        return action.cpu().numpy(), state

    @torch.no_grad()
    def policy(self, step: Tensors, window: Tensors, explore: bool) -> tuple[Tensor, Tensors]:
        features, window = self.encoder.see(step, window)
        return self.sac.actor.act(features, explore), window

    def track(self, steps: Tensors) -> None:
        if self.settings.normalise:
            self.encoder.track(steps)
            self.reward_scale.track(steps["reward"])

    def update(self) -> Metrics | None:
        rows = self.settings.gradient_steps * self.settings.sac.batch
        steps = self.next_batch(rows, self.encoder.frames + self.settings.sac.n_step)
        if steps is None:
            return None
        for batch in self._minibatches(steps):
            metrics = self._learn(batch)
        return metrics

    def minibatches(self, steps: Tensors) -> list[Experience]:
        settings = self.settings
        steps = steps | {"reward": self.reward_scale(steps["reward"])}
        with self.context.backend.autocast():
            experience = Experience.sampled(
                steps, self.encoder, settings.sac.discount, settings.shift
            )
        return experience.split(settings.gradient_steps)

    def learn(self, batch: Experience) -> Metrics:
        with self.context.backend.autocast():
            transitions = batch.encode(self.encoder)
        return self.learner.update(transitions)
