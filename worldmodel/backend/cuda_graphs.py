"""CUDA graphs: a whole update or action as one launch."""

import gc
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from worldmodel.backend.guards import Guards
from worldmodel.backend.signatures import flatten_arguments, unflatten_arguments
from worldmodel.data.packing import Packing
from worldmodel.errors import RunError
from worldmodel.system.machine import paused_collector

# Real calls, made before capturing: they compile and pick kernels.
WARM_UP_CALLS = 3
_STREAMS_IN_TORCHS_POOL = 32


class GraphStream:
    """The stream on which one agent warms up and captures, and the graphs made on it.

    Destroying a graph can free its stream's cuBLAS workspace under other graphs (pytorch#193402).
    So no two agents share a stream, and an agent's graphs are destroyed together.
    """

    _owners: ClassVar[WeakValueDictionary[Hashable, "GraphStream"]] = WeakValueDictionary()

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.stream = self._unowned_stream()
        self._owners[self.stream] = self
        self.graphs: list[torch.cuda.CUDAGraph] = []
        self.is_active = False

    @contextmanager
    def active(self) -> Iterator[None]:
        """Work in here runs on this stream, in order with the caller's.

        A capture needs that too: it begins by resetting the random offset that replays set.
        """
        main = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(main)
        self.is_active = True
        try:
            with torch.cuda.stream(self.stream):
                yield
        finally:
            self.is_active = False
            main.wait_stream(self.stream)

    def _unowned_stream(self) -> torch.cuda.Stream:
        for attempt in range(2 * _STREAMS_IN_TORCHS_POOL):
            if attempt == _STREAMS_IN_TORCHS_POOL:
                gc.collect()  # an agent that is no longer used refers to itself
            if (stream := torch.cuda.Stream(self.device)) not in self._owners:
                return stream
        raise RunError(
            f"At most {_STREAMS_IN_TORCHS_POOL} agents can use CUDA graphs in one process. "
            "Load the others with cuda_graphs=false."
        )


class Graphed:
    """Replays a function with static shapes and no host sync, with a graph per input signature.

    Tensor arguments may be on any device. Python side effects happen only until the capture.
    With `to_host`, a replay's results come back in one copy. Called from another graphed
    function, it becomes part of that one's graph.
    """

    def __init__(
        self,
        function: Callable,
        stream: GraphStream,
        guards: Guards,
        fall_back: Callable[[str], None],
        to_host: bool = False,
    ) -> None:
        self._guards, self._fall_back = guards, fall_back
        self._function, self._stream, self._to_host = function, stream, to_host
        self._calls: Counter[Hashable] = Counter()
        self._uncapturable: set[Hashable] = set()
        self.graphs: dict[Hashable, _Graph] = {}

    def __call__(self, *arguments: Any) -> Any:
        if self._stream.is_active:
            return self._function(*arguments)
        tensors: list[Tensor] = []
        signature = flatten_arguments(arguments, tensors)
        if signature not in self.graphs:
            self._calls[signature] += 1
            if self._calls[signature] <= WARM_UP_CALLS or signature in self._uncapturable:
                return self._run_eagerly(signature, tensors)
            with self._guards.watching():
                self.graphs[signature] = _Graph(self._function, signature, tensors, self._stream)
        return self.graphs[signature].replay(tensors, self._to_host)

    def _run_eagerly(self, signature: Hashable, tensors: list[Tensor]) -> Any:
        inputs = [tensor.to(self._stream.device, copy=True) for tensor in tensors]
        arguments = unflatten_arguments(signature, iter(inputs))
        # On the stream that will capture: autograd remembers where each gradient was first made.
        with self._stream.active():
            if self._calls[signature] != WARM_UP_CALLS:
                return self._function(*arguments)
            # A capture that fails can leave the allocator unsafe, so look for the usual cause now.
            with _recorded_syncs() as syncs:
                outputs = self._function(*arguments)
        if syncs:
            self._uncapturable.add(signature)
            self._fall_back(f"No CUDA graph can hold code that waits for the GPU, at {syncs[0]}")
        return outputs


class _Graph:
    """One capture, with all its inputs in one buffer and all its outputs in another."""

    def __init__(
        self, function: Callable, signature: Hashable, examples: list[Tensor], stream: GraphStream
    ) -> None:
        self._input_packing = Packing(examples)
        self._input_buffer = self._input_packing.empty(stream.device)
        self._inputs = self._input_packing.views(self._input_buffer)
        for static, example in zip(self._inputs, examples, strict=True):
            static.copy_(example)
        self._graph = torch.cuda.CUDAGraph()
        stream.graphs.append(self._graph)
        try:
            # Collecting an earlier agent's graphs in the middle of a capture would invalidate it.
            with (
                paused_collector(),
                stream.active(),
                torch.cuda.graph(self._graph, stream=stream.stream),
            ):
                self._pack(
                    function(*unflatten_arguments(signature, iter(self._inputs))), stream.device
                )
        except RuntimeError as error:
            cause = str(error.__context__ or error).splitlines()[0]  # ending it raises again
            raise RunError(
                f"A CUDA graph could not be captured: {cause}. Set cuda_graphs=false to go without."
            ) from error

    def replay(self, tensors: list[Tensor], to_host: bool) -> Any:
        if any(tensor.is_cpu for tensor in tensors):
            self._input_buffer.copy_(self._input_packing.staged(tensors), non_blocking=True)
        for static, tensor in zip(self._inputs, tensors, strict=True):
            if not tensor.is_cpu:
                static.copy_(tensor)
        self._graph.replay()
        # A copy either way, as the next replay overwrites the buffer.
        outputs = self._output_buffer.cpu() if to_host else self._output_buffer.clone()
        return unflatten_arguments(self._result, iter(self._output_packing.views(outputs)))

    def _pack(self, result: Any, device: torch.device) -> None:
        outputs: list[Tensor] = []
        self._result = flatten_arguments(result, outputs)
        self._output_packing = Packing(outputs)
        self._output_buffer = self._output_packing.empty(device)
        for view, output in zip(
            self._output_packing.views(self._output_buffer), outputs, strict=True
        ):
            view.copy_(output.detach())


@contextmanager
def _recorded_syncs() -> Iterator[list[str]]:
    """Afterwards, the list holds the place of each operation that made the host wait."""
    places: list[str] = []
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield places
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    syncs = [each for each in caught if "called a synchronizing" in str(each.message)]
    places += [f"{each.filename}:{each.lineno}" for each in syncs]
