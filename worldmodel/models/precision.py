"""Reading and leaving the autocast that a caller may have turned on."""

import torch
from torch import Tensor


def compute_dtype(like: Tensor) -> torch.dtype:
    """The type in which a matrix product on this tensor's device would now run."""
    device = _autocast_device(like)
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32


def without_autocast(like: Tensor) -> torch.autocast:
    return torch.autocast(_autocast_device(like), enabled=False)


def _autocast_device(like: Tensor) -> str:
    return "cuda" if like.is_cuda else "cpu"  # `meta` has no autocast of its own
