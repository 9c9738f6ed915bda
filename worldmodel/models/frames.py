"""How an agent with no memory sees: the state, and the last few images as one."""

from collections.abc import Mapping

import torch
from einops import rearrange
from torch import Tensor

from worldmodel.models.distributions import with_mask
from worldmodel.models.networks import Tensors
from worldmodel.models.observations import Encoder, Shapes
from worldmodel.settings.networks import FrameSettings


class FrameEncoder(Encoder):
    """Frames are stacked where they are used, so replay holds each once."""

    def __init__(self, shapes: Shapes, settings: FrameSettings, mask_size: int = 0) -> None:
        """With a `mask_size`, its features end in the action mask."""
        stacked = dict(shapes)
        if image := shapes.get("image"):
            stacked["image"] = (*image[:2], image[2] * settings.frames)
        super().__init__(
            stacked, settings.encoder, settings, settings.normalise, settings.robust_scales
        )
        self._frame_shape = image
        self.frames = settings.frames if image else 1
        self.size += mask_size
        # The fields of a step that `encode_step` needs.
        self.reads = (*shapes, *["is_first"] * bool(image), *["action_mask"] * bool(mask_size))

    def standardise(self, steps: Mapping[str, Tensor]) -> Tensors:
        return super().standardise(steps) | {
            key: steps[key] for key in steps if key == "action_mask"
        }

    def forward(self, observations: Mapping[str, Tensor]) -> Tensor:
        return with_mask(super().forward(observations), observations)

    def blank_window(self, batch: int, device: torch.device) -> Tensors:
        """What `encode_step` remembers between steps."""
        if self._frame_shape is None:
            return {}
        flags = torch.zeros(self.frames, batch, dtype=torch.bool, device=device)
        images = flags.new_zeros((*flags.shape, *self._frame_shape), dtype=torch.uint8)
        return {"image": images, "is_first": flags}

    def encode_step(self, step: Tensors, window: Tensors) -> tuple[Tensor, Tensors]:
        """The features of one more step of each environment, and the next window."""
        if window:
            window = {key: torch.cat([old[1:], step[key][None]]) for key, old in window.items()}
            frames, is_cut = [step["image"]], step["is_first"]
            for time in reversed(range(self.frames - 1)):  # as `_stack` does, in what ONNX has
                frames.insert(
                    0, torch.where(is_cut[:, None, None, None], frames[0], window["image"][time])
                )
                is_cut = is_cut | window["is_first"][time]
            step = step | {"image": torch.cat(frames, -1)}
        return self(self.standardise(step)), window

    def observations_at(self, steps: Tensors, times: Tensor) -> Tensors:
        """From (time, batch, ...) steps, the observations (n, batch, ...) at (n, batch) times."""
        observations = {}
        if "image" in steps:
            observations["image"] = self._stack(steps, times)
        for key in ("state", "action_mask"):
            if key in steps:
                observations[key] = steps[key].take_along_dim(times[..., None], 0)
        return observations

    def observations_from(self, steps: Tensors, start: int = 0) -> Tensors:
        """The observation at every time from `start`."""
        length, batch = steps["is_first"].shape
        times = torch.arange(start, length, device=steps["is_first"].device)
        return self.observations_at(steps, times[:, None].expand(-1, batch))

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
