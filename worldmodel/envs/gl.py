"""Choosing an OpenGL backend for MuJoCo, and loading it safely."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes.util import find_library
from functools import cache
from importlib import import_module
from textwrap import shorten
from typing import Any

from worldmodel.errors import UserError

_BACKENDS = ("egl", "osmesa", "glfw") if sys.platform == "linux" else ("cgl", "glfw")
_ALIASES = {"glx": "glfw"}
_DISABLED = ("disable", "disabled", "off", "false", "0")
_INSTALL = (
    "Install EGL (Debian, Ubuntu: apt install libegl1 libgl1-mesa-dri; "
    "Fedora: dnf install mesa-libEGL mesa-dri-drivers) or OSMesa (apt install libosmesa6)."
)
_PROBE = """
import mujoco
model = mujoco.MjModel.from_xml_string("<mujoco><worldbody><geom size='1'/></worldbody></mujoco>")
data = mujoco.MjData(model)
mujoco.mj_forward(model, data)
with mujoco.Renderer(model, 16, 16) as renderer:
    renderer.update_scene(data)
    assert renderer.render().any(), "the test frame is black"
"""


class CannotRenderError(UserError):
    """There is no way to draw this environment here."""


def backend() -> str:
    """The backend that MUJOCO_GL names, or else the first that draws a test frame."""
    wanted = os.environ.get("MUJOCO_GL", "").strip().lower()
    if wanted in _DISABLED:
        raise CannotRenderError(f"MUJOCO_GL={wanted} turns rendering off. Unset it to render.")
    wanted = _ALIASES.get(wanted, wanted)
    if wanted and wanted not in _BACKENDS:
        raise CannotRenderError(f"MUJOCO_GL={wanted} is not one of {', '.join(_BACKENDS)}.")
    failures = []
    for name in [wanted] if wanted else _BACKENDS:
        failure = _probe(name)
        if failure is None:
            # For worker processes, and for environments that do their own rendering.
            os.environ["MUJOCO_GL"] = name
            return name
        failures.append(f"\n  {name}: {shorten(failure, 140)}")
    cause = f"MUJOCO_GL={wanted} does not work" if wanted else "No OpenGL backend works"
    raise CannotRenderError(f"{cause} here. {_INSTALL}{''.join(failures)}")


def create_context(size: int) -> Any:
    name = backend()
    load_triton_first()
    return import_module(f"mujoco.{name}").GLContext(size, size)


def render_on_gpu(cuda_index: int) -> None:
    """MuJoCo takes the first of CUDA_VISIBLE_DEVICES by itself, and any other by this index."""
    if cuda_index > 0 and find_library("EGL_nvidia"):  # without it, EGL has no such device
        os.environ.setdefault("MUJOCO_EGL_DEVICE_ID", str(cuda_index))


@cache
def load_triton_first() -> None:
    """Importing Triton after Mesa segfaults, and `torch.compile` and `torch.optim` import it."""
    flags = sys.getdlopenflags()
    if "OpenGL" in sys.modules:
        # The caller has loaded GL already. Keep Triton's LLVM from binding to Mesa's.
        sys.setdlopenflags(flags | getattr(os, "RTLD_DEEPBIND", 0))
    try:
        with suppress(ImportError):
            import_module("triton")
    finally:
        sys.setdlopenflags(flags)


@contextmanager
def disabled() -> Iterator[None]:
    """Keep a library that is imported in here from loading any GL."""
    previous = os.environ.get("MUJOCO_GL")
    os.environ["MUJOCO_GL"] = "disable"
    try:
        yield
    finally:
        if previous is None:
            del os.environ["MUJOCO_GL"]
        else:
            os.environ["MUJOCO_GL"] = previous


@cache
def _probe(name: str) -> str | None:
    """Why a backend fails, if it does. In a child, as a process can load only one, or crash."""
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-c", _PROBE],
            env=os.environ | {"MUJOCO_GL": name},
            capture_output=True,
            text=True,
            timeout=120,
        )
    except subprocess.TimeoutExpired:
        return "no frame after two minutes"
    if child.returncode == 0:
        return None
    return child.stderr.strip().rpartition("\n")[2] or f"exit status {child.returncode}"
