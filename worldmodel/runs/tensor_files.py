"""Safetensors files with a checksum, and nested state in them. Opening one never runs code."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from worldmodel.errors import UserError, check_format

CHECKPOINT_FORMAT = 2
MAX_FILE_BYTES = 32 * 2**30


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    # Copies, because another worker may change a tensor between the checksum and the write.
    copies = {
        name: value.detach().to("cpu", copy=True).contiguous() for name, value in tensors.items()
    }
    metadata = metadata | {"format": str(CHECKPOINT_FORMAT)}
    path.write_bytes(save(copies, metadata | {"checksum": _checksum(copies, metadata)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path} is over 32 GiB, which is too large for a checkpoint.")
    with safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        check_format(int(metadata["format"]), CHECKPOINT_FORMAT, path)
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    checksum = metadata.pop("checksum", None)
    if checksum not in (None, _checksum(tensors, metadata)):
        raise ValueError("its checksum does not match")
    return tensors, metadata


def write_state(path: Path, state: Any) -> None:
    """Tensors, arrays and JSON's scalars, in any nest of lists, tuples and dicts."""
    tensors: dict[str, Tensor] = {}

    def outline(value: Any, name: str) -> Any:
        if isinstance(value, Tensor | np.ndarray):
            tensors[name] = value if isinstance(value, Tensor) else torch.from_numpy(value.copy())
            return {"tensor" if isinstance(value, Tensor) else "array": name}
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return {"dict": {key: outline(item, f"{name}/{key}") for key, item in value.items()}}
        if isinstance(value, list | tuple):
            items = [outline(item, f"{name}/{index}") for index, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, str | int | float):
            return value
        raise UserError(
            f"Cannot save {name}, a {type(value).__name__}. An agent's state holds tensors, "
            "arrays, numbers and text, in lists, tuples and dicts with text keys."
        )

    metadata = {"outline": json.dumps(outline(state, "state"))}
    write_tensors(path, tensors, metadata)


def read_state(path: Path) -> Any:
    tensors, metadata = read_tensors(path)

    def fill(node: Any) -> Any:
        match node:
            case {"tensor": name}:
                return tensors[name]
            case {"array": name}:
                return tensors[name].numpy()
            case {"dict": items}:
                return {key: fill(item) for key, item in items.items()}
            case {"tuple": items}:
                return tuple(map(fill, items))
            case list():
                return list(map(fill, node))
        return node

    return fill(json.loads(metadata["outline"]))


def _checksum(tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> str:
    value = zlib.crc32(json.dumps(metadata, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        value = zlib.crc32(f"{name}{list(tensor.shape)}".encode(), value)
        if tensor.numel():
            value = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, value)
    return f"{value:08x}"
