"""`env.count` copies stepped as one batch. The steps are the same wherever the copies run."""

from collections.abc import Callable
from itertools import pairwise
from time import perf_counter
from typing import Any

import numpy as np

from worldmodel.data.steps import Steps, first_allowed, select, stack
from worldmodel.envs.env import Env, Position, Report, Seeds
from worldmodel.envs.group import LocalGroup, start_worker_group
from worldmodel.errors import UserError
from worldmodel.settings.schema import EnvSettings
from worldmodel.system.machine import usable_cores
from worldmodel.system.processes import Child

TRAINING_STREAM, EVALUATION_STREAM = 0, 1
# A worker pays once its share of a batch takes several times as long as a trip through the pipe.
_MIN_SECONDS_PER_WORKER = 1e-3


class EnvBatch:
    def __init__(self, settings: EnvSettings, seed: int) -> None:
        self.count = count = settings.count
        self.action_repeat = settings.action_repeat
        seeds = [Seeds(seed, TRAINING_STREAM, copy, count) for copy in range(count)]
        first = Env(settings, seeds[0])
        self.spaces, self.simulator = first.spaces, first.simulator
        may_end_early = self.simulator.may_terminate or settings.time_limit or settings.kwargs
        self.min_steps_per_decision = 1 if may_end_early else settings.action_repeat
        self._action_type = self.spaces.blank_action().dtype
        self.workers = _count_workers(first)
        first.restart(seeds[0])

        # This process takes the first share, and steps it while the workers step theirs.
        edges = np.ceil(np.linspace(0, count, self.workers + 2)).astype(int)
        self._shares = [slice(start, end) for start, end in pairwise(edges)]
        workers = [start_worker_group(settings, seeds[share]) for share in self._shares[1:]]
        others = [Env(settings, copy) for copy in seeds[1 : edges[1]]]
        self._groups: list[LocalGroup | Child] = [LocalGroup([first, *others]), *workers]
        # Kept here, so that a checkpoint needs nothing from a simulator that may have died.
        self._episodes = [0] * count
        self._actions: list[list[np.ndarray]] = [[] for _ in range(count)]

    def start(self) -> tuple[Steps, list[Report]]:
        return self.step(np.array([self.spaces.blank_action()] * self.count))

    def step(self, actions: np.ndarray) -> tuple[Steps, list[Report]]:
        actions = actions.astype(self._action_type)  # a copy too, as they are kept
        steps, reports = zip(*self._ask(Env.step, actions), strict=True)
        for copy, report in enumerate(reports):
            if report.started is not None:
                self._episodes[copy], self._actions[copy] = report.started, []
            elif self.simulator.repeatable:
                self._actions[copy].append(steps[copy]["action"])
        return stack(steps), list(reports)

    def state_dict(self) -> dict[str, Any]:
        return {"episodes": self._episodes, "actions": list(map(np.array, self._actions))}

    def return_to(self, state: dict[str, Any], step: Steps) -> np.ndarray:
        """Bring each copy back to `step`. Returns a mask of the open episodes that were lost."""
        self._episodes, self._actions = state["episodes"], list(map(list, state["actions"]))
        positions = [
            Position(episode, state["actions"][copy], select(step, copy))
            for copy, episode in enumerate(self._episodes)
        ]
        return ~np.array(self._ask(Env.return_to, positions)) & ~step["is_last"]

    def close(self) -> None:
        for group in self._groups:
            group.close()

    def _ask(self, method: Callable[[Env, Any], Any], arguments: Any) -> list[Any]:
        for group, share in zip(self._groups, self._shares, strict=True):
            group.send((method, arguments[share]))
        return [answer for group in self._groups for answer in group.receive()]


def _count_workers(env: Env) -> int:
    settings = env.settings
    if settings.workers is not None:
        if settings.workers and not env.simulator.portable:
            raise UserError(
                f"A worker process cannot find {settings.name}. "
                "Write gym:my_module:ID, or set env.workers=0."
            )
        return min(settings.workers, settings.count - 1)
    if settings.count == 1 or not env.simulator.portable:
        return 0
    seconds, step = [], env.spaces.blank_step()
    for _ in range(9):
        start = perf_counter()
        step, _ = env.step(first_allowed(step, env.spaces))
        seconds.append(perf_counter() - start)
    worthwhile = int(settings.count * np.median(seconds) / _MIN_SECONDS_PER_WORKER)
    return max(0, min(worthwhile, settings.count, usable_cores()) - 1)
