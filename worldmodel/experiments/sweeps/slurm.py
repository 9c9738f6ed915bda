"""A sweep's runs as a Slurm job array, through submitit."""

import hashlib
import json
import math
import os
import subprocess
from contextlib import suppress
from pathlib import Path
from time import monotonic, sleep
from typing import Any

import psutil
import submitit
from submitit.core.utils import FailedJobError

from worldmodel.errors import UserError
from worldmodel.experiments.sweeps.grid import Run, SweepSettings, most_threads
from worldmodel.experiments.sweeps.launchers import (
    note,
    note_death,
    secrets_of,
    start_training,
    write_settings,
)
from worldmodel.system.console import say

_MAX_ARRAY = 1_000  # Slurm's default limit
_MAX_TIMEOUTS = 1_000
_CPUS_WITH_A_GPU = 4
_SECONDS_TO_SAVE = 90
_SECONDS_BETWEEN_QUERIES = 5
# sbatch passes the environment on to its jobs, whereas a job itself is pickled to a file.
_SECRETS_BY_RUN = "WORLDMODEL_SECRETS_BY_RUN"


class Job:
    """What runs on the node. Before a time-out, submitit calls `checkpoint` and requeues it."""

    def __init__(self, settings: Path, log: Path) -> None:
        self._settings, self._log = settings, log
        self._process: subprocess.Popen | None = None

    def __call__(self) -> None:
        secrets = json.loads(os.environ.get(_SECRETS_BY_RUN, "{}")).get(self._settings.stem, [])
        self._process = start_training(self._settings, self._log, secrets)
        # Not `wait`, whose lock `checkpoint` would find held: it interrupts this very thread.
        while (status := self._process.poll()) is None:
            sleep(0.2)
        note_death(self._log, status)
        if status:
            raise SystemExit(1)

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        if self._process and self._process.returncode is None:
            with suppress(psutil.NoSuchProcess):
                training = psutil.Process(self._process.pid)
                training.terminate()
                training.wait()
        return submitit.helpers.DelayedSubmission(Job(self._settings, self._log))


class Slurm:
    """Submits the runs that are not in the queue already. Jobs outlive the command."""

    def __init__(self, runs: list[Run], settings: SweepSettings) -> None:
        self._runs, self._logs = runs, runs[0].file("").parent
        # Job numbers come round again, so the name says whose a job is.
        self._name = f"worldmodel-{hashlib.sha256(bytes(self._logs.resolve())).hexdigest()[:8]}"
        self._states = _queue(self._name)
        self._parameters = _parameters(runs, settings)
        self._parameters["job_name"] = self._name
        cpus = self._parameters["cpus_per_task"]
        for run in runs:  # a GPU run's further cores are for its simulators
            write_settings(run, "auto", 1 if "gres" in self._parameters else cpus)
        files = [run.file(".job") for run in runs]
        self._ids = {
            run.label: file.read_text()
            for run, file in zip(runs, files, strict=True)
            if file.exists()
        }
        new = [run for run in runs if self._ids.get(run.label) not in self._states]
        if len(new) < len(runs):
            say(f"Already in the queue, with the resources they had: {len(runs) - len(new)}")
        for start in range(0, len(new), _MAX_ARRAY):
            self._submit(new[start : start + _MAX_ARRAY])
        self._asked_at = monotonic()

    def poll(self) -> tuple[list[Run], list[Run]]:
        if monotonic() - self._asked_at > _SECONDS_BETWEEN_QUERIES:
            with suppress(UserError):  # a controller that is restarting; its jobs go on
                self._states = _queue(self._name)
            self._asked_at = monotonic()
        states = [(run, self._states.get(self._ids[run.label])) for run in self._runs]
        going = [run for run, state in states if state == "RUNNING"]
        return going, [run for run, state in states if state not in ("RUNNING", None)]

    def close(self) -> None:
        if queued := [job for job in self._ids.values() if job in self._states]:
            arrays = " ".join(sorted({job.partition("_")[0] for job in queued}))
            say(f"The jobs go on, and the same command follows them. To stop: scancel {arrays}")

    def _submit(self, runs: list[Run]) -> None:
        folder = self._logs / "slurm"
        executor = submitit.SlurmExecutor(folder, max_num_timeout=_MAX_TIMEOUTS)
        executor.update_parameters(**self._parameters)
        for run in runs:
            note(run.file(".log"), f"Sent to Slurm. If nothing follows, look in {folder}")
        secrets = {run.folder.path.name: found for run in runs if (found := secrets_of(run))}
        os.environ[_SECRETS_BY_RUN] = json.dumps(secrets)
        try:
            jobs = executor.submit_array([Job(run.file(".yaml"), run.file(".log")) for run in runs])
        except FailedJobError as error:
            raise UserError(f"Slurm refused the jobs: {str(error).strip()}") from None
        finally:
            del os.environ[_SECRETS_BY_RUN]
        for run, job in zip(runs, jobs, strict=True):
            run.file(".job").write_text(job.job_id)
            self._ids[run.label], self._states[job.job_id] = job.job_id, "PENDING"
        say(f"Submitted to Slurm as job {jobs[0].job_id.partition('_')[0]}")


def _parameters(runs: list[Run], settings: SweepSettings) -> dict[str, Any]:
    slurm, gpus = settings.slurm, settings.slurm.gpus
    if gpus is None:
        wanted = any(run.chosen.device != "cpu" for run in runs)
        gpus = int(wanted and _has_gpus(slurm.partition))
    parameters = {
        "partition": slurm.partition,
        "account": slurm.account,
        "time": slurm.minutes,
        "cpus_per_task": settings.cpus or max(most_threads(runs), _CPUS_WITH_A_GPU if gpus else 1),
        "gres": f"gpu:{gpus}" if gpus else None,
        "mem": slurm.memory_gb and f"{math.ceil(slurm.memory_gb * 1024)}M",
        "array_parallelism": settings.jobs,
        "setup": [slurm.setup] if isinstance(slurm.setup, str) else list(slurm.setup),
        # Slurm may warn up to a minute early, so a short job needs a late warning.
        "signal_delay_s": min(_SECONDS_TO_SAVE, 15 * slurm.minutes),
        "stderr_to_stdout": True,
        "additional_parameters": {"requeue": True} | slurm.options,
    }
    return {key: value for key, value in parameters.items() if value is not None}


def _has_gpus(partition: str | None) -> bool:
    """Whether the jobs' partition has any. If the default one has none but others do, say so."""
    partition = partition or os.environ.get("SBATCH_PARTITION")
    rows = [line.split() for line in _ask("sinfo", "--all", "--format=%P %G").splitlines()]
    with_gpus = {name for name, resources in rows if "gpu" in resources}
    if partition:
        return any(name.removesuffix("*") in partition.split(",") for name in with_gpus)
    if with_gpus and not any(name.endswith("*") for name in with_gpus):  # * marks the default
        raise UserError(
            "The default partition has no GPUs. Set sweep.slurm.partition to one of "
            f"{', '.join(sorted(with_gpus))}, or sweep.slurm.gpus=0 to train on CPUs."
        )
    return bool(with_gpus)


def _queue(name: str) -> dict[str, str]:
    """The state of each job of this name. Unlike `sacct`, this needs no accounting database."""
    lines = _ask(
        "squeue", "--me", "--all", f"--name={name}", "--array", "--format=%i %T"
    ).splitlines()
    return dict(line.split() for line in lines)


def _ask(*command: str) -> str:
    # These variables would filter the answer.
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SINFO_"))}
    result = subprocess.run([*command, "--noheader"], env=plain, capture_output=True, text=True)
    if result.returncode:
        raise UserError(f"{command[0]} failed: {result.stderr.strip()}")
    return result.stdout
