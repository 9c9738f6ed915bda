"""PlaNet's planner: the cross-entropy method over action sequences, in the world model."""

import torch
from torch import Tensor

from worldmodel.models.distributions import action_vector, sample_categorical
from worldmodel.models.rssm import Latent, rollout
from worldmodel.models.world_model import WorldModel
from worldmodel.settings.world_model import PlannerSettings

# Keeps a discrete choice that no elite made within reach of the next iteration.
_MIN_PROBABILITY = 0.01


class Planner:
    """A plan is (horizon, n, actions): mean actions, or each choice's probability above uniform.
    Either way, zero is a plan with no preference.
    """

    def __init__(
        self, model: WorldModel, actions: int, discrete: bool, settings: PlannerSettings
    ) -> None:
        self._model, self._settings = model, settings
        self._actions, self._discrete = actions, discrete

    def blank_plan(self, batch: int, device: torch.device) -> Tensor:
        return torch.zeros(self._settings.horizon, batch, self._actions, device=device)

    def __call__(
        self, latent: Latent, plan: Tensor, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The action to take in each of n states, and the plan to start from at the next step.

        `mask` limits the first action. What later states would allow is not known.
        """
        settings = self._settings
        mean = plan[:, :, None]  # (horizon, n, 1, actions)
        std = torch.ones_like(mean)
        for _ in range(settings.iterations):
            candidates = self._draw(mean, std, mask)  # (horizon, n, candidates, actions)
            best = self.returns(latent, candidates).topk(settings.elites, sorted=False).indices
            elites = candidates.take_along_dim(best[None, :, :, None], 2)
            std, mean = torch.std_mean(elites, 2, correction=0, keepdim=True)
            if self._discrete:
                mean = mean - 1 / self._actions
        plan = mean[:, :, 0]
        action = plan[0].argmax(-1) if self._discrete else plan[0]
        return action, settings.warm_start * torch.cat([plan[1:], torch.zeros_like(plan[:1])])

    def returns(self, latent: Latent, candidates: Tensor) -> Tensor:
        """(n, candidates) sums of rewards, each weighted by the chance of living to earn it."""
        h, s = (part.repeat_interleave(candidates.shape[2], 0) for part in (latent.h, latent.mean))
        actions = candidates.flatten(1, 2)
        latents, _ = rollout(
            self._model.rssm, Latent.at(h, s), len(actions), lambda t, _: actions[t]
        )
        arrivals = torch.stack(
            [each.features() for each in latents]
        )  # (horizon, n * candidates, size)
        rewards = self._model.reward(arrivals)
        alive = self._model.continuation_probability(arrivals[:-1]).cumprod(0)
        return (rewards[0] + (alive * rewards[1:]).sum(0)).view(candidates.shape[1:3])

    def _draw(self, mean: Tensor, std: Tensor, mask: Tensor | None) -> Tensor:
        shape = (*mean.shape[:2], self._settings.candidates, self._actions)
        noise = torch.randn(shape, device=mean.device)
        if not self._discrete:
            return torch.addcmul(mean, std, noise).clamp(-1, 1)
        logits = (mean + (1 + _MIN_PROBABILITY) / self._actions).log()
        if mask is not None:
            logits = torch.cat([logits[:1].masked_fill(~mask[:, None], -1e9), logits[1:]])
        return action_vector(sample_categorical(logits, noise), self._actions)
