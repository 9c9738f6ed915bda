"""Checkpoints. `weights.safetensors` stands alone; the training state beside it is for resuming."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from torch import Tensor

from worldmodel.config.parsing import Flat, flatten
from worldmodel.console import say
from worldmodel.data.steps import Spaces
from worldmodel.errors import UserError
from worldmodel.files import atomic, exists
from worldmodel.runs.folder import RunFolder
from worldmodel.runs.tensor_files import (
    CHECKPOINT_FORMAT,
    read_state,
    read_tensors,
    write_state,
    write_tensors,
)

WEIGHTS, TRAINING = "weights.safetensors", "training.safetensors"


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
        return flatten(self.config)

    def way_of_seeing(self) -> Flat:
        """The settings that give another task's observations the form that this agent knows."""
        seen, saved = self.spaces.observations, self.settings
        with_images = "both" if "state" in seen else "pixels"
        obs = with_images if "image" in seen else saved["env.obs"]
        return {"env.obs": obs, "env.image_size": saved["env.image_size"]}

    def save(self) -> None:
        described = {"config": self.config, "spaces": asdict(self.spaces), "frozen": self.frozen}
        metadata = {key: json.dumps(value) for key, value in described.items()}
        with atomic(self.path.parent) as partial:
            partial.mkdir()
            write_tensors(
                partial / WEIGHTS, self.weights, metadata | {"env_step": str(self.env_step)}
            )
            write_state(partial / TRAINING, self.training)


def load_checkpoint(source: Path, training: bool = False) -> Checkpoint:
    """Open a weights file, a checkpoint folder, or the newest whole checkpoint of a run."""
    *newer, oldest = _candidates(source)
    for path in newer:
        try:
            return _read(path, training)
        except DamagedError as error:
            say(f"{error} Falling back to the checkpoint before it.")
    return _read(oldest, training)


def _candidates(source: Path) -> list[Path]:
    if not exists(source):
        raise UserError(f"{source} does not exist. Name a run folder or a checkpoint.")
    if source.is_file():
        return [source]
    if exists(source / WEIGHTS):
        return [source / WEIGHTS]
    run = RunFolder(source)
    if steps := run.saved_steps():
        return [run.checkpoint(step) / WEIGHTS for step in reversed(steps)]
    raise UserError(f"{source} holds no checkpoint. Name a run folder or a checkpoint.")


def _read(path: Path, training: bool) -> Checkpoint:
    reading = path
    try:
        weights, metadata = read_tensors(path)
        config, spaces, frozen = (
            json.loads(metadata[key]) for key in ("config", "spaces", "frozen")
        )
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
