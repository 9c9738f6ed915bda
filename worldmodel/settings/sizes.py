"""`agent.size`: one setting that widens every network."""

import math
import re
from typing import Any, Literal

Size = Literal["s", "m", "l", "xl"]
KEY = "agent.size"
_FACTORS = {"s": 1, "m": 2, "l": 5, "xl": 12}

_PART = r"agent\.(model\.)?"
_DENSE = re.compile(
    _PART
    + r"((sac\.)?layers|heads|(en|de)coder\.(state|image_hidden)|rssm\.(deterministic|hidden))"
)
# These grow with the root of the factor, as they cost time at every pixel or are a bottleneck.
_COUNTS = re.compile(_PART + r"(rssm\.stochastic|encoder\.keypoints|decoder\.blobs)")
_CONVOLUTIONS = re.compile(_PART + r"(en|de)coder\.image")
_RATES = ("agent.adam.learning_rate", "agent.sac.learning_rate")


def is_width(key: str) -> bool:
    return any(pattern.fullmatch(key) for pattern in (_DENSE, _COUNTS, _CONVOLUTIONS))


def follows_size(key: str) -> bool:
    return is_width(key) or key in _RATES


def sized(defaults: dict[str, Any], size: object) -> dict[str, Any]:
    """What `size` changes of these flat defaults. An unknown one is left for validation to name."""
    if (factor := _FACTORS.get(str(size), 1)) == 1:
        return {}
    root = math.sqrt(factor)

    def more(count: int) -> int:
        return 8 * math.ceil(count * root / 8)  # whole vector registers

    changes: dict[str, Any] = {}
    for key, value in defaults.items():
        if _DENSE.fullmatch(key):
            changes[key] = factor * value if isinstance(value, int) else [factor * w for w in value]
        elif _COUNTS.fullmatch(key):
            changes[key] = more(value)
        elif _CONVOLUTIONS.fullmatch(key):
            changes[key] = [[more(channels), *rest] for channels, *rest in value]
        elif key in _RATES:  # a wider layer starts with smaller weights, which need smaller steps
            changes[key] = float(f"{value / root:.2g}")
    return changes


def without_replaced_widths(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """Of two layers of the user's settings, the earlier one. A later size replaces its widths."""
    has_size = str(later.get(KEY)) in _FACTORS
    return {key: value for key, value in earlier.items() if not (has_size and is_width(key))}
