"""Noise on a greedy action, on a schedule, and a bonus for reaching unusual states."""

import torch
from torch import Tensor

from worldmodel.settings.learning import Schedule

_NEIGHBOURS = 6  # about as many as a latent's own sequence puts among the references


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


def novelty(points: Tensor, references: Tensor) -> Tensor:
    """How far each of (..., size) lies from its neighbours among (n, size), over their spread."""
    squares = points.square().sum(-1, keepdim=True) + references.square().sum(-1)
    squares = (squares - 2 * points @ references.T).clamp(min=0)  # (..., n)
    nearest = squares.topk(min(_NEIGHBOURS, len(references)), largest=False).values
    return (nearest[..., -1] / (references.var(0, correction=0).sum() + 1e-12)).sqrt()
