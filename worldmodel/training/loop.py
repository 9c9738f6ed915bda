"""The one loop that serves every agent: observe, act, update, step."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

import numpy as np

from worldmodel.envs.batch import EnvBatch
from worldmodel.envs.env import Report
from worldmodel.errors import RunError
from worldmodel.training.agent import Agent, Metrics

PHASES = ("simulation", "rendering", "acting", "updating", "evaluation")


class Loop:
    def __init__(self, agent: Agent, envs: EnvBatch) -> None:
        self.agent, self.envs = agent, envs
        self.env_step = self.updates = 0
        self.metrics: Metrics = {}  # of the latest update
        self.seconds = dict.fromkeys(PHASES, 0.0)
        self.stop_signal: int | None = None
        self._state = agent.initial_state(envs.count)
        self._step, _ = envs.start()
        agent.observe(self._step)

    def advance(self) -> list[Report]:
        """One decision in each environment, and the updates that are due."""
        with self.timed("acting"):
            actions, self._state = self.agent.act(self._step, self._state, explore=True)
        if not np.isfinite(actions).all():
            raise RunError(f"Training diverged: an action is not finite at step {self.env_step}.")
        # A GPU works through these while the simulators step.
        with self.timed("updating"):
            while self.stop_signal is None and (metrics := self.agent.update()) is not None:
                self.metrics = metrics
                self.updates += 1
        reports = self._step_environments(actions)
        with self.timed("updating"):
            self.agent.env_step = self.env_step
            for optimiser in self.agent.optimisers.values():
                optimiser.decay(self.env_step)
            self.agent.observe(self._step)
            self.agent.context.backend.synchronize()
        return reports

    @contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        start = perf_counter()
        yield
        self.seconds[phase] += perf_counter() - start

    @contextmanager
    def stoppable(self) -> Iterator[None]:
        """Turn Ctrl-C and SIGTERM into `stop_signal`, so that no update is cut in half.

        A second signal acts at once.
        """

        def stop(number: int, _frame: object) -> None:
            self.stop_signal = number
            signal.signal(number, previous[number])

        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
        previous = {int(number): signal.signal(number, stop) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _step_environments(self, actions: np.ndarray) -> list[Report]:
        start = perf_counter()
        self._step, reports = self.envs.step(actions)
        elapsed = perf_counter() - start
        # Workers overlap, so the elapsed time is split in the proportion that they report.
        rendering = sum(report.rendering_seconds for report in reports)
        share = rendering / (rendering + sum(report.simulation_seconds for report in reports))
        self.seconds["rendering"] += elapsed * share
        self.seconds["simulation"] += elapsed * (1 - share)
        self.env_step += sum(report.env_steps for report in reports)
        return reports
