"""Dense building blocks."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from worldmodel.models.precision import without_autocast
from worldmodel.settings.networks import LayerStyle

Tensors = dict[str, Tensor]  # steps, or some of their fields
_ACTIVATIONS = {"silu": nn.SiLU, "relu": nn.ReLU, "elu": nn.ELU, "tanh": nn.Tanh}


class Output(nn.Linear):
    """A last layer that stays in fp32: bf16 cannot tell a value of 100 from one of 100.2."""

    def forward(self, inputs: Tensor) -> Tensor:
        with without_autocast(inputs):
            return super().forward(inputs.float())


def nonlinearity(width: int, style: LayerStyle) -> nn.Sequential:
    norm = nn.LayerNorm(width) if style.layer_norm else nn.Identity()
    return nn.Sequential(norm, _ACTIVATIONS[style.activation]())


def hidden_layers(inputs: int, widths: Sequence[int], style: LayerStyle) -> nn.Sequential:
    layers = nn.Sequential()
    for width in widths:
        layers.extend([nn.Linear(inputs, width), nonlinearity(width, style)])
        inputs = width
    return layers


def mlp(
    inputs: int, widths: Sequence[int], outputs: int, style: LayerStyle, gain: float = 1.0
) -> nn.Sequential:
    """`gain` scales the last layer's first weights; near zero, so are the first predictions."""
    output = Output(widths[-1] if widths else inputs, outputs)
    with torch.no_grad():
        output.weight.mul_(gain)
        output.bias.zero_()
    return hidden_layers(inputs, widths, style).append(output)
