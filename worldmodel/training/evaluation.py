"""Scoring a policy, on random streams of its own, so that training goes on unchanged."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from statistics import fmean
from time import monotonic
from typing import Any

import numpy as np
import torch

from worldmodel.data.steps import Steps, first_allowed, stack
from worldmodel.envs.batch import EVALUATION_STREAM
from worldmodel.envs.copies import Copies
from worldmodel.envs.env import Env, Seeds
from worldmodel.envs.score import Score
from worldmodel.envs.simulator import VIDEO_SIZE, Simulator, render
from worldmodel.errors import RunError, UserError
from worldmodel.runs.media import write_video
from worldmodel.settings.schema import EnvSettings
from worldmodel.system.console import say
from worldmodel.training.agent import Agent, check_actions

MAX_COPIES = 16
OPENING_STEPS = 50
_MAX_VIDEO_FRAMES = 500
_BLANK_DECISIONS = 200
_SECONDS_BETWEEN_LINES = 5.0
_MIN_SECONDS_PER_FRAME = 0.04


@dataclass(frozen=True)
class Evaluation:
    returns: list[float]
    lengths: list[int]
    success_rate: float | None = None  # at an episode's last step
    any_success_rate: float | None = None  # at any of its steps
    info: dict[str, float] = field(default_factory=dict)  # means, as `Score.info` names them

    @staticmethod
    def of(scores: list[Score]) -> "Evaluation":
        is_reported = any(score.success is not None for score in scores)
        infos = [score.info for score in scores]
        return Evaluation(
            [score.total_reward for score in scores],
            [score.length for score in scores],
            fmean(bool(score.success) for score in scores) if is_reported else None,
            fmean(score.any_success for score in scores) if is_reported else None,
            # An episode that never reports a number adds nothing to its sum.
            {
                key: fmean(info.get(key, 0) for info in infos)
                for key in dict.fromkeys(chain(*infos))
            },
        )

    @property
    def extras(self) -> dict[str, float]:
        """What only some tasks report."""
        rates = {"success_rate": self.success_rate, "any_success_rate": self.any_success_rate}
        return {key: rate for key, rate in rates.items() if rate is not None} | self.info

    @property
    def mean_return(self) -> float:
        return fmean(self.returns)

    def as_dict(self) -> dict[str, Any]:
        result = {"mean_return": self.mean_return, "returns": self.returns, "lengths": self.lengths}
        return result | self.extras

    def __str__(self) -> str:
        success = "" if self.success_rate is None else f", success {self.success_rate:.1%}"
        if self.any_success_rate != self.success_rate:
            success += f" at the end and {self.any_success_rate:.1%} at any step"
        spread = f"{np.std(self.returns):.1f}"
        return (
            f"return {self.mean_return:.1f} +/- {spread} over {len(self.returns)} episodes{success}"
        )


@dataclass
class Recording:
    """The first episode: its opening steps and, if `films`, a video that thins out as it grows."""

    env: Env
    films: bool
    steps: list[Steps] = field(default_factory=list)
    frames: list[np.ndarray] = field(default_factory=list)

    def add(self, step: Steps) -> None:
        if step["is_first"]:
            self.steps, self.frames, self._seen = [], [], 0
            self._stride = max(1, round(_MIN_SECONDS_PER_FRAME / self._seconds_per_step))
        if len(self.steps) < OPENING_STEPS:
            self.steps.append(step)
        if self.films and self._seen % self._stride == 0:
            self.frames.append(render(self.env.simulator, VIDEO_SIZE))
            if len(self.frames) > _MAX_VIDEO_FRAMES:
                self.frames, self._stride = self.frames[::2], 2 * self._stride
        self._seen += 1

    def write_video(self, path: Path) -> Path:
        return write_video(path, self.frames, self._stride * self._seconds_per_step)

    @property
    def _seconds_per_step(self) -> float:
        return self.env.simulator.seconds_per_step * self.env.settings.action_repeat


class Evaluator:
    """Episode i starts from the same state every time, so that scores can be compared."""

    def __init__(
        self,
        settings: EnvSettings,
        episodes: int,
        seed: int,
        copies: Copies = Copies.INDEPENDENT,
        borrowed: Simulator | None = None,
    ) -> None:
        """With training's simulator `borrowed`, it may run only between training's episodes."""
        self._episodes, self._seed = episodes, seed
        count = min(episodes, MAX_COPIES) if copies is Copies.INDEPENDENT else 1
        self._seeds = [Seeds(seed, EVALUATION_STREAM, copy, count) for copy in range(count)]
        self._envs = [Env(settings, seeds, borrowed) for seeds in self._seeds]
        self.spaces, self.simulator = self._envs[0].spaces, self._envs[0].simulator
        self.state_parts = self.simulator.state_parts if "state" in self.spaces.observations else []
        self.example: Steps = {}  # a step of the task, once `check_task` has taken one
        self.borrows, self.notes = borrowed is not None, self._envs[0].notes
        if self.borrows:
            self.notes.append("One simulator serves training and, between episodes, evaluation.")

    def check_task(self) -> None:
        """A task that can never step, or shows nothing, is a mistake and not a run that failed."""
        env = self._envs[0]
        try:
            step = env.step(self.spaces.blank_action())[0]
            while (step := env.step(first_allowed(step, self.spaces))[0])["is_first"]:
                pass
            self.example = step
            needs_images = "state" not in step or env.settings.obs == "both"
            if needs_images and self._stays_blank(step):
                raise UserError(
                    f"{env.settings.name} gave only blank frames in {_BLANK_DECISIONS} random "
                    "decisions. Check its rendering (and SDL_VIDEODRIVER, for pygame)."
                )
        except RunError as error:
            raise UserError(str(error)) from error

    def check_can_film(self) -> None:
        render(self.simulator, VIDEO_SIZE)

    def run(
        self,
        agent: Agent,
        film: bool = False,
        between_steps: Callable[[], None] = lambda: None,
        played: list[Steps] | None = None,
    ) -> tuple[Evaluation, Recording]:
        """The episodes that are scored are added to `played`, whole and in order."""
        recording = Recording(self._envs[0], film)
        steps: dict[int, list[Steps]] = {}

        def watch(episode: int, step: Steps) -> None:
            between_steps()
            if episode == 0:
                recording.add(step)
            if played is not None:
                if step["is_first"]:  # which may replace an episode that failed
                    steps[episode] = []
                steps[episode].append(step)

        scores = self._play(agent, watch)
        if played is not None:
            played += [stack(steps.pop(episode)) for episode in range(self._episodes)]
        return Evaluation.of(scores), recording

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _stays_blank(self, step: Steps) -> bool:
        colour, rng = step["image"][0, 0], np.random.default_rng(0)
        for _ in range(_BLANK_DECISIONS):
            if (step["image"] != colour).any():
                return False
            (action,) = self.spaces.random_actions(1, rng, stack([step]).get("action_mask"))
            step = self._envs[0].step(action)[0]
        return True

    def _play(self, agent: Agent, watch: Callable[[int, Steps], None]) -> list[Score]:
        backend = agent.context.backend
        with (
            torch.random.fork_rng([backend.device] if backend.device.type == "cuda" else []),
            backend.uncompiled(),
        ):
            torch.manual_seed(self._seed)
            return self._step_until_scored(agent, watch)

    def _step_until_scored(self, agent: Agent, watch: Callable[[int, Steps], None]) -> list[Score]:
        copies = len(self._envs)
        for env, seeds in zip(self._envs, self._seeds, strict=True):
            env.restart(seeds)
        # Each copy has its own episodes: taking the first to finish would favour short ones.
        playing = list(range(copies))
        scores: dict[int, Score] = {}
        steps = [self.spaces.blank_step()] * copies
        actions, state = stack(steps)["action"], agent.initial_state(copies)
        env_steps, started = 0, monotonic()
        next_line = _SECONDS_BETWEEN_LINES
        while len(scores) < self._episodes:
            if (seconds := monotonic() - started) > next_line:
                say(f"Evaluating: {len(scores)} of {self._episodes} episodes, {env_steps:,} steps")
                next_line = min(2 * seconds, seconds + 60)
            for copy, episode in enumerate(playing):
                if episode >= self._episodes:
                    continue
                steps[copy], report = self._envs[copy].step(actions[copy])
                env_steps += report.env_steps
                watch(episode, steps[copy])
                if report.failure:
                    say(f"An evaluation episode failed and is replaced: {report.failure}")
                if report.score:
                    scores[episode] = report.score
                    playing[copy] += copies
            actions, state = agent.act(stack(steps), state, explore=False)
            check_actions(actions, agent.env_step)
        return [scores[episode] for episode in range(self._episodes)]
