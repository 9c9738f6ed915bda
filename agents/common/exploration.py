"""Noise on a greedy action, on a schedule."""

import torch
from torch import Tensor

from worldmodel.settings.learning import Schedule


def scale_at(schedule: Schedule, env_step: int) -> Tensor:
    """As a tensor, so that a captured graph sees it change."""
    progress = min(1, env_step / schedule.steps)
    return torch.scalar_tensor(schedule.start + progress * (schedule.end - schedule.start))


def perturb(action: Tensor, scale: Tensor, choices: int, mask: Tensor | None = None) -> Tensor:
    """Add Gaussian noise and clip; or, with chance `scale`, redraw an index out of `choices`."""
    if action.is_floating_point():
        return (action + scale * torch.randn_like(action)).clamp(-1, 1)
    redraw = torch.rand(action.shape, device=action.device) < scale
    if mask is None:
        return torch.where(redraw, torch.randint_like(action, choices), action)
    allowed = ((1 + torch.rand(mask.shape, device=mask.device)) * mask).argmax(-1)
    return torch.where(redraw, allowed.view_as(action), action)
