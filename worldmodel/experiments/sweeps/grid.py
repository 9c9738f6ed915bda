"""A sweep's settings, and the runs that its grid stands for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from worldmodel.errors import UserError
from worldmodel.runs.folder import RunFolder
from worldmodel.runs.metrics import evaluation_returns
from worldmodel.runs.naming import default_folder
from worldmodel.settings import Settings
from worldmodel.settings.layers import check, resolve
from worldmodel.settings.parsing import Flat, flatten, is_under, nest
from worldmodel.settings.schema import NO_SIMULATOR, Config, validate
from worldmodel.settings.secrets import redact
from worldmodel.settings.sizes import without_replaced_widths

MAX_RUNS = 10_000
# Of sbatch, with where to set each instead.
_OWN_OPTIONS = dict.fromkeys(("job-name", "array", "signal", "output", "error", "requeue"), "")
_OWN_OPTIONS |= {name: f", from sweep.slurm.{name}" for name in ("partition", "account")}
_OWN_OPTIONS |= {"time": ", from sweep.slurm.minutes", "mem": ", from sweep.slurm.memory_gb"}
_OWN_OPTIONS |= {"cpus-per-task": ", from sweep.cpus"}


class SlurmSettings(Settings):
    partition: str | None = None
    """The Slurm partition to submit to. Unset: the cluster's default"""
    account: str | None = None
    """The Slurm account to charge. Unset: your default"""
    minutes: Annotated[int, Field(ge=2)] = 240
    """A job's time limit. Shortly before it, the run saves and is requeued"""
    gpus: NonNegativeInt | None = None
    """GPUs for each job. Unset: 1, or 0 if the partition has none or `device=cpu`"""
    memory_gb: PositiveFloat | None = None
    """Memory for each job. Unset: the cluster's default"""
    setup: tuple[str, ...] | str = ()
    """Shell lines that each job runs first, such as `module load cuda`"""
    options: dict[str, Any] = Field(default_factory=dict)
    """Any other `sbatch` options, such as `{qos: low}`"""

    @field_validator("options")
    @classmethod
    def _as_sbatch_lines(cls, options: dict[str, Any]) -> dict[str, Any]:
        lines: dict[str, Any] = {}
        for key, value in options.items():
            name = key.removeprefix("--").replace("_", "-")
            if name in _OWN_OPTIONS:
                raise ValueError(f"the sweep sets {name} itself{_OWN_OPTIONS[name]}")
            if value is True:
                lines[name] = value
            elif value is not None and value is not False:
                text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
                lines[name] = " ".join(text.split())
        return lines


class SweepSettings(Settings):
    launcher: Literal["local", "slurm"] = "local"
    """Where the runs go: `local` or `slurm`"""
    jobs: PositiveInt | None = None
    """Runs at a time. Unset: one for each GPU, or as many as the cores allow; on Slurm, 256"""
    cpus: PositiveInt | None = None
    """Cores for each run. Unset: `threads`, or else 1; on Slurm with a GPU, 4"""
    slurm: SlurmSettings = SlurmSettings()


@dataclass(frozen=True)
class Run:
    """One point of the grid."""

    settings: Flat
    label: str
    folder: RunFolder

    @cached_property
    def chosen(self) -> Config:
        """Its settings over the plain defaults."""
        return check(self.settings)

    @cached_property
    def steps(self) -> int:
        """Its own, or else its agent's default."""
        return self.chosen.steps if "steps" in self.settings else resolve(self.settings).steps

    def is_finished(self) -> bool:
        """The last checkpoint is written before the last evaluation."""
        saved = self.folder.saved_steps()
        if not saved or saved[-1] < self.steps:
            return False
        is_evaluated = self.chosen.env.name != NO_SIMULATOR
        return not is_evaluated or saved[-1] in evaluation_returns(self.folder.metrics)

    def file(self, suffix: str) -> Path:
        """Kept beside the run folder, which only the run itself writes to."""
        return self.folder.path.parent / "logs" / f"{self.folder.path.name}{suffix}"


def expand(user: Flat, overrides: Flat, root: Path) -> tuple[SweepSettings, list[Run]]:
    """Overriding a setting that the file's grid varies pins it."""
    values = without_replaced_widths(user, overrides) | overrides
    own = nest({key: value for key, value in values.items() if is_under(key, ["sweep"])})
    if not isinstance(options := own.get("sweep") or {}, dict):
        raise UserError("'sweep' is a group of settings, such as sweep.launcher=slurm.")
    shared = {k: v for k, v in values.items() if not is_under(k, ["sweep", "grid", "logdir"])}
    axes = {
        key.removeprefix("grid."): _axis(
            key.removeprefix("grid."), value, {} if key in overrides else overrides
        )
        for key, value in values.items()
        if key.startswith("grid.")
    }
    if "env.source" in values or any(
        "env.source" in each for axis in axes.values() for each in axis
    ):
        raise UserError(
            "A sweep's runs need an environment's name, such as python:module:function."
        )
    if not axes:
        raise UserError("A sweep needs a grid: lists of values under `grid:`, as in seed: [0, 1].")
    if (count := math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise UserError(f"The grid has {count:,} runs, over the limit of {MAX_RUNS:,}.")

    runs: dict[str, Run] = {}
    for choices in product(*axes.values()):
        varied: Flat = {}
        for choice in choices:
            if repeated := varied.keys() & choice.keys():
                raise UserError(f"Two axes of the grid set '{min(repeated)}'. Keep one.")
            varied |= choice
        shown = redact(varied).items()
        label = " ".join(f"{key.removesuffix('.name')}={value}" for key, value in shown)
        settings = shared | varied
        if overrides.get("preset") == "debug":  # a trial, which the file must not make long
            for key in {"steps", "eval.every"} - overrides.keys():
                settings.pop(key, None)
        try:
            folder = default_folder(settings, root)
        except UserError as error:
            raise UserError(f"{error} (In the run with {label})" if label else error) from None
        if (name := folder.path.name) in runs:
            raise UserError(
                f"'{runs[name].label}' and '{label}' are the same run. Remove the repeat; "
                "steps, threads, device and logging do not make a new run."
            )
        is_ambiguous = not label or redact(varied) != varied
        runs[name] = Run(settings, f"{label} {name}".strip() if is_ambiguous else label, folder)
    return validate(SweepSettings, options, "sweep."), list(runs.values())


def most_threads(runs: list[Run]) -> int:
    return max(run.chosen.threads or 1 for run in runs)


def _axis(name: str, values: Any, overrides: Flat) -> list[Flat]:
    """Each value as the settings that it stands for. A mapping sets several at once."""
    if not isinstance(values, list) or not values:
        raise UserError(f"grid.{name} must be a list of values, such as [1, 2].")
    bundles = [value if _is_bundle(name, value) else {name: value} for value in values]
    choices = [flatten(bundle) for bundle in bundles]
    if any(key in overrides for choice in choices for key in choice):
        rests = [{k: v for k, v in choice.items() if k not in overrides} for choice in choices]
        return [rest for index, rest in enumerate(rests) if rest not in rests[:index]]
    return choices


def _is_bundle(axis: str, value: Any) -> bool:
    """An axis that is named after no setting holds whole settings."""
    is_setting = axis.partition(".")[0] in Config.model_fields
    return isinstance(value, Mapping) and not is_setting
