"""metrics.jsonl: one JSON object a line."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from worldmodel.errors import UserError

Row = dict[str, Any]


def read_metrics(path: Path) -> list[Row]:
    return [row for row, _ in _rows(path)]


def evaluation_returns(path: Path) -> dict[int, float]:
    return {row["env_step"]: row["eval/return"] for row, _ in _rows(path) if "eval/return" in row}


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


def _rows(path: Path) -> Iterator[tuple[Row, int]]:
    """Each row, with the offset of its end. A crash may have left the file's tail unwritten."""
    if not path.exists():
        return
    with path.open("rb") as file:
        end = 0
        for number, line in enumerate(file, 1):
            end += len(line)
            if not line.endswith(b"\n") or b"\0" in line:
                return
            try:
                if line.strip():
                    yield json.loads(line), end
            except ValueError:
                raise UserError(
                    f"Line {number} of {path} is not JSON. Mend or delete it."
                ) from None
