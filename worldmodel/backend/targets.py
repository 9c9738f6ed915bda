"""Target networks: copies that trail the network being trained."""

import copy
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from worldmodel.models.freezing import is_frozen, mode_dependent


def target_copy[M: nn.Module](online: M) -> M:
    return copy.deepcopy(online).requires_grad_(False)


@torch.no_grad()
def soft_update(targets: Iterable[Tensor], online: Iterable[Tensor], tau: float) -> None:
    """Move each target the share `tau` of the way to its online parameter."""
    pairs = [pair for pair in zip(targets, online, strict=True) if not is_frozen(pair[0])]
    if pairs:
        moving, leading = zip(*pairs, strict=True)
        torch._foreach_lerp_(moving, leading, tau)


def copy_statistics(target: nn.Module, online: nn.Module) -> None:
    """Those that modules such as BatchNorm gather while the online network learns."""
    sources = dict(online.named_modules())
    learning = set(mode_dependent(online))
    for name, module in target.named_modules():
        if (source := sources[name]) in learning:
            for own, new in zip(module.buffers(False), source.buffers(False), strict=True):
                if not is_frozen(own):
                    own.copy_(new)
