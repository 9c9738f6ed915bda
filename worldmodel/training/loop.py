"""The one loop that serves every agent: observe, act, update, step."""

import math
from collections.abc import MutableSequence
from time import perf_counter
from typing import Any

import numpy as np
import torch

from worldmodel.backend.signatures import map_tensors
from worldmodel.envs.batch import EnvBatch
from worldmodel.envs.env import Report
from worldmodel.errors import RunError
from worldmodel.system.console import say
from worldmodel.system.signals import Stop
from worldmodel.training.agent import Agent, Metrics, check_actions

PHASES = ("simulation", "rendering", "acting", "updating", "evaluation")


class SharedCounter:
    """Each worker adds to a slot of its own, so that none needs a lock."""

    def __init__(self, slots: MutableSequence[int], worker: int = 0) -> None:
        self._slots, self._worker = slots, worker

    def add(self, count: int) -> int:
        """Returns the total."""
        self._slots[self._worker] += count
        return sum(self._slots)


class Loop:
    """With no `envs`, steps are only counted, and so pace the updates as they otherwise would."""

    def __init__(self, agent: Agent, envs: EnvBatch | None, stop: Stop) -> None:
        self.agent, self.envs, self._stop = agent, envs, stop
        self.env_step = 0
        self.steps, self.decisions, self.updates = (SharedCounter([0]) for _ in range(3))
        self.metrics: dict[str, float] = {}  # of the latest update
        self.seconds = dict.fromkeys(PHASES, 0.0)
        self.can_be_saved = True  # not while the agent is changing
        self._state = agent.initial_state(envs.count) if envs else None
        self._step: dict[str, np.ndarray] = {}
        self._actions: np.ndarray | None = None  # chosen, but not yet taken

    @property
    def is_between_episodes(self) -> bool:
        return self.envs is None or bool(self._step["is_last"].all())

    def start(self) -> None:
        self.agent.start()
        if self.envs:
            self._step, _ = self.envs.start()
            self.agent.observe(self._step)

    def advance(self) -> list[Report]:
        """One decision in each environment, and the updates that are due."""
        self._lap_start = perf_counter()
        self.can_be_saved = False
        if self.envs and self._actions is None:
            self._actions, self._state = self.agent.act(self._step, self._state, explore=True)
            check_actions(self._actions, self.env_step)
            self.seconds["acting"] += self._lap()
        # A GPU works through these while the simulators step.
        latest = None
        self.agent.set_learning(True)
        while self._stop.signal is None and (metrics := self.agent.update()) is not None:
            latest = metrics
            self.updates.add(1)
        self.agent.set_learning(False)
        self.seconds["updating"] += self._lap()
        try:
            self.can_be_saved = True
            self._stop.check()
            reports = self._step_environments()
            self.can_be_saved = False
        finally:
            if latest is not None:
                self._read_metrics(latest)
        self._count(sum(report.env_steps for report in reports) if self.envs else 1)
        self.decisions.add(sum(report.env_steps > 0 for report in reports))
        if self.envs:
            self.agent.observe(self._step)
        self.seconds["updating"] += self._lap()
        self.can_be_saved = True
        return reports

    def state_dict(self) -> dict[str, Any]:
        """Everything but the weights that decides how the run goes on."""
        agent, device = self.agent, self.agent.context.backend.device
        names = {parameter: name for name, parameter in agent.components.named_parameters()}
        random = {"cpu": torch.get_rng_state()}
        if device.type == "cuda":
            random["cuda"] = torch.cuda.get_rng_state(device)
        return {
            "env_step": self.env_step,
            "decisions": self.decisions.add(0),
            "updates": self.updates.add(0),
            "metrics": self.metrics,
            "seconds": self.seconds,
            "step": self._step,
            "actions": self._actions,
            "recurrent": self._state,
            "envs": self.envs and self.envs.state_dict(),
            "agent": agent.state_dict(),
            "optimisers": {key: value.state_dict(names) for key, value in agent.optimisers.items()},
            "random": random,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """In place of `start`."""
        agent, device = self.agent, self.agent.context.backend.device
        names = {parameter: name for name, parameter in agent.components.named_parameters()}
        for key, optimiser in agent.optimisers.items():
            optimiser.load_state_dict(state["optimisers"][key], names)
        self._state, own = map_tensors(
            lambda tensor: tensor.to(device), (state["recurrent"], state["agent"])
        )
        agent.load_state_dict(own)
        self._count(state["env_step"])
        self.updates.add(state["updates"])
        # Format 1 did not count decisions.
        estimate = self.env_step // self.envs.action_repeat if self.envs else 0
        self.decisions.add(state.get("decisions", estimate))
        self.metrics, self.seconds = state["metrics"], state["seconds"]
        self._step, self._actions = state["step"], state["actions"]
        if self.envs and (lost := self.envs.return_to(state["envs"], self._step)).any():
            say(f"Open episodes that cannot be played again end as time-outs: {lost.sum()}.")
            agent.end_episodes(lost)
            self._step = self._step | {"is_last": self._step["is_last"] | lost}
        torch.set_rng_state(state["random"]["cpu"])
        if device.type == "cuda" and "cuda" in state["random"]:
            torch.cuda.set_rng_state(state["random"]["cuda"], device)

    def _count(self, env_steps: int) -> None:
        self.agent.env_step = self.env_step = self.steps.add(env_steps)
        for optimiser in self.agent.optimisers.values():
            optimiser.decay(self.env_step)

    def _read_metrics(self, latest: Metrics) -> None:
        optimisers = self.agent.optimisers.items()
        latest = {**latest, **{f"grad_norm/{key}": own.gradient_norm for key, own in optimisers}}
        on_gpu = [key for key, value in latest.items() if getattr(value, "is_cuda", False)]
        if on_gpu:  # in one copy, as each would wait for the device
            values = torch.stack([torch.as_tensor(latest[key]).reshape(()) for key in on_gpu])
            latest = {**latest, **dict(zip(on_gpu, values.tolist(), strict=True))}
        self.metrics = {key: float(value) for key, value in latest.items()}
        for key, value in self.metrics.items():
            if not math.isfinite(value):
                self.can_be_saved = False
                raise RunError(f"Training diverged: {key} is {value} at step {self.env_step}.")

    def _lap(self) -> float:
        start, self._lap_start = self._lap_start, perf_counter()
        return self._lap_start - start

    def _step_environments(self) -> list[Report]:
        if self.envs is None or self._actions is None:
            return []
        self._step, reports = self.envs.step(self._actions)
        self._actions = None
        # Workers overlap, so the elapsed time is split in the proportion that they report.
        rendering = sum(report.rendering_seconds for report in reports)
        share = rendering and rendering / (
            rendering + sum(report.simulation_seconds for report in reports)
        )
        elapsed = self._lap()
        self.seconds["rendering"] += elapsed * share
        self.seconds["simulation"] += elapsed * (1 - share)
        return reports
