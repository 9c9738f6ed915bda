"""The episode that each environment is in the middle of."""

import numpy as np

from worldmodel.data.steps import Spaces, Steps


class OpenEpisodes:
    """A first step replaces whatever its environment held."""

    def __init__(self, spaces: Spaces, env_count: int) -> None:
        self.lengths = np.zeros(env_count, np.int64)
        self._env_indices = np.arange(env_count)
        self._fields = {
            key: np.zeros((env_count, *blank.shape), blank.dtype)  # (time * env_count, ...)
            for key, blank in spaces.blank_step().items()
        }

    def add(self, batch: Steps) -> None:
        self.lengths[batch["is_first"]] = 0
        self._make_room(max(self.lengths.tolist()) + 1)
        rows = self.lengths * len(self._env_indices) + self._env_indices
        for key, field in self._fields.items():
            field[rows] = batch[key]
        self.lengths += 1

    def steps(self, env_index: int, start: int = 0) -> Steps:
        rows = self._rows(env_index, start)
        return {key: field[rows].copy() for key, field in self._fields.items()}

    def take(self, env_index: int) -> Steps:
        """Hand over the environment's steps so far."""
        steps = self.steps(env_index)
        self.lengths[env_index] = 0
        return steps

    def close(self, env_index: int) -> Steps:
        """The same for its last steps. An episode that had not ended is cut as a time-out."""
        episode = self.take(env_index)
        episode["is_last"][-1] = True
        return episode

    def state_dict(self) -> list[Steps]:
        return [self.steps(env_index) for env_index in self._env_indices.tolist()]

    def load_state_dict(self, episodes: list[Steps]) -> None:
        for env_index, episode in enumerate(episodes):
            self.lengths[env_index] = length = len(episode["reward"])
            self._make_room(length)
            for key, field in self._fields.items():
                field[self._rows(env_index, 0)] = episode[key]

    def _rows(self, env_index: int, start: int) -> slice:
        env_count = len(self._env_indices)
        return slice(start * env_count + env_index, self.lengths[env_index] * env_count, env_count)

    def _make_room(self, length: int) -> None:
        if (needed := length * len(self._env_indices)) > (room := len(self._fields["reward"])):
            for key, old in self._fields.items():
                self._fields[key] = np.zeros((2 * needed, *old.shape[1:]), old.dtype)
                self._fields[key][:room] = old
