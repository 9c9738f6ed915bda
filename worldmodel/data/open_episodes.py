"""The episode that each environment is in the middle of."""

import numpy as np

from worldmodel.data.steps import Spaces, Steps


class OpenEpisodes:
    """A first step replaces whatever its environment held."""

    def __init__(self, spaces: Spaces, lanes: int) -> None:
        self.lengths = np.zeros(lanes, np.int64)
        self._lanes = np.arange(lanes)
        self._fields = {
            key: np.zeros((lanes, *blank.shape), blank.dtype)  # (time * lanes, ...)
            for key, blank in spaces.blank_step().items()
        }

    def add(self, batch: Steps) -> None:
        self.lengths[batch["is_first"]] = 0
        self._make_room(max(self.lengths.tolist()) + 1)
        rows = self.lengths * len(self._lanes) + self._lanes
        for key, field in self._fields.items():
            field[rows] = batch[key]
        self.lengths += 1

    def steps(self, lane: int, start: int = 0) -> Steps:
        rows = self._rows(lane, start)
        return {key: field[rows].copy() for key, field in self._fields.items()}

    def take(self, lane: int) -> Steps:
        """Hand over the lane's steps so far."""
        steps = self.steps(lane)
        self.lengths[lane] = 0
        return steps

    def close(self, lane: int) -> Steps:
        """The same for its last steps. An episode that had not ended is cut as a time-out."""
        episode = self.take(lane)
        episode["is_last"][-1] = True
        return episode

    def state_dict(self) -> list[Steps]:
        return [self.steps(lane) for lane in self._lanes.tolist()]

    def load_state_dict(self, episodes: list[Steps]) -> None:
        for lane, episode in enumerate(episodes):
            self.lengths[lane] = length = len(episode["reward"])
            self._make_room(length)
            for key, field in self._fields.items():
                field[self._rows(lane, 0)] = episode[key]

    def _rows(self, lane: int, start: int) -> slice:
        lanes = len(self._lanes)
        return slice(start * lanes + lane, self.lengths[lane] * lanes, lanes)

    def _make_room(self, length: int) -> None:
        if (needed := length * len(self._lanes)) > (room := len(self._fields["reward"])):
            for key, old in self._fields.items():
                self._fields[key] = np.zeros((2 * needed, *old.shape[1:]), old.dtype)
                self._fields[key][:room] = old
