"""Gymnasium observations of any structure, as one state vector and one image."""

from typing import Any

import numpy as np
from gymnasium import spaces

from worldmodel.data.images import channels_last, resize, stretch
from worldmodel.data.steps import Steps
from worldmodel.envs.observation_parts import Part, find_parts
from worldmodel.envs.simulator import ImageRangeError, in_order
from worldmodel.errors import UserError
from worldmodel.settings.schema import EnvSettings

MAX_STATE_SIZE = 100_000
# Their values are numbers as they are.
PLAIN_SPACES = (spaces.Box, spaces.MultiBinary, spaces.Discrete, spaces.MultiDiscrete)


class ObservationReader:
    """Images are resized and joined along channels; everything else is flattened into `state`."""

    def __init__(
        self, space: spaces.Space, settings: EnvSettings, is_minigrid: bool = False
    ) -> None:
        parts = find_parts(space, settings, is_minigrid)
        self.images = [ImageReader(part, settings) for part in parts if part.kind == "image"]
        vectors = {part.name: part for part in parts if part.kind in ("state", "categories")}
        self.vectors = [vectors[name] for name in in_order(list(vectors), settings.state_parts)]
        self.state_parts = [part.name for part in self.vectors if part.keys]
        self.mask = next((part for part in parts if part.name == settings.action_mask), None)
        self.has_mask = self.mask is not None

        self.notes: dict[str, list[str]] = {}
        channels = size = 0
        for image in self.images:
            height, width, count = channels_last(image.part.space.low).shape
            self._note(
                "image",
                image.part,
                f"a {height}x{width} image, channels {channels}:{channels + count}",
            )
            channels += count
        for part in self.vectors:
            self._note(
                "state",
                part,
                f"state[{size}:{size + part.size}]" + ", one-hot" * (part.kind == "categories"),
            )
            size += part.size
        for part in parts:
            if part.kind == "ignore":
                self._note("ignored", part, "left out")
        side = settings.image_size
        shapes = {"image": (side, side, channels), "state": (size,)}
        self.shapes = {key: shape for key, shape in shapes.items() if shape[-1]}
        self._is_one_vector = isinstance(space, spaces.Box) and parts[0].kind == "state"
        if size > MAX_STATE_SIZE:
            raise UserError(
                f"The state has {size:,} numbers, over the limit of {MAX_STATE_SIZE:,}. "
                "If part of it is an image, say so with env.keys."
            )

    def read(self, value: Any) -> Steps:
        if self._is_one_vector:  # by far the commonest, and a step takes only microseconds
            return {"state": np.array(value, np.float32).ravel()}
        observation = {}
        if self.images:
            images = [read(read.part.pick(value)) for read in self.images]
            observation["image"] = np.concatenate(images, axis=-1)
        if self.vectors:
            rows = [_numbers(part, [part.pick(value)]) for part in self.vectors]
            observation["state"] = np.concatenate(rows, axis=None, dtype=np.float32)
        return observation

    def read_many(self, values: Any, count: int) -> Steps:
        """The same where each leaf has a leading axis, and with the action mask."""
        observations = {}
        if self.images:
            images = [
                np.array([read(one) for one in read.part.pick(values)]) for read in self.images
            ]
            observations["image"] = np.concatenate(images, axis=-1)
        if self.vectors:
            columns = [_numbers(part, part.pick(values)) for part in self.vectors]
            observations["state"] = np.concatenate(columns, axis=1, dtype=np.float32)
        if self.mask:
            observations["action_mask"] = np.reshape(self.mask.pick(values), (count, -1))
        return observations

    def _note(self, group: str, part: Part, use: str) -> None:
        kind = f"{type(part.space).__name__} {part.space.shape} {part.space.dtype}"
        self.notes.setdefault(group, []).append(f"{part.label}, {kind}: {use}")


class ImageReader:
    """From the range that a space declares to bytes."""

    def __init__(self, part: Part, settings: EnvSettings) -> None:
        self.part, self._size, space = part, settings.image_size, part.space
        self.low = float(space.low.min()) if settings.scale_images else 0.0
        self.range = float(space.high.max()) - self.low or 255
        if space.dtype == np.uint8 and not settings.scale_images:
            self.range = 255
        self.stretches = settings.scale_images and space.dtype.kind != "f" and self.range != 255
        self._is_checked = not settings.scale_images

    def __call__(self, value: Any) -> np.ndarray:
        image = channels_last(np.asarray(value))
        if image.dtype.kind == "f" and not np.isfinite(image).all():
            raise FloatingPointError("the image holds NaN or infinity")
        if not self._is_checked and image.any():
            self._check_range(image)
            self._is_checked = True
        if self.low:
            image = image - self.low
        if self.stretches:
            return stretch(image, self.range, self._size)
        if image.dtype != np.uint8 or self.range != 255:
            image = (image * (255 / self.range)).round().clip(0, 255).astype(np.uint8)
        return resize(image, self._size)

    def _check_range(self, image: np.ndarray) -> None:
        lit = image[image != 0].astype(np.float32)
        # Noise may carry a few values a little past the bounds.
        is_clipped = np.mean(np.abs((lit - self.low) / self.range - 0.5) > 1) > 0.1
        if is_clipped or (self.range == 255 and image.dtype.kind == "f" and lit.max() <= 1):
            raise ImageRangeError(
                f"{self.part.label} is declared as {self.part.space.dtype} from {self.low:g} to "
                f"{self.low + self.range:g}, but holds {image.dtype} from {image.min():g} to "
                f"{image.max():g}, so the picture would be lost. Make the two agree."
            )


def _numbers(part: Part, values: Any) -> np.ndarray:
    """(n, size), from n values of a part."""
    if part.kind == "state" and not isinstance(part.space, PLAIN_SPACES):
        return np.array([spaces.flatten(part.space, value) for value in values])
    flat = np.asarray(values).reshape(len(values), -1)
    if part.kind == "state":
        return flat
    element, symbol = part.one_hot
    code = flat[:, element] == symbol
    if np.count_nonzero(code) != flat.size:
        raise ValueError(f"{part.label} holds a symbol outside its space, {part.space}")
    return code
