"""The settings of a run. Each agent declares its own, under `agent.*`."""

import re
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_serializer,
    model_validator,
)
from yaml import YAMLError

from worldmodel.errors import UserError, unknown
from worldmodel.settings import Names, Settings
from worldmodel.settings.secrets import redact
from worldmodel.settings.yaml_text import dump_yaml

CONFIG_FORMAT = 2
NO_SIMULATOR = "none"  # as `env`
# These describe the machine that trains, not the run.
MACHINE_KEYS = ("device", "threads", "logdir")


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | dict) else value or ()


class AgentChoice(Settings):
    """Users write, and files hold, the agent's own settings beside its name."""

    name: str = "planet_sac"
    """A shipped [agent](agents.md), or `module:Class` for your own"""
    settings: Any = None  # an instance of the agent's settings class, once resolved

    @model_serializer(mode="plain")
    def _side_by_side(self) -> dict[str, Any]:
        return {"name": self.name} | (
            self.settings.model_dump(mode="json") if self.settings else {}
        )


class EnvSettings(Settings):
    name: str = "dmc:cartpole-swingup"
    """Any [environment](environments.md), or `none`, which is the default with `data.episodes`"""
    source: Any = Field(default=None, exclude=True)  # an environment or a function, given in Python
    wrappers: Annotated[tuple[str | dict[str, Any], ...], BeforeValidator(_as_list)] = ()
    """Gymnasium [wrappers](environments.md#wrappers), innermost first"""
    obs: Literal["state", "pixels", "both"] | None = None
    """What the agent sees: `state`, `pixels` or `both`. Unset: the environment's own observation"""
    hide: Names = ()
    """Parts of a dm_control state to leave out, such as `[velocity]`"""
    keys: dict[str, Literal["image", "state", "categories", "ignore"]] = Field(default_factory=dict)
    """What [each observation](environments.md#observations-and-actions) is, by its key"""
    infer_keys: bool = True
    """Whether, unless `env.keys` says, text is ignored, boards are categories and depth an image"""
    action_mask: str | None = "action_mask"
    """The observation or `info` key of the [action mask](environments.md#action-masks)"""
    state_parts: Names = ()
    """The order in which a state's named parts are joined. Unset: the environment's own"""
    action_repeat: PositiveInt = 1
    """Simulator steps for which each action is held"""
    time_limit: PositiveInt | None = None
    """Simulator steps after which an episode times out. Unset: the task's own limit"""
    image_size: Annotated[int, Field(ge=8, le=1024)] = 64
    """The side of the square that images are resized to, from 8 to 1,024 pixels"""
    scale_images: bool = True
    """Whether an image's declared range is stretched to 0 to 255, and its values checked by it"""
    render: Literal["fast", "standard"] = "fast"
    """How MuJoCo draws: `fast` has no shadows or reflections, and `standard` is dm_control's own"""
    camera: NonNegativeInt | str | None = None
    """A MuJoCo camera's name or index"""
    count: Annotated[int, Field(ge=1, le=4096)] = 1
    """Copies of the environment that are stepped as one batch, up to 4,096"""
    independent: bool | None = None
    """Whether copies leave each other alone. Unset: [probed](environments.md#one-simulator)"""
    workers: NonNegativeInt | None = None
    """Extra processes that step the copies. Unset: as many as speed the run up"""
    steps_past_termination: NonNegativeInt = 0
    """Simulator steps to take after a termination"""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Arguments for `gymnasium.make`, or for the dm_control task"""

    @field_validator("kwargs", "wrappers")
    @classmethod
    def _can_be_saved(cls, arguments: Any) -> Any:
        try:
            dump_yaml(arguments)
        except YAMLError:
            raise ValueError("arguments must be plain values, to be saved") from None
        return arguments

    @field_validator("wrappers")
    @classmethod
    def _each_names_one_class(cls, wrappers: Any) -> Any:
        for wrapper in wrappers:
            entries = {wrapper: None} if isinstance(wrapper, str) else wrapper
            if [
                ":" in name and isinstance(given, dict | None) for name, given in entries.items()
            ] != [True]:
                raise ValueError("write each as module:Class, or as {module:Class: {arguments}}")
        return wrappers


class EvalSettings(Settings):
    every: PositiveInt = 10_000
    """Simulator steps between evaluations"""
    episodes: PositiveInt = 10
    """Episodes in an evaluation"""
    env: dict[str, Any] = Field(default_factory=dict)
    """Any `env.*` settings that [differ in evaluation](environments.md#changed-conditions)"""


class CheckpointSettings(Settings):
    every: PositiveInt = 50_000
    """Simulator steps between checkpoints"""
    minutes: PositiveFloat = 5
    """The longest time between checkpoints"""
    keep: Annotated[int, Field(ge=2)] = 3
    """How many of the latest checkpoints are kept, at least 2. The best is kept as well"""


class InitSettings(Settings):
    checkpoint: str | None = None
    """A run, a checkpoint or a W&B artifact to [start from](fine-tuning.md)"""
    load: Annotated[Names, Field(min_length=1)] | None = None
    """Components or patterns to load. Unset: all that both agents have"""
    freeze: Names = ()
    """Components or patterns to hold fixed, of those that were loaded"""

    @field_validator("checkpoint")
    @classmethod
    def _one_spelling(cls, path: str | None) -> str | None:
        return path and str(PurePath(path))


class DataSettings(Settings):
    episodes: str | None = None
    """[Data to learn from](data.md): a folder, an `.npz` or `.hdf5` file, or `minari:ID`"""
    collect: bool = True
    """Whether to collect steps from the simulator, beside those in `data.episodes`"""
    layout: Literal["auto", "steps", "transitions"] = "auto"
    """What the files have [a row](data.md#files) for: `steps` or `transitions`"""
    check: bool = True
    """Whether to refuse files from a run of another task, or with unknown end-of-episode flags"""


class LogSettings(Settings):
    every: PositiveInt = 1_000
    """Simulator steps between logged rows of losses and times"""


class WandbSettings(Settings):
    project: str | None = None
    """The project to log to. Setting it turns [W&B](sweeps.md#weights--biases) on"""
    entity: str | None = None
    """The W&B user or team that owns the project"""
    group: str | None = None
    """The group under which W&B shows the run"""
    name: str | None = None
    """The run's name in W&B. Unset: that of its folder"""
    tags: Names = ()
    """The run's tags in W&B"""
    artifacts: bool = False
    """Whether the best and the final weights are uploaded as an artifact"""
    mode: Literal["online", "offline", "disabled"] | None = None
    """`online`, `offline` or `disabled`. Unset: as W&B is configured"""


class Origin(Settings):
    """Facts that a run records about itself. Any that the user gives are replaced."""

    versions: tuple[str, ...] = ()  # of the code, in the order that they trained it
    init: str | None = None  # identifies the weights that `init.checkpoint` held
    data: str | None = None  # identifies the files that `data.episodes` held
    raw_actions: bool = False  # whether it learned from actions in an unknown task's own units
    changes: tuple[tuple[str, str, str], ...] = ()  # made on resuming: key, old and new value


class Config(Settings):
    format: PositiveInt = CONFIG_FORMAT
    agent: AgentChoice = AgentChoice()
    env: EnvSettings = EnvSettings()
    steps: PositiveInt = 100_000
    """Simulator steps to train for, each repeat of an action counted"""
    preset: Literal["debug", "cpu", "gpu", "paper"] | None = None
    """A [named set of changes](#presets): `debug`, `cpu`, `gpu` or `paper`"""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """On a CPU, a seed repeats a run exactly, given the same threads and kind of machine"""
    logdir: str | None = None
    """The run folder. A run in it is [resumed](resuming.md). Unset: a folder under `runs/`"""
    device: str = "auto"
    """Where to compute: `cpu`, `cuda` or `cuda:N`. `auto` takes a GPU if there is one"""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """torch's CPU threads. Unset: [chosen for the machine](architecture.md#the-tuned-path)"""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """Of updates: `fp32` or `bf16`. `auto` takes bf16 where the hardware is fast at it"""
    compile: Literal["auto"] | bool = "auto"
    """Whether updates are [compiled](architecture.md#compilation). `auto` does so for long runs"""
    cuda_graphs: bool = True
    """Whether, on a GPU, each update and decision is replayed as one CUDA graph"""
    eval: EvalSettings = EvalSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    log: LogSettings = LogSettings()
    wandb: WandbSettings = WandbSettings()
    init: InitSettings = InitSettings()
    data: DataSettings = DataSettings()
    origin: Origin = Origin()

    def stored(self) -> dict[str, Any]:
        """As files and W&B hold it: plain values, with no secrets."""
        values = self.model_dump(mode="json")
        # Exactly as given: JSON has no infinity, no tuples and only text keys.
        values["env"] |= {"kwargs": self.env.kwargs, "wrappers": list(self.env.wrappers)}
        values["eval"]["env"] = self.eval.env
        return redact(values)

    @model_validator(mode="after")
    def _has_what_it_needs(self) -> Self:
        if self.init.checkpoint is None and (self.init.load or self.init.freeze):
            raise ValueError("init.load and init.freeze need init.checkpoint=RUN_OR_CHECKPOINT")
        if self.data.episodes is None and not self.collects:
            raise ValueError("With no steps collected, a run needs data.episodes=FOLDER")
        if "source" in self.eval.env:
            raise ValueError("eval.env takes settings, and not an environment")
        self.eval_env  # noqa: B018  # which checks it
        return self

    @property
    def eval_env(self) -> EnvSettings:
        if not (changes := self.eval.env):
            return self.env
        merged = {
            key: getattr(self.env, key) | changes[key]
            for key in ("kwargs", "keys")
            if isinstance(changes.get(key), dict)
        }
        source = None if "name" in changes else self.env.source
        return validate(
            EnvSettings, vars(self.env) | {"source": source} | changes | merged, "eval.env."
        )

    @property
    def collects(self) -> bool:
        return self.data.collect and self.env.name != NO_SIMULATOR

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
            raise ValueError("use auto, cpu, cuda or cuda:N")
        return device


def validate[S: Settings](schema: type[S], values: dict[str, Any], prefix: str = "") -> S:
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
    raise UserError(f"Invalid {key}={redact({key: problem['input']})[key]!r}: {reason}.")


def _keys(schema: type[BaseModel], prefix: str) -> list[str]:
    keys = []
    for name, field in schema.model_fields.items():
        if isinstance(field.default, BaseModel):
            keys += _keys(type(field.default), f"{prefix}{name}.")
        else:
            keys.append(prefix + name)
    return keys
