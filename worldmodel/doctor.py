"""`worldmodel doctor`: what this machine can do, and the fix for what it cannot."""

from collections.abc import Iterator
from contextlib import closing
from importlib.metadata import version
from timeit import timeit
from typing import NamedTuple

import torch

from worldmodel.backend import compiler_fault
from worldmodel.backend.devices import choose_device, is_fast_at_bf16
from worldmodel.envs.env import make_simulator
from worldmodel.envs.simulator import render
from worldmodel.errors import UserError
from worldmodel.runs.artifacts import has_credentials
from worldmodel.settings.schema import EnvSettings
from worldmodel.system import gl
from worldmodel.system.machine import usable_cores


class Finding(NamedTuple):
    topic: str
    detail: str
    ok: bool = True

    def __str__(self) -> str:
        return f"{'ok ' if self.ok else 'FIX'}  {self.topic:<10} {self.detail}"


def examine() -> Iterator[Finding]:
    libraries = ("worldmodel", "torch", "mujoco", "dm-control", "gymnasium")
    yield Finding("versions", ", ".join(f"{name} {_version(name)}" for name in libraries))
    try:
        device = choose_device("auto")
        yield Finding("device", _describe(device))
    except UserError as error:
        device = torch.device("cpu")
        yield Finding("device", str(error), ok=False)
    fast = is_fast_at_bf16(device)
    yield Finding("precision", "fast at bf16" if fast else "not fast at bf16, so fp32 is used")
    fault = compiler_fault(device)
    yield Finding("compiler", fault or "torch.compile has what it needs", fault is None)
    yield _renderer(device)
    yield _wandb()


def _version(name: str) -> str:
    try:
        return version(name)
    except ImportError:
        return "not installed"


def _describe(device: torch.device) -> str:
    if device.type == "cpu":
        return f"cpu, {usable_cores()} cores"
    card = torch.cuda.get_device_properties(device)
    return f"{device}, {card.name}, {card.total_memory / 2**30:.0f} GiB"


def _renderer(device: torch.device) -> Finding:
    try:
        renderer = gl.renderer()
        with closing(make_simulator(EnvSettings())) as simulator:
            simulator.reset(0)
            render(simulator, 64)
            milliseconds = 1000 * timeit(lambda: render(simulator, 64), number=20) / 20
    except UserError as error:
        return Finding("renderer", f"MuJoCo tasks cannot be drawn. {error}", ok=False)
    detail = f"{renderer}, {milliseconds:.1f} ms for a 64x64 frame"
    if device.type == "cuda" and "NVIDIA" not in renderer:
        return Finding("renderer", f"{detail}. {gl.NVIDIA_EGL_HINT}", ok=False)
    return Finding("renderer", detail)


def _wandb() -> Finding:
    try:
        if has_credentials():
            return Finding("W&B", "has credentials; wandb.project=NAME turns it on")
    except ImportError:
        return Finding("W&B", "not installed: pip install wandb", ok=False)
    return Finding("W&B", "logs offline only. To upload, run `wandb login`.", ok=False)
