"""Images of any layout and size, as the step record holds them."""

import numpy as np
from PIL import Image

_MAX_CHANNELS = 16


def channels_last(image: np.ndarray) -> np.ndarray:
    """Grey, channels-first or a stack of several images, to (height, width, channels)."""
    if image.ndim == 2:
        return image[..., None]
    if image.ndim > 3:
        return np.dstack([channels_last(frame) for frame in image])
    channels_first = image.shape[0] <= _MAX_CHANNELS and image.shape[0] < min(image.shape[1:])
    return np.moveaxis(image, 0, -1) if channels_first else image


def resize(image: np.ndarray, size: int) -> np.ndarray:
    """(height, width, channels) to (size, size, channels), averaging so that thin lines stay."""
    if image.shape[:2] == (size, size):
        return image.copy()
    planes = [image] if image.shape[-1] == 3 else np.moveaxis(image, -1, 0)
    resized = (
        Image.fromarray(plane).resize((size, size), Image.Resampling.BOX) for plane in planes
    )
    return np.dstack([np.asarray(plane) for plane in resized])


def stretch(image: np.ndarray, high: float, size: int) -> np.ndarray:
    """Whole numbers up to `high`, as bytes of that size. No marked cell is rounded away."""
    planes = np.moveaxis(image.astype(np.float32) * np.float32(255 / high), -1, 0)
    means = np.dstack([resize(plane[..., None], size) for plane in planes])
    return np.maximum(means.round(), means > 0).clip(0, 255).astype(np.uint8)
