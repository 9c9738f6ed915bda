"""Files, `key=value` words and keyword arguments, read into one flat {dotted key: value} form."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeGuard

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from worldmodel.config.schema import CONFIG_FORMAT
from worldmodel.errors import UserError, check_format

Flat = dict[str, Any]
Source = str | os.PathLike[str] | Mapping[str, Any]

MAX_FILE_BYTES = 2**20
_BASE_60 = re.compile(r"\d+(:\d\d?)+")
_SHORTHAND = {"agent": "agent.name", "env": "env.name"}
# Names that may look like numbers: logdir=007 must not become 7.
_TEXT_KEYS = {
    "logdir",
    "init.checkpoint",
    "data.episodes",
    "wandb.project",
    "wandb.entity",
    "wandb.group",
}


def parse(sources: Iterable[Source]) -> Flat:
    """Merge the user's settings. Files come first, so that words and mappings override them."""
    from_files: Flat = {}
    direct: Flat = {}
    for source in sources:
        if is_file_name(source):
            from_files |= read_settings(Path(source))
        else:
            direct |= flatten(source) if isinstance(source, Mapping) else _parse_word(str(source))
    return from_files | direct


def is_file_name(source: Source) -> TypeGuard[str | os.PathLike[str]]:
    if isinstance(source, str):
        return "=" not in source or os.path.isfile(source)  # noqa: PTH113
    return not isinstance(source, Mapping)


def read_yaml(path: Path) -> Any:
    """Read YAML in which 1e5 is a number, a duplicate key an error and ${...} plain text."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{path} is over 1 MiB, which is too large for a settings file.")
        if re.search(r"\d:\d", text := path.read_text(encoding="utf-8")):
            _refuse_base_60(text, path)
        return OmegaConf.to_container(OmegaConf.load(path))
    except FileNotFoundError:
        raise UserError(f"'{path}' is neither a settings file nor a key=value pair.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise UserError(f"Cannot read {path}: {error}") from None


def flatten(values: Mapping[str, Any], prefix: str = "") -> Flat:
    flat: Flat = {}
    for name, value in values.items():
        key = f"{prefix}{name}"
        if value is None and key in (*_SHORTHAND, "env.kwargs"):
            continue  # a heading whose lines are all commented out
        # An environment's own arguments are passed on whole.
        if isinstance(value, Mapping) and not key.startswith("env.kwargs."):
            entries = flatten(value, f"{key}.")
        else:
            entries = {_SHORTHAND.get(key, key): _plain(value)}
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
        *groups, name = key.split(".")
        node = nested
        for group in groups:
            node = node.setdefault(group, {})
            if not isinstance(node, dict):
                raise UserError(f"Cannot set '{key}': '{group}' is also set to {node!r}.")
        node[name] = value
    return nested


def read_settings(path: Path) -> Flat:
    values = read_yaml(path)
    if not isinstance(values, dict) or any("=" in str(key) for key in values):
        raise UserError(f"{path} must hold `key: value` lines.")
    if isinstance(values.get("format"), int):
        check_format(values["format"], CONFIG_FORMAT, path)
    # A run is where it lies now, which after a copy or a move is not where it was written.
    return flatten(values | ({"logdir": path.parent} if is_runs_config(path) else {}))


def is_runs_config(path: Path) -> bool:
    weights = path.parent.glob("checkpoints/*/weights.safetensors")
    return path.name == "config.yaml" and path.is_file() and any(weights)


def _plain(value: Any) -> Any:
    """What a Python caller may give, as YAML would have given it."""
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):  # from NumPy or torch
        return value.tolist()
    return str(value) if isinstance(value, Path) else value


def _refuse_base_60(text: str, source: object) -> None:
    for token in yaml.scan(text):
        if isinstance(token, yaml.ScalarToken) and token.plain and _BASE_60.fullmatch(token.value):
            raise UserError(
                f"YAML would read {token.value} in {source} as a number in base 60. "
                "Write a plain number, or put it in quotes."
            )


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
        _refuse_base_60(text, f"'{word}'")
        parsed: Any = OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))
    except (yaml.YAMLError, OmegaConfBaseException):
        raise UserError(f"Cannot read the value in '{word}'. Write lists as [a,b].") from None
    return flatten({key: parsed["value"]})
