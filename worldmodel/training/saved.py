"""`load` and `evaluate`: using an agent that was trained before."""

import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from worldmodel.config.parsing import Source, flatten, nest, parse
from worldmodel.config.schema import Config, validate
from worldmodel.errors import UserError
from worldmodel.runs.checkpoints import load_checkpoint
from worldmodel.runs.media import check_video_path
from worldmodel.training.agent import Agent, Context, agent_class_and_settings
from worldmodel.training.backend import make_backend
from worldmodel.training.evaluation import Evaluation, Evaluator

# These describe the machine that trained, not the agent.
_MACHINE_KEYS = ("device", "threads")


@dataclass(frozen=True)
class Loaded:
    agent: Agent
    config: Config
    env_step: int


def load(path: str | os.PathLike[str], *sources: Source, **settings: Any) -> Loaded:
    """The agent in a weights file, a checkpoint folder, or a run's newest checkpoint."""
    checkpoint = load_checkpoint(Path(path).expanduser())
    saved = {k: v for k, v in flatten(checkpoint.config).items() if k not in _MACHINE_KEYS}
    user = parse([*sources, settings])
    config = validate(Config, nest(saved | user))
    if ":" in config.agent["name"]:
        _require_named("agent", config.agent["name"], user)
    agent_class, agent_settings = agent_class_and_settings(config)
    agent = agent_class(agent_settings, Context(checkpoint.spaces, make_backend(config, False)))
    try:
        agent.components.load_state_dict(checkpoint.weights)
    except RuntimeError as error:
        detail = str(error).splitlines()[1].strip()
        raise UserError(f"{checkpoint.path} does not fit these agent settings: {detail}") from None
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
    if config.env.name.count(":") > 1:
        _require_named("env", config.env.name, user)
    if video is not None:
        check_video_path(Path(video))
    with closing(Evaluator(config.env, config.eval.episodes, config.seed)) as evaluator:
        if evaluator.spaces != agent.context.spaces:
            raise UserError(
                f"The agent was trained on {agent.context.spaces}, "
                f"but {config.env.name} has {evaluator.spaces}."
            )
        result, recording = evaluator.run(agent, film=video is not None)
    if video is not None:
        recording.write_video(Path(video))
    return result


def _require_named(key: str, name: str, user: dict[str, Any]) -> None:
    """A checkpoint may come from anyone, so what it names is imported only on the user's word."""
    if f"{key}.name" not in user:
        raise UserError(f"This run imports its own code. If you trust it, add {key}={name}")
