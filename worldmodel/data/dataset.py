"""`data.episodes`: files that a run learns from and never changes."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from worldmodel.data.episodes import HDF5_SUFFIXES, blame, open_episodes
from worldmodel.data.layouts import is_one_hot, read_images, read_state, read_steps, state_keys
from worldmodel.data.recordings import check_recordings, episode_files
from worldmodel.data.steps import Spaces, Steps
from worldmodel.data.transition_rows import Arrays, as_steps, has_transition_rows
from worldmodel.errors import UserError
from worldmodel.settings.schema import DataSettings, EnvSettings


class Task(NamedTuple):
    """What a simulator says of the data. Without one, that is worked out from the files."""

    spaces: Spaces
    state_parts: Sequence[str] = ()
    # From actions in the task's own units, as rows of transitions hold them, to an agent's.
    from_native: Callable[[np.ndarray], np.ndarray] = np.asarray


class Dataset:
    spaces: Spaces
    steps: int
    state_parts: list[str]
    identity: str  # changes with the data
    has_raw_actions = False  # continuous, and in the units of a task that is not known
    _remark = ""

    def __init__(self, data: DataSettings, env: EnvSettings, task: Task | None = None) -> None:
        self._data, self._env, self._task = data, env, task
        self.source = Path(str(data.episodes)).expanduser()
        self._files = episode_files(self.source)
        if not self._files:
            raise UserError(
                f"data.episodes={self.source} is not a folder that holds .npz or .hdf5 files, "
                "one such file, or a Minari data set."
            )
        parts = (task and task.state_parts) or env.state_parts
        if data.check:
            check_recordings(self._files, env, parts)
        self._survey(parts)
        checksum = zlib.crc32("".join(map(file_checksum, self._files)).encode())
        self.identity = f"{self.steps:,} steps in {len(self._files):,} files ({checksum:08x})"
        named = env.state_parts if self._keys == ["state"] else self._keys
        self.state_parts = list(named) if "state" in self.spaces.observations else []

    def __iter__(self) -> Iterator[Steps]:
        for path, arrays, layout in self._pieces():
            data = self._data.model_copy(update={"layout": layout})
            with blame(path):
                yield read_steps(arrays, self.spaces, self._keys, data, self._env)

    def __str__(self) -> str:
        state = f"; state: {', '.join(self.state_parts)}" if self.state_parts else ""
        return f"{self.identity.rpartition(' (')[0]} from {self.source}{self._remark}{state}"

    def _pieces(self) -> Iterator[tuple[Path, Arrays, str]]:
        """Arrays with a row for each step, and the layout that they were read in."""
        layout = self._data.layout
        for path in self._files:
            with open_episodes(path) as file:
                if layout == "transitions" or (layout == "auto" and has_transition_rows(file)):
                    for arrays in as_steps(file):
                        yield path, self._with_agents_actions(arrays), "transitions"
                elif path.suffix in HDF5_SUFFIXES:
                    arrays = {key: part[()] for key, part in file.items() if hasattr(part, "ndim")}
                    yield path, arrays, layout
                else:
                    yield path, file, layout

    def _with_agents_actions(self, arrays: dict[str, np.ndarray]) -> Arrays:
        if self._task:
            later = ~arrays["is_first"]
            actions = self._task.from_native(arrays["action"][later])
            arrays["action"] = np.zeros((len(later), *actions.shape[1:]), actions.dtype)
            arrays["action"][later] = actions
        return arrays

    def _survey(self, parts: Sequence[str]) -> None:
        self.steps, one_hot, largest = 0, True, 0
        shapes: Any = None
        ends = np.zeros(2, int)  # of episodes in rows of transitions: all, and terminations
        for path, arrays, layout in self._pieces():
            with blame(path):
                if layout == "transitions":
                    ends += [arrays["is_first"].sum(), arrays["is_terminal"].sum()]
                if shapes is None:
                    self._keys = state_keys(arrays, parts, self._data.layout)
                    shapes = {} if self._task else self._observations(arrays)
                    choices = arrays["action_mask"].shape[-1] if "action_mask" in arrays else 0
                actions = arrays["action"]
                self.steps += len(actions)
                one_hot = one_hot and is_one_hot(actions)
                if indices := actions.dtype.kind in "iu" and actions.size == len(actions):
                    largest = max(largest, int(actions.max()))
        if not self.steps:
            raise UserError(f"data.episodes={self.source} holds no steps.")
        if ends.any():
            self._remark = f"; read as {ends[0]:,} episodes, of which {ends[1]:,} terminate"
            self.has_raw_actions = not (self._task or indices or one_hot)
        masked = bool(choices and indices and self._env.action_mask)
        size = (choices if masked else largest + 1) if indices else int(np.prod(actions.shape[1:]))
        self.spaces = (
            self._task.spaces if self._task else Spaces(shapes, size, indices or one_hot, masked)
        )

    def _observations(self, arrays: Arrays) -> dict[str, tuple[int, ...]]:
        shapes, wanted = {}, self._env.obs
        if wanted in ("pixels", "both") or (wanted is None and "image" in arrays):
            shapes["image"] = read_images(arrays, self._env).shape[1:]
        by_default = not shapes or "state" in arrays
        if wanted in ("state", "both") or (wanted is None and by_default):
            shapes["state"] = read_state(arrays, self._keys).shape[1:]
        return shapes


def file_checksum(path: Path) -> str:
    """Of its size and its two ends, where an archive lists its members' checksums."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(2**16)
        file.seek(max(0, size - 2**16))
        return f"{zlib.crc32(head + file.read(), size % 2**32):08x}"
