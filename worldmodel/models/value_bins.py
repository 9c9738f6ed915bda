"""A return as a distribution over fixed values (Bellemare et al., arXiv 1707.06887).

A squared error spends a critic on the few steps before a fall. A cross-entropy's gradient is
bounded, so the small differences between ordinary actions are learned too.
"""

import torch
from torch import Tensor, nn

# In scaled rewards. Bins are finest at zero, and most of them lie within the usual range.
_USUAL = 70.0
_LIMIT = 2000.0
_POLE = 1 + _USUAL / _LIMIT
_LOWEST_INITIAL_LOGIT = -15.0


class ValueBins(nn.Module):
    values: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        line = torch.linspace(-1, 1, count)
        values = _USUAL * line * line.abs() / (_POLE - line.square())
        self.register_buffer("values", values, persistent=False)

    def initial_logits(self) -> Tensor:
        """With a mean of zero. Any chance of the outer bins would take long to unlearn."""
        return -(self.values / _USUAL).square().clamp(max=-_LOWEST_INITIAL_LOGIT)

    def mean(self, chances: Tensor) -> Tensor:
        return (chances * self.values).sum(-1)

    def project(self, returns: Tensor, chances: Tensor) -> Tensor:
        """(n, bins) chances of (n, bins) `returns`, as chances of the bins, with the same mean."""
        count, returns = len(self.values), returns.clamp(-_LIMIT, _LIMIT)
        line = returns.sign() * (_POLE * returns.abs() / (returns.abs() + _USUAL)).sqrt()
        # A NaN must reach the loss, which reports it, and not the index.
        below = ((line + 1) * ((count - 1) / 2)).long().clamp(0, count - 2)
        low, high = self.values[below], self.values[below + 1]
        upper = chances * ((returns - low) / (high - low)).clamp(0, 1)
        lower = torch.zeros_like(chances).scatter_add(1, below, chances - upper)
        return lower.scatter_add(1, below + 1, upper)
