"""What each leaf of a Gymnasium observation is: an image, numbers, categories, or nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from worldmodel.data.images import channels_last
from worldmodel.errors import UserError, unknown
from worldmodel.settings.parsing import is_under
from worldmodel.settings.schema import EnvSettings

Keys = tuple[str | int, ...]

_MIN_IMAGE_SIDE = 8
_MIN_FLOAT_IMAGE_SIDE = 16  # a smaller table of fractions is more likely to be numbers
_MAX_BOARD_SIDE = 31
_MAX_INFERRED_SYMBOLS = 64
# MiniGrid declares bytes, but holds an object, a colour, and a door's state or a direction.
_MINIGRID_SYMBOLS = (11, 6, 4)


@dataclass(frozen=True)
class Part:
    keys: Keys
    space: Any
    kind: str  # image, state, categories or ignore
    is_minigrid: bool = False

    @property
    def name(self) -> str:
        return ".".join(map(str, self.keys)) or "observation"

    @property
    def label(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.keys)

    @property
    def size(self) -> int:
        """In `state`."""
        return (
            int(self._symbols[1].sum()) if self.kind == "categories" else spaces.flatdim(self.space)
        )

    @cached_property
    def one_hot(self) -> tuple[np.ndarray, np.ndarray]:
        """Entry i of the one-hot code is `value.ravel()[element[i]] == symbol[i]`."""
        start, counts = self._symbols
        element = np.repeat(np.arange(len(counts)), counts)
        return element, start[element] + np.arange(len(element)) - (counts.cumsum() - counts)[
            element
        ]

    def pick(self, observation: Any) -> Any:
        try:
            for key in self.keys:
                observation = observation[key]
        except (LookupError, TypeError):
            raise ValueError(f"the observation lacks {key!r}, which its space declares") from None
        return observation

    @cached_property
    def _symbols(self) -> tuple[np.ndarray, np.ndarray]:
        """For each element, its first symbol and how many it has."""
        space = self.space
        if isinstance(space, spaces.Discrete):
            start, counts = space.start, space.n
        elif isinstance(space, spaces.MultiDiscrete):
            start, counts = space.start, space.nvec
        elif self.is_minigrid and _is_minigrid_board(space):
            start, counts = space.low, np.broadcast_to(_MINIGRID_SYMBOLS, space.shape)
        elif isinstance(space, spaces.Box) and (space.high - space.low.astype(float) < 2**16).all():
            start, counts = space.low, space.high.astype(np.int64) - space.low + 1
        else:
            raise UserError(
                f"{self.label} is {space}. Categories need the bounds of their symbols."
            )
        return np.ravel(start).astype(np.int64), np.ravel(counts).astype(np.int64)


def find_parts(space: spaces.Space, settings: EnvSettings, is_minigrid: bool = False) -> list[Part]:
    leaves = [Part(keys, leaf, "") for keys, leaf in _leaves(space, ())]
    for key in settings.keys:
        if not any(is_under(leaf.name, [key]) for leaf in leaves):
            raise unknown("observation in env.keys", key, [leaf.name for leaf in leaves])
    parts = []
    for leaf in leaves:
        given = sorted((key for key in settings.keys if is_under(leaf.name, [key])), key=len)
        kind = (
            settings.keys[given[-1]]
            if given
            else _kind(leaf.space, settings.infer_keys, is_minigrid)
        )
        if kind == "image" and not _could_be_image(leaf.space):
            raise UserError(
                f"{leaf.label} is {leaf.space}. An image is a Box of 2 to 4 axes, with finite "
                "bounds."
            )
        if kind == "state" and not _has_fixed_size(leaf.space):
            raise UserError(
                f"{leaf.label} is {leaf.space}, which has no fixed size. Wrap it into a Box, or "
                f"set env.keys.{leaf.name}=ignore."
            )
        parts.append(Part(leaf.keys, leaf.space, kind, is_minigrid))
    if all(part.kind == "ignore" for part in parts):
        raise UserError(f"Nothing of {space} is left to observe. Wrap it into a Box.")
    return parts


def _leaves(space: spaces.Space, keys: Keys) -> Iterator[tuple[Keys, spaces.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, member in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(member, (*keys, key))
    else:
        yield keys, space


def _kind(space: spaces.Space, infers: bool, is_minigrid: bool) -> str:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return "categories"
    if not isinstance(space, spaces.Box):
        is_text = space.dtype is not None and space.dtype.kind == "U"
        return "ignore" if infers and is_text else "state"
    if len(space.shape) not in (2, 3, 4):
        return "state"
    *sides, channels = channels_last(space.low).shape
    highs = np.unique(space.high).tolist()
    if infers and space.dtype.kind in "iu" and max(sides) <= _MAX_BOARD_SIDE:
        symbols = highs[-1] - int(space.low.min()) + 1
        if 2 < symbols <= _MAX_INFERRED_SYMBOLS or (is_minigrid and _is_minigrid_board(space)):
            return "categories"
    if space.dtype == np.uint8:
        return "image" if min(sides) >= _MIN_IMAGE_SIDE else "state"
    is_picture = not space.low.any() and highs in ([1], [255])
    is_depth = (
        infers
        and channels == 1
        and space.low.min() >= 0
        and len(highs) == 1
        and _could_be_image(space)
    )
    return "image" if min(sides) >= _MIN_FLOAT_IMAGE_SIDE and (is_picture or is_depth) else "state"


def _is_minigrid_board(space: spaces.Space) -> bool:
    return space.dtype == np.uint8 and tuple(space.shape or ())[2:] == (3,)


def _could_be_image(space: spaces.Space) -> bool:
    if not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3, 4):
        return False
    return float(space.high.max()) - float(space.low.min()) < 1e30


def _has_fixed_size(space: spaces.Space) -> bool:
    try:
        return space.is_np_flattenable
    except NotImplementedError:
        return False
