"""Stacks of unpadded convolutions on channels-last images of any size.

Where kernel equals stride, a layer is a matrix product on patches. Written as one, it runs
several times faster on a CPU than the equivalent narrow convolution.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from worldmodel.models.keypoints import Keypoints
from worldmodel.models.networks import nonlinearity
from worldmodel.models.precision import compute_dtype
from worldmodel.settings.networks import Layer, LayerStyle

_MAX_CROP = 2  # pixels; PlaNet's encoder sees 62 of 64
_NARROW = 8  # fewer channels than this leave most of a vector register empty


class Downsample(nn.Module):
    def __init__(self, inputs: int, layer: Layer) -> None:
        super().__init__()
        channels, kernel, stride = layer
        self._patch = kernel if kernel == stride else None
        self.map = (
            nn.Linear(inputs * kernel**2, channels)
            if self._patch
            else nn.Conv2d(inputs, channels, kernel, stride)
        )

    def forward(self, images: Tensor) -> Tensor:
        if size := self._patch:
            return self.map(rearrange(images, "n (h y) (w x) c -> n h w (y x c)", y=size, x=size))
        return self.map(images.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class Upsample(nn.Module):
    def __init__(self, layer: Layer, outputs: int) -> None:
        super().__init__()
        channels, kernel, stride = layer
        self._patch = kernel if kernel == stride else None
        self._stride = stride
        self.map: Any = (
            nn.Linear(channels, outputs * kernel**2)
            if self._patch
            else nn.ConvTranspose2d(channels, outputs, kernel, stride)
        )

    def forward(self, images: Tensor) -> Tensor:
        if size := self._patch:
            return rearrange(self.map(images), "n h w (y x c) -> n (h y) (w x) c", y=size, x=size)
        # The same transposed convolution, in whichever form a CPU is quick at.
        weight, bias, stride = self.map.weight, self.map.bias, self._stride
        _, outputs, kernel, _ = weight.shape
        if images.shape[1] == 1:
            patch = images.flatten(1) @ rearrange(weight, "c o y x -> c (y x o)")
            return patch.view(-1, kernel, kernel, outputs) + bias.to(patch.dtype)
        side = (images.shape[1] - 1) * stride + kernel
        block = stride if outputs < _NARROW else 1  # pixels that are computed as one, each way
        if block > 1 or compute_dtype(images) != torch.float32:  # in fp32 the zeros cost more
            weight = F.pad(weight, (0, -kernel % stride) * 2)  # to a whole number of strides
        weight = rearrange(weight, "c o (i y) (j x) -> c (y x o) i j", y=block, x=block)
        blocks = F.conv_transpose2d(
            images.permute(0, 3, 1, 2), weight, bias.repeat(block**2), stride // block
        )
        return rearrange(blocks, "n (y x c) h w -> n (h y) (w x) c", y=block, x=block)[
            :, :side, :side
        ]


class ImageEncoder(nn.Module):
    """(n, side, side, channels) to (n, size)."""

    def __init__(
        self, shape: tuple[int, ...], layers: Sequence[Layer], style: LayerStyle, keypoints: int = 0
    ) -> None:
        super().__init__()
        side, _, channels = shape
        grid = _grid_covering(side, layers)
        if _side_seen(grid, layers) != side:  # then the image is cropped a little, or else padded
            grid = _grid_covering(side - _MAX_CROP, layers)
        self._padding = _side_seen(grid, layers) - side
        self.layers = nn.Sequential()
        for layer in layers:
            self.layers.extend([Downsample(channels, layer), _activation(style)])
            channels = layer.channels
        self.head: nn.Module = nn.Flatten()
        self.size = grid * grid * channels
        if keypoints:
            self.head = head = Keypoints(grid, channels, keypoints, style)
            self.size = head.size

    def forward(self, images: Tensor) -> Tensor:
        if self._padding:
            images = F.pad(images, (0, 0, 0, self._padding, 0, self._padding))
        return self.head(self.layers(images))


class ImageDecoder(nn.Module):
    """(n, inputs) to (n, side, side, channels), through a grid just large enough to cover it."""

    def __init__(
        self, inputs: int, shape: tuple[int, ...], layers: Sequence[Layer], style: LayerStyle
    ) -> None:
        super().__init__()
        self._side = shape[0]
        grid = _grid_covering(self._side, layers[::-1])
        self.layers = nn.Sequential(
            nn.Linear(inputs, grid * grid * layers[0].channels),
            nn.Unflatten(1, (grid, grid, layers[0].channels)),
        )
        for layer, following in zip(layers, [*layers[1:], None], strict=True):
            self.layers.append(Upsample(layer, following.channels if following else shape[-1]))
            if following:
                self.layers.append(_activation(style))

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(features)[:, : self._side, : self._side]


def _activation(style: LayerStyle) -> nn.Module:
    # No layer norm: it would blow an empty patch up to the size of one that holds something.
    return nonlinearity(0, LayerStyle(activation=style.activation, layer_norm=False))


def _grid_covering(side: int, fine_to_coarse: Sequence[Layer]) -> int:
    for _, kernel, stride in fine_to_coarse:
        side = max(1, math.ceil((side - kernel) / stride) + 1)
    return side


def _side_seen(grid: int, fine_to_coarse: Sequence[Layer]) -> int:
    for _, kernel, stride in reversed(fine_to_coarse):
        grid = (grid - 1) * stride + kernel
    return grid
