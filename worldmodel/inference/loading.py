"""`load` and `evaluate`: using an agent that was trained before."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium

from worldmodel.backend import make_backend
from worldmodel.data.recordings import prepare_recording, write_recording
from worldmodel.data.steps import Steps
from worldmodel.envs.as_gymnasium import AsGymnasium
from worldmodel.envs.copies import Copies, probe_copies
from worldmodel.envs.gym_actions import check_units, map_actions
from worldmodel.errors import RunError, UserError
from worldmodel.inference.model import Model
from worldmodel.inference.policy import Policy
from worldmodel.runs.artifacts import local_path
from worldmodel.runs.checkpoints import load_checkpoint
from worldmodel.runs.media import check_video_path
from worldmodel.settings.layers import resolve
from worldmodel.settings.parsing import Flat, Source, flatten, over_saved, parse, require_named
from worldmodel.settings.schema import MACHINE_KEYS, NO_SIMULATOR, Config, EnvSettings
from worldmodel.training.agent import Agent, Context, agent_class
from worldmodel.training.evaluation import Evaluation, Evaluator
from worldmodel.training.restore import check_spaces, load_weights


@dataclass(frozen=True)
class Loaded:
    agent: Agent
    config: Config
    env_step: int
    given: Flat  # the caller's own settings

    def policy(self, env: gymnasium.Env, explore: bool = False) -> Policy:
        """The agent as a function from this environment's observations to its actions."""
        policy = Policy(self.agent, self.config.env, env, explore)
        check_units(map_actions(env.action_space), self.config.origin)
        return policy

    @property
    def model(self) -> Model:
        if self.agent.world_model is None:
            raise UserError(
                f"agent={self.config.agent.name} has no world model. "
                "planet_sac and planet_cem have one."
            )
        return Model(self.agent)

    def make_env(self) -> gymnasium.Env:
        """The run's task, exactly as its agent saw it."""
        env = AsGymnasium(self.task(self.config.env))
        check_units(env.simulator.adapters()[1], self.config.origin)
        return env

    def play(self, episodes: int = 1) -> list[Steps]:
        """The evaluation's first episodes, each as arrays over time."""
        played: list[Steps] = []
        with self.evaluator(episodes) as evaluator:
            evaluator.run(self.agent, played=played)
        return played

    @contextmanager
    def evaluator(self, episodes: int) -> Iterator[Evaluator]:
        if episodes < 1:
            raise UserError(f"There must be at least 1 episode, not {episodes}.")
        task = self.task(self.config.eval_env)
        copies = probe_copies(task) if episodes > 1 else Copies.INDEPENDENT
        with closing(Evaluator(task, episodes, self.config.seed, copies)) as evaluator:
            check_spaces(self.agent.context.spaces, evaluator.spaces)
            check_units(evaluator.simulator.adapters()[1], self.config.origin)
            yield evaluator

    def task(self, settings: EnvSettings) -> EnvSettings:
        """The run's task for training or for evaluation, once it is safe to build."""
        own, stored = settings is self.config.env, flatten(self.config.stored())
        replaced = [] if own else [f"env.{key}" for key in self.config.eval.env]
        used = {key: value for key, value in stored.items() if key not in replaced}
        require_named(used, self.given, "env", *["eval.env"] * (not own))
        if settings.name == NO_SIMULATOR:
            raise UserError("This agent was trained with no simulator. Name one: env=TASK")
        return settings


def load(path: str | os.PathLike[str], *sources: Source, **settings: Any) -> Loaded:
    """The agent in a weights file, a checkpoint folder, or a run's newest checkpoint."""
    checkpoint = load_checkpoint(local_path(path))
    saved = {key: value for key, value in checkpoint.settings.items() if key not in MACHINE_KEYS}
    user = parse([*sources, settings])
    require_named(saved, user, "agent")
    overridden = {f"eval.{key}" for key in user}  # so that env.X beats the run's eval.env.X
    saved = {key: value for key, value in saved.items() if key not in overridden}
    if saved["env.name"] == NO_SIMULATOR:
        saved |= checkpoint.observation_settings()
    config = resolve(over_saved(saved, user), "image" in checkpoint.spaces.observations)
    agent = agent_class(config)(
        config.agent.settings, Context(checkpoint.spaces, make_backend(config, False))
    )
    agent.note_modes()
    load_weights(agent, checkpoint)
    agent.env_step = checkpoint.env_step
    return Loaded(agent, config, checkpoint.env_step, user)


def evaluate(
    path: str | os.PathLike[str],
    *sources: Source,
    episodes: int | None = None,
    seed: int | None = None,
    video: str | os.PathLike[str] | None = None,
    save_episodes: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Evaluation:
    """Score a saved agent. The defaults replay its run's own evaluation episodes."""
    given = {"eval.episodes": episodes, "seed": seed}
    user = parse([*sources, settings, {k: v for k, v in given.items() if v is not None}])
    loaded = load(path, user)
    if video is not None:
        check_video_path(Path(video))
    folder = None if save_episodes is None else Path(save_episodes).expanduser()
    if folder:
        prepare_recording(folder)
    played: list[Steps] = []
    with loaded.evaluator(loaded.config.eval.episodes) as evaluator:
        result, recording = evaluator.run(
            loaded.agent, video is not None, played=played if folder else None
        )
    try:
        if folder:
            write_recording(folder, played, loaded.config)
        if video is not None:
            recording.write_video(Path(video))
    except OSError as error:
        raise RunError(f"Cannot write {video or folder}: {error}. The mean {result}.") from None
    return result
