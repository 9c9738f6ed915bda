"""Checkpoints. `weights.safetensors` stands alone; the training state beside it is for resuming."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python
from safetensors import SafetensorError
from torch import Tensor

from worldmodel.data.steps import Spaces
from worldmodel.errors import UserError
from worldmodel.runs.folder import TRAINING, weights_files
from worldmodel.runs.tensor_files import (
    CHECKPOINT_FORMAT,
    read_state,
    read_tensors,
    write_state,
    write_tensors,
)
from worldmodel.settings.formats import upgrade
from worldmodel.settings.parsing import Flat, flatten
from worldmodel.settings.yaml_text import dump_yaml, load_yaml
from worldmodel.system.console import say
from worldmodel.system.files import atomic


class DamagedError(UserError):
    """A checkpoint that is not as it was written."""


@dataclass(frozen=True)
class Checkpoint:
    path: Path  # of the weights
    env_step: int
    config: dict[str, Any]
    spaces: Spaces
    weights: Mapping[str, Tensor]
    frozen: list[str] = field(default_factory=list)
    training: Any = None
    format: int = CHECKPOINT_FORMAT

    @property
    def settings(self) -> Flat:
        return upgrade(flatten(self.config), self.path)

    def observation_settings(self) -> Flat:
        """The settings that give another task's observations the form that this agent knows."""
        seen, saved = self.spaces.observations, self.settings
        with_images = "both" if "state" in seen else "pixels"
        obs = with_images if "image" in seen else saved["env.obs"]
        keys = ["env.image_size", "env.state_parts", *["env.scale_images"] * ("image" in seen)]
        return {"env.obs": obs} | {key: saved[key] for key in keys if key in saved}

    def save(self) -> None:
        described = {"config": self.config, "spaces": asdict(self.spaces), "frozen": self.frozen}
        metadata = {key: json.dumps(as_json(value)) for key, value in described.items()}
        metadata["settings"] = dump_yaml(self.config)
        with atomic(self.path.parent) as partial:
            partial.mkdir()
            write_tensors(
                partial / self.path.name, self.weights, metadata | {"env_step": str(self.env_step)}
            )
            write_state(partial / TRAINING, self.training)


def as_json(value: Any) -> Any:
    """As strict JSON holds it, which has no infinity, no tuples and only text keys."""
    return to_jsonable_python(value, inf_nan_mode="null")


def load_checkpoint(source: Path, training: bool = False) -> Checkpoint:
    """Open a weights file, a checkpoint folder, or the newest whole checkpoint of a run."""
    *newer, oldest = weights_files(source)
    for path in newer:
        try:
            return _read(path, training)
        except DamagedError as error:
            say(f"{error} Falling back to the checkpoint before it.")
    return _read(oldest, training)


def _read(path: Path, training: bool) -> Checkpoint:
    reading = path
    try:
        weights, metadata = read_tensors(path)
        config, spaces, frozen = (
            json.loads(metadata[key]) for key in ("config", "spaces", "frozen")
        )
        if "settings" in metadata:  # the same, but exact
            config = load_yaml(metadata["settings"])
        shapes = {key: tuple(shape) for key, shape in spaces.pop("observations").items()}
        step, version = int(metadata["env_step"]), int(metadata["format"])
        state = read_state(reading := path.with_name(TRAINING)) if training else None
        return Checkpoint(
            path, step, config, Spaces(shapes, **spaces), weights, frozen, state, version
        )
    except (SafetensorError, FileNotFoundError, KeyError, TypeError, ValueError) as error:
        message = f"{reading} is damaged, or is not a worldmodel checkpoint: {error}."
        raise DamagedError(message) from None
    except OSError as error:  # not the file's fault, so no reason to give it up
        raise UserError(f"Cannot read {reading}: {error}.") from None
