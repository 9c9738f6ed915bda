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

from worldmodel.experiments.sweeps.grid import SweepSettings
from worldmodel.settings import Facts
from worldmodel.settings.layers import resolve, shipped_agents, shipped_rules
from worldmodel.settings.parsing import flatten
from worldmodel.settings.schema import Config

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/settings.md"
MARK = "<!-- `make docs` writes the rest, from the docstrings of the settings. -->\n"
# Each task stands for the kind that its pattern names.
TASKS = {
    "dmc:*": "dmc:walker-walk",
    "dmc:cartpole-*": "dmc:cartpole-swingup",
    "gridworld:*": "gridworld:static",
}
HEAD = "| Key | Default | Meaning |\n| --- | --- | --- |"


def page() -> str:
    owners: dict[str, list[str]] = {}
    for agent in shipped_agents():
        for row in rows(settings_class(agent)(), "agent."):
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
        if name in ("format", "origin", "settings", "source"):  # a run fills these in
            continue
        if isinstance(value, BaseModel):
            yield from rows(value, f"{prefix}{name}.")
        else:
            owner = next(kind for kind in type(settings).__mro__ if name in docstrings(kind))
            yield f"| `{prefix}{name}` | `{text_of(value)}` | {docstrings(owner)[name]} |"


@cache
def docstrings(settings: type) -> dict[str, str]:
    """The string under each of the class's own fields."""
    (definition,) = ast.parse(inspect.getsource(settings)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(following.value).split())
        if isinstance(following, ast.Expr)
        else ""
        for field, following in pairwise([*definition.body, None])
        if isinstance(field, ast.AnnAssign)
    }


def rules() -> Iterator[str]:
    for rule in shipped_rules("envs/*"):
        yield f"| {words(rule['when'])} | {words(flatten(rule['set']))} |"
    for agent in shipped_agents():
        defaults = settings_class(agent).defaults
        always = flatten(defaults(Facts("gym:", images=True, action_repeat=2)))
        on_state = flatten(defaults(Facts("gym:", images=False, action_repeat=2)))
        shared = {key: value for key, value in always.items() if on_state.get(key) == value}
        state = {"images": False}
        if flatten(defaults(Facts("gym:", False, action_repeat=2, board=True))) != on_state:
            state["board"] = False
        cases: list[tuple[dict, dict, dict]] = [
            ({}, shared, {}),
            ({"images": True}, always, shared),
            (state, on_state, shared),
            (
                state | {"env.action_repeat": 1},
                flatten(defaults(Facts("gym:", False))),
                on_state,
            ),
        ]
        for pattern, task in TASKS.items():
            broader = TASKS["dmc:*"] if pattern == "dmc:cartpole-*" else "gym:"
            values, base = (flatten(defaults(Facts(name, False))) for name in (task, broader))
            cases.append(({"env": pattern}, values, base))
        for when, values, base in cases:
            if changes := {key: value for key, value in values.items() if base.get(key) != value}:
                yield f"| {words({'agent': agent} | when)} | {words(changes)} |"


def settings_class(agent: str) -> Any:
    return type(resolve({"agent.name": agent}).agent.settings)


def words(settings: dict[str, Any]) -> str:
    return " ".join(f"`{key}={text_of(value)}`" for key, value in settings.items())


def text_of(value: Any) -> str:
    return json.dumps(value).replace('"', "")


if __name__ == "__main__":
    PAGE.write_text(page())
