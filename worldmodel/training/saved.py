"""`load` and `evaluate`: using an agent that was trained before."""

import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from worldmodel.config.layers import require_named
from worldmodel.config.parsing import Source, nest, parse
from worldmodel.config.schema import MACHINE_KEYS, NO_SIMULATOR, Config, validate
from worldmodel.errors import UserError
from worldmodel.runs.checkpoints import load_checkpoint
from worldmodel.runs.media import check_video_path
from worldmodel.training.agent import Agent, Context, agent_class_and_settings
from worldmodel.training.backend import make_backend
from worldmodel.training.evaluation import Evaluation, Evaluator
from worldmodel.training.setup import check_spaces, load_weights


@dataclass(frozen=True)
class Loaded:
    agent: Agent
    config: Config
    env_step: int


def load(path: str | os.PathLike[str], *sources: Source, **settings: Any) -> Loaded:
    """The agent in a weights file, a checkpoint folder, or a run's newest checkpoint."""
    checkpoint = load_checkpoint(Path(path).expanduser())
    saved = {key: value for key, value in checkpoint.settings.items() if key not in MACHINE_KEYS}
    user = parse([*sources, settings])
    require_named(saved, user, "agent")
    if saved["env.name"] == NO_SIMULATOR:
        saved |= checkpoint.way_of_seeing()
    config = validate(Config, nest(saved | user))
    agent_class, agent_settings = agent_class_and_settings(config)
    agent = agent_class(agent_settings, Context(checkpoint.spaces, make_backend(config, False)))
    load_weights(agent, checkpoint)
    agent.env_step = checkpoint.env_step
    return Loaded(agent, config, checkpoint.env_step)


def evaluate(
    path: str | os.PathLike[str],
    *sources: Source,
    episodes: int | None = None,
    seed: int | None = None,
    video: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Evaluation:
    """Score a saved agent. The defaults replay its run's own evaluation episodes."""
    given = {"eval.episodes": episodes, "seed": seed}
    user = parse([*sources, settings, {k: v for k, v in given.items() if v is not None}])
    loaded = load(path, user)
    agent, config = loaded.agent, loaded.config
    require_named({"env.name": config.env.name}, user, "env")
    if config.env.name == NO_SIMULATOR:
        raise UserError(f"{path} was trained with no simulator. Name one to score it on: env=TASK")
    if video is not None:
        check_video_path(Path(video))
    with closing(Evaluator(config.env, config.eval.episodes, config.seed)) as evaluator:
        check_spaces(agent.context.spaces, evaluator.spaces)
        result, recording = evaluator.run(agent, film=video is not None)
    if video is not None:
        recording.write_video(Path(video))
    return result
