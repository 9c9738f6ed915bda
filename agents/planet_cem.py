"""PlaNet as published (arXiv 1811.04551): a world model, and a search in it at every step."""

import numpy as np
import torch
from torch import Tensor

from worldmodel.data.steps import Steps
from worldmodel.models.networks import Tensors
from worldmodel.models.planner import Planner
from worldmodel.training.agent import Context, Metrics, to_tensors
from worldmodel.training.exploration import perturb, scale_at
from worldmodel.training.model_learner import MODEL_ARCHITECTURE, ModelLearner
from worldmodel.training.replay_agent import ReplayAgent

from .settings import PlanetCemSettings

State = tuple[Tensor, Tensor, Tensor]  # h, s and what is left of the last plan


class PlanetCem(ReplayAgent):
    settings_class = PlanetCemSettings
    settings: PlanetCemSettings
    architecture = MODEL_ARCHITECTURE

    def __init__(self, settings: PlanetCemSettings, context: Context) -> None:
        super().__init__(settings, context)
        spaces, backend = context.spaces, context.backend
        self.learner = ModelLearner(settings, context)
        self.model = self.world_model = self.learner.model
        self.planner = Planner(self.model, spaces.action_size, spaces.discrete, settings.planner)
        self.components.update(dict(self.model.named_children()))
        self.optimisers["model"] = self.learner.optimiser
        self._policy = backend.capture(self.policy, to_host=True)
        self._learn = backend.capture(self.learner.update)

    def initial_state(self, batch: int) -> State:
        plan = self.planner.blank_plan(batch, self.context.backend.device)
        return *self.model.rssm.initial(batch), plan

    def act(self, step: Steps, state: State, explore: bool) -> tuple[np.ndarray, State]:
        scale = scale_at(self.settings.exploration, self.env_step)
        plans = not (explore and self.is_prefilling)
        action, state = self._policy(to_tensors(step), state, plans, explore, scale)
        if action is None:
            return self.random_actions(len(step["reward"])), state
        return action.cpu().numpy(), state

    @torch.no_grad()
    def policy(
        self, step: Tensors, state: State, plans: bool, explore: bool, scale: Tensor
    ) -> tuple[Tensor | None, State]:
        h, s, plan = state
        latent = self.model.filter(h, s, step, torch.zeros_like(s))
        action = None
        if plans:
            with self.context.backend.autocast():
                action, plan = self.planner(latent, plan * ~step["is_first"][:, None])
            if explore:
                action = perturb(action, scale, self.context.spaces.action_size)
        return action, (latent.h, latent.s, plan)

    def track(self, steps: Tensors) -> None:
        self.model.track(steps)

    def update(self) -> Metrics | None:
        batch = self.next_batch(self.settings.batch, self.settings.length)
        return None if batch is None else self._learn(batch)[1]
