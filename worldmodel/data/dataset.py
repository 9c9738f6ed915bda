"""`data.episodes`: a folder of episode files that a run learns from and never changes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from worldmodel.config.parsing import Flat, is_runs_config, read_settings
from worldmodel.config.schema import EnvSettings
from worldmodel.data.episodes import (
    is_one_hot,
    open_episodes,
    read_images,
    read_state,
    read_steps,
    state_keys,
)
from worldmodel.data.steps import Spaces, Steps
from worldmodel.errors import UserError


def recording_settings(folder: Path) -> Flat:
    """If the files are a run's, the action repeat that they were recorded with."""
    for run in (folder, folder.parent):
        if is_runs_config(config := run / "config.yaml"):
            return {
                key: value
                for key, value in read_settings(config).items()
                if key == "env.action_repeat"
            }
    return {}


class Dataset:
    """An environment gives the `spaces`, and the order of the state's `parts` if it names them.
    Otherwise both are worked out from the files.
    """

    def __init__(
        self,
        folder: Path,
        settings: EnvSettings,
        spaces: Spaces | None = None,
        parts: Sequence[str] = (),
    ) -> None:
        self.folder = folder
        found = folder.rglob("*.npz") if folder.is_dir() else ()
        self._files = sorted(path for path in found if not path.name.startswith("."))
        if not self._files:
            raise UserError(f"data.episodes={folder} is not a folder that holds .npz files.")
        with open_episodes(self._files[0]) as file:
            self._parts = (
                list(parts) if parts and all(key in file for key in parts) else state_keys(file)
            )
        self.steps = 0
        one_hot, largest = True, 0
        for path in self._files:
            with open_episodes(path) as file:
                actions = file["action"]
                self.steps += len(actions)
                one_hot = one_hot and is_one_hot(actions)
                if indices := actions.dtype.kind in "iu" and actions.size == len(actions):
                    largest = max(largest, int(actions.max()))
        size = largest + 1 if indices else int(np.prod(actions.shape[1:]))
        self.spaces = spaces or Spaces(self._observations(settings), size, indices or one_hot)

    def __iter__(self) -> Iterator[Steps]:
        return (read_steps(path, self.spaces, self._parts) for path in self._files)

    def __str__(self) -> str:
        state = f"; state: {', '.join(self._parts)}" if "state" in self.spaces.observations else ""
        return f"{self.steps:,} steps in {len(self._files):,} files from {self.folder}{state}"

    def _observations(self, settings: EnvSettings) -> dict[str, tuple[int, ...]]:
        shapes, wanted = {}, settings.obs
        with open_episodes(self._files[0]) as file:
            if wanted in ("pixels", "both") or (wanted is None and "image" in file):
                shapes["image"] = read_images(file, settings.image_size).shape[1:]
            by_default = not shapes or "state" in file
            if wanted in ("state", "both") or (wanted is None and by_default):
                shapes["state"] = read_state(file, self._parts).shape[1:]
        return shapes
