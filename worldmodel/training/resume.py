"""Which settings a run that is continued takes over, and which it may change."""

from typing import Any

from worldmodel.errors import UserError
from worldmodel.runs.checkpoints import Checkpoint, as_json
from worldmodel.runs.folder import RunFolder
from worldmodel.settings.parsing import (
    Flat,
    flatten,
    imported_keys,
    is_under,
    over_saved,
    read_settings,
    require_named,
)
from worldmodel.settings.schema import MACHINE_KEYS, Config, Origin
from worldmodel.settings.secrets import redact
from worldmodel.system.files import exists
from worldmodel.training.agent import agent_class
from worldmodel.training.architecture import needed_settings

Changes = dict[str, tuple[Any, Any]]  # the old and the new value

_FIXED = ("agent.name", "agent.size", "env", "seed", "preset", "init", "data.collect", "eval.env")
# A key that is new in one of these was set by the user, and not added by a later version.
_OPEN_GROUPS = ("env.kwargs", "env.keys", "eval.env")
# These have no bearing on what a run has learned.
_INCIDENTAL = [*MACHINE_KEYS, "env.workers", "compile", "cuda_graphs", "checkpoint", "log", "wandb"]
_INCIDENTAL += ["env.independent", "eval.every", "eval.episodes"]


def resumed_settings(run: RunFolder, checkpoint: Checkpoint, user: Flat) -> Flat:
    """The user's settings over the run's own, so that new defaults leave an old run as it was."""
    saved = read_settings(run.config) if exists(run.config) else checkpoint.settings
    require_named(saved, user, "agent", "env", "eval.env")
    settings = over_saved(saved, user)
    # At once: another agent would only complain of this one's settings.
    names = {key: settings[key] for key in ("agent.name", "env.name")}
    _refuse(run, _differences(checkpoint, names))
    return settings


def check_changes(run: RunFolder, checkpoint: Checkpoint, config: Config) -> Changes:
    """What differs from the checkpoint's settings. Refuses a change that cannot take effect."""
    old, new = checkpoint.settings, flatten(config.stored())
    # A setting that the checkpoint's version did not have is no change, but an argument is.
    keys = [key for key in old | new if key in old or is_under(key, _OPEN_GROUPS)]
    keys = [key for key in keys if not is_under(key, ["origin", "logdir", "format"])]
    changes = _differences(checkpoint, {key: new.get(key) for key in keys})
    if config.origin.data and old.get("origin.data") not in (None, config.origin.data):
        changes["origin.data"] = (old["origin.data"], config.origin.data)
    modules = imported_keys(old) + imported_keys(new)
    _refuse(run, {key: pair for key, pair in changes.items() if key in modules})
    saved = {
        key.removeprefix("agent."): old[key]
        for key in changes
        if key.startswith("agent.") and key in old
    }
    components = {name.partition(".")[0] for name in checkpoint.weights}
    needed = needed_settings(
        agent_class(config), config.agent.settings, saved, checkpoint.spaces, components
    )
    sizes = [f"agent.{key}" for key in needed]
    essential = {key: pair for key, pair in changes.items() if not is_under(key, _INCIDENTAL)}
    _refuse(run, {key: pair for key, pair in essential.items() if is_under(key, [*_FIXED, *sizes])})
    if checkpoint.env_step >= config.steps:  # so nothing will be trained with the new values
        if checkpoint.env_step < old["steps"] or config.steps >= old["steps"]:
            essential.pop("steps", None)
        _refuse(run, essential, "It is finished. Raise steps to go on with that change, or choose")
    return changes


def check_same_source(run: RunFolder, checkpoint: Checkpoint, weights: str | None) -> None:
    """For a finished run, whose result says nothing of the weights that its source has now."""
    if weights and (began_with := checkpoint.settings.get("origin.init")) not in (None, weights):
        _refuse(run, {"origin.init": (began_with, weights)})


def kept_settings(config: Config, fresh: Config) -> list[str]:
    """The run's own values, where the same command would give a new run others."""
    own, others = flatten(config.stored()), flatten(fresh.stored())
    unsaid = ["origin", "logdir", "env.state_parts"]
    return [
        f"{key}={value}"
        for key, value in own.items()
        if not is_under(key, unsaid) and not _is_same(value, others.get(key))
    ]


def resumed_origin(run: RunFolder, checkpoint: Checkpoint) -> Origin:
    values = checkpoint.config.get("origin") or {"changes": run.changes_in_format_1()}
    return Origin.model_validate(values)


def label(key: str) -> str:
    """For people: a fact that a run recorded is named after the setting that it is about."""
    names = {
        "origin.data": "the files in data.episodes",
        "origin.init": "the weights in init.checkpoint",
    }
    return names.get(key, key)


def _differences(checkpoint: Checkpoint, new: Flat) -> Changes:
    old = redact(checkpoint.settings)
    # Format 1 held settings as JSON.
    comparable = as_json(new) if checkpoint.format == 1 else new
    return {
        key: (old.get(key), new[key]) for key in new if not _is_same(old.get(key), comparable[key])
    }


def _is_same(one: Any, other: Any) -> bool:
    return one == other or repr(one) == repr(other)  # NaN does not equal itself


def _refuse(run: RunFolder, changes: Changes, choose: str = "Choose") -> None:
    if changes:
        listed = "; ".join(f"{label(key)}={old}, not {new}" for key, (old, new) in changes.items())
        raise UserError(
            f"{run.path} already holds a run with {listed}. {choose} another logdir; "
            f"init.checkpoint={run.path} starts a new run from this one's weights."
        )
