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
        lanes: int,
        folder: EpisodeFolder | None = None,
        max_return: float | None = None,
    ) -> None:
        self.episodes = 0
        self._replay, self._folder, self._max_return = replay, folder, max_return
        self._open = OpenEpisodes(spaces, lanes)
        self._stored = np.zeros(lanes, np.int64)  # of each open episode, in replay already

    def add(self, batch: Steps) -> list[Steps]:
        """Record one step of each environment. Returns the chunks that entered replay."""
        for lane in batch["is_first"].nonzero()[0].tolist():
            self._retract(lane)
        for lane in (self._stored >= PIECE).nonzero()[0].tolist():
            self._save(lane, self._open.take(lane))
        self._open.add(batch)
        chunks = self.close(batch["is_last"])
        if self._max_return is None:
            for lane in (self._open.lengths - self._stored >= CHUNK).nonzero()[0].tolist():
                chunks.append(self._open.steps(lane, int(self._stored[lane])))
                self._replay.append(lane, chunks[-1])
                self._stored[lane] = self._open.lengths[lane]
        return chunks

    def close(self, lanes: np.ndarray) -> list[Steps]:
        """End the episodes of these lanes (a mask). Returns the chunks that entered replay."""
        chunks = []
        for lane in lanes.nonzero()[0].tolist():
            episode = self._open.close(lane)
            if self._max_return is not None and episode_return(episode) > self._max_return:
                self._retract(lane)
                continue
            if self._stored[lane] < len(episode["reward"]):
                chunks.append(select(episode, slice(self._stored[lane], None)))
                self._replay.append(lane, chunks[-1])
            self.episodes += 1
            self._save(lane, episode)
        return chunks

    def state_dict(self) -> dict[str, Any]:
        """Finished episodes are left to their files, so this does not grow with replay."""
        return {
            "episodes": self.episodes,
            "open": self._open.state_dict(),
            "stored": self._stored,
            "sizes": [self._replay.size(lane) for lane in range(len(self._stored))],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.episodes, self._stored = state["episodes"], state["stored"]
        self._open.load_state_dict(state["open"])
        for lane, episodes in self._folder.read() if self._folder else ():
            self._replay.append(lane, episodes)
        for lane, (episode, size) in enumerate(zip(state["open"], state["sizes"], strict=True)):
            if stored := self._stored[lane]:
                self._replay.append(lane, select(episode, slice(stored)))
            self._replay.keep_newest(lane, size)

    def _save(self, lane: int, steps: Steps) -> None:
        self._stored[lane] = 0
        if self._folder is not None:
            self._folder.add(lane, steps, needed=self._replay.capacities[lane])

    def _retract(self, lane: int) -> None:
        if stored := int(self._stored[lane]):
            self._replay.retract(lane, stored)
            self._stored[lane] = 0
