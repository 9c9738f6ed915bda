"""The encoder and decoder, for an image, a state vector or both."""

import math
from collections.abc import Mapping
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from worldmodel.errors import UserError
from worldmodel.models import plug_ins
from worldmodel.models.convolutions import ImageDecoder, ImageEncoder
from worldmodel.models.keypoints import Blobs
from worldmodel.models.networks import hidden_layers, mlp
from worldmodel.models.scaling import Standardiser
from worldmodel.settings.networks import DecoderSettings, EncoderSettings, LayerStyle

Shapes = Mapping[str, tuple[int, ...]]


class Encoder(nn.Module):
    """Standardised observations with any leading axes to embeddings (..., size)."""

    def __init__(
        self,
        shapes: Shapes,
        settings: EncoderSettings,
        style: LayerStyle,
        normalise: bool,
        robust: bool,
    ) -> None:
        super().__init__()
        self._bin_width = 2 ** (8 - settings.image_bits)
        self._shrink, self.shapes = settings.image_shrink, dict(shapes)  # as the networks see them
        if image := shapes.get("image"):
            self._side = image[0]
            self.shapes["image"] = (*[math.ceil(self._side / self._shrink)] * 2, image[2])
        shapes = self.shapes
        self.statistics = nn.ModuleDict(
            {key: Standardiser(shape, normalise, robust) for key, shape in shapes.items()}
        )
        self.size = 0
        if "image" in shapes:
            self.image, self.size = _image_encoder(shapes["image"], settings, style)
        if "state" in shapes:
            self.state = hidden_layers(shapes["state"][0], settings.state, style)
            self.size += (*shapes["state"], *settings.state)[-1]

    def track(self, steps: Mapping[str, Tensor]) -> None:
        for key, value in self._coarsen(steps).items():
            self.standardiser(key).track(value)

    def standardiser(self, key: str) -> Standardiser:
        return getattr(self.statistics, key)

    def standardise(self, steps: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {key: self.statistics[key](value) for key, value in self._coarsen(steps).items()}

    def invert(self, standardised: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Back to the task's units and size."""
        values = {key: self.standardiser(key).invert(value) for key, value in standardised.items()}
        if "image" in values:
            blocks = torch.arange(self._side, device=values["image"].device) // self._shrink
            values["image"] = values["image"].index_select(-2, blocks).index_select(-3, blocks)
        return values

    def forward(self, observations: Mapping[str, Tensor]) -> Tensor:
        parts = []
        if (images := observations.get("image")) is not None:
            parts.append(self.image(images.flatten(0, -4)).unflatten(0, images.shape[:-3]))
        if "state" in observations:
            parts.append(self.state(observations["state"]))
        return torch.cat(parts, -1)

    def _coarsen(self, steps: Mapping[str, Tensor]) -> dict[str, Tensor]:
        observations = {key: steps[key] for key in self.statistics}
        if (image := observations.get("image")) is not None:
            if (width := self._bin_width) > 1:
                image = image // width * width + width // 2
            observations["image"] = _block_means(image, self._shrink)
        return observations


class Decoder(nn.Module):
    """Features with any leading axes to standardised observations."""

    def __init__(
        self, inputs: int, shapes: Shapes, settings: DecoderSettings, style: LayerStyle
    ) -> None:
        super().__init__()
        self._shapes = dict(shapes)
        if "image" in shapes:
            self.image = _image_decoder(inputs, shapes["image"], settings, style)
        if "state" in shapes:
            self.state = mlp(inputs, settings.state, shapes["state"][0], style)

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        rows = features.flatten(0, -2)
        return {
            key: getattr(self, key)(rows).unflatten(0, features.shape[:-1]) for key in self._shapes
        }


def _image_encoder(
    shape: tuple[int, ...], settings: EncoderSettings, style: LayerStyle
) -> tuple[nn.Module, int]:
    """From (n, *shape) to (n, size), with that size."""
    if ":" not in settings.type:
        keypoints = 0 if settings.type == "conv" else settings.keypoints
        encoder = ImageEncoder(shape, settings.image, style, keypoints)
        return encoder, encoder.size
    own = plug_ins.build(settings.type, "encoder", shape)
    if len(sizes := plug_ins.output_shape(own, settings.type, shape)) != 1:
        raise UserError(f"{settings.type} must give each image a vector, not {sizes}. Flatten it.")
    return own, sizes[0]


def _image_decoder(
    inputs: int, shape: tuple[int, ...], settings: DecoderSettings, style: LayerStyle
) -> nn.Module:
    """From (n, inputs) to (n, *shape)."""
    if ":" in settings.type:
        own = plug_ins.build(settings.type, "decoder", inputs, shape)
        if (found := plug_ins.output_shape(own, settings.type, (inputs,))) != shape:
            raise UserError(
                f"{settings.type} must return images of the shape {shape}, not {found}."
            )
        return own
    width = (inputs, *settings.image_hidden)[-1]
    return hidden_layers(inputs, settings.image_hidden, style).append(
        ImageDecoder(width, shape, settings.image, style)
        if settings.image and settings.type != "blobs"
        else Blobs(width, shape, settings.blobs)
    )


def _block_means(images: Tensor, size: int) -> Tensor:
    """Of (..., side, side, channels), padded with black to a whole number of blocks."""
    if size == 1:
        return images
    if padding := -images.shape[-2] % size:
        images = F.pad(images, (0, 0, 0, padding, 0, padding))
    lines = images.flatten(-2)  # long, so that compiled code fills its vector registers
    rows = reduce(torch.add, (lines[..., y::size, :].float() for y in range(size)))
    rows = rows.unflatten(-1, images.shape[-2:])
    return reduce(torch.add, (rows[..., x::size, :] for x in range(size))) / size**2
