"""Which settings a run that is continued takes over, and which it may change."""

from worldmodel.config.layers import require_named
from worldmodel.config.parsing import Flat, flatten, is_under, read_settings
from worldmodel.config.schema import Config
from worldmodel.errors import UserError
from worldmodel.files import exists
from worldmodel.runs.checkpoints import Checkpoint
from worldmodel.runs.folder import RunFolder
from worldmodel.training.agent import Agent

_FIXED = ("agent.name", "env", "seed", "preset", "init", "data.collect")
_FREE = ("env.workers", "logdir", "format")


def resumed_settings(run: RunFolder, checkpoint: Checkpoint, user: Flat) -> Flat:
    """The user's settings over the run's own, so that new defaults leave an old run as it was."""
    saved = read_settings(run.config) if exists(run.config) else checkpoint.settings
    require_named(saved, user, "agent", "env")
    settings = saved | user
    # At once: another agent would only complain of this one's settings.
    _refuse(run, _differences(checkpoint.settings, settings, ["agent.name", "env.name"]))
    return settings


def check_changes(
    run: RunFolder, checkpoint: Checkpoint, config: Config, agent_class: type[Agent]
) -> list[str]:
    """List what differs from the checkpoint's settings, or refuse it."""
    old, new = checkpoint.settings, flatten(config.model_dump(mode="json"))
    # A setting that the checkpoint's version did not have is no change, but an argument is.
    keys = [key for key in old | new if key in old or is_under(key, ["env.kwargs"])]
    changes = _differences(old, new, keys)
    sizes = [f"agent.{key}" for keys in agent_class.architecture.values() for key in keys]
    fixed = [key for key in changes if is_under(key, [*_FIXED, *sizes]) and key not in _FREE]
    _refuse(run, {key: changes[key] for key in fixed})
    return [f"{key}: {a} -> {b}" for key, (a, b) in changes.items() if key != "logdir"]


def _differences(old: Flat, new: Flat, keys: list[str]) -> dict[str, tuple]:
    return {key: (old.get(key), new.get(key)) for key in keys if old.get(key) != new.get(key)}


def _refuse(run: RunFolder, changes: dict[str, tuple]) -> None:
    if changes:
        listed = "; ".join(f"{key}={old}, not {new}" for key, (old, new) in changes.items())
        raise UserError(
            f"{run.path} already holds a run with {listed}. Choose another logdir; "
            f"init.checkpoint={run.path} starts a new run from this one's weights."
        )
