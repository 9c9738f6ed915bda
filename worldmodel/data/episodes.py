"""Episode files: one compressed .npz each, holding the step record along time."""

from pathlib import Path
from typing import Any

import numpy as np

from worldmodel.data.steps import Steps
from worldmodel.files import atomic

EPISODE_FORMAT = 1


def save_episode(folder: Path, number: int, episode: Steps) -> None:
    arrays: dict[str, Any] = {"format": EPISODE_FORMAT, **episode}
    path = folder / f"{number:08d}-{len(episode['reward'])}.npz"
    with atomic(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, **arrays)
