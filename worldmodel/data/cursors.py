"""Sequences from replay that carry on where earlier ones ended."""

import torch
from torch import Tensor

from worldmodel.data.replay import Replay


class Queue:
    """Rows that come round again in turn. It changes in place, as a captured graph needs."""

    def __init__(self, rows: Tensor, batch: int) -> None:
        self.rows, self._batch = rows, batch

    def front(self) -> Tensor:
        return self.rows[: self._batch].clone()

    def rotate(self, new: Tensor) -> None:
        """Drop the front rows, and put `new` at the back."""
        self.rows.copy_(torch.cat([self.rows[self._batch :], new]))


class Cursors:
    """A sequence begins at the last step of the one that had its place `turns` batches ago.

    Otherwise, with the chance `1 - carry_on`, it begins anywhere, and is marked by `is_first`.
    """

    def __init__(self, replay: Replay, batch: int, turns: int, carry_on: float) -> None:
        self._replay, self._carry_on = replay, carry_on
        # Each row is an environment and a position in its ring. -1 is before any step.
        places = torch.tensor([[0, -1]], device=replay.device).repeat(turns * batch, 1)
        self.places = Queue(places, batch)

    def sample(self, length: int) -> dict[str, Tensor]:
        earlier = self.places.front()
        is_chosen = torch.rand(len(earlier), device=earlier.device) < self._carry_on
        carries_on = is_chosen & self._replay.holds(*earlier.T)
        anywhere = torch.stack(self._replay.draw_places(len(earlier)), 1)
        env_index, position = torch.where(carries_on[:, None], earlier, anywhere).T
        sequences, last = self._replay.read(env_index, position, length)
        sequences["is_first"][0] |= ~carries_on
        self.places.rotate(torch.stack([env_index, last], 1))
        return sequences
