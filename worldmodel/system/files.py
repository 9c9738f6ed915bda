"""Writes that leave either the whole result or nothing."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from worldmodel.errors import UserError

_PARTIAL = ".{}.partial"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden place for a file or folder; once written, sync it and rename it to `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = _hidden(path)
    try:
        yield partial
        for written in [*partial.glob("*"), partial]:
            _sync(written)
        partial.replace(path)
    finally:
        _delete(partial)
    _sync(path.parent)


def exists(path: Path) -> bool:
    """`Path.exists` would say that what may not be read is absent."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    return True


def remove(path: Path) -> None:
    """Hide it first, so that nobody finds half of it."""
    _delete(path.replace(_hidden(path)))


def remove_partial(folder: Path) -> None:
    """Clear away what a killed process was writing or removing."""
    for path in folder.glob(_PARTIAL.format("*")):
        _delete(path)


def _hidden(path: Path) -> Path:
    return path.with_name(_PARTIAL.format(path.name))


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
