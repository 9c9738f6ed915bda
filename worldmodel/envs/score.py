"""An episode's result, with the numbers that its simulator reported in `info`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_SUCCESS_KEYS = ("is_success", "success")
_NUMBERS = (float, int, np.floating, np.integer, np.bool_)
_MAX_INFO_KEYS = 64


@dataclass
class Score:
    """Up to the episode's termination. `length` is in simulator steps."""

    total_reward: float = 0.0
    length: int = 0
    sums: dict[str, float] = field(default_factory=dict)
    latest: dict[str, float] = field(default_factory=dict)

    def add_info(self, info: Mapping[str, Any]) -> None:
        sums, latest = self.sums, self.latest
        for key, value in info.items():
            if key in _SUCCESS_KEYS:
                value = bool(np.any(value))
            if (
                isinstance(value, _NUMBERS)
                and math.isfinite(value)
                and (key in sums or len(sums) < _MAX_INFO_KEYS)
            ):
                latest[key] = number = float(value)
                sums[key] = sums.get(key, 0.0) + number

    @property
    def success(self) -> bool | None:
        """At the last step that reported it."""
        return next((bool(self.latest[key]) for key in _SUCCESS_KEYS if key in self.latest), None)

    @property
    def any_success(self) -> bool:
        return any(self.sums.get(key) for key in _SUCCESS_KEYS)

    @property
    def info(self) -> dict[str, float]:
        """Each number's sum over the episode, and its last value. A success counts once."""
        values = {}
        for key, total in self.sums.items():
            values[f"info/{key}"] = min(total, 1.0) if key in _SUCCESS_KEYS else total
            values[f"info/{key}/last"] = self.latest[key]
        return values
