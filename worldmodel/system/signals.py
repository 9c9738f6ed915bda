"""Signals that would end the process, held back until the run can be resumed."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import ClassVar, NoReturn

# A compiler or a stuck simulator may not reach such a point for minutes.
PATIENCE_SECONDS = 5.0
# Launchers often deliver one signal twice.
_ECHO_SECONDS = 0.5
# A closed terminal, and the warnings that schedulers send before a time limit.
OTHER_SIGNALS = (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)


class Stopped(BaseException):
    """Not an `Exception`, which a simulator's failure handling would swallow."""


class Stop:
    """The first signal is noted, for `check` to raise. A later one raises wherever it lands."""

    current: ClassVar["Stop | None"] = None  # the one that is listening

    def __init__(self) -> None:
        self.signal: int | None = None
        self._may_raise = True

    def check(self) -> None:
        if self.signal is not None:
            self._may_raise = False
            raise Stopped

    def exit(self) -> NoReturn:
        """Leave as the signal would have made the process leave."""
        if self.signal in (None, signal.SIGINT):
            raise KeyboardInterrupt
        raise SystemExit(128 + int(self.signal or 0))

    @contextmanager
    def listening(self) -> Iterator[None]:
        repeat = threading.Timer(PATIENCE_SECONDS, lambda: os.kill(os.getpid(), self.signal or 0))

        def handle(number: int, _frame: object) -> None:
            if self.signal is None:
                self.signal, self._signalled_at = number, monotonic()
                repeat.start()
            elif self._may_raise and monotonic() - self._signalled_at > _ECHO_SECONDS:
                self.check()

        on_main_thread = threading.current_thread() is threading.main_thread()
        # Only if they would kill: nohup ignores SIGHUP, and a launcher may answer SIGUSR1.
        unanswered = [each for each in OTHER_SIGNALS if signal.getsignal(each) == signal.SIG_DFL]
        numbers = [signal.SIGINT, signal.SIGTERM, *unanswered] if on_main_thread else []
        previous = {number: signal.signal(number, handle) for number in numbers}
        Stop.current = self
        try:
            yield
        finally:
            Stop.current = None
            repeat.cancel()
            for number, handler in previous.items():
                signal.signal(number, handler)

    @contextmanager
    def shielded(self) -> Iterator[None]:
        """No signal cuts this short."""
        may_raise, self._may_raise = self._may_raise, False
        try:
            yield
        finally:
            self._may_raise = may_raise
