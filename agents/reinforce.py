"""REINFORCE (Williams, 1992): the policy gradient from the returns of whole episodes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from worldmodel.data.open_episodes import OpenEpisodes
from worldmodel.data.steps import Steps, concatenate, pad_to_a_power_of_two
from worldmodel.models.losses import as_metrics, masked_mean, weighted_sum
from worldmodel.models.networks import Tensors
from worldmodel.models.returns import is_transition, n_step_returns
from worldmodel.training.agent import Context, Metrics, to_tensors

from .common.policy_agent import PolicyAgent
from .settings import ReinforceSettings


class Reinforce(PolicyAgent):
    settings_class = ReinforceSettings
    settings: ReinforceSettings

    def __init__(self, settings: ReinforceSettings, context: Context) -> None:
        super().__init__(settings, context, has_critic=settings.baseline)
        self.loss_weights = {"actor_loss": 1.0, "critic_loss": 1.0, "entropy": -settings.entropy}
        self._open = OpenEpisodes(context.spaces, context.env_count)
        self._finished: list[Steps] = []
        # Not compiled: that would take a compilation for each length of episode.
        self._learn = context.backend.graph(self.learn)

    def observe(self, step: Steps) -> None:
        self._open.add(step)
        self.end_episodes(step["is_last"])

    def end_episodes(self, mask: np.ndarray) -> None:
        self._finished += [self._open.close(index) for index in mask.nonzero()[0].tolist()]

    def update(self) -> Metrics | None:
        if len(self._finished) < self.settings.episodes:
            return None
        backend = self.context.backend
        episodes, self._finished = concatenate(self._finished), []
        self.track(_as_one_sequence(episodes, backend.device))
        if backend.cuda_graphs:  # there is one for each length, so keep those few
            episodes = pad_to_a_power_of_two(episodes)
        return self._learn(_as_one_sequence(episodes))

    def learn(self, steps: Tensors) -> Metrics:
        with self.context.backend.autocast():
            terms = self.loss_terms(steps)
        self.optimisers["policy"].minimise(weighted_sum(terms, self.loss_weights))
        return as_metrics("reinforce", terms)

    def loss_terms(self, steps: Tensors) -> Tensors:
        """On episodes laid end to end: no return crosses from one to the next."""
        settings, valid = self.settings, is_transition(steps)
        reward = steps["reward"][1:]
        discount = torch.full_like(reward, settings.discount)
        reach = 2 ** len(valid).bit_length()  # past every end, in the fewest passes
        returns = n_step_returns(reward, discount, valid, reach).reward[:-1]
        features = self.features(steps)[:-1]
        critic_loss = returns.new_zeros(())
        if settings.baseline:
            returns = self.reward_scale(returns) - self.value(features)
            critic_loss = 0.5 * masked_mean(returns.square(), valid)
        log_prob, entropies = self.actor.score(features, steps["action"][1:])
        actor_loss = -masked_mean(log_prob * standardise(returns.detach(), valid), valid)
        entropy = masked_mean(entropies, valid)
        return {"actor_loss": actor_loss, "critic_loss": critic_loss, "entropy": entropy}

    def state_dict(self) -> dict[str, Any]:
        return {"open": self._open.state_dict(), "finished": self._finished}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._open.load_state_dict(state["open"])
        self._finished = state["finished"]


def standardise(returns: Tensor, valid: Tensor) -> Tensor:
    """Zero mean and unit deviation. Equal returns, or a single one, give zeros."""
    centred = returns - masked_mean(returns, valid)
    # Relative, so that rewards may have any scale and rounding is not taken for a signal.
    epsilon = 1e-4 * masked_mean(returns.abs(), valid) + 1e-30
    return centred / (masked_mean(centred.square(), valid).sqrt() + epsilon)


def _as_one_sequence(episodes: Steps, device: torch.device | None = None) -> Tensors:
    return {key: value[:, None] for key, value in to_tensors(episodes, device).items()}
