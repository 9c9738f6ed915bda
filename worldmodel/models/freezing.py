"""Tensors that must stay as they are. Gradients are not all that changes a network: running
statistics and target networks ask here before they move.
"""

from collections.abc import Iterable

from torch import Tensor


def freeze(tensor: Tensor) -> None:
    tensor.requires_grad_(False)
    vars(tensor)["is_frozen"] = True


def any_frozen(tensors: Iterable[Tensor]) -> bool:
    return any(map(is_frozen, tensors))


def is_frozen(tensor: Tensor) -> bool:
    return "is_frozen" in vars(tensor)
