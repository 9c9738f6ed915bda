"""The episode that each environment is in the middle of."""

import numpy as np

from worldmodel.data.steps import Spaces, Steps


class OpenEpisodes:
    """A first step replaces whatever its environment held."""

    def __init__(self, spaces: Spaces, lanes: int) -> None:
        self.lengths = np.zeros(lanes, np.int64)
        self._lanes = np.arange(lanes)
        self._fields = {
            key: np.zeros((1, lanes, *blank.shape), blank.dtype)  # (time, lane, ...)
            for key, blank in spaces.blank_step().items()
        }

    def add(self, batch: Steps) -> None:
        self.lengths[batch["is_first"]] = 0
        self._make_room(self.lengths.max() + 1)
        for key, field in self._fields.items():
            field[self.lengths, self._lanes] = batch[key]
        self.lengths += 1

    def steps(self, lane: int, start: int = 0) -> Steps:
        end = self.lengths[lane]
        return {key: field[start:end, lane].copy() for key, field in self._fields.items()}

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
                field[:length, lane] = episode[key]

    def _make_room(self, length: int) -> None:
        if length > (room := len(self._fields["reward"])):
            for key, old in self._fields.items():
                self._fields[key] = np.zeros((2 * length, *old.shape[1:]), old.dtype)
                self._fields[key][:room] = old
