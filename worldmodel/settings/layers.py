"""The one place where settings are resolved.

Later layers win: each field's default, the environment's rules, the agent's defaults, the preset,
the size, and what the user set. A rule's `set` applies when all of its `when` match the run.
"""

import os
import re
from fnmatch import fnmatchcase
from fractions import Fraction
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

from worldmodel.errors import UserError, unknown
from worldmodel.settings import Facts, Settings, sizes
from worldmodel.settings.parsing import Flat, flatten, is_under, nest, read_yaml
from worldmodel.settings.schema import NO_SIMULATOR, AgentChoice, Config, validate
from worldmodel.settings.secrets import require_secrets
from worldmodel.system.user_modules import import_class

_CONFIGS = Path(str(resources.files("worldmodel.configs")))
_OF_STEPS = re.compile(r"(?P<share>.+) of steps(, at most (?P<most>\d+))?")


def check(user: Flat) -> Config:
    """The user's settings over the plain defaults, less the agent's own. It imports nothing."""
    defaults = {"env.name": NO_SIMULATOR} if user.get("data.episodes") is not None else {}
    config = validate(Config, nest(defaults | _split(user)[0]))
    agent_class_path(config.agent.name)
    return config


def resolve(user: Flat, images: bool = False, board: bool = False) -> Config:
    """Every setting, the agent's included. `images` and `board` are as in `Facts`."""
    schema = _settings_class(check(user).agent.name)
    run, own = _split(apply_layers(user, images, schema, board))
    require_secrets({"agent": own})
    config = validate(Config, nest(run))
    agent = AgentChoice(name=config.agent.name, settings=validate(schema, nest(own), "agent."))
    return config.model_copy(update={"agent": agent})


def apply_layers(
    user: Flat, images: bool, schema: type[Settings] | None = None, board: bool = False
) -> Flat:
    """Unchecked. Without `schema`, an agent of the user's is not imported, and adds no layer."""
    chosen = check(user)
    agent, preset = chosen.agent.name, chosen.preset or "cpu"
    schema = schema or (Settings if ":" in agent else _settings_class(agent))
    flat: Flat = {"agent.name": agent, "env.name": chosen.env.name}
    flat |= _matching_rules("envs/*", chosen)
    repeat = chosen.env.action_repeat
    if "env.action_repeat" not in user:
        repeat = flat.get("env.action_repeat", repeat)
    facts = Facts(chosen.env.name, images, repeat, board)
    flat |= flatten(schema.defaults(facts))
    flat |= _matching_rules(f"presets/{preset}", chosen) | flatten(
        schema.under_preset(preset, facts)
    )
    if sizes.KEY in user:
        plain = flatten(schema.model_construct().model_dump(), "agent.")
        flat |= sizes.sized(plain | flat, user[sizes.KEY])
    steps = chosen.steps if "steps" in user else flat.get("steps", chosen.steps)
    return {key: _in_steps(value, steps) for key, value in flat.items()} | user | {"preset": preset}


def check_agent(user: Flat) -> None:
    """Refuse a shipped agent's settings if no task would make them right."""
    if ":" in check(user).agent.name:
        return
    errors = []
    for images in (False, True):
        try:
            resolve(user, images)
            return
        except UserError as error:
            errors.append(error)
    if len(set(map(str, errors))) == 1:  # or else only the run can tell which is the mistake
        raise errors[0]


def agent_class_path(name: str) -> str:
    """`module:Class` for a shipped agent's name, or for the user's own."""
    if ":" in name:
        return name
    if name not in shipped_agents():
        raise unknown("agent", name, shipped_agents())
    return shipped_agents()[name]["class"]


@cache
def shipped_agents() -> dict[str, dict[str, str]]:
    return read_yaml(_CONFIGS / "agents.yaml")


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


def _settings_class(agent: str) -> type[Settings]:
    if agent in shipped_agents():  # apart from the agent's own class, which needs torch
        return import_class(shipped_agents()[agent]["settings"], "agent")
    if (schema := getattr(import_class(agent, "agent"), "settings_class", None)) is None:
        raise UserError(f"agent={agent} is not a subclass of worldmodel.training.agent.Agent.")
    return schema


def _split(flat: Flat) -> tuple[Flat, Flat]:
    """The run's settings, and the agent's own without their prefix."""
    own = [key for key in flat if is_under(key, ["agent"]) and key != "agent.name"]
    run = {key: value for key, value in flat.items() if key not in own}
    return run, {key.removeprefix("agent."): flat[key] for key in own}


def _matching_rules(files: str, chosen: Config) -> Flat:
    facts = {"env": chosen.env.name, "obs": chosen.env.obs}
    flat: Flat = {}
    for rule in shipped_rules(files):
        if all(_matches(facts[fact], wanted) for fact, wanted in rule.get("when", {}).items()):
            flat |= flatten(rule["set"])
    return flat


@cache
def shipped_rules(files: str) -> list[dict[str, Any]]:
    paths = sorted(_CONFIGS.glob(f"{files}.yaml"))
    return [rule for path in paths for rule in read_yaml(path)["rules"]]


def _matches(fact: object, wanted: object) -> bool:
    patterns = wanted if isinstance(wanted, list) else [wanted]
    return any(fnmatchcase(str(fact), str(pattern)) for pattern in patterns)


def _in_steps(value: Any, steps: int) -> Any:
    if isinstance(value, str) and (match := _OF_STEPS.fullmatch(value)):
        count = max(1, round(Fraction(match["share"]) * steps))
        return min(count, int(match["most"] or count))
    return value
