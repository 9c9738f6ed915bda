"""A sweep's runs as a Slurm job array, through submitit."""

import math
import shutil
import subprocess
from contextlib import suppress
from time import monotonic, sleep
from typing import Any

import psutil
import submitit
from submitit.core.utils import FailedJobError

from worldmodel.config.layers import check
from worldmodel.console import say
from worldmodel.errors import UserError
from worldmodel.experiments.grid import Run, SweepSettings, most_threads
from worldmodel.experiments.launchers import note_death, start_training

_JOB_NAME = "worldmodel"
_MAX_ARRAY = 1_000  # Slurm's default limit
_MAX_TIMEOUTS = 1_000
_CPUS_WITH_A_GPU = 4
_SECONDS_TO_SAVE = 90
_SECONDS_BETWEEN_QUERIES = 5


class Job:
    """What runs on the node. Before a time-out, submitit calls `checkpoint` and requeues it."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._process: subprocess.Popen | None = None

    def __call__(self) -> None:
        self._process = start_training(self._run, {})
        # Not `wait`, whose lock `checkpoint` would find held: it interrupts this very thread.
        while (status := self._process.poll()) is None:
            sleep(0.2)
        note_death(self._run, status)
        if status:
            raise SystemExit(1)

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        if self._process and self._process.returncode is None:
            with suppress(psutil.NoSuchProcess):
                training = psutil.Process(self._process.pid)
                training.terminate()
                training.wait()
        return submitit.helpers.DelayedSubmission(Job(self._run))


class Slurm:
    """Submits the runs that are not in the queue already. Jobs outlive the command."""

    def __init__(self, runs: list[Run], settings: SweepSettings) -> None:
        require_slurm()
        self._runs = runs
        self._states = _queue()
        files = [run.file(".job") for run in runs]
        self._ids = {
            run.label: file.read_text()
            for run, file in zip(runs, files, strict=True)
            if file.exists()
        }
        new = [run for run in runs if self._ids.get(run.label) not in self._states]
        if len(new) < len(runs):
            say(f"Already in the queue: {len(runs) - len(new)}")
        for start in range(0, len(new), _MAX_ARRAY):
            self._submit(new[start : start + _MAX_ARRAY], settings)
        self._asked_at = monotonic()

    def poll(self) -> tuple[list[Run], list[Run]]:
        if monotonic() - self._asked_at > _SECONDS_BETWEEN_QUERIES:
            with suppress(UserError):  # a controller that is restarting; its jobs go on
                self._states = _queue()
            self._asked_at = monotonic()
        states = [(run, self._states.get(self._ids[run.label])) for run in self._runs]
        going = [run for run, state in states if state == "RUNNING"]
        return going, [run for run, state in states if state not in ("RUNNING", None)]

    def close(self) -> None:
        if queued := [job for job in self._ids.values() if job in self._states]:
            arrays = " ".join(sorted({job.partition("_")[0] for job in queued}))
            say(f"The jobs go on, and the same command follows them. To stop: scancel {arrays}")

    def _submit(self, runs: list[Run], settings: SweepSettings) -> None:
        folder = runs[0].file("").parent / "slurm"
        executor = submitit.SlurmExecutor(folder, max_num_timeout=_MAX_TIMEOUTS)
        executor.update_parameters(**_parameters(runs, settings))
        try:
            jobs = executor.submit_array([Job(run) for run in runs])
        except FailedJobError as error:
            raise UserError(f"Slurm refused the jobs: {str(error).strip()}") from None
        for run, job in zip(runs, jobs, strict=True):
            run.file(".job").write_text(job.job_id)
            self._ids[run.label], self._states[job.job_id] = job.job_id, "PENDING"
        say(f"Submitted to Slurm as job {jobs[0].job_id.partition('_')[0]}")


def require_slurm() -> None:
    if shutil.which("sbatch") is None:
        raise UserError("sweep.launcher=slurm needs sbatch. Run this on the cluster's login node.")


def _parameters(runs: list[Run], settings: SweepSettings) -> dict[str, Any]:
    slurm, gpus = settings.slurm, settings.slurm.gpus
    if gpus is None:
        partition = [f"--partition={slurm.partition}"] if slurm.partition else []
        wanted = any(check(run.settings).device != "cpu" for run in runs)
        gpus = int(wanted and "gpu" in _ask("sinfo", "--format=%G", *partition))
    parameters = {
        "job_name": _JOB_NAME,
        "partition": slurm.partition,
        "account": slurm.account,
        "time": slurm.minutes,
        "cpus_per_task": settings.cpus or max(most_threads(runs), _CPUS_WITH_A_GPU if gpus else 1),
        "gres": f"gpu:{gpus}" if gpus else None,
        "mem": slurm.memory_gb and f"{math.ceil(slurm.memory_gb * 1024)}M",
        "array_parallelism": settings.jobs,
        "setup": list(slurm.setup),
        # Slurm may warn up to a minute early, so a short job needs a late warning.
        "signal_delay_s": min(_SECONDS_TO_SAVE, 15 * slurm.minutes),
        "stderr_to_stdout": True,
        "additional_parameters": {"requeue": True} | slurm.options,
    }
    return {key: value for key, value in parameters.items() if value is not None}


def _queue() -> dict[str, str]:
    """The state of each of the user's jobs. Unlike `sacct`, this needs no accounting database."""
    lines = _ask("squeue", "--me", "--array", "--format=%i %T").splitlines()
    return dict(line.split() for line in lines)


def _ask(*command: str) -> str:
    result = subprocess.run([*command, "--noheader"], capture_output=True, text=True, check=False)
    if result.returncode:
        raise UserError(f"{command[0]} failed: {result.stderr.strip()}")
    return result.stdout
