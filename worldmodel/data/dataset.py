"""`data.episodes`: a folder of episode files that a run learns from and never changes."""

import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from worldmodel.data.episodes import open_episodes
from worldmodel.data.layouts import is_one_hot, read_images, read_state, read_steps, state_keys
from worldmodel.data.recordings import check_recordings, episode_files
from worldmodel.data.steps import Spaces, Steps
from worldmodel.errors import UserError
from worldmodel.settings.schema import DataSettings, EnvSettings


class Dataset:
    """An environment gives the `spaces`, and the order of the state's `parts` if it names them.
    Otherwise both are worked out from the files.
    """

    def __init__(
        self,
        data: DataSettings,
        env: EnvSettings,
        spaces: Spaces | None = None,
        parts: Sequence[str] = (),
    ) -> None:
        self._data, self._env = data, env
        self.folder = Path(str(data.episodes)).expanduser()
        self._files = episode_files(self.folder)
        if not self._files:
            raise UserError(f"data.episodes={self.folder} is not a folder that holds .npz files.")
        if data.check:
            check_recordings(self._files, env, parts or env.state_parts)
        with open_episodes(self._files[0]) as file:
            self._keys = state_keys(file, parts or env.state_parts, data.layout)
        self.steps = checksum = 0
        one_hot, largest = True, 0
        for path in self._files:
            with open_episodes(path) as file:
                assert file.zip is not None
                checksum = zlib.crc32(str([m.CRC for m in file.zip.infolist()]).encode(), checksum)
                actions = file["action"]
                self.steps += len(actions)
                one_hot = one_hot and is_one_hot(actions)
                if indices := actions.dtype.kind in "iu" and actions.size == len(actions):
                    largest = max(largest, int(actions.max()))
        self.identity = f"{self.steps:,} steps in {len(self._files):,} files ({checksum:08x})"
        size = largest + 1 if indices else int(np.prod(actions.shape[1:]))
        self.spaces = spaces or Spaces(self._observations(), size, indices or one_hot)
        named = env.state_parts if self._keys == ["state"] else self._keys
        self.state_parts = list(named) if "state" in self.spaces.observations else []

    def __iter__(self) -> Iterator[Steps]:
        for path in self._files:
            with open_episodes(path) as file:
                steps = read_steps(file, self.spaces, self._keys, self._data, self._env)
            yield steps

    def __str__(self) -> str:
        state = f"; state: {', '.join(self._keys)}" if "state" in self.spaces.observations else ""
        return f"{self.steps:,} steps in {len(self._files):,} files from {self.folder}{state}"

    def _observations(self) -> dict[str, tuple[int, ...]]:
        shapes, wanted = {}, self._env.obs
        with open_episodes(self._files[0]) as file:
            if wanted in ("pixels", "both") or (wanted is None and "image" in file):
                shapes["image"] = read_images(file, self._env).shape[1:]
            by_default = not shapes or "state" in file
            if wanted in ("state", "both") or (wanted is None and by_default):
                shapes["state"] = read_state(file, self._keys).shape[1:]
        return shapes
