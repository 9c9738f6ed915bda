"""Gymnasium observations of any structure, as one state vector and one image."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from worldmodel.data.images import channels_last, resize, stretch
from worldmodel.data.steps import Steps
from worldmodel.envs.simulator import ImageRangeError, in_order
from worldmodel.errors import UserError
from worldmodel.settings.schema import EnvSettings

MAX_STATE_SIZE = 100_000
_MIN_IMAGE_SIDE = 8
_MIN_FLOAT_IMAGE_SIDE = 16  # a smaller table of fractions is more likely to be numbers

Keys = tuple[str | int, ...]


class ObservationReader:
    """Images are resized and joined along channels; everything else is flattened into `state`."""

    def __init__(self, space: spaces.Space, settings: EnvSettings) -> None:
        self._images: list[tuple[Keys, _ImageReader]] = []
        self._vectors: list[tuple[Keys, spaces.Space | None]] = []  # None: flat as it is
        self.notes: dict[str, list[str]] = {}
        leaves = dict(_leaves(space, ()))
        images = {keys: leaf for keys, leaf in leaves.items() if _is_image(leaf)}
        vectors = {".".join(map(str, keys)): keys for keys in leaves if keys not in images}
        order = in_order(list(vectors), settings.state_parts)
        self.state_parts = [name for name in order if name]
        channels = size = 0
        for keys in [*images, *map(vectors.__getitem__, order)]:
            name, leaf = "observation" + "".join(f"[{key!r}]" for key in keys), leaves[keys]
            if isinstance(leaf, spaces.Box) and keys in images:
                self._images.append((keys, _ImageReader(name, leaf, settings)))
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
            note = f"{name}, {type(leaf).__name__} {leaf.shape} {leaf.dtype}: {use}"
            self.notes.setdefault("image" if keys in images else "state", []).append(note)
        side = settings.image_size
        shapes = {"image": (side, side, channels), "state": (size,)}
        self.shapes = {key: shape for key, shape in shapes.items() if shape[-1]}
        self._is_one_vector = self._vectors == [((), None)]
        if size > MAX_STATE_SIZE:
            raise UserError(
                f"The state has {size:,} numbers, over the limit of {MAX_STATE_SIZE:,}. "
                "If it is an image, declare it as a uint8 Box."
            )

    def read(self, value: Any) -> Steps:
        if self._is_one_vector:  # by far the commonest, and a step takes only microseconds
            return {"state": np.array(value, np.float32).ravel()}
        observation = {}
        if self._images:
            images = [read(_at(value, keys)) for keys, read in self._images]
            observation["image"] = np.concatenate(images, axis=-1)
        if self._vectors:
            parts: list[Any] = [
                _at(value, keys) if leaf is None else spaces.flatten(leaf, _at(value, keys))
                for keys, leaf in self._vectors
            ]
            observation["state"] = np.concatenate(parts, axis=None, dtype=np.float32)
        return observation


class _ImageReader:
    """From the range that a space declares to bytes."""

    def __init__(self, name: str, space: spaces.Box, settings: EnvSettings) -> None:
        self._name, self._space, self._size = name, space, settings.image_size
        self._high = float(space.high.max()) or 255
        if space.dtype == np.uint8 and not settings.scale_images:
            self._high = 255
        self._stretches = settings.scale_images and space.dtype.kind != "f" and self._high != 255
        self._is_checked = not settings.scale_images

    def __call__(self, value: Any) -> np.ndarray:
        image = channels_last(np.asarray(value))
        if image.dtype.kind == "f" and not np.isfinite(image).all():
            raise FloatingPointError("the image holds NaN or infinity")
        if not self._is_checked and image.any():
            self._check_range(image)
            self._is_checked = True
        if self._stretches:
            return stretch(image, self._high, self._size)
        if image.dtype != np.uint8 or self._high != 255:
            image = (image * (255 / self._high)).round().clip(0, 255).astype(np.uint8)
        return resize(image, self._size)

    def _check_range(self, image: np.ndarray) -> None:
        lit, high = image[image != 0].astype(np.float32), self._high
        # Noise may carry a few values a little past the bounds.
        is_clipped = np.mean((lit > 1.5 * high) | (lit < -0.5 * high)) > 0.1
        if is_clipped or (high == 255 and image.dtype.kind == "f" and lit.max() <= 1):
            raise ImageRangeError(
                f"{self._name} is declared as {self._space.dtype} from 0 to {high:g}, but holds "
                f"{image.dtype} from {image.min():g} to {image.max():g}, so the picture would be "
                "lost. Make observation_space and the observation agree."
            )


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


def _is_image(space: spaces.Space) -> bool:
    if not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3, 4):
        return False
    side = min(channels_last(space.low).shape[:2])
    if space.dtype == np.uint8:
        return side >= _MIN_IMAGE_SIDE
    has_pixel_range = not space.low.any() and np.unique(space.high).tolist() in ([1], [255])
    return side >= _MIN_FLOAT_IMAGE_SIDE and has_pixel_range
