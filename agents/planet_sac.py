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
from worldmodel.data.cursors import Cursors, Queue
from worldmodel.data.pool import Pool
from worldmodel.data.steps import Steps
from worldmodel.models.distributions import with_mask
from worldmodel.models.losses import weighted_sum
from worldmodel.models.networks import Tensors
from worldmodel.models.precision import without_autocast
from worldmodel.models.returns import is_transition, n_step_returns
from worldmodel.models.rssm import Latent, State, rollout
from worldmodel.models.world_model import WorldModel
from worldmodel.settings import MAX_SMALL_STATE
from worldmodel.training.agent import Context, Metrics, to_tensors
from worldmodel.training.replay_agent import FIRST_REWARDS, ReplayAgent

from .common.exploration import novelty, perturb, scale_at
from .common.sac_head import SacHead
from .common.transitions import Transitions
from .settings import PlanetSacSettings

# Batches after which a sequence carries on: enough to vary them, and too few for its latent to age.
_TURNS = 16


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
        self.reads_state = settings.reads_state and state_size > 0
        observed = state_size * self.reads_state + spaces.mask_size  # beside the latent
        self.sac = SacHead(
            self.model.rssm.size + observed,
            actions,
            discrete,
            settings.sac,
            backend,
            masked=spaces.masked,
            scaled=settings.model.normalise,
        )
        self.components.update(dict(self.model.named_children()) | self.sac.components)
        self.optimisers["model"] = Optimiser(self.model.parameters(), settings.adam)
        self.optimisers |= self.sac.optimisers
        self.pool = Pool(Transitions._make, settings.pooled_batches)
        self.cursors = Cursors(self.replay, settings.batch, _TURNS, settings.carry_on)
        blank = torch.cat(self.model.rssm.initial(_TURNS * settings.batch), 1)
        self.carried = Queue(blank, settings.batch)  # the latent just before each cursor
        self._next_sequences = self.sampler(self.cursors.sample)
        self.rewards_seen = torch.zeros((), dtype=torch.int64, device=backend.device)  # nonzero

        # `capture` compiles a function, and makes a CUDA graph of it. `graph` does only the latter.
        self._policy = backend.capture(self.policy, to_host=True)
        self._update_model = backend.capture(self.update_model)
        # One update of each is compiled, and called several times, which keeps compiling short.
        self._update_critic = backend.capture(self.sac.update_critic)
        self._update_actor = backend.capture(self.sac.update_actor)
        self._train_head = backend.graph(self.train_head)

    @property
    def imagines(self) -> bool:
        """Not if SAC reads a large state, nor in a task that ends: both are foreseen poorly."""
        wanted = self.settings.imagination
        spaces = self.context.spaces
        # The model does not know which actions an imagined state would allow.
        is_blind = spaces.masked or (self.reads_state and spaces.state_size > MAX_SMALL_STATE)
        is_over = wanted.until_termination and self.has_terminated
        return wanted.steps > 0 and not (is_blind or is_over)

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
        if not self.claim_update():
            return None
        self.sac.follow_schedule(self.env_step, self.has_terminated)
        if self.settings.carry_on:
            return self.learn(self._next_sequences(self.settings.length), carries_on=True)
        return self.learn(self._sample(self.settings.batch, self.settings.length))

    def learn(self, batch: Tensors, carries_on: bool = False) -> Metrics:
        """One model update, then SAC updates on the latents that it computed.

        A batch `carries_on` if it is the cursors' latest. Any other starts from blank latents.
        """
        transitions, metrics = self._update_model(batch, self.imagines, carries_on)
        if self.pool.add(*transitions):  # a graph would go on reading the old tensors
            self._train_head = self.context.backend.graph(self.train_head)
        return metrics | self._train_head(self.sac.critic_updates)

    def update_model(
        self, batch: Tensors, imagines: bool, carries_on: bool = False
    ) -> tuple[list[Transitions], Metrics]:
        """Returns real and imagined transitions for SAC."""
        model, optimiser = self.model, self.optimisers["model"]
        autocast = self.context.backend.autocast
        start = None
        if carries_on:
            h, s = self.carried.front().split([model.rssm.h_size, model.rssm.s_size], 1)
            start = h, s
        if optimiser.trainable:
            with autocast():
                terms, metrics, posterior = model.loss_terms(batch, self.env_step_tensor, start)
            optimiser.minimise(weighted_sum(terms, model.loss_weights))
        else:  # all of it is frozen, so only the latents are wanted
            with autocast():
                noise = model.noise(*batch["reward"].shape)
                metrics, posterior = {}, model.observe(batch, noise, start=start)

        posterior = posterior.map(Tensor.detach)  # no gradient of SAC's reaches the model
        if carries_on:  # the next sequence begins with this one's last step
            self.carried.rotate(torch.cat([posterior.h[-2], posterior.s[-2]], 1))
        real = self.transitions(batch, posterior, carries_on)
        if not imagines:
            return [real], metrics
        with autocast():
            return [real, self.imagine(posterior, real)], metrics

    def train_head(self, critic_updates: int) -> Metrics:
        metrics: Tensors = {}
        for _ in range(self.settings.sac_updates):
            for _ in range(critic_updates):
                batch = self.pool.sample(self.settings.sac.batch)
                metrics |= self._update_critic(batch)
            metrics |= self._update_actor(batch)
        return metrics

    def transitions(
        self, batch: Tensors, posterior: Latent, carries_on: bool = False
    ) -> Transitions:
        """L latents give L - 1 transitions, less those just after a blank start."""
        warm_up, sac = self.settings.warm_up, self.settings.sac
        skip = 0 if carries_on else warm_up
        steps = {key: value[skip:] for key, value in batch.items()}
        valid = is_transition(steps)
        valid[: warm_up - skip] &= ~batch["is_first"][0]
        reward = self.model.reward.scale(steps["reward"][1:])
        reward = reward + self.bonus(posterior.mean[skip + 1 :], posterior)
        discount = self.sac.discount * ~steps["is_terminal"][1:]
        returns = n_step_returns(reward, discount, valid, sac.n_step)
        return Transitions.from_sequences(
            self.features(posterior, batch)[skip:], steps["action"][1:], returns, valid
        )

    @torch.no_grad()
    def imagine(self, posterior: Latent, real: Transitions) -> Transitions:
        """Short rollouts of the policy in the model, each from the start of a real transition.

        A rollout's steps are valid until the model predicts that the task has ended.
        """
        model, sac, wanted = self.model, self.settings.sac, self.settings.imagination
        rows = torch.randint(len(real.valid), (wanted.rollouts,), device=real.valid.device)
        start = posterior.map(lambda part: part[:-1].flatten(0, 1)[-len(real.valid) :][rows])
        features = [real.features[rows]]
        if self.reads_state:  # the decoder's error at the start would last, so it is taken off
            error = model.decoder.state(start.belief()) - features[0][:, model.rssm.size :]

        def read(latent: Latent) -> Tensor:
            belief = latent.belief()
            if not self.reads_state:
                return belief
            return torch.cat([belief, model.decoder.state(belief) - error], -1)

        def policy(time: int, latent: Latent) -> Tensor:
            if time:
                features.append(read(latent))
            return self.sac.actor.act(features[-1], explore=True)

        latents, actions = rollout(model.rssm, start, wanted.steps, policy)
        features.append(read(latents[-1]))
        imagined = Latent.stack([start, *latents])
        arrivals = imagined.features()[1:]  # (steps, rollouts, size)
        goes_on = model.continuation_probability(arrivals)
        valid = torch.cat([real.valid[rows][None], goes_on[:-1] > 0.5]).cumprod(0).bool()
        reward = model.reward(arrivals) + self.bonus(imagined.mean[1:], posterior)
        returns = n_step_returns(reward, self.sac.discount * goes_on, valid, sac.n_step)
        return Transitions.from_sequences(
            torch.stack(features), torch.stack(actions), returns, valid
        )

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
            "carried": [self.cursors.places.rows, self.carried.rows],
            "rewards_seen": self.rewards_seen.item(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.pool.load_state_dict(state["pool"])
        queues = self.cursors.places, self.carried
        for queue, rows in zip(queues, state.get("carried", ()), strict=False):
            if rows.shape == queue.rows.shape:  # or else `batch` has changed, and all start afresh
                queue.rows.copy_(rows)
        self.rewards_seen.fill_(state.get("rewards_seen", 0))  # which format 1 lacks
