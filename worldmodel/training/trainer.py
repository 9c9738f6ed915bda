"""`train`: from the user's settings to a finished run folder."""

import signal
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from worldmodel.config.layers import check, resolve
from worldmodel.config.parsing import Source, parse
from worldmodel.config.schema import Config
from worldmodel.console import say
from worldmodel.data.episode_folder import EpisodeFolder
from worldmodel.envs.batch import EnvBatch
from worldmodel.errors import RunError
from worldmodel.runs.folder import RunFolder, default_logdir
from worldmodel.runs.wandb_logger import WandbLogger
from worldmodel.training.agent import Context, agent_class_and_settings
from worldmodel.training.backend import choose_preset, make_backend
from worldmodel.training.evaluation import Evaluation, Evaluator
from worldmodel.training.loop import Loop
from worldmodel.training.monitor import Monitor


@dataclass(frozen=True)
class Result:
    """A finished run. `files` names its checkpoint, learning curve, video and predictions."""

    logdir: Path
    env_step: int
    evaluation: Evaluation
    files: dict[str, Path]


def train(*sources: Source, **settings: Any) -> Result:
    """Train an agent. Takes what the command line takes: YAML files and "key=value" strings,
    and also mappings and keyword arguments, nested or with dotted keys.

        train("env.obs=pixels", env="dmc:walker-walk", steps=100_000, eval={"episodes": 5})
    """
    user = parse([*sources, settings])
    chosen = check(user)
    preset = choose_preset(chosen)
    config = resolve(user, preset)
    agent_class_and_settings(config)  # report a mistake before the simulator has loaded
    run = RunFolder(Path(config.logdir or default_logdir(config)).expanduser())
    run.check_unused()
    backend = make_backend(config)

    with ExitStack() as cleanup:
        envs = cleanup.enter_context(closing(EnvBatch(config.env, config.seed)))
        # Only the environment can tell what it observes and how it is acted on.
        config = resolve(user, preset, "image" in envs.spaces.observations, envs.spaces.discrete)
        evaluator = Evaluator(config.env, config.eval.episodes, config.seed)
        cleanup.callback(evaluator.close)
        agent_class, agent_settings = agent_class_and_settings(config)
        complete = {"name": config.agent["name"]} | agent_settings.model_dump(mode="json")
        config = config.model_copy(update={"agent": complete, "logdir": str(run.path)})

        torch.manual_seed(config.seed)
        context = Context(
            envs.spaces,
            backend,
            envs.count,
            config.steps,
            config.seed,
            EpisodeFolder(run.episodes),
            config.env.action_repeat,
        )
        agent = agent_class(agent_settings, context)
        run.create(config)
        say(f"{config.agent['name']} on {config.env.name}: {envs.spaces}")
        say(f"Running on {backend}. Writing to {run.path}")

        wandb = WandbLogger(config, run.path)
        cleanup.push(lambda kind, *_: wandb.close(failed=kind is not None))
        loop = Loop(agent, envs)
        monitor = Monitor(config, run, loop, evaluator, wandb)
        _run_to_the_end(config, loop, monitor)
        evaluation = monitor.finish()
        return Result(run.path, loop.env_step, evaluation, monitor.files)


def _run_to_the_end(config: Config, loop: Loop, monitor: Monitor) -> None:
    """However the loop ends, what was learned is saved, unless it has diverged."""
    with loop.stoppable(), monitor.progress:
        try:
            while loop.env_step < config.steps and loop.stop_signal is None:
                monitor.after_step(loop.advance())
        except Exception:
            with suppress(RunError, OSError):
                monitor.save()
            raise
        monitor.save()
    if loop.stop_signal is not None:
        monitor.log_training()
        say(f"Stopped at step {loop.env_step:,}. Saved {monitor.files['checkpoint']}")
        if loop.stop_signal == signal.SIGINT:
            raise KeyboardInterrupt
        raise SystemExit(128 + loop.stop_signal)
