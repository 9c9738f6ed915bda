"""Write the tables of docs/settings.md from the schema and the shipped layers: make docs"""

import ast
import inspect
import json
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from worldmodel.config.layers import check
from worldmodel.config.parsing import flatten, read_yaml
from worldmodel.config.schema import Config
from worldmodel.experiments.sweeps.grid import SweepSettings
from worldmodel.training.agent import agent_class_and_settings

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/settings.md"
MARK = "<!-- `make docs` writes the rest, from the docstrings of the settings. -->\n"
AGENTS = ("planet_sac", "planet_cem", "sac", "dqn", "reinforce", "a3c")
HEAD = "| Key | Default | Meaning |\n| --- | --- | --- |"


def page() -> str:
    owners: dict[str, list[str]] = {}
    for agent in AGENTS:
        for row in rows(agent_class_and_settings(check({"agent.name": agent}))[1], "agent."):
            owners.setdefault(row, []).append(f"`{agent}`")
    sections = {"The run": list(rows(Config(), ""))}
    for row, agents in owners.items():
        sections.setdefault(", ".join(agents), []).append(row)
    sections["Sweeps"] = list(rows(SweepSettings(), "sweep."))
    tables = ["\n".join([f"## {title}\n", HEAD, *lines]) for title, lines in sections.items()]
    changes = ["## What the layers change\n", "| When | Settings |\n| --- | --- |", *rules()]
    text = "\n\n".join([*tables, "\n".join(changes)])
    return f"{PAGE.read_text().partition(MARK)[0]}{MARK}\n{text}\n"


def rows(settings: BaseModel, prefix: str) -> Iterator[str]:
    for name, value in settings:
        if name in ("format", "origin"):  # a run writes these
            continue
        if isinstance(value, BaseModel):
            yield from rows(value, f"{prefix}{name}.")
        elif prefix + name == "agent":
            yield f"| `agent.name` | `{value['name']}` | Any [agent](agents.md), or your own |"
        else:
            owner = next(kind for kind in type(settings).__mro__ if name in docstrings(kind))
            yield f"| `{prefix}{name}` | `{text_of(value)}` | {docstrings(owner)[name]} |"


@cache
def docstrings(settings: type) -> dict[str, str]:
    """The string under each of the class's own fields."""
    (definition,) = ast.parse(inspect.getsource(settings)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): ast.literal_eval(following.value)
        if isinstance(following, ast.Expr)
        else ""
        for field, following in pairwise([*definition.body, None])
        if isinstance(field, ast.AnnAssign)
    }


def rules() -> Iterator[str]:
    layers = [({"agent": agent}, ROOT / f"configs/agents/{agent}.yaml") for agent in AGENTS]
    for always, path in [*layers, *(({}, p) for p in sorted(ROOT.glob("configs/envs/*.yaml")))]:
        for rule in read_yaml(path)["rules"]:
            yield f"| {words(always | rule.get('when', {}))} | {words(flatten(rule['set']))} |"


def words(settings: dict[str, Any]) -> str:
    return " ".join(f"`{key}={text_of(value)}`" for key, value in settings.items())


def text_of(value: Any) -> str:
    return json.dumps(value).replace('"', "")


if __name__ == "__main__":
    PAGE.write_text(page())
