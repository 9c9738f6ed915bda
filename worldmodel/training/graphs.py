"""CUDA graphs: a whole update or action as one launch."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, ClassVar
from weakref import WeakSet

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from worldmodel.console import say
from worldmodel.machine import paused_collector
from worldmodel.training.arguments import put_together, take_apart

# Real calls, made before capturing: they compile and pick kernels.
WARM_UP_CALLS = 3


class Graphed:
    """Replays a function with static shapes and no host sync, with a graph per input signature.

    Tensor arguments may be on any device. Python side effects happen only until the capture.
    """

    _instances: ClassVar["WeakSet[Graphed]"] = WeakSet()

    def __init__(self, function: Callable, device: torch.device) -> None:
        self._function, self._device = function, device
        self._stream = torch.cuda.Stream(device)
        self._calls: Counter[Hashable] = Counter()
        self.graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Any], Any]] = {}
        self._instances.add(self)

    def __call__(self, *arguments: Any) -> Any:
        tensors: list[Tensor] = []
        key = take_apart(arguments, tensors)
        if key not in self.graphs:
            inputs = [tensor.to(self._device, copy=True) for tensor in tensors]
            arguments = put_together(key, iter(inputs))
            self._calls[key] += 1
            if self._calls[key] != WARM_UP_CALLS + 1 or not self._capture(key, inputs, arguments):
                return self._run_eagerly(arguments)
        graph, inputs, outputs = self.graphs[key]
        for static, tensor in zip(inputs, tensors, strict=True):
            static.copy_(tensor, non_blocking=True)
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

    def _capture(self, key: Hashable, inputs: list[Any], arguments: tuple) -> bool:
        graph = torch.cuda.CUDAGraph()
        main = torch.cuda.current_stream(self._device)
        try:
            # Collecting an earlier agent's graphs in the middle of a capture would invalidate it.
            with paused_collector(), torch.cuda.graph(graph, stream=self._stream):
                outputs = self._function(*arguments)
        except RuntimeError as error:
            say(f"CUDA graph capture failed, so this runs eagerly: {str(error).splitlines()[0]}")
            torch.cuda.set_stream(main)
            self._replace_random_state()
            return False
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
