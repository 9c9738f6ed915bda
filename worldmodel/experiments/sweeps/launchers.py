"""Starting a sweep's runs, each as `worldmodel train` in a process of its own."""

import os
import signal
import subprocess
import sys
from typing import Protocol

from omegaconf import OmegaConf

from worldmodel.experiments.sweeps.grid import Run, SweepSettings, most_threads
from worldmodel.files import atomic
from worldmodel.machine import PARALLEL_RUNS_VARIABLE, usable_cores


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
    with atomic(run.file(".yaml")) as partial:
        partial.write_text(OmegaConf.to_yaml(settings), encoding="utf-8")


def start_training(run: Run, parallel_runs: int = 1) -> subprocess.Popen:
    variables = {
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        PARALLEL_RUNS_VARIABLE: str(parallel_runs),
    }
    with run.file(".log").open("ab") as log:
        return subprocess.Popen(
            [sys.executable, "-m", "worldmodel", "train", str(run.file(".yaml").absolute())],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            env=os.environ | variables,
            # Slurm's warning of a time-out reaches every process, and would kill this one unsaved.
            preexec_fn=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN),
        )


class Local:
    """Keeps every slot busy. Slots take the GPUs in turn."""

    def __init__(self, runs: list[Run], settings: SweepSettings, gpus: int) -> None:
        if all(run.chosen.device == "cpu" for run in runs):
            gpus = 0
        self._cpus = settings.cpus or most_threads(runs)
        jobs = min(len(runs), settings.jobs or gpus or max(1, usable_cores() // self._cpus))
        self._devices = [f"cuda:{slot % gpus}" if gpus else "auto" for slot in range(jobs)]
        self._waiting = list(runs)
        self._going: dict[int, tuple[Run, subprocess.Popen]] = {}

    def poll(self) -> tuple[list[Run], list[Run]]:
        for slot, device in enumerate(self._devices):
            if slot in self._going and self._going[slot][1].poll() is not None:
                run, process = self._going.pop(slot)
                note_death(run, process.returncode)
            if slot not in self._going and self._waiting:
                run = self._waiting.pop(0)
                write_settings(run, device, self._cpus)
                self._going[slot] = run, start_training(run, len(self._devices))
        return [run for run, _ in self._going.values()], self._waiting

    def close(self) -> None:
        """Each run saves on SIGTERM."""
        for _, process in self._going.values():
            process.terminate()
        for _, process in self._going.values():
            process.wait()


def note_death(run: Run, status: int) -> None:
    """A run that is killed, as for want of memory, cannot say so itself."""
    if status < 0:
        note(run, f"Error: killed by {signal.Signals(-status).name}.")


def note(run: Run, line: str) -> None:
    with run.file(".log").open("a", encoding="utf-8") as log:
        print(line, file=log)
