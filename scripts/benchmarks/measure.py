"""One figure of ours, for the run that the settings describe.

python scripts/benchmarks/measure.py WHAT [key=value ...]
"""

import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import worldmodel  # noqa: F401  # before torch, as on the command line

# isort: split
import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from worldmodel.data.steps import stack
from worldmodel.envs.simulator import render
from worldmodel.runs.folder import RunFolder
from worldmodel.settings.parsing import parse
from worldmodel.system.signals import Stop
from worldmodel.training.loop import Loop
from worldmodel.training.saver import Saver
from worldmodel.training.setup import set_up

MIN_CALLS = 3


class Bench:
    """A run, ready to step. Each public method is a WHAT; all but two give seconds."""

    def __init__(self, words: list[str], cleanup: ExitStack, seconds: float = 3) -> None:
        self._seconds = seconds
        self._run = RunFolder(Path(cleanup.enter_context(tempfile.TemporaryDirectory())))
        self._setup = set_up(parse(words), self._run, None, cleanup)
        self._agent: Any = self._setup.agent
        self._backend = self._agent.context.backend
        self._loop = Loop(self._agent, self._setup.envs, Stop())
        self._loop.start()

    def steps_a_second(self) -> float:
        """Of the whole loop, once it is learning."""
        loop = self._loop
        while loop.updates.add(0) < 200:
            loop.advance()
        start, before = perf_counter(), loop.env_step
        while perf_counter() - start < 8:
            loop.advance()
        return (loop.env_step - before) / (perf_counter() - start)

    def update(self) -> float:
        self._collect(300)
        self._agent.env_step = 10**9  # so far along that an update is always due
        return self._time(self._agent.update)

    def share_of_matrix_rate(self) -> float:
        seconds = self.update()
        with self._backend.uncompiled(), FlopCounterMode(display=False) as counter:
            self._agent.update()
        dtype = torch.bfloat16 if self._backend.bf16 else torch.float32
        square = torch.randn(2048, 2048, device=self._backend.device).to(dtype)
        rate = 2 * 2048**3 / self._time(lambda: square @ square)
        say = f"{counter.get_total_flops() / 1e9:.0f} GFLOP in {seconds:.2f} s"
        print(f"{say}; matrices run at {rate / 1e9:.0f} GFLOP/s")
        return counter.get_total_flops() / seconds / rate

    def act(self) -> float:
        context = self._agent.context
        self._agent.env_step = 10**9  # past the random steps
        step = stack([context.spaces.blank_step()] * context.env_count)
        state = self._agent.initial_state(context.env_count)
        return self._time(lambda: self._agent.act(step, state, explore=True))

    def collect(self) -> float:
        """One decision, simulated, rendered and recorded."""
        return self._time(lambda: self._collect(50)) / 50

    def render(self) -> float:
        """The frame alone."""
        envs = self._setup.envs
        assert envs is not None
        return self._time(lambda: render(envs.simulator, self._setup.config.env.image_size))

    def sample(self) -> float:
        self._fill(with_files=False)
        settings = self._agent.settings
        return self._time(lambda: self._agent.replay.sample(settings.batch, settings.length))

    def checkpoint(self) -> float:
        self._fill(with_files=True)
        saver = Saver(self._setup.config, self._run, self._loop)

        def save() -> None:
            self._loop.env_step += 1
            saver.save({}, {})

        return self._time(save)

    def _collect(self, decisions: int) -> None:
        envs, rng = self._setup.envs, np.random.default_rng(0)
        assert envs is not None
        for _ in range(decisions):
            self._agent.observe(envs.step(envs.spaces.random_actions(envs.count, rng))[0])

    def _fill(self, with_files: bool) -> None:
        """Replay and the episode folder as after `steps` steps, from copies of one episode."""
        self._collect(1000)
        episodes, replay = self._agent.context.episodes, self._agent.replay
        _, episode = next(episodes.read())
        while len(replay) < self._setup.config.steps // self._setup.config.env.action_repeat:
            replay.append(0, episode)
            if with_files:
                episodes.add(0, episode, replay.size(0))

    def _time(self, function: Callable[[], Any]) -> float:
        """The median, after the calls that compile and capture."""
        for _ in range(5 if self._backend.cuda_graphs else 1):
            function()
        seconds: list[float] = []
        while len(seconds) < MIN_CALLS or sum(seconds) < self._seconds:
            self._backend.synchronize()
            start = perf_counter()
            function()
            self._backend.synchronize()
            seconds.append(perf_counter() - start)
        return median(seconds)


if __name__ == "__main__":
    with ExitStack() as stack_of_open_things:
        bench = Bench(["eval.episodes=1", *sys.argv[2:]], stack_of_open_things)
        print(getattr(bench, sys.argv[1])())
        sys.exit("That figure is of eager code." if bench._backend.fallbacks else 0)
