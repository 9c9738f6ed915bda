"""A loss is a dict of named terms times a dict of weights."""

from collections.abc import Mapping
from functools import reduce

import torch
from torch import Tensor


def weighted_sum(terms: Mapping[str, Tensor], weights: Mapping[str, float]) -> Tensor:
    """A term that is not a scalar is averaged."""
    if terms.keys() != weights.keys():
        raise KeyError(f"The loss terms are {sorted(terms)}, but the weights {sorted(weights)}.")
    scaled = (term if weights[name] == 1 else weights[name] * term for name, term in terms.items())
    return reduce(torch.add, map(_scalar, scaled))


def as_metrics(group: str, terms: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Unweighted, as they are logged."""
    return {f"{group}/{name}": _scalar(term.detach()) for name, term in terms.items()}


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean where `mask` holds, with no data-dependent shape. Zero if it holds nowhere."""
    return (values * mask).sum() / mask.sum().clamp(min=1)


def _scalar(term: Tensor) -> Tensor:
    return term.mean() if term.dim() else term
