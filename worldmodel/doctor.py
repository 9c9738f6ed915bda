"""`worldmodel doctor`: what this machine can do, and the fix for what it cannot."""

import shutil
from collections.abc import Iterator
from contextlib import closing
from importlib.metadata import version
from time import perf_counter
from typing import NamedTuple

import torch

from worldmodel.config.schema import EnvSettings
from worldmodel.envs import gl
from worldmodel.envs.env import make_simulator
from worldmodel.machine import usable_cores
from worldmodel.runs.wandb_logger import has_credentials
from worldmodel.training.backend import choose_device, compiler_fault, is_fast_at_bf16


class Finding(NamedTuple):
    topic: str
    detail: str
    ok: bool = True

    def __str__(self) -> str:
        return f"{'ok ' if self.ok else 'FIX'}  {self.topic:<10} {self.detail}"


def examine() -> Iterator[Finding]:
    device = choose_device("auto")
    libraries = ("worldmodel", "torch", "mujoco", "dm-control", "gymnasium")
    yield Finding("versions", ", ".join(f"{name} {_version(name)}" for name in libraries))
    yield _device(device)
    fast = is_fast_at_bf16(device)
    yield Finding("precision", "bf16" if fast else "fp32, as this hardware is not fast at bf16")
    fault = compiler_fault(device)
    yield Finding("compiler", fault or "torch.compile has what it needs", fault is None)
    yield _renderer()
    yield _wandb()


def _version(name: str) -> str:
    try:
        return version(name)
    except ImportError:
        return "not installed"


def _device(device: torch.device) -> Finding:
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        return Finding("device", f"{device}, {card.name}, {card.total_memory / 2**30:.0f} GiB")
    cpu = f"cpu, {usable_cores()} cores"
    if shutil.which("nvidia-smi") is None:
        return Finding("device", cpu)
    fix = (
        "check nvidia-smi and CUDA_VISIBLE_DEVICES"
        if torch.version.cuda
        else "install a CUDA build of torch"
    )
    return Finding("device", f"{cpu}, though there is an NVIDIA driver: {fix}.", ok=False)


def _renderer() -> Finding:
    try:
        backend = gl.backend()
    except gl.CannotRenderError as error:
        return Finding("renderer", f"only state runs will work. {error}", ok=False)
    with closing(make_simulator(EnvSettings())) as simulator:
        simulator.reset(0)
        simulator.render(64)
        start = perf_counter()
        for _ in range(20):
            simulator.render(64)
        milliseconds = (perf_counter() - start) / 20 * 1000
        from OpenGL import GL

        name = GL.glGetString(GL.GL_RENDERER).decode()
    return Finding("renderer", f"{backend} on {name}, {milliseconds:.1f} ms for a 64x64 frame")


def _wandb() -> Finding:
    try:
        if has_credentials():
            return Finding("W&B", "has credentials; wandb.project=NAME turns it on")
    except ImportError:
        return Finding("W&B", "not installed: pip install wandb", ok=False)
    return Finding("W&B", "logs offline only. To upload, run `wandb login`.", ok=False)
