"""Writing checkpoints, and deleting what no checkpoint needs any more."""

from pathlib import Path
from time import monotonic
from typing import Any

from worldmodel.errors import RunError
from worldmodel.runs.checkpoints import Checkpoint
from worldmodel.runs.folder import WEIGHTS, RunFolder
from worldmodel.settings.schema import Config
from worldmodel.system.files import remove
from worldmodel.training.loop import Loop


class Saver:
    def __init__(self, config: Config, run: RunFolder, loop: Loop, state: Any = None) -> None:
        self._config, self._run, self._loop = config, run, loop
        # Of the latest checkpoints, the number of the first episode file that each draws on.
        self._first_files: list[int] = state["first_files"] if state else []
        self.env_step = loop.env_step if state else -1  # of the newest
        self._saved_at = monotonic()
        assert loop.agent.context.episodes is not None
        self._episodes = loop.agent.context.episodes
        self._episodes.rewind()

    @property
    def newest(self) -> Path:
        return self._run.checkpoint(self.env_step)

    @property
    def is_due(self) -> bool:
        wanted = self._config.checkpoint
        waited = monotonic() - self._saved_at > 60 * wanted.minutes
        return waited or self._loop.env_step // wanted.every > self.env_step // wanted.every

    def save(self, monitor_state: dict[str, Any], evaluations: dict[int, float]) -> None:
        """A checkpoint at this step is as good as any later one at the same step, and stays."""
        loop, agent = self._loop, self._loop.agent
        if loop.env_step == self.env_step:
            return
        episodes, keep = self._episodes, self._config.checkpoint.keep
        weights, state = agent.components.state_dict(), loop.state_dict()
        moments = [
            tensor for own in agent.optimisers.values() for tensor in own.means + own.squares
        ]
        optimisers = [("Adam's state", tensor) for tensor in moments]
        for name, tensor in [*weights.items(), *optimisers]:
            if not tensor.isfinite().all():
                raise RunError(f"Training diverged: {name} is not finite at step {loop.env_step}.")
        files = episodes.state_dict()
        self._first_files = [*self._first_files, files["first"]][-keep:]
        training = {
            "loop": state,
            "episodes": files,
            "monitor": monitor_state,
            "saver": {"first_files": self._first_files},
        }
        path = self._run.checkpoint(loop.env_step) / WEIGHTS
        config, spaces = self._config.stored(), agent.context.spaces
        Checkpoint(path, loop.env_step, config, spaces, weights, agent.frozen, training).save()
        self.env_step, self._saved_at = loop.env_step, monotonic()

        best = self.best(evaluations)
        for step in self._run.saved_steps()[:-keep]:
            if step != best:
                remove(self._run.checkpoint(step))
        episodes.delete_before(min(self._first_files))

    def best(self, evaluations: dict[int, float]) -> int | None:
        """The step of the checkpoint that scored most; of equals, the latest."""
        scored = [
            (evaluations[step], step) for step in self._run.saved_steps() if step in evaluations
        ]
        return max(scored)[1] if scored else None
