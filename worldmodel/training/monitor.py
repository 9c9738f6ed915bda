"""Everything that happens around the loop: metrics, evaluations, media and checkpoints."""

import math
from collections.abc import Mapping
from pathlib import Path
from time import perf_counter

from torch import Tensor

from worldmodel.config.schema import Config
from worldmodel.console import say
from worldmodel.data.steps import stack
from worldmodel.envs.env import Report
from worldmodel.errors import RunError
from worldmodel.runs import media
from worldmodel.runs.checkpoints import save_checkpoint
from worldmodel.runs.folder import RunFolder
from worldmodel.runs.progress import Progress
from worldmodel.runs.wandb_logger import WandbLogger
from worldmodel.training.agent import Agent
from worldmodel.training.evaluation import Evaluation, Evaluator, Recording
from worldmodel.training.loop import Loop

PREDICTION_CONTEXT = 5


class Monitor:
    def __init__(
        self, config: Config, run: RunFolder, loop: Loop, evaluator: Evaluator, wandb: WandbLogger
    ) -> None:
        self._config, self._run, self._loop = config, run, loop
        self._evaluator, self._wandb = evaluator, wandb
        self.progress = Progress(config.steps)
        self.files: dict[str, Path] = {}  # the newest of each kind
        self._start = perf_counter()
        self._previous_step = 0
        self._can_film = True

    def after_step(self, reports: list[Report]) -> None:
        env_step, config = self._loop.env_step, self._config
        for report in reports:
            self._log_episode(report)
        self.progress.show(env_step)
        if env_step < config.steps:  # `finish` does all three
            if self._passed(config.log.every):
                self.log_training()
            if self._passed(config.checkpoint.every):
                self.save()
            if self._passed(config.eval.every):
                self.evaluate(with_media=self._wandb.is_on)
        self._previous_step = env_step

    def finish(self) -> Evaluation:
        self.log_training()
        self.save()
        evaluation = self.evaluate(with_media=True)
        title = f"{self._config.agent['name']} on {self._config.env.name}"
        path = self._run.media / "learning_curve.png"
        self.files["curve"] = media.write_learning_curve(path, self._run.read_metrics(), title)
        return evaluation

    def log_training(self) -> None:
        loop = self._loop
        seconds = {f"time/{phase}": round(value, 3) for phase, value in loop.seconds.items()}
        metrics = {key: float(value) for key, value in loop.metrics.items()}
        self._log({"updates": loop.updates, **metrics, **seconds})

    def save(self) -> None:
        agent, env_step = self._loop.agent, self._loop.env_step
        if self.files.get("checkpoint") != self._run.checkpoints / str(env_step):
            weights, state = agent.components.state_dict(), _optimiser_state(agent)
            self.files["checkpoint"] = save_checkpoint(
                self._run, env_step, self._config, agent.context.spaces, weights, state
            )

    def evaluate(self, with_media: bool) -> Evaluation:
        with self._loop.timed("evaluation"):
            result, recording = self._evaluator.run(self._loop.agent, with_media and self._films())
            row = {"eval/return": result.mean_return}
            row["eval/length"] = sum(result.lengths) / len(result.lengths)
            if result.success_rate is not None:
                row["eval/success_rate"] = result.success_rate
            self._log(row)
            say(f"Evaluation at step {self._loop.env_step:,}: {result}")
            if with_media:
                self._write_media(recording)
        return result

    def _log_episode(self, report: Report) -> None:
        if report.failure:
            say(f"An episode is discarded at step {self._loop.env_step:,}: {report.failure}")
            self._log({"train/failed_episode": 1})
        if score := report.score:
            row = {"train/return": score.total_reward, "train/length": score.length}
            self._log(row if score.success is None else row | {"train/success": int(score.success)})
            self.progress.latest_return = score.total_reward

    def _log(self, values: Mapping[str, float]) -> None:
        env_step = self._loop.env_step
        for key, value in values.items():
            if not math.isfinite(value):
                raise RunError(f"Training diverged: {key} is {value} at step {env_step}.")
        row = {"env_step": env_step, "time": round(perf_counter() - self._start, 3), **values}
        self._run.append_metrics(row)
        self._wandb.log(row)

    def _passed(self, every: int) -> bool:
        return self._loop.env_step // every > self._previous_step // every

    def _films(self) -> bool:
        if self._can_film:
            try:
                self._evaluator.check_can_film()
            except Exception as error:  # an environment's own renderer may raise anything
                self._can_film = False
                say(f"No video: {error}")
        return self._can_film

    def _write_media(self, recording: Recording) -> None:
        env_step, folder = self._loop.env_step, self._run.media
        files = {}
        if recording.frames:
            files["eval/video"] = recording.write_video(folder / f"eval-{env_step}.gif")
        truth = stack(recording.steps)
        predicted = self._loop.agent.predict(truth, PREDICTION_CONTEXT)
        stem = folder / f"prediction-{env_step}"
        if "image" in predicted:
            files["prediction/image"] = media.write_image_prediction(
                stem.with_suffix(".gif"), truth["image"], predicted["image"]
            )
        if "state" in predicted:
            files["prediction/state"] = media.write_state_prediction(
                stem.with_suffix(".png"), truth["state"], predicted["state"], PREDICTION_CONTEXT
            )
        self._wandb.log_media(env_step, files)
        self.files |= files


def _optimiser_state(agent: Agent) -> dict[str, Tensor]:
    """Adam's moments and step counts, named OPTIMISER.PARAMETER.FIELD."""
    parameters = agent.components.named_parameters()
    names: dict[Tensor, str] = {parameter: name for name, parameter in parameters}
    state = {}
    for group, optimiser in agent.optimisers.items():
        state[f"{group}.steps"] = optimiser.steps
    return state
