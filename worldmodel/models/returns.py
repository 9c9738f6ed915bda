"""The one return estimator, and which neighbouring steps form a transition."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor


class Returns(NamedTuple):
    """Each (time, batch). The return from step t is `reward[t] + discount[t] * value[end[t]]`."""

    reward: Tensor
    discount: Tensor
    end: Tensor

    def then(self, later: "Returns") -> "Returns":
        """Go on with `later` from wherever each of these ends."""
        reward, discount, end = (part.gather(0, self.end) for part in later)
        return Returns(self.reward + self.discount * reward, self.discount * discount, end)


def is_transition(steps: Mapping[str, Tensor]) -> Tensor:
    """(time - 1, batch): whether step t + 1 follows from step t in a task that was still on."""
    over = steps["is_last"] | steps["is_terminal"] | steps["is_past_terminal"]
    return ~over[:-1] & ~steps["is_first"][1:]


def n_step_returns(reward: Tensor, discount: Tensor, valid: Tensor, n: int) -> Returns:
    """Returns over up to `n` transitions, which stop early at the first invalid one.

    The inputs are (time - 1, batch) and describe the move from t to t + 1. `discount` is zero
    into a terminal step; a time-out only makes the next move invalid, and so is bootstrapped.
    """
    time = torch.arange(len(valid) + 1, device=valid.device)[:, None]
    valid = torch.cat([valid, torch.zeros_like(valid[:1])])
    reward, discount = (torch.cat([part, part[:1]]) for part in (reward, discount))
    # An invalid move stays where it is, with no reward and no discount.
    move = Returns(torch.where(valid, reward, 0.0), torch.where(valid, discount, 1.0), time + valid)
    # Doubling takes log n passes, which matters for whole episodes.
    returns = move
    for bit in format(n, "b")[1:]:
        returns = returns.then(returns)
        if bit == "1":
            returns = returns.then(move)
    return returns
