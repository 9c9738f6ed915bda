"""Images as positions: keypoints on the way in, blobs on the way out.

To a dense layer, the same object in two places is two unrelated pictures, so it learns those that
it has seen by heart. These two make a latent hold coordinates, which carry over to new places.
"""

import torch
from torch import Tensor, nn

from worldmodel.models.networks import Output, hidden_layers
from worldmodel.settings.networks import LayerStyle

_HALF_SIDE = 3.0  # of the image, in the keypoints' coordinates
_LOG_SHARPNESS = 1.3  # blobs start wide enough to overlap what they should move to
_FAINTEST = 30.0  # exp(-30); subnormal numbers are very slow on a CPU


class Keypoints(nn.Module):
    """(n, grid, grid, channels) to (n, size), through a spatial softmax over `count` heat maps."""

    positions: Tensor

    def __init__(self, grid: int, channels: int, count: int, style: LayerStyle) -> None:
        super().__init__()
        self.size = 4 * count
        self.heat = nn.Linear(channels, count, bias=False)  # a softmax ignores a bias
        self.mix = hidden_layers(2 * count + channels, [self.size], style)
        line = torch.linspace(-_HALF_SIDE, _HALF_SIDE, grid)
        positions = torch.cartesian_prod(line, line).T.contiguous()  # (2, grid * grid)
        self.register_buffer("positions", positions, persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        features = features.flatten(1, 2)  # (n, grid * grid, channels)
        points = self.positions @ self.heat(features).softmax(1)  # (n, 2, count)
        # Points alone are blind to a change that is the same everywhere.
        return self.mix(torch.cat([points.flatten(1), features.mean(1)], 1))


class Blobs(nn.Module):
    """(n, inputs) to (n, side, side, channels), as a sum of `count` coloured Gaussians."""

    line: Tensor

    def __init__(self, inputs: int, shape: tuple[int, ...], count: int) -> None:
        super().__init__()
        side, _, self._channels = shape
        self.describe = Output(inputs, count * (4 + self._channels))
        with torch.no_grad():
            self.describe.weight.mul_(0.1)
            self.describe.bias.zero_().view(count, -1)[:, :2].uniform_(-1.2, 1.2)
        self.register_buffer("line", torch.linspace(-1, 1, side), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        blobs = self.describe(features).unflatten(1, (-1, 4 + self._channels))
        centre, sharpness, colour = blobs.split([2, 2, self._channels], -1)
        # The factors set how quickly each part learns.
        sharpness = (_LOG_SHARPNESS + 0.5 * sharpness).exp()
        distance = (self.line - 0.5 * centre[..., None]) * sharpness[..., None]
        rows, columns = distance.square().clamp(max=_FAINTEST).neg().exp().unbind(2)
        # Upright Gaussians are separable, so one matrix product paints and sums them all.
        stripes = columns[..., None] * 3 * colour[:, :, None]  # (n, count, side, channels)
        return (rows.mT @ stripes.flatten(2)).unflatten(2, stripes.shape[2:])
