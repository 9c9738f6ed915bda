"""Checkpoints: safetensors files, so that opening one never runs code.

`weights.safetensors` stands alone: its metadata holds the settings and spaces of the run.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from worldmodel.config.schema import Config
from worldmodel.data.steps import Spaces
from worldmodel.errors import RunError, UserError, check_format
from worldmodel.files import atomic
from worldmodel.runs.folder import RunFolder

CHECKPOINT_FORMAT = 1
WEIGHTS, TRAINING = "weights.safetensors", "training.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    env_step: int
    config: dict[str, Any]
    spaces: Spaces
    weights: dict[str, Tensor]


def save_checkpoint(
    run: RunFolder,
    env_step: int,
    config: Config,
    spaces: Spaces,
    weights: Mapping[str, Tensor],
    training: Mapping[str, Tensor],
) -> Path:
    for name, tensor in weights.items():
        if not tensor.isfinite().all():
            raise RunError(f"Training diverged: {name} is not finite at step {env_step}.")
    header = {"format": str(CHECKPOINT_FORMAT), "env_step": str(env_step)}
    described = header | {"config": config.model_dump_json(), "spaces": json.dumps(asdict(spaces))}
    path = run.checkpoints / str(env_step)
    with atomic(path) as partial:
        partial.mkdir()
        for name, tensors, metadata in (
            (WEIGHTS, weights, described),
            (TRAINING, training, header),
        ):
            on_host = {key: tensor.cpu().contiguous() for key, tensor in tensors.items()}
            (partial / name).write_bytes(save(on_host, metadata))
    return path


def load_checkpoint(source: Path) -> Checkpoint:
    """Open a weights file, a checkpoint folder, or a run's newest checkpoint."""
    path = _find_weights(source)
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            check_format(int(metadata["format"]), CHECKPOINT_FORMAT, path)
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        spaces = json.loads(metadata["spaces"])
        shapes = {key: tuple(shape) for key, shape in spaces.pop("observations").items()}
        config = json.loads(metadata["config"])
        return Checkpoint(
            path, int(metadata["env_step"]), config, Spaces(shapes, **spaces), weights
        )
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged, or is not a worldmodel checkpoint: {error}") from None


def _find_weights(source: Path) -> Path:
    if source.is_file():
        return source
    if (source / WEIGHTS).is_file():
        return source / WEIGHTS
    if not source.exists():
        raise UserError(f"{source} does not exist. Name a run folder or a checkpoint.")
    saved = [path for path in RunFolder(source).checkpoints.glob("*") if path.name.isdecimal()]
    if not saved:
        raise UserError(f"{source} holds no checkpoint. Name a run folder or a checkpoint.")
    return max(saved, key=lambda path: int(path.name)) / WEIGHTS
