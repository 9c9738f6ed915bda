"""Episode files that lie in a run folder, whose settings say how they were recorded."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from worldmodel.errors import UserError
from worldmodel.settings.parsing import Flat, flatten, is_runs_config, is_under, read_settings
from worldmodel.settings.schema import NO_SIMULATOR, EnvSettings
from worldmodel.settings.secrets import redact

# A new run takes these over, unless the user sets them.
_INHERITED = ("env.action_repeat", "env.hide", "env.state_parts")
_FOR_DYNAMICS_ALONE = (
    " Its rewards are not this task's. To use its dynamics, train on it with no env=, and start "
    "from that run with init.load=[encoder,rssm,decoder]."
)


def episode_files(folder: Path) -> list[Path]:
    found = folder.rglob("*.npz") if folder.is_dir() else ()
    return sorted(path for path in found if not path.name.startswith("."))


def recording_settings(folder: Path) -> Flat:
    """Of the first run that recorded any of the files."""
    first = next(iter(_runs(episode_files(folder)).values()), {})
    return {key: first[key] for key in _INHERITED if key in first}


def check_recordings(
    files: Iterable[Path], settings: EnvSettings, state_parts: Sequence[str]
) -> None:
    """Refuse a run of another task, or of this one at another rate."""
    own = flatten({"env": settings.model_dump()}) | {"env.state_parts": list(state_parts)}
    wanted, reference = _conditions(own), "this run"
    if settings.name == NO_SIMULATOR:
        wanted = {"env.action_repeat": settings.action_repeat}
    for run, recorded in _runs(files).items():
        conditions = _conditions(recorded)
        for key, value in conditions.items():
            if key in wanted and wanted[key] != value:
                is_other_task = key in ("env.name", "env.kwargs") and reference == "this run"
                raise UserError(
                    f"{run} was recorded with {key}={value}, but {reference} has {wanted[key]}."
                    f"{_FOR_DYNAMICS_ALONE * is_other_task} data.check=false takes it as it is."
                )
        if "env.name" not in wanted:  # with no simulator, the runs must agree with each other
            wanted, reference = conditions, str(run)


def _conditions(settings: Flat) -> dict[str, Any]:
    family, _, name = settings["env.name"].partition(":")
    arguments = {k: v for k, v in sorted(settings.items()) if is_under(k, ["env.kwargs"])}
    conditions = {
        "env.name": f"{family}:{name.rpartition(':')[2]}",  # whichever module registered it
        "env.kwargs": redact(arguments),
        "env.action_repeat": settings["env.action_repeat"],
        "env.hide": sorted(settings["env.hide"]),
    }
    parts = settings.get("env.state_parts")
    return conditions | ({"env.state_parts": parts} if parts else {})


def _runs(files: Iterable[Path]) -> dict[Path, Flat]:
    folders = dict.fromkeys(path.resolve().parent.parent for path in files)
    configs = (folder / "config.yaml" for folder in folders)
    return {path.parent: read_settings(path) for path in configs if is_runs_config(path)}
