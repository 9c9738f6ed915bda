"""Layering: defaults, agent, environment, preset, then whatever the user set.

A shipped layer is a list of rules. A rule's `set` applies when all of its `when` match the run.
A value such as `1/5 of steps` is that share of the run's `steps`.
"""

import os
from fnmatch import fnmatchcase
from fractions import Fraction
from functools import cache
from importlib import resources
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from worldmodel.config.parsing import Flat, flatten, nest, read_yaml
from worldmodel.config.schema import NO_SIMULATOR, Config, validate
from worldmodel.errors import UserError, unknown

_OF_STEPS = " of steps"
_CONFIGS = Path(str(resources.files("worldmodel.configs")))


def check(user: Flat) -> Config:
    """The user's settings over the plain defaults: enough to find most mistakes early."""
    defaults = {"agent.name": Config().agent["name"]}
    if user.get("data.episodes") is not None:
        defaults["env.name"] = NO_SIMULATOR
    config = validate(Config, nest(defaults | user))
    agent_class_path(config.agent["name"])
    return config


def resolve(user: Flat, images: bool = False) -> Config:
    """Apply every layer. `images` is whether the agent sees any."""
    chosen = check(user)
    agent, preset = chosen.agent["name"], chosen.preset or "cpu"
    facts: Flat = {"agent": agent, "env": chosen.env.name, "obs": chosen.env.obs}
    facts["images"] = images
    rules = [] if ":" in agent else [*_shipped("agents")[agent]["rules"]]
    for layer in _shipped("envs").values():
        rules += layer["rules"]
    rules += _shipped("presets")[preset]["rules"]

    flat: Flat = {"agent.name": agent, "env.name": chosen.env.name}
    for rule in rules:
        if all(_matches(facts[fact], wanted) for fact, wanted in rule.get("when", {}).items()):
            flat |= flatten(rule["set"])
    steps = chosen.steps if "steps" in user else flat.get("steps", chosen.steps)
    flat = {key: _in_steps(value, steps) for key, value in flat.items()}
    return validate(Config, nest(flat | user | {"preset": preset}))


def check_agent(user: Flat) -> None:
    """Refuse a shipped agent's settings if no task would make them right."""
    config = check(user)
    if (shipped := _shipped("agents").get(config.agent["name"])) is None:
        return
    schema, errors = resolve_name(shipped["settings"]), []
    for images in (False, True):
        values = dict(resolve(user, images).agent)
        del values["name"]
        try:
            validate(schema, values, "agent.")
            return
        except UserError as error:
            errors.append(error)
    if len(set(map(str, errors))) == 1:  # or else only the run can tell which is the mistake
        raise errors[0]


def agent_class_path(name: Any) -> str:
    """`module:Class` for a shipped agent's name, or for the user's own."""
    if isinstance(name, str) and ":" in name:
        return name
    agents = _shipped("agents")
    if str(name) not in agents:
        raise unknown("agent", str(name), agents)
    return agents[name]["class"]


def shipped_sweep(name: str | os.PathLike[str]) -> Path:
    """A bare name that is no file here stands for one in configs/sweeps."""
    path = Path(name)
    if path.is_file() or path.suffix or len(path.parts) != 1:
        return path
    files = {file.stem: file for file in (_CONFIGS / "sweeps").glob("*.yaml")}
    del files["wandb"]  # which is in W&B's format
    if path.name not in files:
        raise unknown("sweep", path.name, files)
    return files[path.name]


def _in_steps(value: Any, steps: int) -> Any:
    if isinstance(value, str) and value.endswith(_OF_STEPS):
        return max(1, round(Fraction(value.removesuffix(_OF_STEPS)) * steps))
    return value


def _matches(fact: object, wanted: object) -> bool:
    patterns = wanted if isinstance(wanted, list) else [wanted]
    return any(fnmatchcase(str(fact), str(pattern)) for pattern in patterns)


@cache
def _shipped(kind: str) -> dict[str, Any]:
    return {path.stem: read_yaml(path) for path in sorted((_CONFIGS / kind).glob("*.yaml"))}
