"""Child processes that never outlive their parent.

Each is a fresh interpreter: a forked one hangs in GL, and `spawn` would rerun the user's script.
"""

import os
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from worldmodel.errors import RunError, UserError
from worldmodel.system.user_modules import allow_module, named_modules

_SECONDS_TO_LEAVE = 3
# Signals are the parent's to answer: it saves, and then closes the pipe.
_PROGRAM = """
import signal, sys
for name in "INT TERM HUP USR1 USR2".split():
    signal.signal(signal.Signals[f"SIG{name}"], signal.SIG_IGN)
sys.path[:] = sys.argv[2:]
from worldmodel.system.processes import _run_child
_run_child(int(sys.argv[1]))
"""


class Child:
    """Runs `function(pipe, *arguments)`. What it raises is raised again by `receive`."""

    def __init__(
        self, role: str, function: Callable[..., None], *arguments: Any, files: Sequence[int] = ()
    ) -> None:
        self._role = role
        self._pipe, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, str(theirs.fileno()), *sys.path],
                stdin=subprocess.PIPE,  # never written to: it closes when this process ends
                pass_fds=[theirs.fileno(), *files],
            )
        self.send(named_modules())  # first, as what follows may need them to be unpickled
        self.send((role, function, arguments))

    def send(self, message: Any) -> None:
        with suppress(OSError):  # `receive` reports a dead child
            self._pipe.send(message)

    def poll(self, timeout: float) -> bool:
        return self._pipe.poll(timeout)

    def receive(self) -> Any:
        try:
            reply = self._pipe.recv()
        except (EOFError, OSError):
            status = self.process.wait()
            raise RunError(f"{self._role} died with exit status {status}.") from None
        if isinstance(reply, RunError | UserError):
            raise reply
        return reply

    def close(self) -> None:
        self._pipe.close()
        try:
            self.process.communicate(timeout=_SECONDS_TO_LEAVE)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def _run_child(descriptor: int) -> None:
    threading.Thread(target=_follow_parent, daemon=True).start()
    pipe, role = Connection(descriptor), "A process"
    try:
        for module in pipe.recv():
            allow_module(module)
        role, function, arguments = pipe.recv()
        function(pipe, *arguments)
    except Exception as error:
        if not isinstance(error, RunError | UserError):
            error = RunError(f"{role} failed:\n{traceback.format_exc().rstrip()}")
        with suppress(OSError):  # a closed pipe is the usual way to end
            pipe.send(error)


def _follow_parent() -> None:
    """End even a child that is stuck in its simulator."""
    os.read(sys.stdin.fileno(), 1)
    time.sleep(_SECONDS_TO_LEAVE)
    os._exit(1)
