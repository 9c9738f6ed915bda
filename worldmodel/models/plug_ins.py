"""Building the user's own modules, and trying them out before a run starts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from worldmodel.errors import UserError, describe
from worldmodel.system.user_modules import import_class


def build(path: str, kind: str, *arguments: Any) -> nn.Module:
    """`path` is `module:Class`, and `kind` says what it is to be, for errors."""
    found = import_class(path, kind)
    with blame(f"Cannot build the {kind} {path}({', '.join(map(str, arguments))})"):
        module = found(*arguments)
    if not isinstance(module, nn.Module):
        raise UserError(f"The {kind} {path} is not a torch.nn.Module.")
    return module


def output_shape(module: nn.Module, path: str, input_shape: tuple[int, ...]) -> tuple[int, ...]:
    """For one row. It may be an image encoder or a decoder."""
    with trial(module), blame(f"{path} fails on inputs of the shape {(2, *input_shape)}"):
        output = module(torch.zeros(2, *input_shape))
    if not isinstance(output, Tensor) or output.shape[:1] != (2,):
        raise UserError(f"{path} must return one tensor, with a row for each row of its input.")
    return tuple(output.shape[1:])


@contextmanager
def trial(module: nn.Module) -> Iterator[None]:
    """A call in here changes neither the module's statistics nor the random stream."""
    modes = {part: part.training for part in module.modules()}
    buffers = [(buffer, buffer.clone()) for buffer in module.buffers()]
    module.eval()
    with torch.no_grad(), torch.random.fork_rng([]):
        yield
        for buffer, original in buffers:
            buffer.copy_(original)
    for part, mode in modes.items():
        part.training = mode


@contextmanager
def blame(what: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # the user's own code may raise anything
        raise UserError(f"{what}: {describe(error)}") from error
