"""Target networks: copies that trail the network being trained."""

import copy
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from worldmodel.models.freezing import is_frozen


def target_copy[M: nn.Module](online: M) -> M:
    return copy.deepcopy(online).requires_grad_(False)


@torch.no_grad()
def follow(targets: Iterable[Tensor], online: Iterable[Tensor], share: float) -> None:
    """Move each target this share of the way to its online parameter."""
    pairs = [pair for pair in zip(targets, online, strict=True) if not is_frozen(pair[0])]
    if pairs:
        moving, leading = zip(*pairs, strict=True)
        torch._foreach_lerp_(moving, leading, share)
