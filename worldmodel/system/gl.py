"""Choosing an OpenGL backend for MuJoCo, and loading it safely."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from textwrap import shorten
from typing import Any, NamedTuple

from worldmodel.errors import UserError

_BACKENDS = ("egl", "osmesa", "glfw") if sys.platform == "linux" else ("cgl", "glfw")
_ALIASES = {"glx": "glfw"}
_DISABLED = ("disable", "disabled", "off", "false", "0")
_INSTALL = (
    "Install EGL (Debian, Ubuntu: apt install libegl1 libgl1-mesa-dri; "
    "Fedora: dnf install mesa-libEGL mesa-dri-drivers) or OSMesa (apt install libosmesa6)."
)
NVIDIA_EGL_HINT = (
    "To draw on the GPU, install NVIDIA's EGL library or, in a container, set "
    "NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics."
)
_DEVICE_VARIABLE = "MUJOCO_EGL_DEVICE_ID"
_PROBE = """
import mujoco
model = mujoco.MjModel.from_xml_string("<mujoco><worldbody><geom size='1'/></worldbody></mujoco>")
data = mujoco.MjData(model)
mujoco.mj_forward(model, data)
with mujoco.Renderer(model, 16, 16) as renderer:
    renderer.update_scene(data)
    assert renderer.render().any(), "the test frame is black"
    from OpenGL import GL
    print(GL.glGetString(GL.GL_RENDERER).decode())
"""
_wanted_gpu = 0
_contexts_made = 0


class _Probe(NamedTuple):
    works: bool
    detail: str  # the renderer's name, or the cause of the failure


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
        if name == "egl" and _wanted_gpu and _probe(name, str(_wanted_gpu)).works:
            os.environ.setdefault(_DEVICE_VARIABLE, str(_wanted_gpu))
        probe = _probe(name, os.environ.get(_DEVICE_VARIABLE))
        if probe.works:
            # For worker processes, and for environments that do their own rendering.
            os.environ["MUJOCO_GL"] = name
            return name
        failures.append(f"\n  {name}: {shorten(probe.detail, 140)}")
    cause = f"MUJOCO_GL={wanted} does not work" if wanted else "No OpenGL backend works"
    raise CannotRenderError(f"{cause} here. {_INSTALL}{''.join(failures)}")


def renderer() -> str:
    """The backend, and the hardware or software that it draws with."""
    name = backend()
    return f"{name} on {_probe(name, os.environ.get(_DEVICE_VARIABLE)).detail}"


def contexts_made() -> int:
    """So far in this process. It tells whether a simulator draws through MuJoCo."""
    return _contexts_made


def create_context(size: int) -> Any:
    global _contexts_made
    name = backend()
    _contexts_made += 1
    load_triton_first()
    return import_module(f"mujoco.{name}").GLContext(size, size)


def render_on_gpu(cuda_index: int) -> None:
    """Draw on this GPU if EGL can. MuJoCo takes the first of CUDA_VISIBLE_DEVICES by itself."""
    global _wanted_gpu
    _wanted_gpu = cuda_index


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
def _probe(name: str, device: str | None) -> _Probe:
    """Draw a test frame. In a child, as a process can load only one backend, or may crash."""
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-c", _PROBE],
            env=os.environ | {"MUJOCO_GL": name} | ({_DEVICE_VARIABLE: device} if device else {}),
            capture_output=True,
            text=True,
            timeout=120,
        )
    except subprocess.TimeoutExpired:
        return _Probe(False, "no frame after two minutes")
    last_line = (child.stderr if child.returncode else child.stdout).strip().rpartition("\n")[2]
    return _Probe(not child.returncode, last_line or f"exit status {child.returncode}")
