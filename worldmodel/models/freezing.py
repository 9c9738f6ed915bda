"""Tensors that must stay as they are. Gradients are not all that changes a network: running
statistics and target networks ask here before they move.
"""

from collections.abc import Iterable, Iterator

from torch import Tensor, nn

# Our own networks are made of these alone, so they cost nothing to switch.
_SAME_IN_BOTH_MODES = {nn.Linear, nn.Conv2d, nn.ConvTranspose2d, nn.LayerNorm, nn.Identity}
_SAME_IN_BOTH_MODES |= {nn.SiLU, nn.ReLU, nn.ELU, nn.Tanh, nn.Flatten, nn.Unflatten}
_SAME_IN_BOTH_MODES |= {nn.Sequential, nn.ModuleList, nn.ModuleDict}


def freeze(tensor: Tensor) -> None:
    tensor.requires_grad_(False)
    vars(tensor)["is_frozen"] = True


def any_frozen(tensors: Iterable[Tensor]) -> bool:
    return any(map(is_frozen, tensors))


def is_frozen(tensor: Tensor) -> bool:
    return "is_frozen" in vars(tensor)


def is_plain_layer(module: nn.Module) -> bool:
    """Whether it is known to have no mode, and no Python state that changes."""
    return type(module).__module__.startswith("worldmodel.") or type(module) in _SAME_IN_BOTH_MODES


def mode_dependent(module: nn.Module) -> Iterator[nn.Module]:
    """The parts that may behave differently while learning, as BatchNorm and Dropout do.

    A frozen part is left out whole, so that it always behaves as it does when acting.
    """
    parameters = list(module.parameters())
    if parameters and not any(parameter.requires_grad for parameter in parameters):
        return
    if not (is_plain_layer(module) or any_frozen(module.buffers(False))):
        yield module
    for child in module.children():
        yield from mode_dependent(child)
