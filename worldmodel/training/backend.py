"""Where and how tensors are computed: device, precision, compilation and CUDA graphs."""

import os
import shutil
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from sysconfig import get_path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from worldmodel.config.schema import Config
from worldmodel.console import say
from worldmodel.envs import gl
from worldmodel.errors import UserError
from worldmodel.machine import keep_freed_memory, usable_cores
from worldmodel.training.graphs import Graphed

# Below this many steps, compiling takes longer than it saves.
COMPILE_FROM_STEPS = 500_000
# The networks are small: further threads only wait for each other.
MAX_DEFAULT_THREADS = 8


@dataclass
class Backend:
    device: torch.device
    bf16: bool = False
    compiles: bool = False
    cuda_graphs: bool = False

    def autocast(self) -> AbstractContextManager:
        return torch.autocast(self.device.type, torch.bfloat16) if self.bf16 else nullcontext()

    def compile(self, function: Callable) -> Callable:
        """Fuse a pure function of tensors, if this backend compiles."""
        if not self.compiles:
            return function
        compiled = torch.compile(function, dynamic=False)

        def run(*arguments: Any) -> Any:
            if self.compiles:
                try:
                    return compiled(*arguments)
                except torch._dynamo.exc.TorchDynamoException as error:
                    self.compiles = False
                    say(f"Compilation failed, so this runs eagerly: {str(error).splitlines()[0]}")
            return function(*arguments)

        return run

    def capture(self, function: Callable) -> Callable:
        """Move a static-shape function's arguments to the device; on CUDA, replay it as a graph."""
        if self.cuda_graphs:
            return Graphed(function, self.device)
        if self.device.type == "cpu":
            return function
        return lambda *arguments: function(
            *tree_map_only(Tensor, lambda tensor: tensor.to(self.device), arguments)
        )

    def synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def __str__(self) -> str:
        cuda = self.device.type == "cuda"
        threads = torch.get_num_threads()
        where = torch.cuda.get_device_name(self.device) if cuda else f"threads: {threads}"
        modes = ["bf16" if self.bf16 else "fp32", "compiled" if self.compiles else "eager"]
        return f"{self.device} ({where}), {', '.join(modes + ['CUDA graphs'] * self.cuda_graphs)}"


def make_backend(config: Config, training: bool = True) -> Backend:
    """Turn every `auto` into a choice, and set this process up for it."""
    device = choose_device(config.device)
    cuda = device.type == "cuda"
    if cuda:
        torch.cuda.set_device(device)
        gl.render_on_gpu(device.index)
    torch.set_num_threads(config.threads or min(usable_cores(), 2 if cuda else MAX_DEFAULT_THREADS))
    keep_freed_memory()
    gl.load_triton_first()
    bf16 = is_fast_at_bf16(device) if config.precision == "auto" else config.precision == "bf16"
    compiles = config.steps >= COMPILE_FROM_STEPS if config.compile == "auto" else config.compile
    compiles = compiles and training
    if compiles and (fault := compiler_fault(device)):
        say(f"{fault} Running eagerly, which is slower.")
        compiles = False
    return Backend(device, bf16, compiles, cuda and config.cuda_graphs)


def choose_device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index, count = int(name.partition(":")[2] or 0), torch.cuda.device_count()
    if index >= count:
        raise UserError(
            f"device={name}, but torch {torch.__version__} sees {count} CUDA devices. "
            "Set device=cpu, or run `worldmodel doctor`."
        )
    return torch.device("cuda", index)


def choose_preset(config: Config) -> str:
    return config.preset or ("gpu" if choose_device(config.device).type == "cuda" else "cpu")


def is_fast_at_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def compiler_fault(device: torch.device) -> str | None:
    """What `torch.compile` lacks on this machine, with the fix."""
    default = "clang++" if sys.platform == "darwin" else "g++"
    if shutil.which(os.environ.get("CXX", default)) is None:
        return "There is no C++ compiler: install g++, or set CXX."
    if not Path(get_path("include"), "Python.h").exists():
        return "Python's headers are missing: install python3-dev."
    if device.type == "cuda" and find_spec("triton") is None:
        return "Triton is missing: reinstall torch with its dependencies."
    return None
