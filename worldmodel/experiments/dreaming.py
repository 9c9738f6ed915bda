"""`dream`: what a world model predicts from actions alone, beside what happened."""

import os
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from worldmodel.data.dataset import Task
from worldmodel.data.steps import Steps, select
from worldmodel.envs.datasets import open_dataset
from worldmodel.errors import UserError
from worldmodel.experiments.horizon_errors import HorizonErrors
from worldmodel.experiments.outputs import output_folder
from worldmodel.inference.loading import Loaded, load
from worldmodel.runs import media
from worldmodel.settings.parsing import Source
from worldmodel.settings.schema import NO_SIMULATOR
from worldmodel.system.console import say
from worldmodel.training.previews import predict

MAX_STEPS = 1_000  # of context, and of horizon


@dataclass(frozen=True)
class Dream:
    errors: HorizonErrors
    files: dict[str, Path]


def dream(
    path: str | os.PathLike[str],
    *sources: Source,
    out: str | os.PathLike[str] | None = None,
    context: int = 5,
    horizon: int = 45,
    episodes: int = 5,
    **settings: Any,
) -> Dream:
    """Play episodes with the saved policy, and write the model's predictions of them to `out`."""
    for name, value in (("context", context), ("horizon", horizon), ("episodes", episodes)):
        if not 1 <= value <= MAX_STEPS:
            raise UserError(f"--{name} must be from 1 to {MAX_STEPS:,}, not {value}.")
    loaded = load(path, *sources, **settings)
    model, played = loaded.model, _episodes(loaded, episodes)
    longest = max(played, key=lambda episode: len(episode["reward"]))
    if len(longest["reward"]) < 2:
        raise UserError("No episode has a step to predict.")
    context = min(context, len(longest["reward"]) - 1)  # so that something is left to predict
    truth = select(longest, slice(context + horizon))
    predicted = predict(loaded.agent, truth, context)
    errors = HorizonErrors.measure(model, played, context, horizon)

    files = {}
    with output_folder(out or _default_folder(Path(path).expanduser(), loaded.env_step)) as folder:
        if "image" in predicted:
            images = truth["image"], predicted["image"]
            files["video"] = media.write_image_prediction(folder / "dream.gif", *images)
            files["strip"] = media.write_film_strip(folder / "strip.png", *images, context)
        if "state" in predicted:
            states = truth["state"], predicted["state"]
            files["state"] = media.write_state_prediction(folder / "state.png", *states, context)
        files["errors"] = errors.plot(folder / "errors.png")
        files["table"] = errors.table().write_csv(folder / "errors.csv")
    return Dream(errors, files)


def _episodes(loaded: Loaded, count: int) -> list[Steps]:
    config = loaded.config
    if config.env.name != NO_SIMULATOR or config.data.episodes is None:
        return loaded.play(count)
    say(f"With no simulator, the episodes come from data.episodes={config.data.episodes}")
    files = open_dataset(config, Task(loaded.agent.context.spaces, config.env.state_parts))
    episodes = (
        select(steps, slice(start, end))
        for steps in files
        for start, end in _bounds(steps["is_first"])
    )
    return list(islice(episodes, count))


def _bounds(is_first: np.ndarray) -> list[tuple[int, int]]:
    starts = [0, *np.flatnonzero(is_first[1:]) + 1]
    return list(zip(starts, [*starts[1:], len(is_first)], strict=True))


def _default_folder(source: Path, env_step: int) -> Path:
    """In the run that the checkpoint belongs to, or else here."""
    name = f"dream-{env_step}"
    folder = source.parent if source.is_file() else source
    if folder.absolute().parent.name == "checkpoints":
        folder = folder.absolute().parent.parent
    return folder / "media" / name if (folder / "checkpoints").is_dir() else Path(name)
