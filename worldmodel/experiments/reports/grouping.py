"""Which runs are seeds of one experiment, and what sets the experiments apart."""

import json
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from worldmodel.errors import UserError, unknown
from worldmodel.experiments.reports.curves import RETURN, Curve
from worldmodel.settings import sizes
from worldmodel.settings.layers import apply_layers, resolve, shipped_agents
from worldmodel.settings.parsing import Flat, flatten, is_under
from worldmodel.settings.schema import EnvSettings

# These change what is observed or scored, so returns under two values are not comparable.
_RULES = ("env.time_limit", "env.kwargs", "env.wrappers", "eval.env")
_TASK = (*_RULES, "env.obs", "env.hide", "env.keys", "env.camera")
# These change how long a run takes, and its rounding, but not what it learns.
_SPEED = (
    "device",
    "threads",
    "compile",
    "cuda_graphs",
    "precision",
    "env.workers",
    "env.independent",
)
_INCIDENTAL = ["format", "seed", "logdir", "preset", "eval", "checkpoint", "log", "wandb"]
_INCIDENTAL += ["origin.versions", "env.state_parts", "env.scale_images", "data.check"]
_INCIDENTAL += ["env.infer_keys", "origin.raw_actions"]
# What a path held when a run read it. One path may have held several things in turn.
_CONTENTS = {"init.checkpoint": "origin.init", "data.episodes": "origin.data"}
_ENV_DEFAULTS = EnvSettings().model_dump(mode="json")


@dataclass(frozen=True)
class Group:
    """The seeds of one method on one task."""

    task: str
    method: str
    curves: list[Curve]

    @property
    def settings(self) -> Flat:
        return self.curves[0].settings

    @property
    def goal(self) -> int:
        return self.curves[0].goal

    @cached_property
    def scores(self) -> np.ndarray:
        """Of the runs that are finished."""
        return np.array([curve.score for curve in self.curves if curve.score is not None])

    @property
    def observation(self) -> str:
        is_dmc = self.settings["env.name"].startswith("dmc:")
        return self.settings.get("env.obs") or ("state" if is_dmc else "own observations")

    @property
    def scores_up_to_1000(self) -> bool:
        rules = (key for key in _task_changes(self.settings) if is_under(key, _RULES))
        is_suite = self.settings["env.name"].startswith("dmc:")
        return is_suite and self.curves[0].metric == RETURN and not any(rules)

    @property
    def suite_task(self) -> str | None:
        """Its name in the dm_control suite, if it is that task as published."""
        family, _, name = self.settings["env.name"].partition(":")
        changes = _task_changes(self.settings)
        changes.pop("env.obs", None)
        if name.startswith("quadruped") and changes.get("env.camera") == 2:  # the usual one
            del changes["env.camera"]
        return name if family == "dmc" and self.curves[0].metric == RETURN and not changes else None


def group_runs(curves: list[Curve], ignore: Sequence[str], notes: list[str]) -> list[Group]:
    keys = sorted({key for curve in curves for key in curve.settings})
    for name in ignore:
        if is_under(name, ["steps", "seed", "agent.name", "env.name"]):
            raise UserError(f"'{name}' cannot be ignored. To compare at one step, use --steps.")
        if not any(is_under(key, [name]) for key in keys):
            raise unknown("setting to ignore", name, keys)
    skipped = ["agent.name", "env.name", *_TASK, *_SPEED, *_INCIDENTAL, "steps", *ignore]
    skipped += [contents for path, contents in _CONTENTS.items() if is_under(path, ignore)]
    ignored = [key for key in keys if is_under(key, ignore)]
    keys = [key for key in keys if not is_under(key, skipped)]
    if ignore:
        notes.append(f"Runs are averaged even if they differ in: {', '.join(ignore)}.")

    def task_of(curve: Curve) -> str:
        changes = _task_changes(curve.settings).items()
        shown = (f"{key}={_text(value)}" for key, value in changes if not is_under(key, ignore))
        return " ".join([curve.settings["env.name"], *shown])

    groups = []
    for agent, runs in split(curves, lambda curve: curve.settings["agent.name"]).items():
        tasks = split(runs, task_of)
        telling = [
            key
            for key in [*keys, "steps"]
            if any(len(_values(members, key)) > 1 for members in tasks.values())
        ]
        for path, contents in _CONTENTS.items():
            by_path = split(runs, partial(_value, key=path)).values()
            if contents in telling and all(len(_values(own, contents)) == 1 for own in by_path):
                telling.remove(contents)
        settings = [key for key in keys if key not in _CONTENTS.values()]
        if by_task := [k for k in settings if k not in telling and len(_values(runs, k)) > 1]:
            notes.append(
                f"{agent} has different settings on different tasks: {', '.join(by_task)}."
            )
        for task, members in tasks.items():
            for method, seeds in split(members, _namer(agent, telling)).items():
                groups.append(Group(task, method, _one_per_seed(seeds, ignored, notes)))
    for group in groups:
        _note_caveats(group, notes)
    notes += _differences_between_agents(groups, keys)
    versions = Counter(" then ".join(curve.settings["origin.versions"]) for curve in curves)
    if len(versions) > 1 or " then " in min(versions):
        listed = "; ".join(f"{count} by {name}" for name, count in sorted(versions.items()))
        notes.append(f"The runs were made by different versions of the code: {listed}.")
    return sorted(groups, key=lambda group: (group.task, group.method))


def split[T, K: Hashable](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    parts: dict[K, list[T]] = {}
    for item in items:
        parts.setdefault(key(item), []).append(item)
    return parts


def _namer(agent: str, keys: list[str]) -> Callable[[Curve], str]:
    def name(curve: Curve) -> str:
        usual = _usual_for_repeat(curve) if "env.action_repeat" in keys else {}
        if sizes.KEY in keys:
            usual |= _usual_for_size(curve)
        shown = [key for key in keys if (key, curve.settings.get(key)) not in usual.items()]
        return " ".join([agent, *(f"{k.removeprefix('agent.')}={_value(curve, k)}" for k in shown)])

    return name


def _usual_for_repeat(curve: Curve) -> Flat:
    """The task's shipped repeat, and the discount that goes with the run's own.

    They differ by task, and naming them would split one method into several.
    """
    facts = {key: curve.settings.get(key) for key in ("agent.name", "env.name", "env.obs")}
    own = {"env.action_repeat": curve.settings.get("env.action_repeat", 1)}
    return {
        "env.action_repeat": apply_layers(facts, False).get("env.action_repeat", 1),
        "agent.sac.discount": apply_layers(facts | own, False).get("agent.sac.discount"),
    }


def _usual_for_size(curve: Curve) -> Flat:
    """The widths and rates that follow from the run's size, which names them all."""
    names = ("agent.name", "env.name", "preset", sizes.KEY)
    given = {key: value for key, value in curve.settings.items() if key in names}
    if given["agent.name"] not in shipped_agents():  # a report imports nothing
        return {}
    settings = flatten(resolve(given).stored())
    return {key: value for key, value in settings.items() if sizes.follows_size(key)}


def _differences_between_agents(groups: list[Group], keys: list[str]) -> list[str]:
    """In how they were started, and how they met the task."""
    tasks: dict[str, list[str]] = {}
    for task, own in split(groups, lambda group: group.task).items():
        agents = split((group.curves[0] for group in own), lambda c: c.settings["agent.name"])
        for key in (key for key in keys if not key.startswith("agent.")):
            values = {
                name: " or ".join(sorted(_values(runs, key))) for name, runs in agents.items()
            }
            if len(set(values.values())) > 1:
                listed = ", ".join(f"{value} for {name}" for name, value in sorted(values.items()))
                tasks.setdefault(f"{key} is {listed}", []).append(task)
    return [f"{text}, on {'; '.join(names)}." for text, names in tasks.items()]


def _task_changes(settings: Flat) -> Flat:
    defaults = {f"env.{key}": value for key, value in _ENV_DEFAULTS.items()}
    changes = {
        key: value
        for key, value in sorted(settings.items())
        if is_under(key, _TASK) and value != defaults.get(key, ...)
    }
    if settings["env.name"].startswith("dmc:") and changes.get("env.obs") == "state":
        del changes["env.obs"]  # which is what unset means there
    return changes


def _one_per_seed(curves: list[Curve], ignored: list[str], notes: list[str]) -> list[Curve]:
    """A repeat of a seed is no new sample, and would narrow the intervals."""
    kept = []
    seeds = split(curves, lambda c: (c.settings["seed"], *(_value(c, key) for key in ignored)))
    for _, repeats in sorted(seeds.items()):
        longest = max(repeats, key=lambda curve: curve.steps[-1])
        kept.append(longest)
        for curve in repeats:
            if curve is not longest:
                notes.append(f"{curve.name} is left out: it has the seed of {longest.name}.")
    return kept


def _note_caveats(group: Group, notes: list[str]) -> None:
    for curve in group.curves:
        if curve.score is None:
            reached = f"{curve.steps[-1]:,.0f} of {curve.goal:,}"
            notes.append(f"{curve.name} has reached step {reached}: it is drawn, but not scored.")
    if mixed := [key for key in (*_SPEED, "eval.episodes") if len(_values(group.curves, key)) > 1]:
        notes.append(
            f"The seeds of {group.method} on {group.task} differ in {', '.join(mixed)}, "
            "so their times are not alike."
        )


def _values(curves: Iterable[Curve], key: str) -> set[str]:
    return {_value(curve, key) for curve in curves}


def _value(curve: Curve, key: str) -> str:
    return _text(curve.goal if key == "steps" else curve.settings.get(key))


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":"), default=str)
