"""Files, `key=value` words and keyword arguments, read into one flat {dotted key: value} form."""

import os
import re
import shlex
import sys
from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeGuard

from worldmodel.errors import UserError
from worldmodel.settings.formats import upgrade
from worldmodel.settings.sizes import without_replaced_widths
from worldmodel.settings.yaml_text import as_typed, load_yaml

Flat = dict[str, Any]
Source = str | os.PathLike[str] | Mapping[str, Any]

MAX_FILE_BYTES = 2**20
_NAMES_A_MODULE = re.compile(
    r"agent\.name|(eval\.)?env\.(name|wrappers)|agent\.(.+\.)?((en|de)coder\.type|losses)"
)
_SHORTHAND = {"agent": "agent.name", "env": "env.name", "eval.env": "eval.env.name"}
# An environment's own arguments are passed on whole.
_ARGUMENTS = re.compile(r"(eval\.)?env\.(kwargs\..+|wrappers)")
# Names that may look like numbers: logdir=007 must not become 7.
_TEXT_KEYS = {
    "logdir",
    "init.checkpoint",
    "data.episodes",
    "wandb.project",
    "wandb.entity",
    "wandb.group",
    "wandb.name",
}


def parse(sources: Iterable[Source], named: Iterable[str] = ()) -> Flat:
    """Merge the user's settings. Files come first, so that words and mappings override them.

    `named` lists further keys that the user has set, elsewhere.
    """
    from_files: Flat = {}
    direct: Flat = {}
    own = set(named)
    for source in sources:
        if is_file_name(source):
            values = read_settings(path := Path(source))
            from_files = without_replaced_widths(from_files, values) | values
            if "format" in values or is_runs_config(path):  # a run wrote it, and not the user
                if foreign := [key for key in values if is_under(key, ["sweep", "grid"])]:
                    raise UserError(f"{path} is a run's file, which cannot set {foreign[0]}.")
                own -= values.keys() - set(named)
            else:
                own |= values.keys()
        else:
            direct |= flatten(source) if isinstance(source, Mapping) else _parse_word(str(source))
    require_named(from_files, {*own, *direct}, "agent", "env", "eval.env")
    return over_saved(without_replaced_widths(from_files, direct), direct)


def over_saved(saved: Flat, user: Flat) -> Flat:
    """The user's settings win. A wrapper that they only name keeps the arguments that it had."""
    merged = saved | user
    for key in ("env.wrappers", "eval.env.wrappers"):
        if isinstance(own := user.get(key), str | list) and isinstance(saved.get(key), list):
            earlier = {name: each for each in saved[key] if isinstance(each, dict) for name in each}
            listed = [own] if isinstance(own, str) else own
            merged[key] = [
                earlier.get(each, each) if isinstance(each, str) else each for each in listed
            ]
    return merged


def require_named(settings: Flat, user: Container[str], *groups: str) -> None:
    """A saved run may come from anyone, so what it names is imported only on the user's word."""
    keys = [key for key in imported_keys(settings) if is_under(key, groups) and key not in user]
    if words := [f"{key.removesuffix('.name')}={as_typed(settings[key])}" for key in keys]:
        raise UserError(f"This run imports its own code. If you trust it, add {shlex.join(words)}")


def imported_keys(settings: Flat) -> list[str]:
    """Those whose values name a module."""
    return [
        key
        for key, value in settings.items()
        if _NAMES_A_MODULE.fullmatch(key) and str(value).count(":") > key.endswith("env.name")
    ]


def is_file_name(source: Source) -> TypeGuard[str | os.PathLike[str]]:
    if isinstance(source, str):
        return "=" not in source or os.path.isfile(source)  # noqa: PTH113
    return not isinstance(source, Mapping)


def read_yaml(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{path} is over 1 MiB, which is too large for a settings file.")
        return load_yaml(path.read_text(encoding="utf-8"))
    except FileNotFoundError:
        raise UserError(f"'{path}' is neither a settings file nor a key=value pair.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}.") from None


def flatten(values: Mapping[str, Any], prefix: str = "") -> Flat:
    flat: Flat = {}
    for name, value in values.items():
        key = f"{prefix}{name}"
        if value is None and key in (*_SHORTHAND, "env.kwargs", "env.keys"):
            continue  # a heading whose lines are all commented out
        is_argument = bool(_ARGUMENTS.fullmatch(key))
        if isinstance(value, Mapping) and not is_argument:
            entries = flatten(value, f"{key}.")
        elif key in ("env", "env.name") and (
            callable(value) or hasattr(value, "observation_space")
        ):
            entries = {"env.name": f"python:{_name_of(value)}", "env.source": value}
        else:
            entries = {_SHORTHAND.get(key, key): _plain(value, is_argument)}
        if repeated := entries.keys() & flat.keys():
            raise UserError(f"'{min(repeated)}' is set twice. Keep one.")
        flat |= entries
    return flat


def is_under(key: str, groups: Iterable[str]) -> bool:
    return any(key == group or key.startswith(f"{group}.") for group in groups)


def nest(flat: Flat) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        if value is None and any(other.startswith(f"{key}.") for other in flat):
            continue  # an empty heading leaves its group as it was
        # The name of an observation may hold dots, and lie under another that is also set.
        head = re.match(r"(eval\.)?env\.keys\.", key)
        *groups, name = key.split(".", head[0].count(".") if head else -1)
        node = nested
        for group in groups:
            node = node.setdefault(group, {})
            if not isinstance(node, dict):
                raise UserError(f"Cannot set '{key}': '{group}' is also set to {node!r}.")
        node[name] = value
    return nested


def read_settings(path: Path) -> Flat:
    values = read_yaml(path) or {}
    if not isinstance(values, dict) or any("=" in str(key) for key in values):
        raise UserError(f"{path} must hold `key: value` lines.")
    # A run is where it lies now, which after a copy or a move is not where it was written.
    moved = {"logdir": path.parent} if is_runs_config(path) else {}
    return upgrade(flatten(values | moved), path)


def is_runs_config(path: Path) -> bool:
    weights = path.parent.glob("checkpoints/*/weights.safetensors")
    return path.name == "config.yaml" and path.is_file() and any(weights)


def _name_of(source: Any) -> str:
    """`module:name` for a function that another process can import, and otherwise just a label."""
    module, name = getattr(source, "__module__", "__main__"), getattr(source, "__qualname__", "")
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is source:
        return f"{module}:{name}"
    owner = source if name else type(getattr(source, "unwrapped", source))
    return owner.__name__.strip("<>")


def _plain(value: Any, keep_tuples: bool) -> Any:
    """What a Python caller may give, as YAML would have given it."""
    if isinstance(value, Mapping):
        return {_plain(key, True): _plain(item, keep_tuples) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        kind = tuple if keep_tuples and isinstance(value, tuple) else list
        return kind(_plain(item, keep_tuples) for item in value)
    if hasattr(value, "tolist"):  # from NumPy or torch
        return value.tolist()
    return str(value) if isinstance(value, Path) else value


def _parse_word(word: str) -> Flat:
    key, text = word.removeprefix("--").split("=", 1)
    if text in ("None", "null"):  # W&B sweeps write None
        return flatten({key: None})
    if key in _TEXT_KEYS:
        return {key: text}
    if key in ("init.load", "init.freeze"):  # YAML would take the * of a pattern for an alias
        inner = text[1:-1] if text.startswith("[") and text.endswith("]") else text
        return {key: [part.strip(" '\"") for part in inner.split(",") if part.strip()]}
    try:
        return flatten({key: load_yaml(text)})
    except ValueError as error:
        raise UserError(f"Cannot read the value of {key}: {error}. Write lists as [a,b].") from None
