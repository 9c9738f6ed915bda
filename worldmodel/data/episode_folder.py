"""A run's own episode files, from which its replay can be rebuilt."""

from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from worldmodel.data.episodes import read_own_steps, write_steps
from worldmodel.data.steps import Spaces, Steps, concatenate
from worldmodel.errors import UserError
from worldmodel.system.console import say

# Short episodes share a file, or a gridworld would write one for every few steps.
_SHORT_EPISODE = 100
_STEPS_PER_SHARED_FILE = 1000


class EpisodeFolder:
    """Files are numbered as they are written. Each holds consecutive steps of one environment."""

    def __init__(self, path: Path, spaces: Spaces) -> None:
        self.path, self._spaces = path, spaces
        self._written = 0
        self._on_disk: deque[Path] = deque()
        self._waiting: dict[int, list[Steps]] = defaultdict(list)
        self._waiting_steps: dict[int, int] = defaultdict(int)
        # By environment, the number and length of each file that replay still draws on.
        self._files: dict[int, deque[tuple[int, int]]] = defaultdict(deque)
        self._steps: dict[int, int] = defaultdict(int)  # in those files, or waiting
        self._lost: set[int] = set()  # files that could not be read, and so take no room

    def add(self, env_index: int, episode: Steps, needed: int) -> None:
        """Keep an episode. Replay has room for the environment's newest `needed` steps."""
        length = len(episode["reward"])
        if length >= _SHORT_EPISODE:
            self._write(env_index)
        self._waiting[env_index].append(episode)
        self._waiting_steps[env_index] += length
        self._steps[env_index] += length
        if length >= _SHORT_EPISODE or self._waiting_steps[env_index] >= _STEPS_PER_SHARED_FILE:
            self._write(env_index)
        files = self._files[env_index]
        while files and self._steps[env_index] - self._size(*files[0]) >= needed:
            self._steps[env_index] -= self._size(*files.popleft())

    def read(self) -> Iterator[tuple[int, Steps]]:
        """Each environment's steps, oldest first. A lost file costs only its episodes."""
        faults = []
        for env_index, files in self._files.items():
            for number, length in files:
                try:
                    yield env_index, read_own_steps(self._file(number, length), self._spaces)
                except UserError as error:
                    faults.append(error)
                    self._steps[env_index] -= self._size(number, length)
                    self._lost.add(number)
        if faults:
            say(f"Replay goes on without {len(faults):,} of its files. The first: {faults[0]}")

    def state_dict(self) -> dict[str, Any]:
        for env_index in self._waiting:
            self._write(env_index)
        files = [(env_index, *file) for env_index, files in self._files.items() for file in files]
        needed = min(
            (files[0][0] for files in self._files.values() if files), default=self._written
        )
        return {"written": self._written, "first": needed, "files": np.array(files, np.int64)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._written = state["written"]
        for env_index, number, length in state["files"].tolist():
            self._files[env_index].append((number, length))
            self._steps[env_index] += length

    def rewind(self) -> None:
        """Delete the episodes that are newer than the checkpoint."""
        self._on_disk = deque(sorted(self.path.glob(f"{'[0-9]' * 8}-*.npz")))
        while self._on_disk and _number(self._on_disk[-1]) >= self._written:
            self._on_disk.pop().unlink()

    def delete_before(self, first: int) -> None:
        while self._on_disk and _number(self._on_disk[0]) < first:
            self._on_disk.popleft().unlink(missing_ok=True)

    def _write(self, env_index: int) -> None:
        if waiting := self._waiting[env_index]:
            length = self._waiting_steps[env_index]
            path = self._file(self._written, length)
            write_steps(path, concatenate(waiting))
            self._on_disk.append(path)
            self._files[env_index].append((self._written, length))
            self._written += 1
            waiting.clear()
            self._waiting_steps[env_index] = 0

    def _size(self, number: int, length: int) -> int:
        return 0 if number in self._lost else length

    def _file(self, number: int, length: int) -> Path:
        return self.path / f"{number:08d}-{length}.npz"


def _number(path: Path) -> int:
    return int(path.name[:8])
