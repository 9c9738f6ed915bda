"""PlaNet's world model (arXiv 1811.04551), with soft actor-critic (arXiv 1812.05905) in place
of its planner. SAC reads the model's latents with the gradient stopped.
"""

from typing import Annotated, Literal, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor

from worldmodel.data.steps import Steps
from worldmodel.models.imagination import imagine
from worldmodel.models.returns import is_transition, n_step_returns
from worldmodel.models.rssm import Latent
from worldmodel.models.sac import SacSettings, SoftActorCritic, Transitions
from worldmodel.models.transition_pool import TransitionPool
from worldmodel.models.world_model import Batch, WorldModel, WorldModelSettings
from worldmodel.settings import Settings
from worldmodel.training.agent import Agent, Context, Metrics, to_tensors
from worldmodel.training.memory import Memory, ReplaySettings
from worldmodel.training.optimiser import AdamSettings, Optimiser
from worldmodel.training.sac_learner import SacLearner

State = tuple[Tensor, Tensor]  # h and s


class Exploration(Settings):
    """`sample` draws from the policy. `noise` perturbs its greedy action, on a linear schedule."""

    mode: Literal["sample", "noise"] = "sample"
    start: NonNegativeFloat = 0.3
    end: NonNegativeFloat = 0.3
    steps: PositiveInt = 100_000

    def scale(self, env_step: int) -> float:
        return float(np.interp(env_step, [0, self.steps], [self.start, self.end]))


class Imagination(Settings):
    """Rollouts in the model, per model update, that SAC learns from beside the real transitions."""

    steps: NonNegativeInt = 3  # zero turns it off
    rollouts: PositiveInt = 160


class PlanetSacSettings(Settings):
    model: WorldModelSettings = WorldModelSettings()
    adam: AdamSettings = AdamSettings()
    sac: SacSettings = SacSettings()
    replay: ReplaySettings = ReplaySettings()
    exploration: Exploration = Exploration()
    imagination: Imagination = Imagination()
    batch: PositiveInt = 16
    length: Annotated[int, Field(ge=2)] = 12
    warm_up: NonNegativeInt = 2  # latents that SAC skips at the start of a sequence
    sac_updates: NonNegativeInt = 4  # per model update
    pooled_batches: PositiveInt = 8  # how many model updates' latents SAC draws from

    @model_validator(mode="after")
    def _leaves_a_transition(self) -> Self:
        if self.warm_up > self.length - 2:
            raise ValueError("agent.length must be at least agent.warm_up + 2")
        return self


class PlanetSac(Agent):
    settings_class = PlanetSacSettings
    settings: PlanetSacSettings

    def __init__(self, settings: PlanetSacSettings, context: Context) -> None:
        super().__init__(settings, context)
        spaces, backend = context.spaces, context.backend
        self.model = WorldModel(spaces.observations, spaces.action_size, settings.model)
        self.sac = SoftActorCritic(
            self.model.rssm.size, spaces.action_size, spaces.discrete, settings.sac
        )
        self.components.update(dict([*self.model.named_children(), *self.sac.named_children()]))
        self.components.to(backend.device)

        self.memory = Memory(settings.replay, context)
        self.pool = TransitionPool(settings.pooled_batches)
        self.learner = SacLearner(self.sac, settings.sac, backend)
        self.optimisers = {"model": Optimiser(self.model.parameters(), settings.adam)}
        self.optimisers |= self.learner.optimisers
        self.model.compile_with(backend.compile)
        self._policy = backend.capture(self.policy)
        self._learn = backend.capture(self.learn)

    def initial_state(self, batch: int) -> State:
        return self.model.rssm.initial(batch)

    def act(self, step: Steps, state: State, explore: bool) -> tuple[np.ndarray, State]:
        scale = torch.tensor(self.settings.exploration.scale(self.memory.env_step))
        action, state = self._policy(to_tensors(step), state, explore, scale)
        if explore and self.memory.is_prefilling:
            return self.memory.random_actions(len(action)), state
        return action.cpu().numpy(), state

    @torch.no_grad()
    def policy(
        self, step: Batch, state: State, explore: bool, scale: Tensor
    ) -> tuple[Tensor, State]:
        h, s = state
        draw = torch.randn if explore else torch.zeros
        latent = self.model.filter(h, s, step, draw(s.shape, device=s.device))
        noise = draw(len(s), self.sac.actor.actions, device=s.device)
        if not explore or self.settings.exploration.mode == "sample":
            return self.sac.actor(latent.belief(), noise), (latent.h, latent.s)
        action = self.sac.actor(latent.belief(), torch.zeros_like(noise))
        if self.sac.actor.discrete:  # the scale is then the chance of a uniform action
            action = torch.where(torch.rand_like(noise[:, 0]) < scale, noise.argmax(-1), action)
        else:
            action = (action + scale * noise).clamp(-1, 1)
        return action, (latent.h, latent.s)

    def observe(self, step: Steps, env_step: int) -> None:
        for chunk in self.memory.add(step, env_step):
            self.model.track(to_tensors(chunk, self.context.backend.device))

    def update(self) -> Metrics | None:
        batch = self.memory.next_batch(self.settings.batch, self.settings.length)
        return None if batch is None else self._learn(batch)

    def learn(self, batch: Batch) -> Metrics:
        """One model update, then SAC updates on the latents that it computed."""
        posterior, metrics = self.update_model(batch)
        real = self.transitions(batch, posterior)
        imagined = [self.imagined(posterior, real.valid)] if self.settings.imagination.steps else []
        self.pool.add(real, *imagined)
        for _ in range(self.settings.sac_updates):
            metrics |= self.learner.update(self.pool.sample(self.settings.sac.batch))
        return metrics

    def update_model(self, batch: Batch) -> tuple[Latent, dict[str, Tensor]]:
        """Returns the posteriors with their gradient stopped."""
        with self.context.backend.autocast():
            loss, posterior, terms = self.model.loss(batch)
        self.optimisers["model"].minimise(loss)
        return posterior.map(Tensor.detach), {f"model/{key}": term for key, term in terms.items()}

    def transitions(self, batch: Batch, posterior: Latent) -> Transitions:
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

    def predict(self, steps: Steps, context: int) -> Steps:
        batch = to_tensors(steps, self.context.backend.device)
        predicted = self.model.predict(
            {key: value[:, None] for key, value in batch.items()}, context
        )
        return {key: value[:, 0].cpu().numpy() for key, value in predicted.items()}
