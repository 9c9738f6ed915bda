"""PlaNet's world model (arXiv 1811.04551), with soft actor-critic (arXiv 1812.05905) in place
of its planner. SAC reads the model's latents with the gradient stopped.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from worldmodel.data.steps import Steps
from worldmodel.models.imagination import imagine
from worldmodel.models.networks import Tensors
from worldmodel.models.returns import is_transition, n_step_returns
from worldmodel.models.rssm import Latent
from worldmodel.models.sac import SoftActorCritic, Transitions
from worldmodel.models.transition_pool import TransitionPool
from worldmodel.training.agent import Context, Metrics, to_tensors
from worldmodel.training.exploration import perturb, scale_at
from worldmodel.training.model_learner import MODEL_ARCHITECTURE, ModelLearner
from worldmodel.training.replay_agent import ReplayAgent
from worldmodel.training.sac_learner import SacLearner, sac_architecture

from .settings import PlanetSacSettings

State = tuple[Tensor, Tensor]  # h and s


class PlanetSac(ReplayAgent):
    settings_class = PlanetSacSettings
    settings: PlanetSacSettings
    architecture = MODEL_ARCHITECTURE | sac_architecture("model.rssm")

    def __init__(self, settings: PlanetSacSettings, context: Context) -> None:
        super().__init__(settings, context)
        spaces, backend = context.spaces, context.backend
        self.model_learner = ModelLearner(settings, context)
        self.model = self.world_model = self.model_learner.model
        self.sac = SoftActorCritic(
            self.model.rssm.size, spaces.action_size, spaces.discrete, settings.sac
        ).to(backend.device)
        self.components.update(dict([*self.model.named_children(), *self.sac.named_children()]))

        self.pool = TransitionPool(settings.pooled_batches)
        self.sac_learner = SacLearner(self.sac, settings.sac, backend)
        self.optimisers = {"model": self.model_learner.optimiser} | self.sac_learner.optimisers
        self._policy = backend.capture(self.policy, to_host=True)
        self._update_model = backend.capture(self.update_model)
        self._update_sac = backend.capture(self.sac_learner.update)
        self._train_head = backend.graph(self.train_head)

    def initial_state(self, batch: int) -> State:
        return self.model.rssm.initial(batch)

    def act(self, step: Steps, state: State, explore: bool) -> tuple[np.ndarray, State]:
        scale = scale_at(self.settings.exploration, self.env_step)
        action, state = self._policy(to_tensors(step), state, explore, scale)
        if explore and self.is_prefilling:
            return self.random_actions(len(action)), state
        return action.cpu().numpy(), state

    @torch.no_grad()
    def policy(
        self, step: Tensors, state: State, explore: bool, scale: Tensor
    ) -> tuple[Tensor, State]:
        h, s = state
        latent = self.model.filter(
            h, s, step, (torch.randn_like if explore else torch.zeros_like)(s)
        )
        samples = self.settings.exploration.mode == "sample"
        action = self.sac.actor.act(latent.belief(), explore and samples)
        if explore and not samples:
            action = perturb(action, scale, self.sac.actor.actions)
        return action, (latent.h, latent.s)

    def track(self, steps: Tensors) -> None:
        self.model.track(steps)

    def update(self) -> Metrics | None:
        batch = self.next_batch(self.settings.batch, self.settings.length)
        return None if batch is None else self.learn(batch)

    def learn(self, batch: Tensors) -> Metrics:
        """One model update, then SAC updates on the latents that it computed."""
        transitions, metrics = self._update_model(batch)
        self.pool.add(*transitions)
        return metrics | self._train_head()

    def train_head(self) -> Metrics:
        metrics: dict[str, Tensor] = {}
        for _ in range(self.settings.sac_updates):
            metrics |= self._update_sac(self.pool.sample(self.settings.sac.batch))
        return metrics

    def update_model(self, batch: Tensors) -> tuple[list[Transitions], Metrics]:
        posterior, metrics = self.model_learner.update(batch)
        real = self.transitions(batch, posterior)
        imagined = [self.imagined(posterior, real.valid)] if self.settings.imagination.steps else []
        return [real, *imagined], metrics

    def transitions(self, batch: Tensors, posterior: Latent) -> Transitions:
        """L latents give L - 1 transitions, less those in which the state is still warming up."""
        skip, sac = self.settings.warm_up, self.settings.sac
        steps = {key: value[skip:] for key, value in batch.items()}
        valid = is_transition(steps)
        reward = self.model.reward.scale(steps["reward"][1:])
        discount = sac.discount * ~steps["is_terminal"][1:]
        returns = n_step_returns(reward, discount, valid, sac.n_step)
        return Transitions.along(posterior.belief()[skip:], steps["action"][1:], returns, valid)

    def imagined(self, posterior: Latent, valid: Tensor) -> Transitions:
        """Short rollouts of the policy in the model, each from the start of a real transition."""
        skip, wanted = self.settings.warm_up, self.settings.imagination
        rows = torch.randint(len(valid), (wanted.rollouts,), device=valid.device)
        start = posterior.map(lambda part: part[skip:-1].flatten(0, 1)[rows])
        with self.context.backend.autocast():
            return imagine(
                self.model, self.sac.actor, self.settings.sac, start, valid[rows], wanted.steps
            )

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"pool": self.pool.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.pool.load_state_dict(state["pool"])
