"""Every setting: its schema, how users write it, and how defaults are layered.

Nothing here imports torch, so a mistake is answered before that has loaded.
"""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator


def _without_brackets(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


# The model predicts a state of more numbers than this too poorly for SAC to learn from that.
MAX_SMALL_STATE = 32

Fraction = Annotated[float, Field(ge=0, le=1)]
Names = Annotated[tuple[str, ...], BeforeValidator(_without_brackets)]


@dataclass(frozen=True)
class Facts:
    """What an agent's defaults may depend on."""

    env: str  # its name, such as dmc:walker-walk
    images: bool  # whether the agent sees any
    action_repeat: int = 1
    board: bool = False  # whether actions are discrete and the state is large, as in a grid game


class Settings(BaseModel):
    """Immutable and validated; an unknown key is an error.

    An agent's class may override the two methods, which give dotted or nested keys of the whole
    run. A value such as "1/5 of steps" is that share of the run's `steps`, and may go on with
    ", at most 1000".
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @classmethod
    def defaults(cls, facts: Facts) -> dict[str, Any]:
        """The defaults that depend on the task, or that lie outside `agent.*`."""
        return {}

    @classmethod
    def under_preset(cls, preset: str, facts: Facts) -> dict[str, Any]:
        """What a preset changes for this agent."""
        return {}

    @model_validator(mode="before")
    @classmethod
    def _over_each_groups_default(cls, values: Any) -> Any:
        """Setting one key of a group keeps the others, as the field's own default has them."""
        if not isinstance(values, dict):
            return values
        merged = dict(values)
        for key, field in cls.model_fields.items():
            # In YAML, a group whose lines are all commented out is null.
            if isinstance(field.default, Settings) and isinstance(
                given := values.get(key), dict | None
            ):
                merged[key] = _merge(field.default.model_dump(exclude_unset=True), given or {})
        return merged


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    groups = [
        key for key in base if isinstance(base[key], dict) and isinstance(changes.get(key), dict)
    ]
    return base | changes | {key: _merge(base[key], changes[key]) for key in groups}
