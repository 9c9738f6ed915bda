"""The shapes of encoders, decoders and policies."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from worldmodel.settings import Settings


class Style(Settings):
    """What follows each hidden layer."""

    activation: Literal["silu", "relu", "elu", "tanh"] = "silu"
    """`relu`, `elu` or `tanh`"""
    layer_norm: bool = True
    """After dense hidden layers"""


class Layer(NamedTuple):
    """`channels` counts those on the coarse side: an encoder's output, a decoder's input."""

    channels: PositiveInt
    kernel: PositiveInt
    stride: PositiveInt


Layers = Annotated[tuple[Layer, ...], Field(min_length=1)]


class EncoderSettings(Settings):
    state: tuple[PositiveInt, ...] = (128,)
    """Hidden layers"""
    image: Layers = (Layer(16, 4, 2),)
    """Unpadded convolutions, each `[channels, kernel, stride]`"""
    keypoints: NonNegativeInt = 32
    """Found in the last convolution's output; 0 passes all of that on"""
    image_bits: Annotated[int, Field(ge=1, le=8)] = 8
    """Per channel"""
    image_shrink: PositiveInt = 2
    """The networks see, and predict, means of blocks this many pixels wide"""


class DecoderSettings(Settings):
    state: tuple[PositiveInt, ...] = (128,)
    """Hidden layers"""
    image_hidden: tuple[PositiveInt, ...] = (128,)
    """Dense layers before the blobs or convolutions"""
    blobs: PositiveInt = 24
    """Gaussians whose sum is the image"""
    image: tuple[Layer, ...] = ()
    """Transposed convolutions in place of the blobs; `channels` is a layer's input"""


class StackedEncoderSettings(EncoderSettings):
    state: tuple[PositiveInt, ...] = ()
    """Hidden layers that all heads share"""
    image: Layers = (Layer(16, 8, 4), Layer(32, 3, 2), Layer(64, 3, 2))
    """Unpadded convolutions, each `[channels, kernel, stride]`"""
    keypoints: NonNegativeInt = 0
    """Found in the last convolution's output; 0 passes all of that on"""
    image_shrink: PositiveInt = 1
    """The networks see means of blocks this many pixels wide"""


class FrameSettings(Style):
    encoder: StackedEncoderSettings = StackedEncoderSettings()
    frames: PositiveInt = 3
    """Images seen as one"""
    normalise: bool = True


class PolicySettings(FrameSettings):
    layers: tuple[PositiveInt, ...] = (64, 64)
    """Hidden layers"""
    initial_std: PositiveFloat = 0.6
    """Of a continuous action"""
