"""One environment as agents see it: action repeat, time limit, termination and resets."""

from contextlib import ExitStack
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from worldmodel.data.steps import Spaces, Steps
from worldmodel.envs.score import Score
from worldmodel.envs.simulator import ImageRangeError, Outcome, Simulator, render
from worldmodel.errors import RunError, UserError, describe
from worldmodel.settings.schema import EnvSettings
from worldmodel.settings.secrets import require_secrets, scrub

# So that evaluating a task that never ends does not hang. `env.time_limit` replaces it.
DEFAULT_TIME_LIMIT = 100_000
MAX_FAILURES_IN_A_ROW = 3
_FLAG: dict[bool, Any] = {False: np.False_, True: np.True_}  # quicker to stack than arrays
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Seeds:
    """Names a copy's episodes: numbers `copy`, `copy + copies`, ... of one random stream."""

    seed: int
    stream: int
    copy: int = 0
    copies: int = 1

    def of(self, episode: int) -> int:
        key = (self.stream, self.copy + episode * self.copies)
        return int(np.random.SeedSequence(self.seed, spawn_key=key).generate_state(1)[0])


class Position(NamedTuple):
    """Where a copy stood: in which of its episodes, after which actions, and at which step."""

    episode: int
    actions: np.ndarray
    step: Steps


@dataclass(slots=True)
class Report:
    """What a step cost, and what it concluded."""

    env_steps: int = 0
    simulation_seconds: float = 0.0
    rendering_seconds: float = 0.0
    score: Score | None = None
    failure: str | None = None
    started: int | None = None  # the number of the episode that this step began


def make_simulator(settings: EnvSettings, seed: int = 0) -> Simulator:
    require_secrets({"env.kwargs": settings.kwargs, "env.wrappers": settings.wrappers})
    family, _, name = settings.name.partition(":")
    if family == "dmc":
        from worldmodel.envs.dmc import DmControl

        return DmControl(name, settings)
    if family not in ("gym", "gridworld", "atari", "python"):
        raise UserError(
            f"Unknown environment '{settings.name}'. Write dmc:DOMAIN-TASK, gym:ID, "
            "gym:my_module:ID, python:my_module:function, atari:GAME or gridworld:MODE."
        )
    if settings.hide:
        raise UserError("env.hide is for dm_control. Use env.keys.NAME=ignore instead.")
    from worldmodel.envs.gym import Gym

    return Gym(settings, seed)


class Env:
    """The step after an `is_last` one ignores its action and starts the next episode.

    If the simulator fails, the next episode starts at once, so the broken one has no last step.
    """

    def __init__(
        self, settings: EnvSettings, seeds: Seeds, simulator: Simulator | None = None
    ) -> None:
        """With another's `simulator`, the two take turns between episodes."""
        self.settings, self._owns_simulator = settings, simulator is None
        self._failures = 0
        self.restart(seeds)
        with ExitStack() as on_failure:
            try:
                self.simulator = simulator = simulator or make_simulator(settings, seeds.of(0))
                on_failure.callback(self.close)
                simulator.reset(0)
                # This draws a frame too, so that a rendering fault shows at once.
                shapes = {key: value.shape for key, value in self._observe(Report()).items()}
                masked = simulator.action_mask() is not None
            except UserError:
                raise
            except Exception as error:  # the user's own code or arguments may raise anything
                raise UserError(f"Cannot start {settings.name}: {self._describe(error)}") from error
            on_failure.pop_all()
        self.spaces = Spaces(shapes, simulator.action_size, simulator.discrete, masked)
        self._blank = self.spaces.blank_step()

    @property
    def notes(self) -> list[str]:
        """What the agent sees, and how it acts."""
        notes = {"image": ["image: a rendered frame"]} | self.simulator.notes
        return [
            note
            for key in (*self.spaces.observations, "ignored", "action")
            for note in notes.get(key, ())
        ]

    def restart(self, seeds: Seeds, episode: int = 0) -> None:
        """Make the next step the first of that episode."""
        self._seeds, self._next_episode = seeds, episode
        self._ended = True

    def return_to(self, position: Position) -> bool:
        """Play an open episode again. If that cannot be done, the next step starts another."""
        if self.simulator.repeatable and not position.step["is_last"]:
            self.restart(self._seeds, position.episode)
            for action in [self._blank["action"], *position.actions]:
                step, _ = self.step(action)
            if all(np.array_equal(step[key], value) for key, value in position.step.items()):
                return True
        self.restart(self._seeds, position.episode + 1)
        return False

    def step(self, action: np.ndarray) -> tuple[Steps, Report]:
        report, start = Report(), perf_counter()
        while True:
            try:
                step = self._reset(report) if self._ended else self._advance(action, report)
                break
            except ImageRangeError:
                raise
            except Exception as error:
                self._fail(error, report)
        report.simulation_seconds = perf_counter() - start - report.rendering_seconds
        return step, report

    def close(self) -> None:
        if self._owns_simulator:
            self.simulator.close()

    def _reset(self, report: Report) -> Steps:
        report.started = self._next_episode
        self._next_episode += 1
        self.simulator.reset(self._seeds.of(report.started))
        self._score = Score()
        self._ended = self._terminated = False
        self._extra_steps = self.settings.steps_past_termination
        return self._blank | self._observe(report) | self._mask() | {"is_first": _FLAG[True]}

    def _advance(self, action: np.ndarray, report: Report) -> Steps:
        past_terminal = self._terminated
        if past_terminal:
            reward, timed_out = self._simulate(action, report).reward, False
            self._extra_steps -= 1
        else:
            reward, timed_out = self._repeat(action, report)
        observation: dict[str, Any] = self._observe(report)
        for key, value in observation.items():
            if value.shape != self._blank[key].shape:
                raise ValueError(f"the {key} changed its shape to {value.shape}")
        # A task that terminates on its very last step has still terminated.
        self._ended = self._extra_steps == 0 if self._terminated else timed_out
        if self._ended:
            report.score, self._failures = self._score, 0
        if self.spaces.masked:
            observation |= self._mask()
        observation["action"] = action
        observation["reward"] = np.float32(reward)
        observation["is_first"] = _FLAG[False]
        observation["is_last"] = _FLAG[self._ended]
        observation["is_terminal"] = _FLAG[self._terminated and not past_terminal]
        observation["is_past_terminal"] = _FLAG[past_terminal]
        return observation

    def _repeat(self, action: np.ndarray, report: Report) -> tuple[float, bool]:
        score, reward = self._score, 0.0
        limit = self.settings.time_limit or DEFAULT_TIME_LIMIT
        for _ in range(self.settings.action_repeat):
            outcome = self._simulate(action, report)
            reward += outcome.reward
            score.length += 1
            if outcome.info:
                score.add_info(outcome.info)
            self._terminated = outcome.terminated
            timed_out = outcome.truncated or score.length >= limit
            if self._terminated or timed_out:
                break
        score.total_reward += reward
        return reward, timed_out

    def _simulate(self, action: np.ndarray, report: Report) -> Outcome:
        report.env_steps += 1
        outcome = self.simulator.step(action)
        if not abs(outcome.reward) * self.settings.action_repeat < _LARGEST_FLOAT32:
            raise FloatingPointError(f"the reward is {outcome.reward}")
        return outcome

    def _observe(self, report: Report) -> Steps:
        observation, wanted = self.simulator.observe(), self.settings.obs
        state = observation.get("state")
        if state is not None and np.count_nonzero(np.isfinite(state)) < state.size:
            raise FloatingPointError("the observation holds NaN or infinity")
        if wanted is None:
            return observation
        if wanted != "pixels" and state is None:
            raise UserError(f"{self.settings.name} has only images. Set env.obs=pixels.")
        if wanted != "state" and "image" not in observation:
            start = perf_counter()
            observation["image"] = render(self.simulator, self.settings.image_size)
            report.rendering_seconds += perf_counter() - start
        if wanted == "state":
            return {"state": observation["state"]}
        return {"image": observation["image"]} if wanted == "pixels" else observation

    def _mask(self) -> Steps:
        if not self.spaces.masked:
            return {}
        if (mask := self.simulator.action_mask()) is None and not self._ended:
            raise ValueError(f"{self.settings.action_mask} was given by reset(), but not by step()")
        return {"action_mask": self._blank["action_mask"] if mask is None else mask}

    def _fail(self, error: Exception, report: Report) -> None:
        report.failure = self._describe(error)
        self._ended = True
        self._failures += 1
        if self._failures >= MAX_FAILURES_IN_A_ROW:
            raise RunError(
                f"{self.settings.name} failed in {self._failures} episodes in a row, "
                f"last with {report.failure}"
            ) from error

    def _describe(self, error: Exception) -> str:
        return scrub(
            describe(error),
            {"env.kwargs": self.settings.kwargs, "env.wrappers": self.settings.wrappers},
        )
