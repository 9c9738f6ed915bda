"""CUDA graphs: a whole update or action as one launch."""

import gc
from collections import Counter
from collections.abc import Callable
from typing import Any, ClassVar
from weakref import WeakSet

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from worldmodel.console import say

# Real calls, made before capturing: they compile, pick kernels and create optimiser state.
WARM_UP_CALLS = 3


class Graphed:
    """Replays a function with static shapes and no host sync, with a graph per input signature.

    Tensor arguments may be on any device. Python side effects happen only until the capture.
    """

    _instances: ClassVar["WeakSet[Graphed]"] = WeakSet()

    def __init__(self, function: Callable, device: torch.device) -> None:
        self._function, self._device = function, device
        self._stream = torch.cuda.Stream(device)
        self._calls: Counter[tuple] = Counter()
        self.graphs: dict[tuple, tuple[torch.cuda.CUDAGraph, list[Any], Any]] = {}
        self._instances.add(self)

    def __call__(self, *arguments: Any) -> Any:
        leaves, structure = tree_flatten(arguments)
        # With the structure, so that a dict in another order is never copied to the wrong inputs.
        key = (str(structure), *(x.shape if isinstance(x, Tensor) else x for x in leaves))
        if key not in self.graphs:
            inputs = tree_map_only(Tensor, lambda leaf: leaf.to(self._device, copy=True), leaves)
            arguments = tree_unflatten(inputs, structure)
            self._calls[key] += 1
            if self._calls[key] != WARM_UP_CALLS + 1 or not self._capture(key, inputs, arguments):
                return self._run_eagerly(arguments)
        graph, inputs, outputs = self.graphs[key]
        for static, leaf in zip(inputs, leaves, strict=True):
            if isinstance(leaf, Tensor):
                static.copy_(leaf, non_blocking=True)
        graph.replay()
        return tree_map_only(Tensor, Tensor.clone, outputs)  # the next replay overwrites them

    def _run_eagerly(self, arguments: tuple) -> Any:
        # On the stream that will capture: autograd remembers where each gradient was first made.
        main = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(main)
        with torch.cuda.stream(self._stream):
            outputs = self._function(*arguments)
        main.wait_stream(self._stream)
        return outputs

    def _capture(self, key: tuple, inputs: list[Any], arguments: tuple) -> bool:
        graph = torch.cuda.CUDAGraph()
        main = torch.cuda.current_stream(self._device)
        # Collecting an earlier agent's graphs in the middle of a capture would invalidate it.
        collects = gc.isenabled()
        gc.disable()
        try:
            with torch.cuda.graph(graph, stream=self._stream):
                outputs = self._function(*arguments)
        except RuntimeError as error:
            say(f"CUDA graph capture failed, so this runs eagerly: {str(error).splitlines()[0]}")
            torch.cuda.set_stream(main)
            self._replace_random_state()
            return False
        finally:
            if collects:
                gc.enable()
        self.graphs[key] = (graph, inputs, outputs)
        return True

    def _replace_random_state(self) -> None:
        """A failed capture leaves it unusable. Graphs made with the old one are captured again."""
        generator = torch.cuda.default_generators[self._device.index]
        generator.graphsafe_set_state(generator.clone_state())
        for graphed in self._instances:
            for key in graphed.graphs:
                del graphed._calls[key]
            graphed.graphs.clear()
