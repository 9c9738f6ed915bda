"""A whole update or action as one call into compiled code."""

import hashlib
import logging
import warnings
import zlib
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch
from filelock import FileLock
from torch import Tensor

from worldmodel.backend.guards import Guards, UncapturableError
from worldmodel.backend.signatures import flatten_arguments, unflatten_arguments
from worldmodel.backend.tracing import Trace, trace
from worldmodel.system.console import say
from worldmodel.system.files import atomic
from worldmodel.system.machine import cache_folder, paused_collector
from worldmodel.system.signals import Stop

Compiled = Callable[[list[Tensor]], list[Tensor]]

_OPTIONS: dict[str, Any] = {
    "fallback_random": True,  # torch's own, so that compiled and eager code make the same draws
    "pattern_matcher": False,  # it would undo `matmul.py`
    "size_asserts": False,  # each signature is compiled on its own
}


class CompiledFunction:
    """Compiles a function for each signature of its arguments, or says why not and runs it eagerly.

    Even the first call runs the compiled code, so that a resumed run rounds as the first did.
    """

    def __init__(
        self,
        function: Callable,
        compiler: Callable[[Trace, list[Tensor]], Compiled],
        guards: Guards,
        fall_back: Callable[[str], None],
    ) -> None:
        self._guards, self._fall_back = guards, fall_back
        self._function, self._compiler = function, compiler
        self.compiled: dict[Hashable, tuple[Compiled, list[Tensor], Hashable] | None] = {}

    def __call__(self, *arguments: Any) -> Any:
        inputs: list[Tensor] = []
        signature = flatten_arguments(arguments, inputs)
        try:
            entry = self.compiled[signature]
        except KeyError:
            entry = self.compiled[signature] = self._compile(signature, inputs)
        if entry is None:
            return self._function(*arguments)
        run, state, result = entry
        return unflatten_arguments(result, iter(run(inputs + state)))

    def _compile(self, signature: Hashable, inputs: list[Tensor]) -> Any:
        results = []

        def flat(tensors: list[Tensor]) -> list[Tensor]:
            outputs: list[Tensor] = []
            results.append(
                flatten_arguments(
                    self._function(*unflatten_arguments(signature, iter(tensors))), outputs
                )
            )
            return outputs

        examples = [tensor.clone() for tensor in inputs]
        try:
            with self._guards.watching(rehearsal=True):
                traced = trace(flat, examples)
            with torch.no_grad(), warnings.catch_warnings(action="ignore"):
                return (
                    self._compiler(traced, examples + traced.state),
                    traced.state,
                    results[0],
                )
        except UncapturableError:  # the guards have said why
            return None
        except Exception as error:  # if the fault is the function's own, it is raised again
            if Stop.current:
                Stop.current.check()  # Ctrl-C reaches the C++ compiler too, which is no failure
            self._fall_back(f"Compiling failed with {error!r:.300}")
            return None


def compile_kernels(traced: Trace, examples: list[Tensor]) -> Compiled:
    """Fused kernels that Python launches, which suits a CUDA graph. torch caches them."""
    from torch import _inductor

    # It would warn once for each product with a bias, of nothing that a user can change.
    logging.getLogger("torch._inductor.select_algorithm").setLevel(logging.ERROR)
    compiled = _inductor.compile(traced.graph, list(examples), dict(_OPTIONS))
    return lambda tensors: compiled(*tensors)


def compile_library(traced: Trace, examples: list[Tensor]) -> Compiled:
    """A library with no Python left in it. Loading a cached one does not import the compiler."""
    machine = (torch.__version__, torch.cpu.get_capabilities(), torch.get_num_threads())
    layout = [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in examples]
    name = hashlib.sha256(repr((machine, _OPTIONS, layout, traced.graph.code)).encode())
    path = cache_folder() / f"{name.hexdigest()[:32]}.pt2"
    if not _is_whole(path):
        with FileLock(path.with_suffix(".lock")):  # of runs that start together, one compiles
            if not _is_whole(path):
                _build_library(traced, examples, path)
    return torch._C._aoti.AOTIModelPackageLoader(str(path), "model", True, 1, -1).boxed_run


def _is_whole(library: Path) -> bool:
    with suppress(OSError, EOFError, BadZipFile, zlib.error), ZipFile(library) as archive:
        return archive.testzip() is None
    return False


def _build_library(traced: Trace, examples: list[Tensor], path: Path) -> None:
    # It would warn that no CUDA runtime is found, which compiling for a CPU does not need.
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)
    from torch import _inductor
    from torch._inductor.package import package_aoti

    say(f"Compiling {len(traced.graph.graph.nodes):,} operations, once, into {path.parent}")
    options = _OPTIONS | {"aot_inductor.package": True}
    # The trace is flat already, so `torch.export` would only trace it again.
    with paused_collector():  # which would search the compiler's many objects, over and over
        files: Any = _inductor.aot_compile(traced.graph, tuple(examples), options=options)
    with atomic(path) as partial, partial.open("w+b") as file:
        package_aoti(file, files)
