"""Episode files that come with the settings that they were recorded under, as a run's do."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from worldmodel.data.episodes import HDF5_SUFFIXES, write_steps
from worldmodel.data.steps import Steps
from worldmodel.errors import UserError
from worldmodel.settings.parsing import Flat, flatten, is_runs_config, is_under, read_settings
from worldmodel.settings.schema import NO_SIMULATOR, Config, EnvSettings
from worldmodel.settings.secrets import redact
from worldmodel.settings.yaml_text import dump_yaml
from worldmodel.system.files import atomic

_RECORDING = "recording.yaml"
# A new run takes these over, unless the user sets them.
_INHERITED = ("env.action_repeat", "env.hide", "env.state_parts")
_FOR_DYNAMICS_ALONE = (
    " Its rewards are not this task's. To use its dynamics, train on it with no env=, and start "
    "from that run with init.load=[encoder,rssm,decoder]."
)


def episode_files(source: Path) -> list[Path]:
    """HDF5 files are taken from a folder only if it has no .npz."""
    if source.is_file():
        return [source] if source.suffix in (".npz", *HDF5_SUFFIXES) else []
    for suffixes in ([".npz"], HDF5_SUFFIXES):
        found = (path for suffix in suffixes for path in source.rglob(f"*{suffix}"))
        if files := sorted(path for path in found if not path.name.startswith(".")):
            return files
    return []


def prepare_recording(folder: Path) -> None:
    if folder.is_file() or episode_files(folder):
        raise UserError(f"{folder} already holds episodes. Choose another folder.")


def write_recording(folder: Path, episodes: Iterable[Steps], config: Config) -> None:
    """Episodes outside any run, with the settings of their environment."""
    recorded = config.model_copy(update={"env": config.eval_env}).stored()
    with atomic(folder / _RECORDING) as partial:
        partial.write_text(dump_yaml({key: recorded[key] for key in ("format", "env")}))
    for number, episode in enumerate(episodes):
        write_steps(folder / f"{number:08d}-{len(episode['reward'])}.npz", episode)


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
        "env.wrappers": redact({"env.wrappers": list(settings.get("env.wrappers", ()))})[
            "env.wrappers"
        ],
        "env.action_repeat": settings["env.action_repeat"],
        "env.hide": sorted(settings["env.hide"]),
    }
    parts = settings.get("env.state_parts")
    return conditions | ({"env.state_parts": parts} if parts else {})


def _runs(files: Iterable[Path]) -> dict[Path, Flat]:
    runs = {}
    for folder in dict.fromkeys(path.resolve().parent for path in files):
        if (folder / _RECORDING).is_file():
            runs[folder] = read_settings(folder / _RECORDING)
        elif is_runs_config(config := folder.parent / "config.yaml"):
            runs[folder.parent] = read_settings(config)
    return runs
