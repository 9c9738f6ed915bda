"""YAML as people write settings: 1e5 is a number, a date is text, a repeated key is an error."""

import re
from collections import Counter
from typing import Any

import yaml

MAX_DEPTH = 32
MAX_VALUES = 100_000  # with aliases written out
_TAG = "tag:yaml.org,2002:"
_EXPONENT = re.compile(r"[-+]?\d[\d_]*(\.[\d_]*)?[eE][-+]?\d+$")
_BASE_60 = re.compile(r"\d+(:\d\d?)+")


class _Loader(yaml.CSafeLoader):
    pass


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _construct_tuple(loader: _Loader, node: Any) -> tuple:
    return tuple(loader.construct_sequence(node, deep=True))


for _kind in (_Loader, _Dumper):  # the dumper then quotes text that looks like such a number
    _kind.add_implicit_resolver(f"{_TAG}float", _EXPONENT, list("-+0123456789"))
_Loader.add_constructor(f"{_TAG}timestamp", lambda _, node: node.value)
# An environment may insist on a tuple that a Python caller gave it.
_Loader.add_constructor(f"{_TAG}python/tuple", _construct_tuple)
_Dumper.add_representer(
    tuple, lambda dumper, items: dumper.represent_sequence(f"{_TAG}python/tuple", items)
)


def load_yaml(text: str) -> Any:
    """Raises a ValueError that names any fault."""
    try:
        _check_events(text)
        loader = _Loader(text)
        if (root := loader.get_single_node()) is None:
            return None
        _check_nodes(root)
        return loader.construct_document(root)
    except yaml.YAMLError as error:
        raise ValueError(
            " ".join(str(error).replace('in "<unicode string>",', "at").split())
        ) from None


def dump_yaml(values: Any) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False)


def as_typed(value: Any) -> str:
    """As it would be written on the command line."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {as_typed(item)}' for key, item in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(as_typed, value))}]"
    is_plain = isinstance(value, str) and re.fullmatch(r"[^\W\d][\w./:-]*", value)
    return (
        value
        if is_plain
        else yaml.dump([value], Dumper=_Dumper, default_flow_style=True, width=10**6).strip()[1:-1]
    )


def _check_events(text: str) -> None:
    """Before nodes are built, which recurses."""
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        _check_depth(depth)
        if (
            isinstance(event, yaml.ScalarEvent)
            and not event.style
            and _BASE_60.fullmatch(event.value)
        ):
            raise ValueError(
                f"YAML would read {event.value} as a number in base 60. "
                "Write a plain number, or put it in quotes"
            )


def _check_nodes(root: yaml.Node) -> None:
    level, depth, count = [root], 0, 0
    while level:
        _check_depth(depth := depth + 1)
        children: list[yaml.Node] = []
        for node in level:
            if isinstance(node, yaml.MappingNode):
                _check_keys(node)
                children += [part for pair in node.value for part in pair]
            elif isinstance(node, yaml.SequenceNode):
                children += node.value
            if count + len(children) > MAX_VALUES:
                raise ValueError(f"it holds over {MAX_VALUES:,} values")
        level, count = children, count + len(children)


def _check_keys(node: yaml.MappingNode) -> None:
    keys = Counter((key.tag, key.value) for key, _ in node.value if isinstance(key.value, str))
    for (tag, name), count in keys.items():
        if count > 1 and tag != f"{_TAG}merge":
            raise ValueError(f"it has the duplicate key '{name}'")


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
