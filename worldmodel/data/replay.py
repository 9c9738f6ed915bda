"""A fixed-capacity store of steps that samples sequences with a few tensor operations."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from worldmodel.data.packing import upload
from worldmodel.data.steps import Spaces, Steps
from worldmodel.data.storage import Storage

_SEARCHED_FOR_RESETS = 4096  # steps; episodes are seldom longer than 1,000
_NEAR_RESET = (-48, 16)  # decisions from one; a fall takes a few dozen


class Replay:
    """One ring of steps per environment, with episodes laid end to end.

    A sequence may run across episodes, and from a ring's newest step round to its oldest;
    `is_first` marks each such break. So short episodes and terminal steps are sampled as often
    as the steps around them. `recency` says how much each ring favours its new steps,
    and `near_resets` what share of draws are moved to an episode's end or the next one's start.
    """

    def __init__(
        self,
        spaces: Spaces,
        capacities: Sequence[int],
        storage: Storage,
        recency: Sequence[float] = (),
        near_resets: float = 0.0,
    ) -> None:
        self._near_resets = near_resets
        self.device = device = storage.device
        env_count = len(capacities)
        self.capacities = list(capacities)
        self._layout = torch.tensor([[0, *accumulate(capacities[:-1])], capacities], device=device)
        self._powers = 1 + torch.tensor(recency, device=device) if any(recency) else None
        self._fields = {}
        for key, blank in spaces.blank_step().items():
            like = torch.from_numpy(blank)
            self._fields[key] = storage.empty((sum(capacities), *like.shape), like.dtype)
        # A ring holds steps [oldest, end) of all that it was ever given.
        self._oldest = [0] * env_count
        self._end = [0] * env_count
        # The same on the device, changed in place so that a captured graph sees new steps.
        self._bounds = torch.zeros((2, env_count), dtype=torch.int64, device=device)

    def __len__(self) -> int:
        return sum(self._end) - sum(self._oldest)

    def size(self, env_index: int) -> int:
        return self._end[env_index] - self._oldest[env_index]

    def append(self, env_index: int, steps: Steps) -> None:
        """Add consecutive steps, overwriting the ring's oldest once it is full."""
        count = len(steps["reward"])
        end = self._end[env_index] + count
        kept = min(count, self.capacities[env_index])
        rows = self._rows(env_index, torch.arange(end - kept, end, device=self.device))
        newest = {key: torch.from_numpy(steps[key][-kept:]) for key in self._fields}
        for key, values in upload(newest, self.device).items():
            self._fields[key][rows] = values
        self._set_bounds(
            env_index, max(self._oldest[env_index], end - self.capacities[env_index]), end
        )

    def retract(self, env_index: int, count: int) -> None:
        """Forget the environment's newest steps."""
        oldest = self._oldest[env_index]
        self._set_bounds(env_index, oldest, max(oldest, self._end[env_index] - count))

    def keep_newest(self, env_index: int, count: int) -> None:
        end = self._end[env_index]
        self._set_bounds(env_index, max(self._oldest[env_index], end - count), end)

    def sample(self, batch: int, length: int) -> dict[str, Tensor]:
        """Sequences with fields of shape (length, batch, ...), without a host sync."""
        return self.read(*self.draw_places(batch), length)[0]

    def draw_places(self, count: int) -> tuple[Tensor, Tensor]:
        """The environments and positions of steps that are drawn at random."""
        if not self._near_resets:
            return self._draw_anywhere(count)
        searched = _SEARCHED_FOR_RESETS
        env_index, position = self._draw_anywhere(searched + count)
        found = self._fields["is_first"][self._rows(env_index, position)[:searched]].cumsum(0)
        own = torch.arange(count, device=self.device)
        resets = torch.searchsorted(found, 1 + own % found[-1].clamp(min=1))
        near = position[resets] + torch.randint(*_NEAR_RESET, (count,), device=self.device)
        is_moved = torch.rand(count, device=self.device) < self._near_resets
        is_moved &= (found[-1] > 0) & self.holds(env_index[resets], near)
        return (
            torch.where(is_moved, env_index[resets], env_index[searched:]),
            torch.where(is_moved, near, position[searched:]),
        )

    def _draw_anywhere(self, count: int) -> tuple[Tensor, Tensor]:
        oldest, end = self._bounds
        sizes = end - oldest
        totals = sizes.cumsum(0)
        pick = torch.randint(2**62, (count,), device=self.device) % totals[-1]
        env_index = torch.searchsorted(totals, pick, right=True)
        newer = totals[env_index] - 1 - pick  # how many steps its ring has taken since
        if self._powers is not None:
            share = torch.rand(count, dtype=torch.float64, device=self.device)
            newer = (sizes[env_index] * share ** self._powers[env_index]).long()
        return env_index, end[env_index] - 1 - newer

    def holds(self, env_index: Tensor, position: Tensor) -> Tensor:
        oldest, end = self._bounds[:, env_index]
        return (oldest <= position) & (position < end)

    def read(
        self, env_index: Tensor, position: Tensor, length: int
    ) -> tuple[dict[str, Tensor], Tensor]:
        """The sequences that begin at these places, and the position of each one's last step."""
        oldest, end = self._bounds[:, env_index]
        offsets = torch.arange(length, device=self.device)[:, None]
        age = (position - oldest + offsets) % (end - oldest)  # (length, batch); 0 is the oldest
        positions = oldest + age
        rows = self._rows(env_index, positions).flatten()
        sequences = {
            key: field.index_select(0, rows).unflatten(0, age.shape)
            for key, field in self._fields.items()
        }
        sequences["is_first"] |= age == 0
        return sequences, positions[-1]

    def _rows(self, env_index: int | Tensor, position: Tensor) -> Tensor:
        start, capacity = self._layout[:, env_index]
        return start + position % capacity

    def _set_bounds(self, env_index: int, oldest: int, end: int) -> None:
        self._oldest[env_index], self._end[env_index] = oldest, end
        self._bounds[0, env_index].fill_(oldest)  # assigning would wait for a GPU
        self._bounds[1, env_index].fill_(end)
