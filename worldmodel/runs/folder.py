"""A run's folder: its layout, and who may write to it."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout
from omegaconf import OmegaConf

from worldmodel.config.layers import check
from worldmodel.config.parsing import Flat, is_under
from worldmodel.config.schema import MACHINE_KEYS, Config
from worldmodel.errors import UserError
from worldmodel.files import atomic, exists, remove_partial


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.jsonl"
        self.history = path / "history.txt"
        self.checkpoints = path / "checkpoints"
        self.episodes = path / "episodes"
        self.media = path / "media"

    @staticmethod
    def of(user: Flat) -> "RunFolder":
        config = check(user)
        return RunFolder(Path(config.logdir or f"runs/{run_name(user)}").expanduser())

    def checkpoint(self, env_step: int) -> Path:
        return self.checkpoints / str(env_step)

    def saved_steps(self) -> list[int]:
        try:
            names = [path.name for path in self.checkpoints.iterdir()]
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise UserError(f"Cannot read {self.checkpoints}: {error.strerror}.") from None
        return sorted(int(name) for name in names if re.fullmatch(r"0|[1-9][0-9]*", name))

    def check_unused(self) -> None:
        """A run writes its first checkpoint before any of these, so they are somebody else's."""
        for part in (self.config, self.metrics, self.episodes, *self.checkpoints.glob("[!.]*")):
            if exists(part):
                raise UserError(
                    f"{self.path} already holds {part.relative_to(self.path)}, but no checkpoint "
                    "that this run can continue from. Choose another logdir."
                )

    def lock(self) -> AbstractContextManager[None]:
        busy = f"Another process is training in {self.path}. Stop it, or choose another logdir."
        return claim(self.path, self.path / ".lock", busy)

    def rewind(self, env_step: int) -> None:
        """Clear away half-written files, and set aside the damaged checkpoints after this step."""
        for folder in (self.path, self.checkpoints, self.episodes):
            remove_partial(folder)
        for step in self.saved_steps():
            if step > env_step:
                names = (self.checkpoints / f"{step}.damaged{n or ''}" for n in count())
                self.checkpoint(step).rename(next(name for name in names if not name.exists()))

    def write_config(self, config: Config) -> None:
        with atomic(self.config) as partial:
            partial.write_text(OmegaConf.to_yaml(config.model_dump(mode="json")), encoding="utf-8")

    def note(self, text: str, is_first: bool) -> None:
        with self.history.open("w" if is_first else "a", encoding="utf-8") as file:
            print(text, file=file)


@contextmanager
def claim(logdir: Path, file: Path, busy: str) -> Iterator[None]:
    """Hold a lock file in `logdir`. The system lets go of it however the process ends."""
    lock = FileLock(file, blocking=False)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise UserError(busy) from None
    except OSError as error:
        raise UserError(f"Cannot write to logdir={logdir}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


def run_name(user: Flat) -> str:
    """The same for the same experiment, so that repeating a command continues its run."""
    config, shown = check(user), {"agent.name", "env.name", "seed"}
    free = ["steps", *shown, *MACHINE_KEYS, "env.workers", "checkpoint", "log", "wandb"]
    others = {key: value for key, value in user.items() if not is_under(key, free)}
    task = "restored" if config.init.checkpoint and "env.name" not in user else config.env.name
    name = f"{config.agent['name']}-{task}-seed{config.seed}"
    if others:
        text = json.dumps(others, sort_keys=True, default=str)
        name += f"-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
    return re.sub(r"[^\w.-]", "-", name)
