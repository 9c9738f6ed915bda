"""Copies of an environment that step together, in this process or in a worker."""

import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection

import numpy as np

from worldmodel.config.schema import EnvSettings
from worldmodel.data.steps import Steps
from worldmodel.envs.env import Env, Report, Seeds
from worldmodel.errors import RunError

Results = list[tuple[Steps, Report]]

_WORKER = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from worldmodel.envs.group import serve; serve(int(sys.argv[1]))"
)


class LocalGroup:
    def __init__(self, envs: Sequence[Env]) -> None:
        self.envs = envs

    def send(self, actions: np.ndarray) -> None:
        self._actions = actions

    def receive(self) -> Results:
        return [env.step(action) for env, action in zip(self.envs, self._actions, strict=True)]

    def close(self) -> None:
        for env in self.envs:
            env.close()


class WorkerGroup:
    """A fresh interpreter: a forked one hangs in GL, and `spawn` would rerun the user's script."""

    def __init__(self, settings: EnvSettings, seeds: Sequence[Seeds]) -> None:
        self._pipe, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-c", _WORKER, str(theirs.fileno()), *sys.path]
            self._process = subprocess.Popen(command, pass_fds=[theirs.fileno()])
        self._pipe.send((settings, seeds))

    def send(self, actions: np.ndarray) -> None:
        with suppress(OSError):  # `receive` reports a dead worker
            self._pipe.send(actions)

    def receive(self) -> Results:
        try:
            reply = self._pipe.recv()
        except (EOFError, OSError):
            status = self._process.wait()
            raise RunError(f"A simulator process died with exit status {status}.") from None
        if isinstance(reply, RunError):
            raise reply
        return reply

    def close(self) -> None:
        self._pipe.close()
        try:
            self._process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def serve(descriptor: int) -> None:
    """A worker's life. It ends when the pipe closes, and so never outlives its parent."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)  # the parent saves, then closes the pipe
    pipe = Connection(descriptor)
    settings, seeds = pipe.recv()
    group = LocalGroup([Env(settings, copy) for copy in seeds])
    with suppress(EOFError, ConnectionError):
        while True:
            group.send(pipe.recv())
            try:
                pipe.send(group.receive())
            except RunError as error:
                pipe.send(error)
    group.close()
