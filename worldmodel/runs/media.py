"""Videos and plots."""

import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from worldmodel.errors import UserError
from worldmodel.system.files import atomic

if TYPE_CHECKING:
    from matplotlib.figure import Figure

VIDEO_SUFFIXES = (".gif", ".mp4")
_MAX_PLOTTED_DIMENSIONS = 24
_STRIP_FRAMES = 10
# Pillow joins equal frames into one, which may last 655 seconds at most.
_MAX_GIF_SECONDS = 600


def check_video_path(path: Path) -> None:
    if path.suffix.lower() not in VIDEO_SUFFIXES:
        raise UserError(f"Cannot write a video to {path}: its name must end in .gif or .mp4.")
    if path.suffix.lower() == ".mp4":
        _ffmpeg()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write a video to {path}: {error.strerror}.") from None


def write_video(path: Path, frames: Sequence[np.ndarray], seconds_per_frame: float) -> Path:
    check_video_path(path)
    write = _write_mp4 if path.suffix.lower() == ".mp4" else _write_gif
    with atomic(path) as partial:
        write(partial, frames, seconds_per_frame)
    return path


def write_image_prediction(path: Path, truth: np.ndarray, prediction: np.ndarray) -> Path:
    """A video of truth, prediction and their difference, left to right."""
    panels = np.concatenate(_panels(truth, prediction), axis=2)
    zoom = max(1, 128 // truth.shape[1])
    return write_video(path, list(panels.repeat(zoom, 1).repeat(zoom, 2)), 0.1)


def write_film_strip(path: Path, truth: np.ndarray, prediction: np.ndarray, context: int) -> Path:
    """The last observed frame, then open-loop ones at even distances."""
    observed = min(context, len(truth)) - 1
    times = np.unique(np.linspace(observed, len(truth) - 1, _STRIP_FRAMES).round().astype(int))
    rows = [np.concatenate(frames, axis=1) for frames in _panels(truth[times], prediction[times])]
    height, width = len(rows[0]), truth.shape[2]
    figure = new_figure(1 + len(times), 0.5 + 3 * height / width)
    axes = figure.add_subplot()
    axes.imshow(np.concatenate(rows), interpolation="nearest")
    steps = [f"+{time - observed}" if time > observed else "observed" for time in times]
    axes.set_xticks((np.arange(len(times)) + 0.5) * width, steps)
    axes.set_yticks((np.arange(3) + 0.5) * height, ["truth", "model", "difference"])
    axes.tick_params(length=0)
    return save_figure(figure, path)


def write_state_prediction(
    path: Path, truth: np.ndarray, prediction: np.ndarray, context: int
) -> Path:
    shown = min(truth.shape[1], _MAX_PLOTTED_DIMENSIONS)
    columns = min(shown, 4)
    rows = -(-shown // columns)
    figure = new_figure(3.2 * columns, 2 * rows)
    for index in range(shown):
        axes = figure.add_subplot(rows, columns, index + 1, title=f"state[{index}]")
        axes.plot(truth[:, index], color="black", label="truth")
        axes.plot(prediction[:, index], label="prediction")
        axes.axvspan(0, context - 1, color="0.9", label="observed")
    figure.axes[0].legend(fontsize="small")
    return save_figure(figure, path)


def write_learning_curve(path: Path, rows: Sequence[dict[str, Any]], title: str) -> Path:
    figure = new_figure(7, 4)
    axes = figure.add_subplot(xlabel="environment steps", ylabel="return")
    axes.set_title(title, parse_math=False)
    for key, form, label in (
        ("train/return", ".", "training episodes"),
        ("eval/return", "o-", "evaluation"),
    ):
        points = [row for row in rows if key in row]
        axes.plot(
            [row["env_step"] for row in points], [row[key] for row in points], form, label=label
        )
    axes.legend()
    return save_figure(figure, path)


def new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def save_figure(figure: "Figure", path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
    return path


def _ffmpeg() -> str:
    with suppress(ImportError, RuntimeError):
        from imageio_ffmpeg import get_ffmpeg_exe

        if program := shutil.which(get_ffmpeg_exe()):
            return program
    raise UserError("An .mp4 needs ffmpeg. Run `pip install imageio-ffmpeg`, or write a .gif.")


def _write_mp4(path: Path, frames: Sequence[np.ndarray], seconds_per_frame: float) -> None:
    height, width = frames[0].shape[:2]
    source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {1 / seconds_per_frame} -i -"
    options = f"-v error -y {source} -pix_fmt yuv420p -f mp4".split()
    pixels = b"".join(Image.fromarray(frame.squeeze()).convert("RGB").tobytes() for frame in frames)
    # Absolute, so that ffmpeg cannot take the name for an option.
    done = subprocess.run([_ffmpeg(), *options, path.absolute()], input=pixels, capture_output=True)
    if done.returncode:
        raise OSError(f"ffmpeg failed: {' '.join(done.stderr.decode(errors='replace').split())}")


def _write_gif(path: Path, frames: Sequence[np.ndarray], seconds_per_frame: float) -> None:
    # One palette for all frames is quicker than one each, and does not flicker.
    sample = np.concatenate(frames[:: len(frames) // 8 + 1])
    palette = Image.fromarray(sample.squeeze()).convert("RGB").quantize()
    first, *rest = (
        Image.fromarray(frame.squeeze())
        .convert("RGB")
        .quantize(palette=palette, dither=Image.Dither.NONE)
        for frame in frames
    )
    seconds = min(seconds_per_frame, _MAX_GIF_SECONDS / len(frames))
    milliseconds = max(20, 1000 * seconds)  # browsers slow anything faster right down
    first.save(
        path,
        "GIF",
        save_all=True,
        append_images=rest,
        duration=milliseconds,
        loop=0,
        optimize=False,
    )


def _panels(truth: np.ndarray, prediction: np.ndarray) -> list[np.ndarray]:
    """RGB frames of the truth, the prediction, and their difference around mid-grey."""
    prediction = prediction.astype(np.float32)
    panels = [truth, prediction, (prediction - truth + 255) / 2]
    if truth.shape[-1] != 3:  # grey, or several cameras: one row per channel
        rows = (np.concatenate(np.moveaxis(panel, -1, 0), axis=1) for panel in panels)
        panels = [row[..., None].repeat(3, -1) for row in rows]
    return [panel.astype(np.uint8) for panel in panels]
