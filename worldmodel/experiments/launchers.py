"""Starting a sweep's runs, each as `worldmodel train` in a process of its own."""

import os
import signal
import subprocess
import sys
from typing import Protocol

from omegaconf import OmegaConf

from worldmodel.config.layers import check
from worldmodel.config.parsing import Flat
from worldmodel.experiments.grid import Run, SweepSettings, most_threads
from worldmodel.machine import usable_cores


class Launcher(Protocol):
    def poll(self) -> tuple[list[Run], list[Run]]:
        """Start what can be started. Returns the runs that are going, and those that wait."""

    def close(self) -> None:
        """The sweep is over, or was interrupted."""


def start_training(run: Run, machine: Flat) -> subprocess.Popen:
    """The run's own settings win over those that the launcher chooses for the machine."""
    settings = machine | run.settings | {"logdir": str(run.folder.path)}
    if settings.get("device") == "auto":
        settings["device"] = machine.get("device", "auto")
    file = run.file(".yaml")
    file.write_text(OmegaConf.to_yaml(settings), encoding="utf-8")
    with run.file(".log").open("ab") as log:
        return subprocess.Popen(
            [sys.executable, "-m", "worldmodel", "train", str(file.absolute())],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            # Slurm's warning of a time-out reaches every process, and would kill this one unsaved.
            preexec_fn=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN),
        )


class Local:
    """Keeps every slot busy. Slots take the GPUs in turn."""

    def __init__(self, runs: list[Run], settings: SweepSettings, gpus: int) -> None:
        if all(check(run.settings).device == "cpu" for run in runs):
            gpus = 0
        cpus = settings.cpus or most_threads(runs)
        jobs = settings.jobs or gpus or max(1, usable_cores() // cpus)
        # On a GPU, the run's own choice of threads stands.
        threads = {"threads": cpus} if settings.cpus or not gpus else {}
        self._machines: list[Flat] = [
            threads | ({"device": f"cuda:{slot % gpus}"} if gpus else {})
            for slot in range(min(jobs, len(runs)))
        ]
        self._waiting = list(runs)
        self._going: dict[int, tuple[Run, subprocess.Popen]] = {}

    def poll(self) -> tuple[list[Run], list[Run]]:
        for slot, machine in enumerate(self._machines):
            if slot in self._going and self._going[slot][1].poll() is not None:
                run, process = self._going.pop(slot)
                note_death(run, process.returncode)
            if slot not in self._going and self._waiting:
                run = self._waiting.pop(0)
                self._going[slot] = run, start_training(run, machine)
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
        with run.file(".log").open("a", encoding="utf-8") as log:
            print(f"Error: killed by {signal.Signals(-status).name}.", file=log)
