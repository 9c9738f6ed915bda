"""Weights & Biases, which mirrors the run folder. Nothing that goes wrong here stops a run."""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from worldmodel.config.schema import Config, WandbSettings
from worldmodel.console import say

# Only what the run logs is sent: no system statistics, host details, code or console output.
_PRIVATE: dict[str, Any] = {
    "x_disable_stats": True,
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "disable_git": True,
    "save_code": False,
    "console": "off",
}


class WandbLogger:
    def __init__(self, config: Config, folder: Path, run_id: str) -> None:
        self._run: Any = None
        self._warned: set[str] = set()
        if config.wandb.project is not None:
            with self._survive("start"):
                self._start(config, folder, run_id)

    @property
    def is_on(self) -> bool:
        return self._run is not None

    def log(self, row: Mapping[str, float]) -> None:
        if self.is_on:
            with self._survive("log"):
                self._run.log(dict(row))

    def log_media(self, env_step: int, files: Mapping[str, Path]) -> None:
        if self.is_on and files:
            with self._survive("log media"):
                wandb = import_wandb()
                media = {
                    key: (wandb.Video if path.suffix == ".gif" else wandb.Image)(str(path))
                    for key, path in files.items()
                }
                self._run.log({"env_step": env_step, **media})

    def close(self, failed: bool) -> None:
        if self.is_on:
            with self._survive("finish"):
                self._run.finish(exit_code=int(failed))

    def _start(self, config: Config, folder: Path, run_id: str) -> None:
        wandb = import_wandb()

        def start(mode: str) -> Any:
            return wandb.init(
                **config.wandb.model_dump(exclude={"mode"}),
                mode=mode,
                id=run_id,
                resume="allow",
                name=folder.resolve().name,
                dir=str(folder),
                config=config.model_dump(mode="json"),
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


def import_wandb() -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb


def has_credentials() -> bool:
    """Whether a key is configured. It neither prompts nor asks the server."""
    return bool(import_wandb().login(prompt=False, verify=False))


def _mode(settings: WandbSettings) -> str:
    # The environment variable, or what `wandb offline` saved, counts unless `wandb.mode` is set.
    configured = (
        settings.mode or os.environ.get("WANDB_MODE") or import_wandb().setup().settings.mode
    )
    return {"run": "online", "dryrun": "offline"}.get(configured, configured)
