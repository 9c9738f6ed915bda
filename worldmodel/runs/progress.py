"""A progress bar on a terminal; plain lines anywhere else."""

from datetime import timedelta
from time import monotonic
from typing import Self

from rich import progress

from worldmodel.system.console import console, say

_SECONDS_BETWEEN_LINES = 15
_SECONDS_BETWEEN_REDRAWS = 0.25


class Progress:
    def __init__(self, total: int) -> None:
        self.latest_return: float | None = None
        self.remark = ""
        self._total = total
        columns = (progress.BarColumn(bar_width=24), progress.TextColumn("{task.description}"))
        # Redrawn from the loop: a drawing thread would compete with it for the interpreter.
        self._bar = progress.Progress(
            *columns, console=console, auto_refresh=False, redirect_stdout=False, transient=True
        )
        self._bar.speed_estimate_period = 120  # long enough to span several plain lines
        self._task = self._bar.add_task("starting", total=total)
        self._interval = _SECONDS_BETWEEN_REDRAWS if console.is_terminal else _SECONDS_BETWEEN_LINES
        self._shown_at = monotonic()

    def __enter__(self) -> Self:
        if console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if console.is_terminal:
            self._bar.stop()

    def show(self, env_step: int) -> None:
        if monotonic() - self._shown_at < self._interval:
            return
        self._shown_at = monotonic()
        self._bar.update(self._task, completed=env_step)
        task = self._bar.tasks[0]
        parts = [*filter(None, [self.remark]), f"step {env_step:,}/{self._total:,}"]
        if self.latest_return is not None:
            parts.append(f"return {self.latest_return:.1f}")
        if task.speed and task.time_remaining is not None:
            parts += [
                f"{task.speed:,.0f} steps/s",
                f"{timedelta(seconds=task.time_remaining)} left",
            ]
        if console.is_terminal:
            self._bar.update(self._task, description="  ".join(parts), refresh=True)
        else:
            say("  ".join(parts))
