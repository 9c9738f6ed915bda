"""From batches of live steps to replay and episode files."""

from typing import Any

import numpy as np

from worldmodel.data.episode_folder import EpisodeFolder
from worldmodel.data.open_episodes import OpenEpisodes
from worldmodel.data.replay import Replay
from worldmodel.data.steps import Spaces, Steps, episode_return, select

# Steps reach replay in chunks, because one write costs about the same whatever its size.
CHUNK = 16
# A longer episode is saved in pieces, so that neither memory nor a checkpoint grows with it.
PIECE = 128 * CHUNK


class Recorder:
    """Feeds replay while an episode is still running, and saves the episode once it ends.

    An episode that restarts without having ended lost its simulator, and is taken back out,
    apart from the pieces that were saved.
    With `max_return`, episodes wait until they end, and those that score more are dropped.
    """

    def __init__(
        self,
        replay: Replay,
        spaces: Spaces,
        env_count: int,
        folder: EpisodeFolder | None = None,
        max_return: float | None = None,
    ) -> None:
        self.episodes = 0
        self._replay, self._folder, self._max_return = replay, folder, max_return
        self._open = OpenEpisodes(spaces, env_count)
        self._stored = np.zeros(env_count, np.int64)  # of each open episode, in replay already

    def add(self, batch: Steps) -> list[Steps]:
        """Record one step of each environment. Returns the chunks that entered replay."""
        for env_index in batch["is_first"].nonzero()[0].tolist():
            self._retract(env_index)
        for env_index in (self._stored >= PIECE).nonzero()[0].tolist():
            self._save(env_index, self._open.take(env_index))
        self._open.add(batch)
        chunks = self.close(batch["is_last"])
        if self._max_return is None:
            for env_index in (self._open.lengths - self._stored >= CHUNK).nonzero()[0].tolist():
                chunks.append(self._open.steps(env_index, int(self._stored[env_index])))
                self._replay.append(env_index, chunks[-1])
                self._stored[env_index] = self._open.lengths[env_index]
        return chunks

    def close(self, mask: np.ndarray) -> list[Steps]:
        """End the episodes of the masked environments. Returns the chunks that entered replay."""
        chunks = []
        for env_index in mask.nonzero()[0].tolist():
            episode = self._open.close(env_index)
            if self._max_return is not None and episode_return(episode) > self._max_return:
                self._retract(env_index)
                continue
            if self._stored[env_index] < len(episode["reward"]):
                chunks.append(select(episode, slice(self._stored[env_index], None)))
                self._replay.append(env_index, chunks[-1])
            self.episodes += 1
            self._save(env_index, episode)
        return chunks

    def state_dict(self) -> dict[str, Any]:
        """Finished episodes are left to their files, so this does not grow with replay."""
        return {
            "episodes": self.episodes,
            "open": self._open.state_dict(),
            "stored": self._stored,
            "sizes": [self._replay.size(env_index) for env_index in range(len(self._stored))],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.episodes, self._stored = state["episodes"], state["stored"]
        self._open.load_state_dict(state["open"])
        for env_index, episodes in self._folder.read() if self._folder else ():
            self._replay.append(env_index, episodes)
        for env_index, (episode, size) in enumerate(
            zip(state["open"], state["sizes"], strict=True)
        ):
            if stored := self._stored[env_index]:
                self._replay.append(env_index, select(episode, slice(stored)))
            self._replay.keep_newest(env_index, size)

    def _save(self, env_index: int, steps: Steps) -> None:
        self._stored[env_index] = 0
        if self._folder is not None:
            self._folder.add(env_index, steps, needed=self._replay.capacities[env_index])

    def _retract(self, env_index: int) -> None:
        if stored := int(self._stored[env_index]):
            self._replay.retract(env_index, stored)
            self._stored[env_index] = 0
