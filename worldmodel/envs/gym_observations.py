"""Gymnasium observations of any structure, as one state vector and one image."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from worldmodel.data.images import channels_last, resize
from worldmodel.data.steps import Steps
from worldmodel.errors import UserError

MAX_STATE_SIZE = 100_000
_MIN_IMAGE_SIDE = 8
_MIN_FLOAT_IMAGE_SIDE = 16  # a smaller table of fractions is more likely to be numbers

Keys = tuple[str | int, ...]


class ObservationReader:
    """Images are resized and joined along channels; everything else is flattened into `state`."""

    def __init__(self, space: spaces.Space, image_size: int) -> None:
        self._image_size = image_size
        self._images: list[tuple[Keys, float]] = []  # with what brings each to 0..255
        self._vectors: list[tuple[Keys, spaces.Space | None]] = []  # None: flat as it is
        self.notes: list[str] = []
        channels = size = 0
        for keys, leaf in _leaves(space, ()):
            name = "observation" + "".join(f"[{key!r}]" for key in keys)
            if isinstance(leaf, spaces.Box) and _is_image(leaf):
                scale = 1.0 if leaf.dtype == np.uint8 else 255 / float(leaf.high.max())
                self._images.append((keys, scale))
                height, width, count = channels_last(leaf.low).shape
                use = f"a {height}x{width} image, channels {channels}:{channels + count}"
                channels += count
            elif leaf.is_np_flattenable:
                self._vectors.append((keys, None if isinstance(leaf, spaces.Box) else leaf))
                count = spaces.flatdim(leaf)
                one_hot = isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete)
                use = f"state[{size}:{size + count}]" + ", one-hot" * one_hot
                size += count
            else:
                raise UserError(f"{name} is {leaf}, which has no fixed size. Wrap it into a Box.")
            self.notes.append(f"{name}, {type(leaf).__name__} {leaf.shape} {leaf.dtype}: {use}")
        shapes = {"image": (image_size, image_size, channels), "state": (size,)}
        self.shapes = {key: shape for key, shape in shapes.items() if shape[-1]}
        self._is_one_vector = self._vectors == [((), None)]
        if size > MAX_STATE_SIZE:
            raise UserError(
                f"The state has {size:,} numbers, over the limit of {MAX_STATE_SIZE:,}. "
                "If it is an image, declare it as a uint8 Box."
            )

    @property
    def state_parts(self) -> list[str]:
        return [".".join(map(str, keys)) for keys, _ in self._vectors]

    def read(self, value: Any) -> Steps:
        if self._is_one_vector:  # by far the commonest, and a step takes only microseconds
            return {"state": np.array(value, np.float32).ravel()}
        observation = {}
        if self._images:
            images = [self._image(_at(value, keys), scale) for keys, scale in self._images]
            observation["image"] = np.concatenate(images, axis=-1)
        if self._vectors:
            parts: list[Any] = [
                _at(value, keys) if leaf is None else spaces.flatten(leaf, _at(value, keys))
                for keys, leaf in self._vectors
            ]
            observation["state"] = np.concatenate(parts, axis=None, dtype=np.float32)
        return observation

    def _image(self, value: Any, scale: float) -> np.ndarray:
        image = np.asarray(value)
        if image.dtype != np.uint8 or scale != 1:
            if not np.isfinite(image).all():
                raise FloatingPointError("the image holds NaN or infinity")
            image = (image * scale).round().clip(0, 255).astype(np.uint8)
        return resize(channels_last(image), self._image_size)


def _leaves(space: spaces.Space, keys: Keys) -> Iterator[tuple[Keys, spaces.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, member in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(member, (*keys, key))
    else:
        yield keys, space


def _at(value: Any, keys: Keys) -> Any:
    try:
        for key in keys:
            value = value[key]
    except (LookupError, TypeError):
        raise ValueError(f"the observation lacks {key!r}, which its space declares") from None
    return value


def _is_image(space: spaces.Box) -> bool:
    if len(space.shape) not in (2, 3, 4):
        return False
    side = min(channels_last(space.low).shape[:2])
    if space.dtype == np.uint8:
        return side >= _MIN_IMAGE_SIDE
    has_pixel_range = not space.low.any() and np.unique(space.high).tolist() in ([1], [255])
    return side >= _MIN_FLOAT_IMAGE_SIDE and has_pixel_range
