"""Everything that happens around the loop, and when: metrics, evaluations and checkpoints."""

import math
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

from worldmodel.envs.env import Report
from worldmodel.runs import media
from worldmodel.runs.folder import RunFolder
from worldmodel.runs.metrics import MetricsLog, read_metrics
from worldmodel.runs.progress import Progress
from worldmodel.runs.wandb_logger import WandbLogger, new_run_id
from worldmodel.settings.schema import Config
from worldmodel.system.console import say
from worldmodel.system.signals import Stop
from worldmodel.training.evaluation import Evaluation, Evaluator
from worldmodel.training.loop import Loop
from worldmodel.training.previews import write_previews
from worldmodel.training.saver import Saver
from worldmodel.training.workers import WorkerPool


@dataclass(frozen=True)
class Session:
    """The working parts of a run."""

    config: Config
    run: RunFolder
    loop: Loop
    workers: WorkerPool
    evaluator: Evaluator | None
    stop: Stop


class Monitor:
    """Opens the run folder: as `resumed` left it, or else with a first checkpoint."""

    def __init__(self, session: Session, resumed: Any, cleanup: ExitStack) -> None:
        self._session = session
        self._config, self._loop = config, loop = session.config, session.loop
        self.saver = Saver(config, session.run, loop, resumed and resumed["saver"])
        state: dict[str, Any] = {"rows": 0, "time": 0.0, "logged_at": 0, "wandb_id": new_run_id()}
        if resumed:
            state = resumed["monitor"]
        else:
            self.saver.save(state, {})
        if loop.env_step < config.steps:  # or no setting that was changed would take effect
            session.run.write_config(config)
        self._log = MetricsLog(session.run.metrics, loop.env_step, state["rows"])
        cleanup.enter_context(closing(self._log))
        self._logged_at, self._wandb_id = state["logged_at"], state["wandb_id"]
        self._wandb = WandbLogger(config, session.run, self._wandb_id)
        cleanup.push(lambda kind, *_: self._wandb.close(failed=kind is not None))

        self.progress = Progress(config.steps)
        self.files: dict[str, Path] = {}  # the newest of each kind
        self._start = perf_counter() - max(state["time"], self._log.time)
        self._can_film = True

    def after_step(self, reports: list[Report]) -> None:
        env_step, config = self._loop.env_step, self._config
        for report in reports:
            if report.score or report.failure:
                self._log_episode(report)
        self.progress.show(env_step)
        if env_step >= config.steps:  # `finish` does all three
            return
        if env_step // config.log.every > self._logged_at // config.log.every:
            self._log_training()
        if self.saver.is_due:
            self.save()
        is_due = env_step // config.eval.every > self._evaluated_at // config.eval.every
        evaluator = self._session.evaluator
        if is_due and evaluator and (self._loop.is_between_episodes or not evaluator.borrows):
            self._evaluate(with_media=self._wandb.is_on)

    def finish(self) -> Evaluation | None:
        run, config = self._session.run, self._config
        if self._logged_at != self._loop.env_step:
            self._log_training()
        self.save()
        self.files["checkpoint"] = self.saver.newest
        evaluation = self._evaluate(with_media=True)
        if (best := self.saver.best(self._log.evaluations)) is not None:
            self.files["best"] = run.checkpoint(best)
            title = f"{config.agent.name} on {config.env.name}"
            path = run.media / "learning_curve.png"
            self.files["curve"] = media.write_learning_curve(path, read_metrics(run.metrics), title)
        if config.wandb.artifacts:
            kept = {"best": self.files.get("best"), "final": self.saver.newest}
            self._wandb.log_weights({alias: path for alias, path in kept.items() if path})
        return evaluation

    def save(self) -> None:
        with self._session.stop.shielded(), self._session.workers.working(False):
            self._log.sync()
            state = {"rows": self._log.rows, "time": perf_counter() - self._start}
            state |= {"logged_at": self._logged_at, "wandb_id": self._wandb_id}
            self.saver.save(state, self._log.evaluations)

    @property
    def _evaluated_at(self) -> int:
        return next(reversed(self._log.evaluations), 0)

    def _evaluate(self, with_media: bool) -> Evaluation | None:
        session, loop, start = self._session, self._loop, perf_counter()
        if session.evaluator is None:
            return None
        with session.workers.working(False):
            film = with_media and self._films(session.evaluator)
            result, recording = session.evaluator.run(loop.agent, film, session.stop.check)
            say(f"Evaluation at step {loop.env_step:,}: {result}")
            is_new = self._evaluated_at != loop.env_step  # a finished run may be run again
            if is_new:
                self._log_evaluation(result)
            if with_media:
                files = write_previews(session.run.media, loop.agent, recording)
                self._wandb.log_media(loop.env_step, files if is_new else {}, self._log.rows)
                self.files |= files
        loop.seconds["evaluation"] += perf_counter() - start
        return result

    def _log_evaluation(self, result: Evaluation) -> None:
        row = {"eval/return": result.mean_return}
        row["eval/length"] = sum(result.lengths) / len(result.lengths)
        row |= {f"eval/{key}": value for key, value in result.extras.items()}
        is_best = result.mean_return >= max(self._log.evaluations.values(), default=-math.inf)
        self._write(row)
        if is_best:
            self.save()

    def _log_training(self) -> None:
        loop = self._loop
        seconds = {f"time/{phase}": round(value, 3) for phase, value in loop.seconds.items()}
        counts = {
            "updates": loop.updates.add(0),
            "fallbacks": len(loop.agent.context.backend.fallbacks),
        }
        self._write({**counts, **loop.metrics, **seconds})
        self._logged_at = loop.env_step

    def _log_episode(self, report: Report) -> None:
        if report.failure:
            say(f"An episode is discarded at step {self._loop.env_step:,}: {report.failure}")
            self._write({"train/failed_episode": 1})
        if score := report.score:
            row = {"return": score.total_reward, "length": score.length}
            if score.success is not None:
                row |= {"success": int(score.success), "any_success": int(score.any_success)}
            self._write({f"train/{key}": value for key, value in (row | score.info).items()})
            self.progress.latest_return = score.total_reward

    def _write(self, values: Mapping[str, float]) -> None:
        time = round(perf_counter() - self._start, 3)
        row = {
            "env_step": self._loop.env_step,
            "decisions": self._loop.decisions.add(0),
            "time": time,
            **values,
        }
        self._log.append(row)
        self._wandb.log(row, self._log.rows)

    def _films(self, evaluator: Evaluator) -> bool:
        if self._can_film:
            try:
                evaluator.check_can_film()
            except Exception as error:  # an environment's own renderer may raise anything
                self._can_film = False
                say(f"No video: {error}")
        return self._can_film
