"""From the user's settings to a run that is ready to step. Nothing here writes to its folder."""

from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from worldmodel.backend import make_backend
from worldmodel.data.dataset import Dataset, Task
from worldmodel.data.episode_folder import EpisodeFolder
from worldmodel.data.recordings import recording_settings
from worldmodel.data.steps import Spaces
from worldmodel.envs.batch import EnvBatch
from worldmodel.envs.copies import Copies, probe_copies
from worldmodel.errors import UserError
from worldmodel.runs.checkpoints import Checkpoint
from worldmodel.runs.folder import RunFolder
from worldmodel.runs.naming import identify_weights
from worldmodel.settings import MAX_SMALL_STATE
from worldmodel.settings.formats import FORMAT_1_VERSION
from worldmodel.settings.layers import check, resolve
from worldmodel.settings.parsing import Flat, imported_keys, is_under, over_saved
from worldmodel.settings.schema import NO_SIMULATOR, Config, Origin
from worldmodel.system import gl
from worldmodel.system.version import code_version
from worldmodel.training import resume
from worldmodel.training.agent import Agent, Context, agent_class, build_agent
from worldmodel.training.evaluation import Evaluator
from worldmodel.training.restore import Restore, check_frozen_statistics, load_weights


@dataclass(frozen=True)
class Setup:
    config: Config
    agent: Agent
    envs: EnvBatch | None
    evaluator: Evaluator | None
    notes: list[str]  # for the user, once the run is sure to start
    record: str | None  # what was restored or changed, which the run folder keeps


def set_up(given: Flat, run: RunFolder, resumed: Checkpoint | None, cleanup: ExitStack) -> Setup:
    user, restore = (
        (resume.resumed_settings(run, resumed, given), None) if resumed else _inherit(given)
    )
    # Once to report mistakes before a simulator has loaded, and again with what only it can tell.
    config = _configure(user, run, None)
    make_backend(config, training=False)  # picks the GPU that a simulator will render on
    if resumed:
        resume.check_changes(run, resumed, config)
    contexts = gl.contexts_made()
    envs, evaluator = _open_simulators(config, cleanup)
    if evaluator and not resumed:
        evaluator.check_task()
    dataset = _open_dataset(config, run, evaluator)
    source = evaluator or dataset
    assert source is not None, "the settings were checked to have a simulator or files"
    spaces = source.spaces
    config = _configure(user | {"env.state_parts": source.state_parts}, run, restore, spaces)
    backend = make_backend(config)

    notes = [f"{config.agent.name} on {config.env.name}: {spaces}"]
    notes += [f"  {note}" for note in (evaluator.notes if evaluator else ())]
    if gl.contexts_made() > contexts:
        renderer = gl.renderer()
        is_slow = backend.device.type == "cuda" and "NVIDIA" not in renderer
        notes.append(f"Drawing with {renderer}" + f". {gl.NVIDIA_EGL_HINT}" * is_slow)
    if dataset:
        notes.append(f"Learning from {dataset}")
    episodes = EpisodeFolder(run.episodes, spaces)
    context = Context(
        spaces, backend, envs.count if envs else 0, config.steps, config.seed,
        envs.min_steps_per_decision if envs else 1, episodes, dataset,
    )  # fmt: skip
    agent = build_agent(config, context)
    notes += agent.notes
    origin = Origin(
        versions=(code_version(),),
        data=dataset.identity if dataset else None,
        raw_actions=bool(dataset and dataset.has_raw_actions),
    )
    record = None
    if resumed:
        config, record = _resume(
            given, config.model_copy(update={"origin": origin}), run, resumed, agent, notes
        )
        episodes.load_state_dict(resumed.training["episodes"])
    else:
        if restore:
            if evaluator and restore.origin.raw_actions:
                from worldmodel.envs.gym_actions import check_units  # which loads Gymnasium

                check_units(evaluator.simulator.adapters()[1], restore.origin)
            record = restore.apply(agent, config)
            if evaluator and "state" in evaluator.example:
                check_frozen_statistics(agent, evaluator.example["state"])
            origin = origin.model_copy(update={"init": identify_weights(restore.source)})
        config = config.model_copy(update={"origin": origin})
    notes += [*filter(None, [record]), f"Running on {backend}. Writing to {run.path}"]
    return Setup(config, agent, envs, evaluator, notes, record)


def _configure(
    user: Flat, run: RunFolder, restore: Restore | None, spaces: Spaces | None = None
) -> Config:
    """Every setting, the agent's included."""
    user = {key: value for key, value in user.items() if not is_under(key, ["origin"])}
    images = spaces is not None and "image" in spaces.observations
    board = spaces is not None and spaces.discrete and spaces.state_size > MAX_SMALL_STATE
    config = resolve(user, images, board)
    if restore:
        user = restore.size(config) | user
        config = resolve(user, images, board)
        config = resolve(user | restore.architecture(config, user), images, board)
    if (
        spaces
        and not images
        and (unused := [k for k in imported_keys(user) if k.endswith(".type")])
    ):
        raise UserError(f"{unused[0]} is for images, and this run sees none. Set env.obs=pixels.")
    return config.model_copy(update={"logdir": str(run.path)})


def _resume(
    given: Flat, config: Config, run: RunFolder, resumed: Checkpoint, agent: Agent, notes: list[str]
) -> tuple[Config, str | None]:
    """Load the weights. Returns the settings with the run's past, and a record of what changed."""
    changes = resume.check_changes(run, resumed, config)
    load_weights(agent, resumed)
    with suppress(UserError):  # the command may make no sense without the run's own settings
        names = {key: resumed.settings[key] for key in ("agent.name", "env.name", "preset")}
        fresh = _configure(names | given, run, None, agent.context.spaces)
        if kept := resume.kept_settings(config, fresh):
            notes.append(f"Kept from {run.config}, though not given now: {' '.join(kept)}")
    if resumed.env_step >= config.steps:
        if "init.checkpoint" in given and "origin.init" not in given:
            resume.check_same_source(run, resumed, identify_weights(given["init.checkpoint"]))
        notes.append(
            f"This run is finished, at step {resumed.env_step:,}. "
            "Raise steps to go on, or choose another logdir to start again."
        )
        return config, None
    past = resume.resumed_origin(run, resumed)
    listed = [(key, str(old), str(new)) for key, (old, new) in changes.items()]
    origin = Origin(
        versions=tuple(dict.fromkeys([*(past.versions or [FORMAT_1_VERSION]), code_version()])),
        init=past.init,
        data=config.origin.data,
        raw_actions=config.origin.raw_actions,
        changes=(*past.changes, *listed),
    )
    lines = [f"Resuming from step {resumed.env_step:,}"]
    lines += [f"{resume.label(key)}: {old} -> {new}" for key, old, new in listed]
    return config.model_copy(update={"origin": origin}), "\n  ".join(lines)


def _inherit(user: Flat) -> tuple[Flat, Restore | None]:
    """For a new run: the user's settings over those that its checkpoint and episodes bring."""
    chosen, restore = check(user), None
    if chosen.init.checkpoint is not None:
        restore = Restore(chosen.init)
        user = over_saved(restore.task_settings(user), user)
    if chosen.data.episodes is not None:
        user = recording_settings(Path(chosen.data.episodes).expanduser()) | user
    return user, restore


def _open_simulators(
    config: Config, cleanup: ExitStack
) -> tuple[EnvBatch | None, Evaluator | None]:
    if config.env.name == NO_SIMULATOR:
        return None, None
    envs, copies = None, probe_copies(config.env)
    if config.collects:
        workers = getattr(config.agent.settings, "workers", None)
        several = config.env.count > 1 or workers not in (None, 1)
        if several and copies is Copies.SHARED:
            raise UserError(
                f"Copies of {config.env.name} disturb each other or cannot start, so only one can "
                "run. Set env.count=1"
                + " agent.workers=1" * (workers is not None)
                + ", or env.independent=true if that does no harm."
            )
        envs = cleanup.enter_context(closing(EnvBatch(config.env, config.seed)))
        if several:  # the user vouches for them, where a probe cannot
            copies = Copies.INDEPENDENT
    if config.eval.env and envs and copies is Copies.SHARED:
        raise UserError(
            f"eval.env needs a second instance of {config.env.name}, which cannot run. Use "
            "`worldmodel eval` afterwards."
        )
    if config.eval.env:
        copies = probe_copies(config.eval_env)
    borrows = envs and copies is not Copies.INDEPENDENT and not config.eval.env
    borrowed = envs.simulator if envs and borrows else None
    evaluator = Evaluator(config.eval_env, config.eval.episodes, config.seed, copies, borrowed)
    cleanup.enter_context(closing(evaluator))
    if envs and envs.spaces != evaluator.spaces:
        raise UserError(f"The task has {envs.spaces}, but with eval.env it has {evaluator.spaces}.")
    return envs, evaluator


def _open_dataset(config: Config, run: RunFolder, evaluator: Evaluator | None) -> Dataset | None:
    if config.data.episodes is None:
        return None
    if not agent_class(config).learns_from_files:
        raise UserError(
            f"agent={config.agent.name} learns only from its own policy's steps, so it cannot "
            "use data.episodes. Choose an agent with replay."
        )
    folder = Path(config.data.episodes).expanduser()
    if run.episodes.resolve().is_relative_to(folder.resolve()):
        raise UserError(
            f"data.episodes={folder} would take in this run's own episodes. "
            "Choose a logdir outside it."
        )
    from worldmodel.envs.datasets import open_dataset  # which loads Gymnasium

    if evaluator is None:
        return open_dataset(config, None)
    actions = evaluator.simulator.adapters()[1]
    return open_dataset(config, Task(evaluator.spaces, evaluator.state_parts, actions.from_native))
