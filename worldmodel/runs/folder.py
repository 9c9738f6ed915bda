"""A run's folder: its layout, and who may write to it."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from worldmodel.errors import UserError
from worldmodel.settings.schema import Config
from worldmodel.settings.yaml_text import dump_yaml
from worldmodel.system.files import atomic, exists, remove_partial

WEIGHTS, TRAINING = "weights.safetensors", "training.safetensors"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.jsonl"
        self.history = path / "history.txt"
        self.checkpoints = path / "checkpoints"
        self.episodes = path / "episodes"
        self.media = path / "media"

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
            partial.write_text(dump_yaml(config.stored()), encoding="utf-8")

    def changes_in_format_1(self) -> list[tuple[str, str, str]]:
        """The key, old and new value of each change on resuming, which it kept only as text."""
        text = self.history.read_text(encoding="utf-8") if self.history.exists() else ""
        return re.findall(r"^  ([\w.]+): (.*) -> (.*)$", text, re.MULTILINE)

    def note(self, text: str, is_first: bool) -> None:
        with self.history.open("w" if is_first else "a", encoding="utf-8") as file:
            print(text, file=file)


@contextmanager
def claim(logdir: Path, file: Path, busy: str) -> Iterator[None]:
    """Hold a lock file in `logdir`. With flock, it is let go however the process ends."""
    lock = FileLock(file, blocking=False)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        # Without flock, as on some Lustre mounts, the lock is the file's existence.
        raise UserError(
            f"{busy} If none is, it was killed on another node: delete {file}"
        ) from None
    except OSError as error:
        raise UserError(f"Cannot write to logdir={logdir}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


def weights_files(source: Path) -> list[Path]:
    """Of a weights file, a checkpoint folder or a run, the newest first."""
    if not exists(source):
        raise UserError(f"{source} does not exist. Name a run folder or a checkpoint.")
    if source.is_file():
        return [source]
    if exists(source / WEIGHTS):
        return [source / WEIGHTS]
    run = RunFolder(source)
    if steps := run.saved_steps():
        return [run.checkpoint(step) / WEIGHTS for step in reversed(steps)]
    raise UserError(f"{source} holds no checkpoint. Name a run folder or a checkpoint.")
