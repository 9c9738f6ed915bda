"""How an agent with no memory sees: the state, and the last few images as one."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from einops import rearrange
from torch import Tensor

from worldmodel.models.networks import Tensors
from worldmodel.models.observations import Encoder, Shapes
from worldmodel.models.returns import is_transition, n_step_returns
from worldmodel.models.sac import Transitions
from worldmodel.settings.networks import FrameSettings


class FrameEncoder(Encoder):
    """Frames are stacked where they are used, so replay holds each once."""

    ARCHITECTURE = ("encoder", "frames", "normalise", "activation", "layer_norm")

    def __init__(self, shapes: Shapes, settings: FrameSettings) -> None:
        stacked = dict(shapes)
        if image := shapes.get("image"):
            stacked["image"] = (*image[:2], image[2] * settings.frames)
        super().__init__(stacked, settings.encoder, settings)
        self._frame_shape = image
        self.frames = settings.frames if image else 1
        self.reads = (*shapes, "is_first") if image else tuple(shapes)  # of a step, in `see`

    def blank_window(self, batch: int, device: torch.device) -> Tensors:
        """What `see` remembers between steps."""
        if self._frame_shape is None:
            return {}
        flags = torch.zeros(self.frames, batch, dtype=torch.bool, device=device)
        images = flags.new_zeros((*flags.shape, *self._frame_shape), dtype=torch.uint8)
        return {"image": images, "is_first": flags}

    def see(self, step: Tensors, window: Tensors) -> tuple[Tensor, Tensors]:
        """The features of one more step of each environment, and the next window."""
        if window:
            window = {key: torch.cat([old[1:], step[key][None]]) for key, old in window.items()}
            newest = torch.full_like(step["is_first"][None], self.frames - 1, dtype=torch.int64)
            step = step | {"image": self._stack(window, newest)[0]}
        return self(self.standardise(step)), window

    def at(self, steps: Tensors, times: Tensor) -> Tensors:
        """From (time, batch, ...) steps, the observations (n, batch, ...) at (n, batch) times."""
        observations = {}
        if "image" in steps:
            observations["image"] = self._stack(steps, times)
        if "state" in steps:
            observations["state"] = steps["state"].take_along_dim(times[..., None], 0)
        return observations

    def along(self, steps: Tensors, start: int = 0) -> Tensors:
        """The observation at every time from `start`."""
        length, batch = steps["is_first"].shape
        times = torch.arange(start, length, device=steps["is_first"].device)
        return self.at(steps, times[:, None].expand(-1, batch))

    def track(self, steps: Mapping[str, Tensor]) -> None:
        # Every place in the stack shows the same frames, sooner or later.
        if "image" in steps:
            steps = {**steps, "image": steps["image"].tile(self.frames)}
        super().track(steps)

    def _stack(self, steps: Tensors, times: Tensor) -> Tensor:
        """An episode's first frame stands in for those before it."""
        first = steps["is_first"]
        length, batch, frames = (
            torch.arange(n, device=first.device) for n in (*first.shape, self.frames)
        )
        starts = (length[:, None] * first).cummax(0).values.gather(0, times)
        sources = torch.maximum(times[..., None] - frames.flip(0), starts[..., None])
        return rearrange(steps["image"][sources, batch[:, None]], "n b f h w c -> n b h w (f c)")


class Experience(NamedTuple):
    """Transitions whose observations are standardised, but not yet encoded."""

    observation: Tensors
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_observation: Tensors
    valid: Tensor

    @staticmethod
    def sampled(steps: Tensors, encoder: FrameEncoder, discount: float, shift: int) -> "Experience":
        """One n-step transition from each sequence of `encoder.frames + n` steps."""
        now = encoder.frames - 1
        moves = {key: value[now:] for key, value in steps.items()}
        valid = is_transition(moves)
        discounts = discount * ~moves["is_terminal"][1:]
        returns = n_step_returns(moves["reward"][1:], discounts, valid, len(valid))
        times = now + torch.stack([torch.zeros_like(returns.end[0]), returns.end[0]])
        ends = encoder.at(steps, times)  # (2, batch, ...)
        if shift and "image" in ends:
            ends["image"] = shift_randomly(ends["image"].flatten(0, 1), shift).view_as(
                ends["image"]
            )
        ends = encoder.standardise(ends)
        start, end = ({key: value[index] for key, value in ends.items()} for index in (0, 1))
        action = moves["action"][1]
        return Experience(start, action, returns.reward[0], returns.discount[0], end, valid[0])

    def split(self, count: int) -> list["Experience"]:
        """As `count` minibatches."""

        def pieces(field: Any) -> list:
            if isinstance(field, Tensor):
                return list(field.chunk(count))
            chunks = zip(*(value.chunk(count) for value in field.values()), strict=True)
            return [dict(zip(field, chunk, strict=True)) for chunk in chunks]

        return [Experience(*fields) for fields in zip(*map(pieces, self), strict=True)]

    def encode(self, encoder: Encoder) -> Transitions:
        with torch.no_grad():
            following = encoder(self.next_observation)
        features = encoder(self.observation)
        return Transitions(features, self.action, self.reward, self.discount, following, self.valid)


def shift_randomly(images: Tensor, limit: int) -> Tensor:
    """Move each (n, side, side, c) image by up to `limit` pixels, repeating its edge, as in DrQ
    (arXiv 2004.13649). Without this, an encoder learns its few images by heart.
    """
    count, side = images.shape[:2]
    offsets = torch.randint(-limit, limit + 1, (2, count, 1), device=images.device)
    rows, columns = (offsets + torch.arange(side, device=images.device)).clamp(0, side - 1)
    rows = rows + side * torch.arange(count, device=images.device)[:, None]
    pixels = (side * rows[:, :, None] + columns[:, None]).flatten()
    return images.flatten(0, 2).index_select(0, pixels).view_as(images)
