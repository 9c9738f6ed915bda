"""Gymnasium observations of any structure, as one state vector and one image."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from PIL import Image

from worldmodel.errors import UserError

_MIN_IMAGE_SIDE = 8
_MAX_CHANNELS = 16


def split_observation(space: spaces.Space, value: Any, size: int) -> dict[str, np.ndarray]:
    """Images are resized and joined along channels; everything else is flattened into `state`."""
    images, vectors = [], []
    for leaf, part in _leaves(space, value):
        if _is_image(leaf):
            images.append(resize(_channels_last(np.asarray(part, np.uint8)), size))
        elif isinstance(leaf, spaces.Box):
            vectors.append(part)
        elif leaf.is_np_flattenable:
            vectors.append(spaces.flatten(leaf, part))
        else:
            raise UserError(f"The observation {leaf} has no fixed size. Wrap it into a Box.")
    observation = {}
    if images:
        observation["image"] = np.concatenate(images, axis=-1)
    if vectors:
        observation["state"] = np.concatenate(vectors, axis=None, dtype=np.float32)
    return observation


def resize(image: np.ndarray, size: int) -> np.ndarray:
    """(height, width, channels) to (size, size, channels), averaging so that thin lines stay."""
    if image.shape[:2] == (size, size):
        return image.copy()
    planes = [image] if image.shape[-1] == 3 else np.moveaxis(image, -1, 0)
    resized = (
        Image.fromarray(plane).resize((size, size), Image.Resampling.BOX) for plane in planes
    )
    return np.dstack([np.asarray(plane) for plane in resized])


def _leaves(space: spaces.Space, value: Any) -> Iterator[tuple[spaces.Space, Any]]:
    if isinstance(space, spaces.Dict):
        for key, member in space.items():
            yield from _leaves(member, value[key])
    elif isinstance(space, spaces.Tuple):
        for member, part in zip(space, value, strict=True):
            yield from _leaves(member, part)
    else:
        yield space, value


def _is_image(space: spaces.Space) -> bool:
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8:
        return False
    return len(space.shape) in (2, 3) and sorted(space.shape)[-2] >= _MIN_IMAGE_SIDE


def _channels_last(image: np.ndarray) -> np.ndarray:
    if image.ndim == 2:
        return image[..., None]
    channels_first = image.shape[0] <= _MAX_CHANNELS and image.shape[0] < min(image.shape[1:])
    return np.moveaxis(image, 0, -1) if channels_first else image
