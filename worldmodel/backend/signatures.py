"""Nested arguments as their tensors, and a hashable signature of all the rest.

torch's own pytrees do this too, but take longer than a compiled action does.
"""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

from torch import Size, Tensor
from torch.utils._pytree import tree_map_only


def flatten_arguments(value: Any, tensors: list[Tensor]) -> Hashable:
    """Append the tensors to `tensors`. Equal signatures mean equal shapes, order and constants."""
    if isinstance(value, Tensor):
        tensors.append(value.contiguous())
        return value.shape
    if isinstance(value, dict):
        return dict, tuple(value), *[flatten_arguments(item, tensors) for item in value.values()]
    if isinstance(value, (tuple, list)):
        return type(value), None, *[flatten_arguments(item, tensors) for item in value]
    return value


def unflatten_arguments(signature: Any, tensors: Iterator[Tensor]) -> Any:
    if type(signature) is Size:
        return next(tensors)
    if type(signature) is not tuple:
        return signature
    kind, keys, *parts = signature
    items = [unflatten_arguments(part, tensors) for part in parts]
    if kind is dict:
        return dict(zip(keys, items, strict=True))
    return kind(items) if kind in (tuple, list) else kind(*items)


def map_tensors(function: Callable[[Tensor], Any], nest: Any) -> Any:
    return tree_map_only(Tensor, function, nest)
