"""Starting a sweep's runs, each as `worldmodel train` in a process of its own."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import psutil

from worldmodel.experiments.sweeps.grid import Run, SweepSettings, most_threads
from worldmodel.settings.secrets import SECRETS_VARIABLE, find_secrets, redact
from worldmodel.settings.yaml_text import dump_yaml
from worldmodel.system.console import say
from worldmodel.system.files import atomic
from worldmodel.system.machine import PARALLEL_RUNS_VARIABLE, usable_cores


class Launcher(Protocol):
    def poll(self) -> tuple[list[Run], list[Run]]:
        """Start what can be started. Returns the runs that are going, and those that wait."""

    def close(self) -> None:
        """The sweep is over, or was interrupted."""


def write_settings(run: Run, device: str, threads: int) -> None:
    """With steps, device and threads spelled out, or a resumed run would keep its last ones."""
    own = run.chosen
    is_open = own.device == "auto" or (own.device == "cuda" and device.startswith("cuda"))
    settings = run.settings | {"steps": run.steps, "logdir": str(run.folder.path)}
    settings |= {"device": device if is_open else own.device, "threads": own.threads or threads}
    settings.pop("format", None)  # which would mark the file as a run's, and so as a stranger's
    with atomic(run.file(".yaml")) as partial:
        partial.write_text(dump_yaml(redact(settings)), encoding="utf-8")


def secrets_of(run: Run) -> list[Any]:
    return [value for _, value in find_secrets(run.settings)]


def start_training(
    settings: Path, log: Path, secrets: list[Any], parallel_runs: int = 1
) -> subprocess.Popen:
    variables = {
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        PARALLEL_RUNS_VARIABLE: str(parallel_runs),
        SECRETS_VARIABLE: json.dumps(secrets),
    }
    with log.open("ab") as output:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "worldmodel", "train", str(settings.absolute())],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=os.environ | variables,
            # Slurm's warning of a time-out reaches every process, but is its job's to answer.
            preexec_fn=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN),
        )


class Local:
    """Keeps every slot busy. Slots take the GPUs in turn.

    Runs outlive a sweep that is killed. The next one follows them, and resumes any that stop short.
    """

    def __init__(self, runs: list[Run], settings: SweepSettings, gpus: int) -> None:
        if all(run.chosen.device == "cpu" for run in runs):
            gpus = 0
        self._cpus = settings.cpus or most_threads(runs)
        jobs = min(len(runs), settings.jobs or gpus or max(1, usable_cores() // self._cpus))
        self._devices = [f"cuda:{slot % gpus}" if gpus else "auto" for slot in range(jobs)]
        self._going: dict[int, tuple[Run, subprocess.Popen]] = {}
        self._orphans = [(run, *found) for run in runs if (found := _find_orphan(run))]
        if self._orphans:
            say(f"Following {len(self._orphans)} runs that an earlier sweep left running")
        followed = {run.label for run, *_ in self._orphans}
        self._waiting = [run for run in runs if run.label not in followed]

    def poll(self) -> tuple[list[Run], list[Run]]:
        for orphan in [orphan for orphan in self._orphans if not _is_alive(orphan[2])]:
            self._orphans.remove(orphan)
            if not orphan[0].is_finished():
                self._waiting.insert(0, orphan[0])
        taken = {slot % len(self._devices) for _, slot, _ in self._orphans}
        for slot, device in enumerate(self._devices):
            if slot in self._going and self._going[slot][1].poll() is not None:
                run, process = self._going.pop(slot)
                note_death(run.file(".log"), process.returncode)
            if slot not in self._going and slot not in taken and self._waiting:
                self._start(self._waiting.pop(0), slot, device)
        going = [run for run, _ in self._going.values()] + [run for run, _, _ in self._orphans]
        return going, self._waiting

    def close(self) -> None:
        """Each run saves on SIGTERM."""
        for _, _, orphan in self._orphans:
            with suppress(psutil.NoSuchProcess):
                orphan.terminate()
        for _, process in self._going.values():
            process.terminate()
        for _, process in self._going.values():
            process.wait()

    def _start(self, run: Run, slot: int, device: str) -> None:
        write_settings(run, device, self._cpus)
        files = run.file(".yaml"), run.file(".log")
        process = start_training(*files, secrets_of(run), len(self._devices))
        self._going[slot] = run, process
        # With its start time, as process numbers come round again.
        facts = [slot, process.pid, psutil.Process(process.pid).create_time()]
        run.file(".pid").write_text(json.dumps(facts))


def note_death(log: Path, status: int) -> None:
    """A run that is killed, as for want of memory, cannot say so itself."""
    if status < 0:
        note(log, f"Error: killed by {signal.Signals(-status).name}.")


def note(log: Path, line: str) -> None:
    with log.open("a", encoding="utf-8") as file:
        print(line, file=file)


def _find_orphan(run: Run) -> tuple[int, psutil.Process] | None:
    """The slot and process of a run that is still going."""
    with suppress(OSError, ValueError, psutil.Error):
        slot, pid, started = json.loads(run.file(".pid").read_text())
        if abs((process := psutil.Process(pid)).create_time() - started) < 2 and _is_alive(process):
            return slot, process
    return None


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
