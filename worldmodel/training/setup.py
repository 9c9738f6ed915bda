"""From the user's settings to a run that is ready to step. Nothing here writes to its folder."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from worldmodel.config.layers import check, resolve
from worldmodel.config.parsing import Flat
from worldmodel.config.schema import NO_SIMULATOR, Config
from worldmodel.data.dataset import Dataset, recording_settings
from worldmodel.data.episode_folder import EpisodeFolder
from worldmodel.data.steps import Spaces
from worldmodel.envs import gl
from worldmodel.envs.batch import EnvBatch
from worldmodel.errors import UserError
from worldmodel.runs.checkpoints import Checkpoint
from worldmodel.runs.folder import RunFolder
from worldmodel.training.agent import Agent, Context, agent_class_and_settings, build_agent
from worldmodel.training.backend import make_backend
from worldmodel.training.evaluation import Evaluator
from worldmodel.training.restore import Restore
from worldmodel.training.resume import check_changes, resumed_settings


@dataclass(frozen=True)
class Setup:
    config: Config
    agent: Agent
    envs: EnvBatch | None
    evaluator: Evaluator | None
    notes: list[str]  # for the user, once the run is sure to start
    record: str | None  # what was restored or changed, which the run folder keeps


def set_up(user: Flat, run: RunFolder, resumed: Checkpoint | None, cleanup: ExitStack) -> Setup:
    user, restore = (resumed_settings(run, resumed, user), None) if resumed else _inherit(user)

    def configure(spaces: Spaces | None = None) -> Config:
        images = spaces is not None and "image" in spaces.observations
        config = resolve(user, images)
        if restore:
            sizes = restore.architecture(*agent_class_and_settings(config), user)
            config = resolve(user | sizes, images)
        settings = agent_class_and_settings(config)[1].model_dump(mode="json")
        complete = {"name": config.agent["name"]} | settings
        return config.model_copy(update={"agent": complete, "logdir": str(run.path)})

    # Once to report mistakes before a simulator has loaded, and again with what only it can tell.
    config = configure()
    agent_class = agent_class_and_settings(config)[0]
    if resumed:
        check_changes(run, resumed, config, agent_class)
    make_backend(config, training=False)  # picks the GPU that a simulator will render on
    contexts = gl.contexts_made()
    envs, evaluator = _open_simulators(config, cleanup)
    spaces = evaluator.spaces if evaluator else None
    if evaluator and not resumed:
        evaluator.check_can_step()
    if dataset := _open_dataset(config, run, agent_class, evaluator):
        spaces = dataset.spaces
    assert spaces is not None, "the settings were checked to have a simulator or files"
    config = configure(spaces)
    backend = make_backend(config)

    notes = [f"{config.agent['name']} on {config.env.name}: {spaces}"]
    notes += [f"  {note}" for note in (evaluator.simulator.notes if evaluator else ())]
    if evaluator and config.env.obs in ("state", "pixels"):
        notes.append(f"  With env.obs={config.env.obs}, the agent sees nothing else.")
    if gl.contexts_made() > contexts:
        renderer = gl.renderer()
        is_slow = backend.device.type == "cuda" and "NVIDIA" not in renderer
        notes.append(f"Drawing with {renderer}" + f". {gl.NVIDIA_EGL_HINT}" * is_slow)
    if dataset:
        notes.append(f"Learning from {dataset}")
    episodes = EpisodeFolder(run.episodes, spaces)
    context = Context(
        spaces, backend, envs.count if envs else 0, config.steps, config.seed,
        config.env.action_repeat, episodes, dataset,
    )  # fmt: skip
    agent = build_agent(config, context)
    record = restore.apply(agent, config) if restore else None
    if resumed:
        changes = check_changes(run, resumed, config, agent_class)
        if resumed.env_step < config.steps:
            record = "\n  ".join([f"Resuming from step {resumed.env_step:,}", *changes])
        else:
            notes.append(
                f"This run is finished, at step {resumed.env_step:,}. "
                "Raise steps to go on, or choose another logdir to start again."
            )
        load_weights(agent, resumed)
        episodes.load_state_dict(resumed.training["episodes"])
    notes += [*agent.notes, *filter(None, [record]), f"Running on {backend}. Writing to {run.path}"]
    return Setup(config, agent, envs, evaluator, notes, record)


def load_weights(agent: Agent, checkpoint: Checkpoint) -> None:
    check_spaces(checkpoint.spaces, agent.context.spaces)
    try:
        agent.components.load_state_dict(checkpoint.weights)
    except RuntimeError as error:
        detail = str(error).splitlines()[1].strip()
        raise UserError(f"{checkpoint.path} does not fit these agent settings: {detail}") from None
    agent.freeze(checkpoint.frozen)


def check_spaces(trained_on: Spaces, found: Spaces) -> None:
    if trained_on != found:
        raise UserError(f"The agent was trained on {trained_on}, but this task has {found}.")


def _inherit(user: Flat) -> tuple[Flat, Restore | None]:
    """For a new run: the user's settings over those that its checkpoint and episodes bring."""
    chosen, restore = check(user), None
    if chosen.init.checkpoint is not None:
        restore = Restore(chosen.init)
        user = restore.task_settings(user) | user
    if chosen.data.episodes is not None:
        user = recording_settings(Path(chosen.data.episodes).expanduser()) | user
    return user, restore


def _open_simulators(
    config: Config, cleanup: ExitStack
) -> tuple[EnvBatch | None, Evaluator | None]:
    if config.env.name == NO_SIMULATOR:
        return None, None
    envs = None
    if config.collects:
        envs = cleanup.enter_context(closing(EnvBatch(config.env, config.seed)))
    evaluator = Evaluator(config.env, config.eval.episodes, config.seed)
    return envs, cleanup.enter_context(closing(evaluator))


def _open_dataset(
    config: Config, run: RunFolder, agent_class: type[Agent], evaluator: Evaluator | None
) -> Dataset | None:
    if config.data.episodes is None:
        return None
    if not agent_class.learns_from_files:
        raise UserError(
            f"agent={config.agent['name']} learns only from its own policy's steps, so it cannot "
            "use data.episodes. Choose an agent with replay."
        )
    folder = Path(config.data.episodes).expanduser()
    if run.episodes.resolve().is_relative_to(folder.resolve()):
        raise UserError(
            f"data.episodes={folder} would take in this run's own episodes. "
            "Choose a logdir outside it."
        )
    if evaluator is None:
        return Dataset(folder, config.env)
    return Dataset(folder, config.env, evaluator.spaces, evaluator.simulator.state_parts)
