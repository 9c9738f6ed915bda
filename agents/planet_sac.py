"""PlaNet's world model (arXiv 1811.04551), with soft actor-critic (arXiv 1812.05905) in place
of its planner. SAC reads the model's latents with the gradient stopped.
"""

from typing import Annotated, Literal, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor

from worldmodel.data.steps import Steps
from worldmodel.models.returns import is_transition, n_step_returns
from worldmodel.models.rssm import Latent
from worldmodel.models.sac import SacSettings, SoftActorCritic, Transitions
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


class PlanetSacSettings(Settings):
    model: WorldModelSettings = WorldModelSettings()
    adam: AdamSettings = AdamSettings()
    sac: SacSettings = SacSettings()
    replay: ReplaySettings = ReplaySettings()
    exploration: Exploration = Exploration()
    batch: PositiveInt = 32
    length: Annotated[int, Field(ge=2)] = 12
    warm_up: NonNegativeInt = 2  # latents that SAC skips at the start of a sequence
    sac_updates: NonNegativeInt = 2  # per model update
    imagination: NonNegativeInt = 0
    pool: PositiveInt = 1
    eval_noise: bool = False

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
        self.components.update([*self.model.named_children(), *self.sac.named_children()])
        self.components.to(backend.device)

        self.memory = Memory(settings.replay, context)
        self.learner = SacLearner(self.sac, settings.sac, backend)
        self.optimisers = {"model": Optimiser(self.model.parameters(), settings.adam)}
        self.optimisers |= self.learner.optimisers
        self.model.compile_with(backend.compile)
        self._imagined = backend.compile(self.imagined)
        self._policy = backend.capture(self.policy)
        self._learn = backend.capture(self.learn)
        self._pool = None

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
        transitions = self.transitions(batch, posterior)
        if H := self.settings.imagination:
            n = self.settings.sac.batch // 2 * self.settings.sac_updates // H
            rows = torch.randint(len(transitions.valid), (n,), device=posterior.h.device)
            start = posterior.map(lambda p: p[self.settings.warm_up : -1].flatten(0, 1)[rows])
            with self.context.backend.autocast():
                dreamed = self._imagined(
                    start,
                    transitions.valid[rows],
                    self.model.noise(H, n),
                    torch.randn(H, n, self.sac.actor.actions, device=rows.device),
                )
            transitions = Transitions(*map(torch.cat, zip(transitions, dreamed, strict=True)))
        if self.settings.pool > 1:
            if self._pool is None:
                self._pool = Transitions(
                    *(torch.cat([p] * self.settings.pool) for p in transitions)
                )
                self._rows = torch.arange(len(transitions.valid), device=posterior.h.device)
            for kept, part in zip(self._pool, transitions, strict=True):
                kept.index_copy_(0, self._rows, part)
            self._rows.add_(len(self._rows)).remainder_(len(self._pool.valid))
            transitions = self._pool
        valid = transitions.valid
        for _ in range(self.settings.sac_updates):
            rows = torch.randint(len(valid), (self.settings.sac.batch,), device=valid.device)
            metrics |= self.learner.update(Transitions(*(part[rows] for part in transitions)))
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

    @torch.no_grad()
    def imagined(
        self, start: Latent, valid: Tensor, noise: Tensor, action_noise: Tensor
    ) -> Transitions:
        latents, actions = [start], []
        for state_draw, action_draw in zip(noise, action_noise, strict=True):
            actions.append(self.sac.actor(latents[-1].belief(), action_draw))
            latents.append(self.model.rssm.imagine(*latents[-1][:2], actions[-1], state_draw))
        dream = Latent.stack(latents)
        features = dream.features()[1:]
        goes_on = self.model.continuation_probability(features)
        valid = torch.cat([valid[None], goes_on[:-1] > 0.5]).cumprod(0).bool()
        sac = self.settings.sac
        returns = n_step_returns(
            self.model.reward(features), sac.discount * goes_on, valid, sac.n_step
        )
        return Transitions.along(dream.belief(), torch.stack(actions), returns, valid)

    def predict(self, steps: Steps, context: int) -> Steps:
        batch = to_tensors(steps, self.context.backend.device)
        predicted = self.model.predict(
            {key: value[:, None] for key, value in batch.items()}, context
        )
        return {key: value[:, 0].cpu().numpy() for key, value in predicted.items()}
