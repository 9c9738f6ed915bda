"""Finding run folders, and reading each one's settings and evaluations."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from worldmodel.errors import UserError, unknown
from worldmodel.experiments.sweeps.grid import MAX_RUNS
from worldmodel.runs.folder import RunFolder
from worldmodel.runs.metrics import latest_step, read_metrics, rows_with
from worldmodel.settings.formats import FORMAT_1_VERSION
from worldmodel.settings.parsing import Flat, read_settings
from worldmodel.settings.secrets import redact

# An evaluation comes at the first chance after its step, so a little late.
_LATENESS = 1.02
RETURN = "eval/return"
# A metric of training is noisy, so it is averaged over this many equal stretches of a run.
_STRETCHES = 25


@dataclass(frozen=True)
class Curve:
    """A run's evaluations. It is to be scored at step `goal`."""

    name: str
    settings: Flat
    goal: int
    steps: np.ndarray
    seconds: np.ndarray
    returns: np.ndarray  # or the values of another `metric`
    metric: str = RETURN

    @property
    def score(self) -> float | None:
        """None if the run has no evaluation at its goal."""
        return float(self.returns[-1]) if self.goal <= self.steps[-1] else None

    def at(self, steps: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Its `seconds` or `returns` interpolated, and NaN outside what it has evaluated."""
        inside = (steps * _LATENESS >= self.steps[0]) & (steps <= self.steps[-1] * _LATENESS)
        return np.where(inside, np.interp(steps, self.steps, values), np.nan)


def read_curves(
    paths: Iterable[Path], steps: int | None, metric: str, notes: list[str]
) -> list[Curve]:
    """With `steps`, curves end there. Each run that is left out gets a note."""
    folders: dict[Path, Path] = {}
    for folder in (folder for path in paths for folder in _run_folders(path.expanduser())):
        folders.setdefault(folder.resolve(), folder)
        if len(folders) > MAX_RUNS:
            raise UserError(f"There are over {MAX_RUNS:,} runs. Name fewer folders.")
    parent = os.path.commonpath([folder.parent for folder in folders])
    curves = []
    for resolved, folder in folders.items():
        name = str(resolved.relative_to(parent))
        try:
            curves.append(_read(name, RunFolder(folder), steps, metric))
        except (UserError, OSError) as error:
            notes.append(f"{name} is left out: {error}")
        except (KeyError, TypeError, ValueError) as error:
            notes.append(f"{name} is left out: its files are not a run's ({error!r}).")
    return curves


def _read(name: str, run: RunFolder, cut: int | None, metric: str) -> Curve:
    settings = redact(read_settings(run.config))
    for key in ("agent.name", "env.name", "seed", "steps"):
        if key not in settings:
            raise UserError(f"its config.yaml has no {key}.")
    rows = [(row["env_step"], row["time"], row[metric]) for row in rows_with(run.metrics, metric)]
    table = np.array(rows, float).reshape(-1, 3)
    if not metric.startswith("eval/"):
        table = _averaged(table, cut or int(settings["steps"]), latest_step(run.metrics))
    elif cut is not None:
        reached = np.searchsorted(table[:, 0], cut)
        if reached < len(table) and table[reached, 0] > cut * _LATENESS:
            raise UserError(f"it was not evaluated at step {cut:,}.")
        table = table[: reached + 1]
    if not np.isfinite(table).all():
        raise UserError("an evaluation of it is not a number.")
    if not len(table):
        if metric == RETURN:
            raise UserError("it has no evaluation yet.")
        raise unknown("metric", metric, {key for row in read_metrics(run.metrics) for key in row})
    settings.setdefault("origin.versions", [FORMAT_1_VERSION])
    changes = (
        settings.pop("origin.changes")
        if "origin.changes" in settings
        else run.changes_in_format_1()
    )
    return Curve(
        name,
        settings | _in_turn(changes),
        cut or int(settings["steps"]),
        table[:, 0],
        table[:, 1],
        table[:, 2],
        metric,
    )


def _averaged(table: np.ndarray, goal: int, reached: int) -> np.ndarray:
    """Rows of step, seconds and value, as one for each stretch up to the goal that has any."""
    table = table[table[:, 0] <= goal * _LATENESS]
    stretch = np.ceil(table[:, 0] * _STRETCHES / goal).clip(1, _STRETCHES)
    rows = [
        [min(index * goal / _STRETCHES, reached), own[-1, 1], own[:, 2].mean()]
        for index in np.unique(stretch)
        for own in [table[stretch == index]]
    ]
    if rows and reached >= goal:  # its last episode may have ended some time before
        rows[-1][0] = goal
    return np.array(rows, float).reshape(-1, 3)


def _in_turn(changes: Iterable[Sequence[str]]) -> Flat:
    """Each setting that a resumed run changed, as all its values in turn."""
    values: Flat = {}
    for key, old, new in changes:
        values[key] = f"{values.get(key, old)}->{new}"
    return values


def _run_folders(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        raise UserError(f"{path} is not a folder. Name run folders, or folders that hold some.")
    seen, found = set(), False
    for name, children, files in os.walk(path, followlinks=True):
        folder = Path(name)
        is_run = {"config.yaml", "metrics.jsonl"} <= set(files)
        skipped = ("checkpoints", "episodes", "media", "wandb") if is_run else ()
        is_loop = folder.resolve() in seen
        children[:] = [] if is_loop else sorted(set(children) - set(skipped))
        seen.add(folder.resolve())
        if is_run:
            found = True
            yield folder
    if not found:
        raise UserError(f"{path} holds no run: no folder with config.yaml and metrics.jsonl.")
