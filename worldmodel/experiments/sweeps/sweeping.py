"""`sweep`: every run of a grid, checked first, and then brought to its end."""

import shutil
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from worldmodel.errors import RunError, UserError
from worldmodel.experiments.sweeps.grid import Run, SweepSettings, expand
from worldmodel.experiments.sweeps.launchers import Launcher, Local
from worldmodel.experiments.sweeps.preflight import preflight
from worldmodel.runs.folder import claim
from worldmodel.runs.metrics import evaluation_returns, latest_step
from worldmodel.runs.progress import Progress
from worldmodel.settings.layers import shipped_sweep
from worldmodel.settings.parsing import Flat, Source, is_file_name, is_runs_config, parse
from worldmodel.system.console import say
from worldmodel.system.signals import Stop, Stopped

_SECONDS_BETWEEN_POLLS = 0.5


@dataclass(frozen=True)
class Sweep:
    """Run folders by how they stand. A failure comes with its cause."""

    logdir: Path
    finished: list[Path]
    failures: dict[Path, str]
    not_started: list[Path]

    def __str__(self) -> str:
        total = len(self.finished) + len(self.failures) + len(self.not_started)
        lines = [f"{len(self.finished)} of {total} runs are finished, in {self.logdir}"]
        lines += [f"  failed: {path.name}: {cause}" for path, cause in self.failures.items()]
        return "\n".join(lines + [f"  to do: {path.name}" for path in self.not_started])


def sweep(*sources: Source, dry_run: bool = False, **settings: Any) -> Sweep:
    """Takes what `train` takes, with lists under `grid` and the launcher's settings under `sweep`.

    sweep(grid={"agent": ["planet_sac", "sac"], "seed": [0, 1, 2]}, logdir="runs/two")
    """
    files = [shipped_sweep(source) for source in sources if is_file_name(source)]
    overrides = parse([*(source for source in sources if not is_file_name(source)), settings])
    varied = [f"{kind}.name" for kind in ("agent", "env") if f"grid.{kind}" in overrides]
    written = parse(files, named=[*overrides, *varied])
    options, runs = expand(written, overrides, root := _logdir(files, written, overrides))
    if options.launcher == "slurm" and not dry_run and shutil.which("sbatch") is None:
        raise UserError("sweep.launcher=slurm needs sbatch. Run this on the cluster's login node.")
    gpus = preflight(runs, options.launcher == "local")

    due = [run for run in runs if not run.is_finished()]
    say(f"{len(runs)} runs, of which {len(runs) - len(due)} are finished")
    failures = {}
    if due and not dry_run:
        busy = f"Another sweep is running in {root}. Choose another logdir."
        try:
            with (
                claim(root, root / "logs/.lock", busy),
                closing(_launcher(due, options, gpus)) as launcher,
            ):
                failures = _follow(launcher, due)
        except OSError as error:
            raise RunError(f"Cannot go on with the sweep in {root}: {error}.") from None
    skipped = [run.folder.path for run in due if dry_run]
    unfinished = {*failures, *skipped}
    finished = [run.folder.path for run in runs if run.folder.path not in unfinished]
    return Sweep(root, finished, failures, skipped)


def _logdir(files: list[Path], written: Flat, overrides: Flat) -> Path:
    own = None if any(map(is_runs_config, files)) else written.get("logdir")
    trial = "-debug" * (overrides.get("preset") == "debug")
    default = own or f"runs/{files[0].stem if files else 'sweep'}"
    return Path(str(overrides.get("logdir") or f"{default}{trial}")).expanduser()


def _launcher(runs: list[Run], options: SweepSettings, gpus: int) -> Launcher:
    if options.launcher == "local":
        return Local(runs, options, gpus)
    from worldmodel.experiments.sweeps.slurm import Slurm

    return Slurm(runs, options)


def _follow(launcher: Launcher, runs: list[Run]) -> dict[Path, str]:
    """Show progress until no run is left, and return the failures."""
    starts = {run.label: min(run.steps, latest_step(run.folder.metrics)) for run in runs}
    reached, failures, stop = dict(starts), {}, Stop()
    left = {run.label: run for run in runs}
    total = sum(run.steps - starts[run.label] for run in runs)
    with stop.listening(), Progress(total) as progress, suppress(Stopped):
        while True:
            going, waiting = launcher.poll()
            for label in sorted(left.keys() - {run.label for run in going + waiting}):
                stop.check()  # Ctrl-C reaches the runs too, which have then not failed
                run = left.pop(label)
                reached[label] = run.steps
                if run.is_finished():
                    scores = list(evaluation_returns(run.folder.metrics).values())
                    outcome = f"return {scores[-1]:.1f}" if scores else "finished"
                else:
                    failures[run.folder.path] = _cause(run)
                    outcome = f"FAILED: {failures[run.folder.path]}"
                say(f"[{len(runs) - len(left)}/{len(runs)}] {label}: {outcome}")
            if not left:
                return failures
            for run in going:
                reached[run.label] = max(reached[run.label], latest_step(run.folder.metrics))
            progress.remark = f"{len(going)} running, {len(waiting)} waiting"
            progress.show(sum(reached.values()) - sum(starts.values()))
            time.sleep(_SECONDS_BETWEEN_POLLS)
            stop.check()
    say("Stopping. The same command finishes the sweep.")
    stop.exit()


def _cause(run: Run) -> str:
    log = run.file(".log")
    lines = log.read_text(encoding="utf-8", errors="replace").strip().splitlines() or [""]
    if lines[-1].startswith("  ") and any(line.startswith("Final ") for line in lines[-9:]):
        return "it was started with fewer steps. Repeat the command to go on."
    return f"{lines[-1].removeprefix('Error: ')} (See {log})"
