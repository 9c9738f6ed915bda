"""Running statistics of the data, so that one set of settings suits any units."""

import torch
from torch import Tensor, nn

from worldmodel.models.freezing import any_frozen
from worldmodel.models.precision import compute_dtype


class Standardiser(nn.Module):
    """Subtracts each element's running mean and divides by a running deviation.

    An image shares one deviation: a still background drops out, and what moves stands out.
    Until `track` is called, a vector passes unchanged and an image is mapped to [-0.5, 0.5].
    """

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, shape: tuple[int, ...], enabled: bool = True) -> None:
        super().__init__()
        self.enabled = enabled
        self._is_image = len(shape) > 1
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("mean", torch.full(shape, 128.0 if self._is_image else 0.0))
        variance = torch.tensor(255.0**2) if self._is_image else torch.ones(shape)
        self.register_buffer("variance", variance)

    def track(self, values: Tensor) -> None:
        """Take in (count, *shape) new values."""
        if not self.enabled or any_frozen(self.buffers()):
            return
        values = values.float()
        self.count += len(values)
        share = len(values) / self.count
        mean = values.mean(0)
        variance = (values - mean).square().mean(0) + (1 - share) * (mean - self.mean).square()
        self.variance.lerp_(variance.mean() if self._is_image else variance, share)
        self.mean.lerp_(mean, share)

    def forward(self, values: Tensor) -> Tensor:
        if self._is_image:
            # Whole numbers up to 255 are exact in bf16, which halves the cost of these passes.
            dtype = compute_dtype(values)
            # Flat, or compiled code would work on one pixel's few channels at a time.
            flat, mean = values.flatten(-3).to(dtype, copy=True), self.mean.flatten().round()
            return flat.sub_(mean.to(dtype)).mul_(self._deviation().reciprocal()).view_as(values)
        scaled = (values - self.mean) / self._deviation()
        # An element that has been constant so far would otherwise explode when it first moves.
        limit = torch.where(self.count > 0, 10.0, torch.inf)
        return scaled.clamp(-limit, limit)

    def invert(self, scaled: Tensor) -> Tensor:
        return scaled * self._deviation() + (self.mean.round() if self._is_image else self.mean)

    def _deviation(self) -> Tensor:
        if self._is_image:
            return self.variance.sqrt().clamp(min=1.0)
        # The floor keeps the rounding error of a constant from being blown up into a signal.
        return self.variance.sqrt() + 1e-5 * self.mean.abs() + 1e-12


class RewardScale(nn.Module):
    """Divides by the largest reward seen. Unlike a deviation, that suits constant and sparse
    rewards, and soon stops changing. Until a reward is tracked, the scale is 1.
    """

    largest: Tensor

    def __init__(self, enabled: bool = True) -> None:
        super().__init__()
        self.enabled = enabled
        self.register_buffer("largest", torch.zeros(()))

    def track(self, rewards: Tensor) -> None:
        if self.enabled and not any_frozen(self.buffers()):
            self.largest.clamp_(min=rewards.abs().max())

    def forward(self, rewards: Tensor) -> Tensor:
        return rewards / self._scale()

    def invert(self, scaled: Tensor) -> Tensor:
        return scaled * self._scale()

    def _scale(self) -> Tensor:
        return torch.where(self.largest > 0, self.largest, 1.0)
