"""Weights & Biases, which mirrors the run folder. Nothing that goes wrong here stops a run."""

import json
import os
import re
import secrets
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from worldmodel.runs.artifacts import has_credentials, import_wandb
from worldmodel.runs.checkpoints import as_json
from worldmodel.runs.folder import WEIGHTS, RunFolder
from worldmodel.runs.metrics import read_metrics
from worldmodel.settings.schema import Config, WandbSettings
from worldmodel.system.console import say

# Only what the run logs is sent: no system statistics, host details, code or console output.
_PRIVATE: dict[str, Any] = {
    "x_disable_stats": True,
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "disable_git": True,
    "save_code": False,
    "console": "off",
    "host": "",
}


class WandbLogger:
    """Each row goes with its line number in metrics.jsonl. After a SIGKILL, W&B may be behind the
    checkpoint or ahead of it, and the number tells which rows it still needs.
    """

    def __init__(self, config: Config, folder: RunFolder, run_id: str) -> None:
        self._rows_held = 0
        self._run: Any = None
        self._warned: set[str] = set()
        self._directory = Path(os.environ.get("WANDB_DIR") or folder.path).expanduser()
        if config.wandb.project or os.environ.get("WANDB_PROJECT"):
            with self._survive("start"):
                self._start(config, folder.path, run_id)
        if self.is_on:
            with self._survive("catch up"):
                self._catch_up(folder)

    @property
    def is_on(self) -> bool:
        return self._run is not None

    def log(self, row: Mapping[str, float], number: int) -> None:
        if self.is_on and number > self._rows_held:
            with self._survive("log"):
                self._run.log({**row, "row": number})

    def log_media(self, env_step: int, files: Mapping[str, Path], rows: int) -> None:
        if self.is_on and files and rows > self._rows_held:
            with self._survive("log media"):
                wandb = import_wandb()
                media = {
                    key: (wandb.Video if path.suffix == ".gif" else wandb.Image)(str(path))
                    for key, path in files.items()
                }
                self._run.log({"env_step": env_step, **media})

    def log_weights(self, checkpoints: Mapping[str, Path]) -> None:
        """Each checkpoint folder as a version of one artifact, under the alias that is its key."""
        if self.is_on:
            with self._survive("upload weights"):
                # With the id, as runs of one name would otherwise take over each other's aliases.
                name = re.sub(r"[^A-Za-z0-9_.-]", "-", f"{self._run.name[:100]}-{self._run.id}")
                for folder in dict.fromkeys(checkpoints.values()):
                    artifact = import_wandb().Artifact(
                        name, "model", metadata={"env_step": int(folder.name)}
                    )
                    artifact.add_file(str(folder / WEIGHTS))
                    aliases = [alias for alias, path in checkpoints.items() if path == folder]
                    self._run.log_artifact(artifact, aliases=aliases)
                say(f"The weights are the W&B artifact {name}, as {' and '.join(checkpoints)}")

    def close(self, failed: bool) -> None:
        if self.is_on:
            with self._survive("finish"):
                self._run.finish(exit_code=int(failed))

    def _start(self, config: Config, folder: Path, run_id: str) -> None:
        wandb = import_wandb()

        def start(mode: str) -> Any:
            return wandb.init(
                # Whatever is None is left to W&B's own environment variables.
                **config.wandb.model_dump(include={"project", "entity", "group"}),
                tags=config.wandb.tags or None,
                mode=mode,
                id=run_id,
                resume="allow",
                name=config.wandb.name or os.environ.get("WANDB_NAME") or folder.resolve().name,
                dir=str(self._directory),
                config=as_json(config.stored()),
                reinit="create_new",  # never the run that the caller may have open
                settings=wandb.Settings(**_PRIVATE),
            )

        mode = _mode(config.wandb)
        if mode == "online":
            with self._survive("connect"):
                if has_credentials():
                    self._run = start(mode)
                else:
                    say("W&B has no credentials: run `wandb login`, or set WANDB_API_KEY.")
        if self._run is None and mode != "disabled":
            self._run = start("offline")
            say(f"W&B logs offline. Upload later with `wandb sync` on {Path(self._run.dir).parent}")
        if self._run is not None:
            # With W&B's own step as the axis, a row that repeats a step would be dropped.
            self._run.define_metric("*", step_metric="env_step")

    def _catch_up(self, folder: RunFolder) -> None:
        rows = read_metrics(folder.metrics)
        own = Path(self._run.dir).parent.resolve()
        files = self._directory.glob(f"wandb/offline-run-*/run-{self._run.id}.wandb")
        latest = [_last_row(file) for file in files if file.parent.resolve() != own]
        if self._run.resumed:  # online, so the summary is the server's
            latest.append({key: self._run.summary.get(key) for key in ("row", "env_step")})
        # Release 0.1.0 sent no numbers.
        numbers = (last.get("row") or len(rows) for last in latest if last.get("env_step"))
        self._rows_held = int(max(numbers, default=0))
        for number, row in enumerate(rows, 1):
            self.log(row, number)

    @contextmanager
    def _survive(self, doing: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if doing not in self._warned:
                self._warned.add(doing)
                say(f"W&B could not {doing} ({error}). The run folder still gets everything.")


def new_run_id() -> str:
    return os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6)  # a sweep gives its own


def _last_row(file: Path) -> dict[str, Any]:
    """The number and step of the last row of metrics in an offline run's file."""
    command = [sys.executable, "-P", "-m", "wandb", "leet", "inspect", "--json", str(file)]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    records = (json.loads(line) for line in reversed(lines))
    rows = (record["history"]["item"] for record in records if record["type"] == "history")
    return next((row for row in rows if "time" in row), {})


def _mode(settings: WandbSettings) -> str:
    # The environment variable, or what `wandb offline` saved, counts unless `wandb.mode` is set.
    configured = (
        settings.mode or os.environ.get("WANDB_MODE") or import_wandb().setup().settings.mode
    )
    return {"run": "online", "dryrun": "offline"}.get(configured, configured)
