"""The shapes of encoders, decoders and policies."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from worldmodel.settings import Settings
from worldmodel.settings.sizes import Size


def _shipped_or_own(*names: str) -> AfterValidator:
    def check(name: str) -> str:
        if name not in names and ":" not in name:
            raise ValueError(f"use {', '.join(names)} or module:Class")
        return name

    return AfterValidator(check)


class LayerStyle(Settings):
    """What follows each hidden layer."""

    activation: Literal["silu", "relu", "elu", "tanh"] = "silu"
    """The hidden layers' activation: `silu`, `relu`, `elu` or `tanh`"""
    layer_norm: bool = True
    """Whether each dense hidden layer is followed by layer normalisation"""


class Layer(NamedTuple):
    """`channels` counts those on the coarse side: an encoder's output, a decoder's input."""

    channels: PositiveInt
    kernel: PositiveInt
    stride: PositiveInt


class EncoderSettings(Settings):
    type: Annotated[str, _shipped_or_own("auto", "keypoints", "conv")] = "auto"
    """The image encoder: `keypoints`, `conv` or [your own](extending.md#an-encoder).
    `auto` is `conv` if there are no keypoints"""
    state: tuple[PositiveInt, ...] = (128,)
    """Widths of the hidden layers that encode the state"""
    image: Annotated[tuple[Layer, ...], Field(min_length=1)] = (Layer(16, 4, 2),)
    """The image encoder's unpadded convolutions, each `[channels, kernel, stride]`"""
    keypoints: NonNegativeInt = 32
    """Points that a spatial softmax finds in the last convolution's output"""
    image_bits: Annotated[int, Field(ge=1, le=8)] = 8
    """Bits kept of each colour channel"""
    image_shrink: PositiveInt = 2
    """Images are averaged over blocks this many pixels wide. 1 for an encoder of your own"""

    @model_validator(mode="before")
    @classmethod
    def _own_encoder_sees_all(cls, values: Any) -> Any:
        is_own = isinstance(values, dict) and ":" in str(values.get("type"))
        return {"image_shrink": 1} | values if is_own else values

    @model_validator(mode="after")
    def _has_its_keypoints(self) -> Self:
        if self.type == "keypoints" and not self.keypoints:
            raise ValueError("type=keypoints needs keypoints above 0")
        return self


class DecoderSettings(Settings):
    type: Annotated[str, _shipped_or_own("auto", "blobs", "conv")] = "auto"
    """The image decoder: `blobs`, `conv` or [your own](extending.md#a-decoder).
    `auto` is `conv` if convolutions are listed"""
    state: tuple[PositiveInt, ...] = (128,)
    """Widths of the hidden layers that predict the state"""
    image_hidden: tuple[PositiveInt, ...] = (128,)
    """Widths of the dense layers before the blobs or convolutions"""
    blobs: PositiveInt = 24
    """Coloured Gaussians whose sum is the predicted image"""
    image: tuple[Layer, ...] = ()
    """Transposed convolutions, each `[input channels, kernel, stride]`"""

    @model_validator(mode="after")
    def _has_its_convolutions(self) -> Self:
        if self.type == "conv" and not self.image:
            raise ValueError("type=conv needs layers, such as image=[[64,4,2],[32,4,2]]")
        return self


class FrameSettings(LayerStyle):
    """Of an agent with no memory."""

    size: Size = "s"
    """How wide every network is: `s`, `m`, `l` or `xl`. See [Sizes](#sizes)"""
    encoder: EncoderSettings = EncoderSettings(
        state=(),
        image=(Layer(16, 8, 4), Layer(32, 3, 2), Layer(64, 3, 2)),
        keypoints=0,
        image_shrink=1,
    )
    frames: PositiveInt = 3
    """How many of the latest images are stacked into one observation"""
    normalise: bool = True
    """Whether observations and rewards are [scaled](architecture.md#scales) as they come"""
    robust_scales: bool = False
    """Whether scaling follows typical rewards, not the largest, and tames wild values"""


class PolicySettings(FrameSettings):
    layers: tuple[PositiveInt, ...] = (64, 64)
    """Widths of the hidden layers of the actor, and of the critic"""
    initial_std: PositiveFloat = 0.6
    """The standard deviation that a continuous policy starts with"""
