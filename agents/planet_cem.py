"""PlaNet as published (arXiv 1811.04551): a world model, and a search in it at every step."""

import numpy as np
import torch
from torch import Tensor

from worldmodel.backend.optimiser import Optimiser
from worldmodel.data.steps import Steps
from worldmodel.models.losses import weighted_sum
from worldmodel.models.networks import Tensors
from worldmodel.models.planner import Planner
from worldmodel.models.world_model import WorldModel
from worldmodel.training.agent import Context, Metrics, to_tensors
from worldmodel.training.replay_agent import ReplayAgent

from .common.exploration import perturb, scale_at
from .settings import PlanetCemSettings

State = tuple[Tensor, Tensor, Tensor]  # h, s and what is left of the last plan


class PlanetCem(ReplayAgent):
    settings_class = PlanetCemSettings
    settings: PlanetCemSettings

    def __init__(self, settings: PlanetCemSettings, context: Context) -> None:
        super().__init__(settings, context)
        spaces, backend = context.spaces, context.backend
        self.model = self.world_model = WorldModel(
            spaces.observations, spaces.action_size, settings.model, spaces.discrete
        ).to(backend.device)
        self.planner = Planner(self.model, spaces.action_size, spaces.discrete, settings.planner)
        self.components.update(dict(self.model.named_children()))
        self.optimisers["model"] = Optimiser(self.model.parameters(), settings.adam)
        self._policy = backend.capture(self.policy, to_host=True)
        self._learn = backend.capture(self.learn)

    def initial_state(self, batch: int) -> State:
        plan = self.planner.blank_plan(batch, self.context.backend.device)
        return *self.model.rssm.initial(batch), plan

    def act(self, step: Steps, state: State, explore: bool) -> tuple[np.ndarray, State]:
        noise_scale = scale_at(self.settings.exploration, self.env_step)
        plans = not (explore and self.is_prefilling)
        action, state = self._policy(to_tensors(step), state, plans, explore, noise_scale)
        return self.unless_prefilling(action, step, explore), state

    @torch.no_grad()
    def policy(
        self, step: Tensors, state: State, plans: bool, explore: bool, noise_scale: Tensor
    ) -> tuple[Tensor, State]:
        h, s, plan = state
        latent = self.model.filter(h, s, step, torch.zeros_like(s))
        action = step["action"]  # replaced either way: by the plan, or by a random one
        if plans:
            with self.context.backend.autocast():
                action, plan = self.planner(
                    latent, plan * ~step["is_first"][:, None], step.get("action_mask")
                )
            if explore:
                action = perturb(
                    action, noise_scale, self.context.spaces.action_size, step.get("action_mask")
                )
        return action, (latent.h, latent.s, plan)

    def track(self, steps: Tensors) -> None:
        self.model.track(steps)

    def update(self) -> Metrics | None:
        batch = self.next_batch(self.settings.batch, self.settings.length)
        return None if batch is None else self._learn(batch)

    def learn(self, batch: Tensors) -> Metrics:
        with self.context.backend.autocast():
            terms, metrics, _ = self.model.loss_terms(batch, self.env_step_tensor)
        self.optimisers["model"].minimise(weighted_sum(terms, self.model.loss_weights))
        return metrics
