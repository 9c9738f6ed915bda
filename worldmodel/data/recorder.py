"""From batches of live steps to replay and episode files."""

from pathlib import Path

from worldmodel.data.episodes import save_episode
from worldmodel.data.replay import Replay
from worldmodel.data.steps import Steps, episode_return, select, stack

# Steps reach replay in chunks, because one write costs about the same whatever its size.
CHUNK = 16


class Recorder:
    """Feeds replay while an episode is still running, and saves the episode once it ends.

    An episode that restarts without having ended lost its simulator, and is taken back out.
    With `max_return`, episodes wait until they end, and those that score more are dropped.
    """

    def __init__(
        self, replay: Replay, lanes: int, folder: Path | None, max_return: float | None = None
    ) -> None:
        self.episodes = 0
        self._replay = replay
        self._folder = folder
        self._max_return = max_return
        self._open: list[list[Steps]] = [[] for _ in range(lanes)]
        self._stored = [0] * lanes

    def add(self, batch: Steps) -> list[Steps]:
        """Record one step of each environment. Returns the chunks that entered replay."""
        chunks = (self._add(lane, select(batch, lane)) for lane in range(len(self._open)))
        return [chunk for chunk in chunks if chunk is not None]

    def _add(self, lane: int, step: Steps) -> Steps | None:
        steps = self._open[lane]
        if step["is_first"] and steps:
            self._replay.retract(lane, self._stored[lane])
            self._restart(lane)
        steps.append(step)
        stored = self._stored[lane]
        if step["is_last"]:
            episode = stack(steps)
            self._restart(lane)
            if self._max_return is not None and episode_return(episode) > self._max_return:
                return None
            if self._folder is not None:
                save_episode(self._folder, self.episodes, episode)
            self.episodes += 1
            chunk = select(episode, slice(stored, None))
        elif self._max_return is None and len(steps) - stored >= CHUNK:
            chunk = stack(steps[stored:])
            self._stored[lane] = len(steps)
        else:
            return None
        self._replay.append(lane, chunk)
        return chunk

    def _restart(self, lane: int) -> None:
        self._open[lane].clear()
        self._stored[lane] = 0
