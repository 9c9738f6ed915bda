"""Episode files: compressed .npz, each holding the step record along time."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile

from worldmodel.data.steps import Spaces, Steps
from worldmodel.errors import UserError, check_format
from worldmodel.system.files import atomic
from worldmodel.system.user_modules import import_optional

EPISODE_FORMAT = 1
HDF5_SUFFIXES = (".hdf5", ".h5")
MAX_UNPACKED_BYTES = 8 * 2**30


def write_steps(path: Path, steps: Steps) -> None:
    arrays: dict[str, Any] = {"format": EPISODE_FORMAT, **steps}
    with atomic(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, **arrays)


@contextmanager
def open_episodes(path: Path) -> Iterator[Any]:
    """Its arrays by name. A fault in the file, found here or by the caller, names it."""
    with blame(path), _open_hdf5(path) if path.suffix in HDF5_SUFFIXES else _open_npz(path) as file:
        yield file


@contextmanager
def blame(source: object) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise UserError(f"Cannot use {source}: {error.args[0]}.") from None
    except (OSError, EOFError, ValueError, TypeError, MemoryError, BadZipFile, zlib.error) as error:
        raise UserError(f"Cannot use {source}: {error}.") from None


@contextmanager
def _open_npz(path: Path) -> Iterator[NpzFile]:
    with path.open("rb") as stream, NpzFile(stream, allow_pickle=False) as file:
        assert file.zip is not None
        if sum(member.file_size for member in file.zip.infolist()) > MAX_UNPACKED_BYTES:
            raise ValueError("it unpacks to over 8 GiB. Split it")
        if "format" in file:
            check_format(file["format"].item(), EPISODE_FORMAT, path)
        yield file


def _open_hdf5(path: Path) -> Any:
    return import_optional("h5py", "Reading HDF5").File(path, "r", locking=False)


def read_own_steps(path: Path, spaces: Spaces) -> Steps:
    """Exactly as written, so a piece of a long episode goes on from the piece before."""
    with open_episodes(path) as file:
        return {key: file[key] for key in spaces.blank_step()}
