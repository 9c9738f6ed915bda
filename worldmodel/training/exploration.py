"""Noise on a greedy action, and the schedule that sets how much."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from worldmodel.settings import Settings


class Schedule(Settings):
    """Linear from `start` to `end` over `steps` environment steps."""

    start: NonNegativeFloat = 0.3
    """At step 0: the scale of Gaussian noise on an action, or the chance of a random choice"""
    end: NonNegativeFloat = 0.3
    """The same from `steps` on, changing linearly until then"""
    steps: PositiveInt = 100_000

    def at(self, env_step: int) -> Tensor:
        """As a tensor, so that a captured graph sees it change."""
        progress = min(1, env_step / self.steps)
        return torch.scalar_tensor(self.start + progress * (self.end - self.start))


def perturb(action: Tensor, scale: Tensor, choices: int) -> Tensor:
    """Add Gaussian noise and clip; or, with chance `scale`, redraw an index out of `choices`."""
    if action.is_floating_point():
        return (action + scale * torch.randn_like(action)).clamp(-1, 1)
    redraw = torch.rand(action.shape, device=action.device) < scale
    return torch.where(redraw, torch.randint_like(action, choices), action)
