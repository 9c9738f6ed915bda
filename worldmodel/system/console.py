"""Messages for the person at the terminal. They go to stderr: stdout is for results."""

import sys
from contextlib import suppress
from typing import Any

from rich.console import Console


class _Stderr:
    """A closed terminal or pipe loses the message, and never the run."""

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._stream.write(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()

    def isatty(self) -> bool:
        return self._stream.isatty()

    @property
    def encoding(self) -> str:
        return self._stream.encoding

    @property
    def _stream(self) -> Any:
        # While a progress bar shows, rich routes sys.stderr through the console.
        return getattr(sys.stderr, "rich_proxied_file", sys.stderr)


_stderr: Any = _Stderr()
console = Console(file=_stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(message: str) -> None:
    console.print(message)
