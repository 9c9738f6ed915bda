"""Where and how tensors are computed: device, precision, compilation, CUDA graphs
and the optimiser. All use of torch's private APIs is in this package.
"""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from sysconfig import get_path

import torch

from worldmodel.backend.compiling import CompiledFunction, compile_kernels, compile_library
from worldmodel.backend.cuda_graphs import Graphed, GraphStream
from worldmodel.backend.devices import choose_device, is_fast_at_bf16
from worldmodel.backend.guards import Guards
from worldmodel.backend.signatures import map_tensors
from worldmodel.settings.schema import Config
from worldmodel.system import gl
from worldmodel.system.console import say
from worldmodel.system.machine import keep_freed_memory, usable_cores

# Below this many steps, compiling takes longer than it saves.
COMPILE_FROM_STEPS = 100_000
# The networks are small: further threads only wait for each other.
MAX_DEFAULT_THREADS = 8


@dataclass
class Backend:
    device: torch.device
    bf16: bool = False
    compiles: bool = False
    cuda_graphs: bool = False
    fallbacks: list[str] = field(default_factory=list)  # why any code runs eagerly after all

    def autocast(self) -> AbstractContextManager:
        return torch.autocast(self.device.type, torch.bfloat16) if self.bf16 else nullcontext()

    def capture(self, function: Callable, to_host: bool = False) -> Callable:
        """Run a function with static shapes on the device: compiled, and on CUDA as a graph.

        If it reads a tensor's value, or a Python value that changes, it runs eagerly instead.
        `to_host` is for a policy: a graph then returns all its results to the host in one copy.
        """
        fast = self._compiled(function) if self.compiles else function
        return self._guarded(fast, function, to_host)

    def graph(self, function: Callable, to_host: bool = False) -> Callable:
        """The same but never compiled, for a function too cheap or too varied for that to pay."""
        return self._guarded(function, function, to_host)

    def fall_back(self, reason: str) -> None:
        self.fallbacks.append(reason)
        say(f"Running eagerly, which is slower. {reason}.")

    @cached_property
    def guards(self) -> Guards:
        return Guards(self.fall_back)

    @contextmanager
    def uncompiled(self) -> Iterator[None]:
        """For evaluation, which then rounds as it will when the checkpoint is loaded."""
        compiles, self.compiles = self.compiles, False
        try:
            yield
        finally:
            self.compiles = compiles

    @cached_property
    def _graph_stream(self) -> GraphStream:
        return GraphStream(self.device)

    def _compiled(self, function: Callable) -> Callable:
        compiler = compile_library if self.device.type == "cpu" else compile_kernels
        compiled = CompiledFunction(function, compiler, self.guards, self.fall_back)
        return lambda *arguments: (compiled if self.compiles else function)(*arguments)

    def _guarded(self, fast: Callable, eager: Callable, to_host: bool) -> Callable:
        if self.cuda_graphs:
            fast = Graphed(fast, self._graph_stream, self.guards, self.fall_back, to_host)
        elif fast is eager:
            return self._on_device(eager)
        else:
            fast = self._on_device(fast)
        eager, hold = self._on_device(eager), self.guards.hold
        return lambda *arguments: (fast if hold() else eager)(*arguments)

    def _on_device(self, function: Callable) -> Callable:
        if self.device.type == "cpu":
            return function
        return lambda *arguments: function(*map_tensors(lambda x: x.to(self.device), arguments))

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
        tf32 = config.precision != "fp32"
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
    torch.set_num_threads(config.threads or min(usable_cores(), 2 if cuda else MAX_DEFAULT_THREADS))
    keep_freed_memory()
    gl.load_triton_first()
    bf16 = is_fast_at_bf16(device) if config.precision == "auto" else config.precision == "bf16"
    # On CUDA, graphs already remove the overhead that compiling is mostly for.
    pays = config.steps >= COMPILE_FROM_STEPS and not cuda
    compiles = training and (pays if config.compile == "auto" else config.compile)
    fault = compiler_fault(device) if compiles else None
    backend = Backend(device, bf16, compiles and not fault, cuda and config.cuda_graphs)
    if fault:
        backend.fall_back(fault.removesuffix("."))
    return backend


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
