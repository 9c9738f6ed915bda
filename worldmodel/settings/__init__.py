"""The base of every group of settings, and the groups that agents share.

Nothing here imports torch, so a mistake is answered before that has loaded.
"""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

Fraction = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """Immutable and validated; an unknown key is an error."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _without_empty_headings(cls, values: Any) -> Any:
        """In YAML, a group whose lines are all commented out is null."""
        if not isinstance(values, dict):
            return values
        groups = [
            key for key, field in cls.model_fields.items() if isinstance(field.default, Settings)
        ]
        return {
            key: value for key, value in values.items() if value is not None or key not in groups
        }
