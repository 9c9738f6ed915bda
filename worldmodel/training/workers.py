"""Several copies of the loop, which learn at once without waiting for each other.

The process that the user started is worker 0, and also logs, evaluates and saves.
"""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from multiprocessing.connection import Connection
from time import monotonic

import numpy as np

from worldmodel.backend import make_backend
from worldmodel.envs.batch import EnvBatch
from worldmodel.envs.env import Report
from worldmodel.errors import UserError
from worldmodel.settings.schema import Config
from worldmodel.system.processes import Child
from worldmodel.system.signals import Stop
from worldmodel.training.agent import Context, build_agent
from worldmodel.training.loop import Loop, SharedCounter
from worldmodel.training.shared_memory import SharedMemory, SharedOptimiser

_SECONDS_BETWEEN_MESSAGES = 0.02
_SECONDS_FOR_A_LAST_STEP = 5


class WorkerPool:
    """The other workers, if the agent wants any. They wait until `working` is entered."""

    def __init__(self, config: Config, loop: Loop, cleanup: ExitStack) -> None:
        self._children: list[Child] = []
        self._may_work = [0]
        self._heard_at = 0.0
        if loop.agent.workers == 1 or loop.env_step >= config.steps:
            return
        if not (loop.envs and loop.envs.simulator.portable) or "__main__:" in config.agent.name:
            raise UserError(
                f"A worker process cannot find {config.agent.name} on {config.env.name}. "
                "Name a module that it can import, as in gym:my_module:ID, or set agent.workers=1."
            )
        file = cleanup.enter_context(tempfile.TemporaryFile()).fileno()  # noqa: SIM115
        self._may_work = _share(loop, SharedMemory(file, 0), 0)
        for worker in range(1, loop.agent.workers):
            # From the step too, so that a resumed worker does not play its old episodes again.
            seed = np.random.SeedSequence([config.seed, worker, loop.env_step]).generate_state(1)
            arguments = (config, int(seed[0]), worker, file, loop.agent.frozen)
            child = Child(f"Worker {worker}", _work, *arguments, files=[file])
            self._children.append(cleanup.enter_context(closing(child)))
        for child in self._children:
            child.receive()

    @contextmanager
    def working(self, may_work: bool = True) -> Iterator[None]:
        previous, self._may_work[0] = self._may_work[0], may_work
        try:
            yield
        finally:
            self._may_work[0] = previous

    def reports(self) -> list[Report]:
        """The episodes that the others have ended lately. Raises any error of theirs."""
        if not self._children or monotonic() - self._heard_at < _SECONDS_BETWEEN_MESSAGES:
            return []
        self._heard_at = monotonic()
        return self._hear(timeout=0)

    def last_reports(self) -> list[Report]:
        """Once the steps have run out, wait for each of the others to say so."""
        return self._hear(_SECONDS_FOR_A_LAST_STEP)

    def _hear(self, timeout: float) -> list[Report]:
        reports: list[Report] = []
        for child in list(self._children):
            while child in self._children and child.poll(timeout):
                if (message := child.receive()) is None:
                    self._children.remove(child)
                reports += message or []
        return reports


def _share(loop: Loop, memory: SharedMemory, worker: int) -> list[int]:
    """Move what the workers have in common to `memory`. Returns the flag that lets them work."""
    agent = loop.agent
    for name, optimiser in agent.optimisers.items():
        agent.optimisers[name] = SharedOptimiser(optimiser, agent, memory)
    own = (loop.steps, loop.decisions, loop.updates)
    shared = [SharedCounter(memory.integers(agent.workers), worker) for _ in own]
    for counter, so_far in zip(shared, own, strict=True):
        counter.add(so_far.add(0))
    loop.steps, loop.decisions, loop.updates = shared
    return memory.integers(1)


def _work(
    pipe: Connection, config: Config, seed: int, worker: int, file: int, frozen: list[str]
) -> None:
    backend = make_backend(config)
    with closing(EnvBatch(config.env, seed)) as envs:
        context = Context(
            envs.spaces, backend, envs.count, config.steps, seed, envs.min_steps_per_decision
        )
        agent = build_agent(config, context)
        agent.freeze(frozen)
        loop = Loop(agent, envs, Stop())
        may_work = _share(loop, SharedMemory(file, worker), worker)
        loop.start()
        pipe.send([])
        # Worker 0 sends nothing more, so a pipe with something to read has been closed.
        while loop.env_step < config.steps and not pipe.poll(0 if may_work[0] else 0.002):
            ended: list[Report] = []
            until = monotonic() + _SECONDS_BETWEEN_MESSAGES
            while may_work[0] and loop.env_step < config.steps and monotonic() < until:
                ended += [report for report in loop.advance() if report.score or report.failure]
            if ended:
                pipe.send(ended)
        pipe.send(None)
