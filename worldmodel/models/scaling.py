"""Running statistics of the data, so that one set of settings suits any units."""

import torch
from torch import Tensor, nn

from worldmodel.models.freezing import any_frozen
from worldmodel.models.precision import compute_dtype

_MAX_DEVIATIONS = 10.0
_WILD_SPREADS = 100.0
# A typical reward is scaled to a quarter, which leaves bounded rewards much as the largest would.
_SCALE_OVER_TYPICAL = 4.0
_MAX_SCALED_PRIZE = 10.0


class Standardiser(nn.Module):
    """Subtracts each element's running mean and divides by a running deviation.

    An image shares one deviation: a still background drops out, and what moves stands out.
    Until `track` is called, a vector passes unchanged and an image is mapped to [-0.5, 0.5].
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    distance: Tensor  # the mean absolute one from the mean

    def __init__(self, shape: tuple[int, ...], enabled: bool = True, robust: bool = False) -> None:
        super().__init__()
        self.enabled, self._is_image = enabled, len(shape) > 1
        self.robust = robust and not self._is_image
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("mean", torch.full(shape, 128.0 if self._is_image else 0.0))
        variance = torch.tensor(255.0**2) if self._is_image else torch.ones(shape)
        self.register_buffer("variance", variance)
        if self.robust:
            self.register_buffer("distance", torch.ones(shape))

    def track(self, values: Tensor) -> None:
        """Take in (count, *shape) new values."""
        if not self.enabled or any_frozen(self.buffers()):
            return
        values = self._tamed(values.float()) if self.robust else values.float()
        self.count += len(values)
        share = len(values) / self.count
        mean = values.mean(0)
        variance = (values - mean).square().mean(0) + (1 - share) * (mean - self.mean).square()
        self.variance.lerp_(variance.mean() if self._is_image else variance, share)
        self.mean.lerp_(mean, share)
        if self.robust:
            self.distance.lerp_((values - self.mean).abs().mean(0), share)

    def forward(self, values: Tensor) -> Tensor:
        if self._is_image:
            # Whole numbers up to 255 are exact in bf16, which halves the cost of these passes.
            dtype = compute_dtype(values)
            # Flat, or compiled code would work on one pixel's few channels at a time.
            flat, mean = values.flatten(-3).to(dtype, copy=True), self.mean.flatten().round()
            return flat.sub_(mean.to(dtype)).mul_(self._deviation().reciprocal()).view_as(values)
        scaled = (values - self.mean) / self._deviation()
        # An element that has been constant so far would otherwise explode when it first moves.
        limit = torch.where(self.count > 0, _MAX_DEVIATIONS, torch.inf)
        return scaled.clamp(-limit, limit)

    def invert(self, scaled: Tensor) -> Tensor:
        return scaled * self._deviation() + (self.mean.round() if self._is_image else self.mean)

    def saturates(self, values: Tensor) -> Tensor:
        """Whether each element lies so far out that `forward` clamps it."""
        return self(values).abs() >= _MAX_DEVIATIONS

    def _tamed(self, values: Tensor) -> Tensor:
        """Without the rare reading that lies far outside the range of all the others."""
        rare = 1 + len(values) // 1000
        if len(values) < 4 * rare:
            return values
        ordered = values.sort(0).values
        low, high = ordered[rare], ordered[-1 - rare]
        spread = torch.maximum(high - low, self.variance.sqrt() * (self.count > 0))
        nearest = values.clamp(low, high)
        # With no spread, nothing tells a wild reading from a flag that is seldom set.
        is_wild = ((values - nearest).abs() > _WILD_SPREADS * spread) & (spread > 0)
        return torch.where(is_wild, nearest, values)

    def _deviation(self) -> Tensor:
        if self._is_image:
            return self.variance.sqrt().clamp(min=1.0)
        deviation = self.variance.sqrt()
        if self.robust:  # a rare spike, such as a contact force, then stays near 2 and not 10
            deviation = deviation.maximum(self.variance / self.distance.clamp(min=1e-30))
        # The floor keeps the rounding error of a constant from being blown up into a signal.
        return deviation + 1e-5 * self.mean.abs() + 1e-12


class RewardScale(nn.Module):
    """Divides by the largest reward seen. Unlike a deviation, that suits constant and sparse
    rewards, and soon stops changing. Until a reward is tracked, the scale is 1.

    If `robust`, the scale is at most a few times a typical reward, so that one huge penalty does
    not make all others vanish. Typical is the squared mean root of the nonzero magnitudes.
    A prize that has been won twice is kept within the range that a critic learns quickly.
    A reward that has no equal may be a glitch, so it is clipped to that range until it recurs.
    """

    largest: Tensor
    mean_root: Tensor
    count: Tensor
    best_two: Tensor
    worst_two: Tensor

    def __init__(self, enabled: bool = True, robust: bool = False) -> None:
        super().__init__()
        self.enabled, self.robust = enabled, robust
        self.register_buffer("largest", torch.zeros(()))
        if robust:
            self.register_buffer("mean_root", torch.zeros(()))
            self.register_buffer("count", torch.zeros((), dtype=torch.int64))
            self.register_buffer("best_two", torch.zeros(2))
            self.register_buffer("worst_two", torch.zeros(2))

    def track(self, rewards: Tensor) -> None:
        if not self.enabled or any_frozen(self.buffers()):
            return
        self.largest.clamp_(min=rewards.abs().max())
        if self.robust:
            self.count += (new := (rewards != 0).sum())
            change = rewards.abs().sqrt().sum() - new * self.mean_root
            self.mean_root += change / self.count.clamp(min=1)
            self.best_two.copy_(torch.cat([self.best_two, rewards]).topk(2).values)
            self.worst_two.copy_(torch.cat([self.worst_two, rewards]).topk(2, largest=False).values)

    def start_new_task(self) -> None:
        """Keep the scale only until the new task's first rewards arrive."""
        if self.robust and not any_frozen(self.buffers()):
            self.count.zero_()
            self.best_two.zero_()
            self.worst_two.zero_()

    def forward(self, rewards: Tensor) -> Tensor:
        scale = self._scale()
        if self.robust and self.enabled and not any_frozen(self.buffers()):
            limit = _MAX_SCALED_PRIZE * scale
            low, high = 2 * self.worst_two[1], 2 * self.best_two[1]
            rewards = rewards.clamp(low.minimum(-limit), high.maximum(limit))
        return rewards / scale

    def invert(self, scaled: Tensor) -> Tensor:
        return scaled * self._scale()

    def _scale(self) -> Tensor:
        scale = self.largest
        if self.robust:
            typical = _SCALE_OVER_TYPICAL * self.mean_root.square()
            scale = scale.minimum(typical.maximum(self.best_two[1] / _MAX_SCALED_PRIZE))
        return torch.where(self.largest > 0, scale, 1.0)
