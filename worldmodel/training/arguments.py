"""Nested arguments as their tensors, and a hashable outline of all the rest.

torch's own pytrees do this too, but take longer than a compiled action does.
"""

from collections.abc import Hashable, Iterator
from typing import Any

from torch import Size, Tensor


def take_apart(value: Any, tensors: list[Tensor]) -> Hashable:
    """Append the tensors to `tensors`. Equal outlines mean equal shapes, order and constants."""
    if isinstance(value, Tensor):
        tensors.append(value.contiguous())
        return value.shape
    if isinstance(value, dict):
        return dict, tuple(value), *[take_apart(item, tensors) for item in value.values()]
    if isinstance(value, (tuple, list)):
        return type(value), None, *[take_apart(item, tensors) for item in value]
    return value


def put_together(outline: Any, tensors: Iterator[Tensor]) -> Any:
    if type(outline) is Size:
        return next(tensors)
    if type(outline) is not tuple:
        return outline
    kind, keys, *parts = outline
    items = [put_together(part, tensors) for part in parts]
    if kind is dict:
        return dict(zip(keys, items, strict=True))
    return kind(items) if kind in (tuple, list) else kind(*items)
