"""A run's folder: its layout, its settings file and its metrics."""

import json
import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from worldmodel.config.schema import Config
from worldmodel.errors import UserError
from worldmodel.files import atomic


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.jsonl"
        self.checkpoints = path / "checkpoints"
        self.episodes = path / "episodes"
        self.media = path / "media"

    def check_unused(self) -> None:
        if any(
            part.exists() for part in (self.config, self.metrics, self.checkpoints, self.episodes)
        ):
            raise self._taken()

    def create(self, config: Config) -> None:
        try:
            text = OmegaConf.to_yaml(config.model_dump(mode="json"))
        except ValueError as error:
            raise UserError(f"env.kwargs must be plain values, to be saved: {error}") from None
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"Cannot make logdir={self.path}: {error.strerror}.") from None
        try:
            self.metrics.touch(exist_ok=False)  # of two runs that start together, one fails here
        except FileExistsError:
            raise self._taken() from None
        except OSError as error:
            raise UserError(f"Cannot write to logdir={self.path}: {error.strerror}.") from None
        with atomic(self.config) as partial:
            partial.write_text(text, encoding="utf-8")

    def append_metrics(self, row: Mapping[str, float]) -> None:
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row, allow_nan=False) + "\n")

    def read_metrics(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.metrics.read_text(encoding="utf-8").splitlines()]

    def _taken(self) -> UserError:
        return UserError(f"{self.path} already holds a run. Choose another logdir.")


def default_logdir(config: Config) -> str:
    name = f"{config.agent['name']}-{config.env.name}-seed{config.seed}"
    return f"runs/{datetime.now():%Y%m%d-%H%M%S}-{re.sub(r'[^A-Za-z0-9_.-]', '-', name)}"
