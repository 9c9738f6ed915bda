"""Linear layers inside a recurrence, whose weight gradients are computed once per sequence.

Autograd would compute one for each step, from a few rows, and then add them all up.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from worldmodel.models.precision import compute_dtype


class RecurrentLinear(nn.Linear):
    unrolled: tuple[Iterator[Tensor], Tensor, list[Tensor]] | None = None

    def forward(self, inputs: Tensor) -> Tensor:
        if self.unrolled is None:
            return super().forward(inputs)
        biases, transposed, seen = self.unrolled
        inputs = inputs.to(transposed.dtype)
        seen.append(inputs.detach())
        return torch.addmm(next(biases), inputs, transposed)


@contextmanager
def unrolled(module: nn.Module, length: int, batch: int) -> Iterator[None]:
    """In here, each `RecurrentLinear` of the module is called `length` times, on `batch` rows."""
    layers = [layer for layer in module.children() if isinstance(layer, RecurrentLinear)]
    for layer in layers:
        seen: list[Tensor] = []
        biases = _Biases.apply(layer.weight, layer.bias, seen, (length, batch))
        layer.unrolled = (iter(biases.unbind()), layer.weight.detach().to(biases.dtype).T, seen)
    try:
        yield
    finally:
        for layer in layers:
            layer.unrolled = None


class _Biases(torch.autograd.Function):
    """The bias for each step and row. Their gradient is that of the layer's outputs, which with
    the inputs that it has seen gives the weight's.
    """

    @staticmethod
    def forward(
        context: Any, weight: Tensor, bias: Tensor, seen: list[Tensor], rows: tuple
    ) -> Tensor:
        context.seen = seen
        return bias.to(compute_dtype(weight), copy=True).expand(*rows, -1)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        gradient = gradients[0].flatten(0, 1)  # (length * batch, outputs)
        return gradient.T @ torch.cat(context.seen), gradient.sum(0), None, None
