"""Transitions that the world model makes up for the policy to learn from."""

import torch
from torch import Tensor

from worldmodel.models.returns import n_step_returns
from worldmodel.models.rssm import Latent
from worldmodel.models.sac import Actor, Transitions
from worldmodel.models.world_model import WorldModel
from worldmodel.settings.sac import SacSettings


@torch.no_grad()
def imagine(
    model: WorldModel, actor: Actor, settings: SacSettings, start: Latent, alive: Tensor, steps: int
) -> Transitions:
    """Follow the policy from (n, ...) latents for `steps` steps, which gives steps * n rows.

    They follow the prior's mean: most of its spread is the model's error, not the task's chance.
    Rows count while their start was `alive` and the model expects the task to go on.
    """
    latents, actions = [start], []
    no_noise = torch.zeros_like(start.s)
    for _ in range(steps):
        latest = latents[-1]
        actions.append(actor.act(latest.belief(), explore=True))
        latents.append(model.rssm.imagine(latest.h, latest.s, actions[-1], no_noise))
    rollout = Latent.stack(latents)
    arrivals = rollout.features()[1:]  # (steps, n, size)
    goes_on = model.continuation_probability(arrivals)
    valid = torch.cat([alive[None], goes_on[:-1] > 0.5]).cumprod(0).bool()
    discount = settings.discount * goes_on
    returns = n_step_returns(model.reward(arrivals), discount, valid, settings.n_step)
    return Transitions.along(rollout.belief(), torch.stack(actions), returns, valid)
