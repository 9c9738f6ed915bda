"""PlaNet's world model (arXiv 1811.04551), with soft actor-critic (arXiv 1812.05905) in place
of its planner. SAC reads the model's latents with the gradient stopped.

An update starts at `learn`. The model's loss terms are in `worldmodel/models/world_model.py`, and
SAC's in `common/sac_head.py`.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from worldmodel.backend.optimiser import Optimiser
from worldmodel.data.steps import Steps
from worldmodel.models.distributions import with_mask
from worldmodel.models.losses import weighted_sum
from worldmodel.models.networks import Tensors
from worldmodel.models.precision import without_autocast
from worldmodel.models.returns import is_transition, n_step_returns
from worldmodel.models.rssm import Latent, rollout
from worldmodel.models.world_model import WorldModel
from worldmodel.settings import MAX_SMALL_STATE
from worldmodel.training.agent import Context, Metrics, to_tensors
from worldmodel.training.replay_agent import FIRST_REWARDS, ReplayAgent

from .common.exploration import novelty, perturb, scale_at
from .common.sac_head import SacHead
from .common.transitions import Transitions
from .settings import PlanetSacSettings

State = tuple[Tensor, Tensor]  # h and s


class PlanetSac(ReplayAgent):
    settings_class = PlanetSacSettings
    settings: PlanetSacSettings

    def __init__(self, settings: PlanetSacSettings, context: Context) -> None:
        super().__init__(settings, context)
        spaces, backend = context.spaces, context.backend
        actions, discrete = spaces.action_size, spaces.discrete
        # `world_model` is the name by which dreams and previews find it.
        self.model = self.world_model = WorldModel(
            spaces.observations, actions, settings.model, discrete
        ).to(backend.device)
        state_size = spaces.state_size
        self.reads_state = state_size > 0 and (
            state_size > MAX_SMALL_STATE if settings.reads_state == "auto" else settings.reads_state
        )
        observed = state_size * self.reads_state + spaces.mask_size  # beside the latent
        self.sac = SacHead(
            self.model.rssm.size + observed,
            actions,
            discrete,
            settings.sac,
            backend,
            masked=spaces.masked,
            has_terminated=self.has_terminated_tensor,
        )
        self.components.update(dict(self.model.named_children()) | self.sac.components)
        self.optimisers["model"] = Optimiser(self.model.parameters(), settings.adam)
        self.optimisers |= self.sac.optimisers
        self.pool = TransitionPool(settings.pooled_batches)
        self.rewards_seen = torch.zeros((), dtype=torch.int64, device=backend.device)  # nonzero

        # `capture` compiles a function, and makes a CUDA graph of it. `graph` does only the latter.
        self._policy = backend.capture(self.policy, to_host=True)
        self._update_model = backend.capture(self.update_model)
        # One SAC update is compiled, and called several times, which keeps compiling short.
        self._update_sac = backend.capture(self.sac.update)
        self._train_head = backend.graph(self.train_head)

    @property
    def imagines(self) -> bool:
        """Not if SAC reads more than latents, nor in a task that ends, which is foreseen poorly."""
        wanted = self.settings.imagination
        # The model does not know which actions an imagined state would allow.
        reads_more = self.reads_state or self.context.spaces.masked
        is_over = wanted.until_termination and self.has_terminated
        return wanted.steps > 0 and not (reads_more or is_over)

    def initial_state(self, batch: int) -> State:
        return self.model.rssm.initial(batch)

    def act(self, step: Steps, state: State, explore: bool) -> tuple[np.ndarray, State]:
        noise_scale = scale_at(self.settings.exploration, self.env_step)
        noise = self.held_noise(step, explore, self.settings.sac.noise_hold)
        action, state = self._policy(to_tensors(step), state, explore, noise_scale, noise)
        return self.unless_prefilling(action, step, explore, noise), state

    @torch.no_grad()
    def policy(
        self,
        step: Tensors,
        state: State,
        explore: bool,
        noise_scale: Tensor,
        noise: Tensor | None = None,
    ) -> tuple[Tensor, State]:
        h, s = state
        latent = self.model.filter(
            h, s, step, torch.randn_like(s) if explore else torch.zeros_like(s)
        )
        samples = self.settings.exploration.mode == "sample"
        action = self.sac.actor.act(self.features(latent, step), explore and samples, noise)
        if explore and not samples:
            action = perturb(action, noise_scale, self.sac.actor.actions, step.get("action_mask"))
        return action, (latent.h, latent.s)

    def features(self, latent: Latent, steps: Tensors) -> Tensor:
        """What SAC reads."""
        features = latent.belief()
        if self.reads_state:
            state = self.model.encoder.standardiser("state")(steps["state"])
            features = torch.cat([features, state], -1)
        return with_mask(features, steps)

    def greedy(self, step: Tensors, state: State) -> tuple[Tensor, State]:
        return self.policy(step, state, False, torch.zeros(()))

    def track(self, steps: Tensors) -> None:
        self.model.track(steps)
        self.rewards_seen += (steps["reward"] != 0).sum()

    def update(self) -> Metrics | None:
        batch = self.next_batch(self.settings.batch, self.settings.length)
        return None if batch is None else self.learn(batch)

    def learn(self, batch: Tensors) -> Metrics:
        """One model update, then SAC updates on the latents that it computed."""
        transitions, metrics = self._update_model(batch, self.imagines)
        if self.pool.add(*transitions):  # a graph would go on reading the old tensors
            self._train_head = self.context.backend.graph(self.train_head)
        return metrics | self._train_head()

    def update_model(self, batch: Tensors, imagines: bool) -> tuple[list[Transitions], Metrics]:
        """Returns real and imagined transitions for SAC."""
        model, optimiser = self.model, self.optimisers["model"]
        autocast = self.context.backend.autocast
        if optimiser.trainable:
            with autocast():
                terms, metrics, posterior = model.loss_terms(batch, self.env_step_tensor)
            optimiser.minimise(weighted_sum(terms, model.loss_weights))
        else:  # all of it is frozen, so only the latents are wanted
            with autocast():
                metrics, posterior = {}, model.observe(batch, model.noise(*batch["reward"].shape))

        posterior = posterior.map(Tensor.detach)  # no gradient of SAC's reaches the model
        real = self.transitions(batch, posterior)
        if not imagines:
            return [real], metrics
        with autocast():
            return [real, self.imagine(posterior, real.valid)], metrics

    def train_head(self) -> Metrics:
        metrics: Tensors = {}
        for _ in range(self.settings.sac_updates):
            metrics |= self._update_sac(self.pool.sample(self.settings.sac.batch))
        return metrics

    def transitions(self, batch: Tensors, posterior: Latent) -> Transitions:
        """L latents give L - 1 transitions, less those in which the state is still warming up."""
        skip, sac = self.settings.warm_up, self.settings.sac
        steps = {key: value[skip:] for key, value in batch.items()}
        valid = is_transition(steps)
        reward = self.model.reward.scale(steps["reward"][1:])
        reward = reward + self.bonus(posterior.mean[skip + 1 :], posterior)
        discount = sac.discount * ~steps["is_terminal"][1:]
        returns = n_step_returns(reward, discount, valid, sac.n_step)
        return Transitions.from_sequences(
            self.features(posterior, batch)[skip:], steps["action"][1:], returns, valid
        )

    @torch.no_grad()
    def imagine(self, posterior: Latent, is_valid: Tensor) -> Transitions:
        """Short rollouts of the policy in the model, each from the start of a real transition.

        A rollout's steps are valid until the model predicts that the task has ended.
        """
        model, sac, wanted = self.model, self.settings.sac, self.settings.imagination
        rows = torch.randint(len(is_valid), (wanted.rollouts,), device=is_valid.device)
        start = posterior.map(lambda part: part[self.settings.warm_up : -1].flatten(0, 1)[rows])
        latents, actions = rollout(
            model.rssm,
            start,
            wanted.steps,
            lambda _, latent: self.sac.actor.act(latent.belief(), explore=True),
        )
        imagined = Latent.stack([start, *latents])
        arrivals = imagined.features()[1:]  # (steps, rollouts, size)
        goes_on = model.continuation_probability(arrivals)
        valid = torch.cat([is_valid[rows][None], goes_on[:-1] > 0.5]).cumprod(0).bool()
        reward = model.reward(arrivals) + self.bonus(imagined.mean[1:], posterior)
        returns = n_step_returns(reward, sac.discount * goes_on, valid, sac.n_step)
        return Transitions.from_sequences(imagined.belief(), torch.stack(actions), returns, valid)

    def bonus(self, arrivals: Tensor, posterior: Latent) -> Tensor | float:
        """For latents unlike the batch's. It fades as the task's own first rewards arrive."""
        if not (weight := self.settings.exploration.novelty):
            return 0.0
        share = (1 - self.rewards_seen / FIRST_REWARDS).clamp(min=0)
        share = share * ~self.has_terminated_tensor  # or it would pay to avoid a goal
        with without_autocast(arrivals):
            return weight * share * novelty(arrivals, posterior.mean[::2].flatten(0, 1))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "pool": self.pool.state_dict(),
            "rewards_seen": self.rewards_seen.item(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.pool.load_state_dict(state["pool"])
        self.rewards_seen.fill_(state.get("rewards_seen", 0))  # which format 1 lacks


class TransitionPool:
    """The transitions of the last few model updates.

    One model batch is a few sequences of near-identical neighbours. Mixing several batches
    gives varied minibatches without encoding anything twice.
    """

    def __init__(self, batches: int) -> None:
        self._batches = batches
        self._rows: Transitions | None = None
        self._oldest = 0  # which batch

    def add(self, *groups: Transitions) -> bool:
        """Replace the oldest batch. One of another size replaces them all, and returns True."""
        batch = Transitions(*(torch.cat(parts) for parts in zip(*groups, strict=True)))
        size = len(batch.valid)
        earlier = self._rows
        if self._rows is None or len(self._rows.valid) != size * self._batches:
            self._rows = Transitions(*(torch.cat([part] * self._batches) for part in batch))
        start = self._oldest % self._batches * size
        for kept, part in zip(self._rows, batch, strict=True):
            kept[start : start + size] = part
        self._oldest = (self._oldest + 1) % self._batches
        return self._rows is not earlier

    def sample(self, count: int) -> Transitions:
        assert self._rows is not None, "nothing has been added"
        picks = torch.randint(len(self._rows.valid), (count,), device=self._rows.valid.device)
        return Transitions(*(part.index_select(0, picks) for part in self._rows))

    def state_dict(self) -> list[Any]:
        return [] if self._rows is None else [self._oldest, *self._rows]

    def load_state_dict(self, state: list[Any]) -> None:
        if state:
            self._oldest, self._rows = state[0], Transitions(*state[1:])
