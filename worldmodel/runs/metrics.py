"""metrics.jsonl: one JSON object a line."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from worldmodel.errors import UserError
from worldmodel.system.files import exists

Row = dict[str, Any]
_TAIL_BYTES = 4096


def read_metrics(path: Path) -> list[Row]:
    return [row for row, _ in _rows(path)]


def rows_with(path: Path, key: str) -> list[Row]:
    """Quick on a file of many short episodes, as the other lines are not parsed."""
    return [row for row, _ in _rows(path, json.dumps(key).encode()) if key in row]


def evaluation_returns(path: Path) -> dict[int, float]:
    return {row["env_step"]: row["eval/return"] for row in rows_with(path, "eval/return")}


def latest_step(path: Path) -> int:
    """How far a run has come, from the end of a file that it may be writing."""
    if not exists(path):
        return 0
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        return max(map(int, re.findall(rb'"env_step": (\d+),', file.read())), default=0)


class MetricsLog:
    """Goes on from a checkpoint at `env_step` that had seen `rows` rows.

    Later rows are dropped, as they will be written again. Only its own evaluation is kept.
    """

    def __init__(self, path: Path, env_step: int = 0, rows: int = 0) -> None:
        self.rows, self.time = 0, 0.0
        self.evaluations: dict[int, float] = {}
        size = 0
        for row, end in _rows(path):
            if self.rows >= rows and not ("eval/return" in row and row["env_step"] == env_step):
                break
            self._note(row)
            size = end
        self._file = path.open("ab", buffering=0)
        self._file.truncate(size)

    def append(self, row: Mapping[str, float]) -> None:
        line = json.dumps(row).encode() + b"\n"
        while line:  # a disk that is filling up takes only a part
            line = line[self._file.write(line) :]
        self._note(row)

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def _note(self, row: Mapping[str, Any]) -> None:
        self.rows += 1
        self.time = row["time"]
        if "eval/return" in row:
            self.evaluations[row["env_step"]] = row["eval/return"]


def _rows(path: Path, containing: bytes = b"") -> Iterator[tuple[Row, int]]:
    """Each row, with the offset of its end. A crash may have left the file's tail unwritten."""
    if not exists(path):
        return
    with path.open("rb") as file:
        end = 0
        for number, line in enumerate(file, 1):
            end += len(line)
            if not line.endswith(b"\n") or b"\0" in line:
                return
            try:
                if containing in line and line.strip():
                    yield json.loads(line), end
            except ValueError:
                raise UserError(
                    f"Line {number} of {path} is not JSON. Mend or delete it."
                ) from None
