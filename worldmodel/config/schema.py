"""The settings of a run. Each agent declares its own, under `agent.*`."""

import json
import re
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from worldmodel.errors import UserError, unknown
from worldmodel.settings import Settings

CONFIG_FORMAT = 1
NO_SIMULATOR = "none"  # as `env`
# These describe the machine that trains, not the run.
MACHINE_KEYS = ("device", "threads", "logdir")
S = TypeVar("S", bound=Settings)


class EnvSettings(Settings):
    name: str = "dmc:cartpole-swingup"
    obs: Literal["state", "pixels", "both"] | None = None
    hide: tuple[str, ...] = ()
    action_repeat: PositiveInt = 1
    time_limit: PositiveInt | None = None
    image_size: Annotated[int, Field(ge=8, le=1024)] = 64
    render: Literal["fast", "standard"] = "fast"
    camera: NonNegativeInt | str | None = None
    count: Annotated[int, Field(ge=1, le=4096)] = 1
    workers: NonNegativeInt | None = None
    steps_past_termination: NonNegativeInt = 0
    kwargs: dict[str, Any] = Field(default_factory=dict)

    @field_validator("kwargs")
    @classmethod
    def _can_be_saved(cls, kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            json.dumps(kwargs)
        except TypeError:
            raise ValueError("env.kwargs must be plain values, to be saved") from None
        return kwargs


class EvalSettings(Settings):
    every: PositiveInt = 10_000
    episodes: PositiveInt = 10


class CheckpointSettings(Settings):
    every: PositiveInt = 50_000
    minutes: PositiveFloat = 5
    keep: Annotated[int, Field(ge=2)] = 3


class InitSettings(Settings):
    checkpoint: str | None = None
    load: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    freeze: tuple[str, ...] = ()

    @field_validator("checkpoint")
    @classmethod
    def _one_spelling(cls, path: str | None) -> str | None:
        return path and str(PurePath(path))

    @field_validator("load", "freeze", mode="before")
    @classmethod
    def _without_brackets(cls, value: Any) -> Any:
        return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


class DataSettings(Settings):
    episodes: str | None = None
    collect: bool = True


class LogSettings(Settings):
    every: PositiveInt = 1_000


class WandbSettings(Settings):
    project: str | None = None
    entity: str | None = None
    group: str | None = None
    mode: Literal["online", "offline", "disabled"] | None = None


class Config(Settings):
    format: PositiveInt = CONFIG_FORMAT
    agent: dict[str, Any] = Field(default_factory=lambda: {"name": "planet_sac"})
    env: EnvSettings = EnvSettings()
    steps: PositiveInt = 100_000
    preset: Literal["debug", "cpu", "gpu", "paper"] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    logdir: str | None = None
    device: str = "auto"
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    compile: Literal["auto"] | bool = "auto"
    cuda_graphs: bool = True
    eval: EvalSettings = EvalSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    log: LogSettings = LogSettings()
    wandb: WandbSettings = WandbSettings()
    init: InitSettings = InitSettings()
    data: DataSettings = DataSettings()

    @model_validator(mode="after")
    def _has_what_it_needs(self) -> Self:
        if self.init.checkpoint is None and (self.init.load or self.init.freeze):
            raise ValueError("init.load and init.freeze need init.checkpoint=RUN_OR_CHECKPOINT")
        if self.data.episodes is None and not self.collects:
            raise ValueError("With no steps collected, a run needs data.episodes=FOLDER")
        return self

    @property
    def collects(self) -> bool:
        return self.data.collect and self.env.name != NO_SIMULATOR

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
            raise ValueError("use auto, cpu, cuda or cuda:N")
        return device


def validate(schema: type[S], values: dict[str, Any], prefix: str = "") -> S:
    """Build settings, or raise a `UserError` that names the first bad key."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
    key = prefix + ".".join(map(str, problem["loc"]))
    keys = _keys(schema, prefix)
    if problem["type"] == "extra_forbidden":
        value = problem["input"]
        while isinstance(value, dict) and value:  # name the key as the user typed it
            name, value = next(iter(value.items()))
            key += f".{name}"
        raise unknown("setting", key, keys)
    if problem["type"] == "model_type":
        members = [name for name in keys if name.startswith(f"{key}.")]
        raise UserError(f"'{key}' is a group of settings. Set one of: {', '.join(members)}.")
    reason = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:  # a rule across several settings
        raise UserError(f"{reason}.")
    key = next((name for name in keys if key.startswith(f"{name}.")), key)
    raise UserError(f"Invalid {key}={problem['input']!r}: {reason}.")


def _keys(schema: type[BaseModel], prefix: str) -> list[str]:
    keys = []
    for name, field in schema.model_fields.items():
        if isinstance(field.default, BaseModel):
            keys += _keys(type(field.default), f"{prefix}{name}.")
        else:
            keys.append(prefix + name)
    return keys
