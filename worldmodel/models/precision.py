"""Reading and leaving the autocast that a caller may have turned on."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor


def compute_dtype(like: Tensor) -> torch.dtype:
    """The type in which a matrix product on this tensor's device would now run."""
    device = _autocast_device(like)
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32


def without_autocast(like: Tensor) -> AbstractContextManager:
    device = _autocast_device(like)
    return (
        torch.autocast(device, enabled=False)
        if torch.is_autocast_enabled(device)
        else nullcontext()
    )


def _autocast_device(like: Tensor) -> str:
    return "cuda" if like.is_cuda else "cpu"  # `meta` has no autocast of its own
