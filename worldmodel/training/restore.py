"""`init.*`: starting a new run from some of a checkpoint's tensors, and freezing some of those."""

from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np
import torch

from worldmodel.data.steps import Spaces
from worldmodel.errors import UserError, unknown
from worldmodel.models.freezing import any_frozen
from worldmodel.models.scaling import RewardScale, Standardiser
from worldmodel.runs.artifacts import local_path
from worldmodel.runs.checkpoints import Checkpoint, load_checkpoint
from worldmodel.settings import sizes
from worldmodel.settings.parsing import Flat, flatten, imported_keys, is_under, require_named
from worldmodel.settings.schema import NO_SIMULATOR, Config, InitSettings, Origin
from worldmodel.training.agent import Agent, agent_class
from worldmodel.training.architecture import build_twin, needed_settings

_STATISTICS = "encoder.statistics"
_LOADED, _FROZEN = "loaded", "loaded, frozen"
Shapes = dict[str, torch.Size]


class Restore:
    def __init__(self, init: InitSettings) -> None:
        assert init.checkpoint is not None
        self._init, self.source = init, init.checkpoint
        self._checkpoint = load_checkpoint(local_path(init.checkpoint))
        self.origin = Origin.model_validate(self._checkpoint.config.get("origin", {}))
        self._patterns = list(init.load or ["*"])
        chosen = _select("init.load", self._patterns, self._checkpoint.weights)
        self._components = {_component(name) for name in chosen}
        self._has_new_encoder = False

    def task_settings(self, user: Flat) -> Flat:
        """The checkpoint's task if the user names none; else the way that it saw its task."""
        saved = self._checkpoint.settings
        if "env.name" not in user and "data.episodes" not in user:
            require_named(saved, user, "env")
            if saved["env.name"] == NO_SIMULATOR:
                raise UserError(f"{self._init.checkpoint} had no simulator. Add env=TASK.")
            own = ("env.count", "env.workers", "env.independent")
            return {k: v for k, v in saved.items() if is_under(k, ["env"]) and k not in own}
        settings = self._checkpoint.observation_settings()
        # The same body, as in walker-stand and walker-walk: its dynamics were learned at this rate.
        if saved["env.name"].rsplit("-", 1)[0] == str(user.get("env.name")).rsplit("-", 1)[0]:
            kept = (
                "env.action_repeat",
                "env.hide",
                "env.keys",
                "env.infer_keys",
                "env.action_mask",
            )
            settings |= {key: value for key, value in saved.items() if is_under(key, kept)}
        return settings

    def size(self, config: Config) -> Flat:
        """The checkpoint's `agent.size`, if both agents have one."""
        saved = self._checkpoint.settings.get(sizes.KEY)
        return {sizes.KEY: saved} if saved and hasattr(config.agent.settings, "size") else {}

    def architecture(self, config: Config, user: Flat) -> Flat:
        """The settings that the restored components were built with, where `config` differs."""
        stored, settings = self._checkpoint.settings, config.agent.settings
        # One agent's `model.encoder` is another's `encoder`.
        by_name = {
            key.removeprefix("agent.").removeprefix("model."): key
            for key in stored
            if is_under(key, ["agent"])
        }
        saved = {
            f"agent.{key}": stored[by_name[name]]
            for key in flatten(settings.model_dump(mode="json"))
            if (name := key.removeprefix("model.")) in by_name
        }
        encoder = [key for key in saved if ".encoder." in key]
        self._has_new_encoder = "encoder" not in self._components and any(
            key in user for key in encoder
        )
        if self._has_new_encoder:  # the layer that reads it starts afresh, if it must
            saved = {key: value for key, value in saved.items() if key not in encoder}
        for key in imported_keys(saved):  # only the user's own choice is ever imported
            named = {key: saved.pop(key)}
            if key.removesuffix(".type").rpartition(".")[2] in self._components:
                require_named(named, user, "agent")
        saved = {key.removeprefix("agent."): value for key, value in saved.items()}
        needed = needed_settings(
            agent_class(config), settings, saved, self._checkpoint.spaces, self._components
        )
        is_resized = user.get(sizes.KEY) != self.size(config).get(sizes.KEY)
        for key, component in needed.items():
            if is_resized and sizes.is_width(f"agent.{key}"):
                raise UserError(
                    f"The {component} in {self._init.checkpoint} has other widths than agent.size="
                    f"{user[sizes.KEY]}. Drop that setting, or leave {component} out of init.load."
                )
            if f"agent.{key}" in user:
                raise UserError(
                    f"The {component} in {self._init.checkpoint} needs agent.{key}={saved[key]}, "
                    f"not {user[f'agent.{key}']}. Drop that setting, or leave {component} out of "
                    "init.load."
                )
        return {f"agent.{key}": saved[key] for key in needed}

    def apply(self, agent: Agent, config: Config) -> str:
        """Load and freeze. Returns a table of what became of each tensor."""
        saved, own = self._checkpoint.weights, agent.components.state_dict()
        # Weights that read or predict observations mean nothing without their statistics.
        readers = {"encoder", "decoder"}
        if not any(name.startswith("encoder.") for name, _ in agent.components.named_parameters()):
            readers |= {"actor", "critic"}
        if self._components & readers:
            self._patterns.append(_STATISTICS)
            self._components.add("encoder")
        outcomes = self._outcomes(agent, config)
        loaded = [name for name in own if outcomes[name] == _LOADED]
        if not loaded:
            raise UserError(
                f"Nothing that init.load chose from {self._init.checkpoint} fits this task."
            )
        for option, patterns in (
            ("init.load", self._init.load or ()),
            ("init.freeze", self._init.freeze),
        ):
            _select(option, patterns, own)
        for pattern in self._init.freeze:
            if not any(_matches(name, [pattern]) for name in loaded):
                raise UserError(
                    f"init.freeze has '{pattern}', none of which is loaded, so it would stay "
                    "random. Add it to init.load, or take it out of init.freeze."
                )
        agent.components.load_state_dict({name: saved[name] for name in loaded}, strict=False)
        frozen = list(self._init.freeze)
        if readers & {_component(name) for name in loaded if _matches(name, frozen)}:
            frozen.append(_STATISTICS)
        agent.freeze([name for name in loaded if _matches(name, frozen)])
        for module in agent.components.modules():
            if isinstance(module, RewardScale):
                module.start_new_task()
        outcomes |= dict.fromkeys(agent.frozen, _FROZEN)
        source = f"From {self._checkpoint.path} ({self._checkpoint.settings['env.name']}):"
        lines = [source, *_table(outcomes)]
        if (repeat := self._checkpoint.settings["env.action_repeat"]) != config.env.action_repeat:
            lines.append(f"  Its env.action_repeat was {repeat}, not {config.env.action_repeat}.")
        return "\n".join(lines)

    def _outcomes(self, agent: Agent, config: Config) -> dict[str, str]:
        saved = {name: tensor.shape for name, tensor in self._checkpoint.weights.items()}
        old, new = self._checkpoint.spaces, agent.context.spaces
        own, on_old_task = _shapes(agent, new), _shapes(agent, old)
        shared = self._components & {_component(name) for name in own}
        refitted = {}
        for name in saved | on_old_task:
            wanted = _component(name) in shared and _matches(name, self._patterns)
            if not wanted or (was := saved.get(name)) == (now := on_old_task.get(name)):
                continue
            if self._has_new_encoder and was and now and (was[0] == now[0] or _STATISTICS in name):
                refitted[_layer(name)] = "afresh: the encoder changed"
            else:
                raise UserError(
                    f"{name} is {_shape(saved, name)} in {self._init.checkpoint} "
                    f"({self._checkpoint.settings['agent.name']}), but would be "
                    f"{_shape(on_old_task, name)} in {config.agent.name} on the same task. "
                    f"Leave {_component(name)} out of init.load, or use that checkpoint's agent."
                )
        changed = _changed_layers(agent, old, own, on_old_task) | refitted
        outcomes = {}
        for name in own:
            if not _matches(name, self._patterns):
                outcomes[name] = "afresh: not in init.load"
            elif _component(name) not in shared:
                outcomes[name] = "afresh: not in the checkpoint"
            else:
                outcomes[name] = changed.get(_layer(name), _LOADED)
        unused = [name for name in saved if name not in own and _matches(name, self._patterns)]
        return outcomes | dict.fromkeys(unused, "not used: this run has no such part")


def load_weights(agent: Agent, checkpoint: Checkpoint) -> None:
    """All of them, into an agent that is built as the checkpoint's was."""
    check_spaces(checkpoint.spaces, agent.context.spaces)
    try:
        agent.components.load_state_dict(checkpoint.weights)
    except RuntimeError as error:
        detail = str(error).splitlines()[1].strip()
        raise UserError(f"{checkpoint.path} does not fit these agent settings: {detail}") from None
    agent.freeze(checkpoint.frozen)


def check_frozen_statistics(agent: Agent, state: np.ndarray) -> None:
    """Frozen statistics cannot follow a state that has moved far from where they were taken."""
    for module in agent.components.modules():
        if (
            isinstance(module, Standardiser)
            and any_frozen(module.buffers())
            and module.mean.dim() == 1
        ):
            clamped = module.saturates(torch.from_numpy(state).to(module.mean.device))
            if module.count and clamped.float().mean() > 0.5:
                indices = clamped.nonzero()[:10, 0].tolist()
                raise UserError(
                    f"state{indices} lies far outside the frozen statistics, so the agent would "
                    "see a constant. Take what reads it out of init.freeze."
                )


def check_spaces(trained_on: Spaces, found: Spaces) -> None:
    if trained_on != found:
        raise UserError(f"The agent was trained on {trained_on}, but this task has {found}.")


def _changed_layers(agent: Agent, old: Spaces, own: Shapes, on_old_task: Shapes) -> dict[str, str]:
    """The layers that touch what the task changed, with the reason.

    A shape can stay the same by chance, as 4 choices and 2 Gaussians both take 4 outputs. So
    this also asks which layers would change if that part of the task were one larger.
    """
    new = agent.context.spaces
    others = [(on_old_task, "the observation")]
    if (state := new.observations.get("state")) and state != old.observations.get("state"):
        wider = new.observations | {"state": (state[0] + 1,)}
        others.append((_shapes(agent, replace(new, observations=wider)), "the observation"))
    if new.observations.keys() != old.observations.keys():  # their embeddings may be of one size
        both = old.observations | new.observations
        others.append((_shapes(agent, replace(new, observations=both)), "the observation"))
    if (new.action_size, new.discrete) != (old.action_size, old.discrete):
        others.append((_shapes(agent, replace(new, action_size=new.action_size + 1)), "the action"))
        same_view = replace(old, observations=new.observations)
        others.append((_shapes(agent, same_view), "the action"))
    return {
        _layer(name): f"afresh: {part} changed"
        for shapes, part in others
        for name in own
        if shapes.get(name) != own[name]
    }


def _shapes(agent: Agent, spaces: Spaces) -> Shapes:
    """Of the same agent on a task with these spaces."""
    twin = build_twin(type(agent), agent.settings, spaces)
    return {name: tensor.shape for name, tensor in twin.components.state_dict().items()}


def _select(option: str, patterns: Iterable[str], names: Iterable[str]) -> list[str]:
    for pattern in patterns:
        if not any(_matches(name, [pattern]) for name in names):
            nearest = unknown("part", pattern, {_component(name) for name in names})
            raise UserError(
                f"{option} has '{pattern}', which matches no tensor. {nearest} "
                "`worldmodel inspect` lists a checkpoint's tensors."
            )
    return [name for name in names if _matches(name, patterns)]


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, p) or fnmatchcase(name, f"{p}.*") for p in patterns)


def _table(outcomes: dict[str, str]) -> list[str]:
    """A row for each outcome in a component; all but the commonest one name their layers."""
    groups: dict[str, dict[str, list[str]]] = {}
    for name, outcome in outcomes.items():
        groups.setdefault(_component(name), {}).setdefault(outcome, []).append(name)
    lines = [f"  {'component':<14}{'tensors':>7}  outcome"]
    for component, rows in groups.items():
        commonest = max(rows, key=lambda outcome: (outcome.startswith(_LOADED), len(rows[outcome])))
        for outcome, names in rows.items():
            layers = (
                "" if outcome == commonest else f" ({', '.join(dict.fromkeys(map(_layer, names)))})"
            )
            lines.append(f"  {component:<14}{len(names):>7}  {outcome}{layers}")
    return lines


def _shape(shapes: Shapes, name: str) -> str:
    return str(list(shapes[name])) if name in shapes else "absent"


def _component(name: str) -> str:
    return name.partition(".")[0]


def _layer(name: str) -> str:
    return name.rpartition(".")[0]
