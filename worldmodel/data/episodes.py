"""Episode files: compressed .npz, each holding the step record of whole episodes along time."""

from pathlib import Path
from typing import Any

import numpy as np

from worldmodel.data.steps import Steps
from worldmodel.files import atomic

EPISODE_FORMAT = 1


def write_steps(path: Path, steps: Steps) -> None:
    arrays: dict[str, Any] = {"format": EPISODE_FORMAT, **steps}
    with atomic(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, **arrays)


def read_steps(path: Path) -> Steps:
    with np.load(path) as file:
        return {key: file[key] for key in file if key != "format"}
