"""A function of tensors as one flat graph, with its backward pass and its optimiser's step."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from worldmodel.backend.matmul import quicker_form

aten = torch.ops.aten


class Trace(NamedTuple):
    """The graph takes the function's inputs, then its `state`: all else that it reads or writes."""

    graph: fx.GraphModule
    state: list[Tensor]


def trace(function: Callable[[list[Tensor]], list[Tensor]], inputs: list[Tensor]) -> Trace:
    """Run the function once, and undo what it did.

    `make_fx` would do, but takes seconds at every start, even when nothing needs compiling.
    """
    tracer = _Tracer(inputs)
    with torch.random.fork_rng(
        [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    ):
        try:
            with tracer:
                outputs = function(inputs)
        finally:
            tracer.undo()
    tracer.graph.output(tuple(map(tracer.node, outputs)))
    return Trace(fx.GraphModule({}, tracer.graph), tracer.state)


class _Tracer(TorchDispatchMode):
    def __init__(self, inputs: list[Tensor]) -> None:
        super().__init__()
        self.graph = fx.Graph()
        self.state: list[Tensor] = []
        self._last_input: fx.Node | None = None
        self._nodes = WeakIdKeyDictionary({tensor: self._new_input() for tensor in inputs})
        self._state_nodes: dict[tuple, fx.Node] = {}
        self._unchanged: set[int] = set()  # the addresses of the state's storages
        self._originals: list[tuple[torch.UntypedStorage, torch.UntypedStorage]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operation would import it

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if operation is aten._fused_adam_.tensor_lr:
            with self:
                return _adam(*args, **kwargs)
        if operation is aten._foreach_norm.Scalar:  # which a compiled library could not fuse
            with self:
                return [torch.linalg.vector_norm(each, *args[1:], **kwargs) for each in args[0]]
        if operation is aten.native_batch_norm.default and args[3] is not None:
            operation = aten._native_batch_norm_legit.default  # or its statistics would not move
        is_plain_product = operation in (aten.mm.default, aten.addmm.default) and not kwargs
        if is_plain_product and (form := quicker_form(*args)):
            with self:
                return form(*args)
        if operation is aten._local_scalar_dense.default:
            raise RuntimeError("it reads a tensor's value in Python")
        node = self.graph.call_function(
            operation, *fx.node.map_aggregate((args, kwargs), self.node)
        )
        if operation._schema.is_mutable:
            for declared, value in zip(operation._schema.arguments, args, strict=False):
                if declared.alias_info and declared.alias_info.is_write:
                    fx.node.map_aggregate(value, self._keep_original)
        if "batch_norm" in operation.name() and "backward" not in operation.name():
            for statistic in args[3:5]:  # it changes these without declaring so
                if isinstance(statistic, Tensor):
                    self._keep_original(statistic)
        result = operation(*args, **kwargs)
        if isinstance(result, Tensor):
            self._nodes[result] = node
        elif isinstance(result, Sequence):
            for index, part in enumerate(result):
                if part is not None:
                    self._nodes[part] = self.graph.call_function(operator.getitem, (node, index))
        return result

    def node(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if value not in self._nodes:
            # A parameter and the optimiser's view of it must be one input.
            place = (value.data_ptr(), value.shape, value.dtype)
            if place not in self._state_nodes:
                self._state_nodes[place] = self._new_input()
                self.state.append(value)
                self._unchanged.add(value.untyped_storage().data_ptr())
            self._nodes[value] = self._state_nodes[place]
        return self._nodes[value]

    def undo(self) -> None:
        for storage, original in reversed(self._originals):
            storage.copy_(original)
        self.state = [tensor.detach() for tensor in self.state]

    def _new_input(self) -> fx.Node:
        last = self._last_input
        with self.graph.inserting_after(last) if last else self.graph.inserting_before():
            self._last_input = self.graph.placeholder(f"input_{len(self.graph.nodes)}")
        return self._last_input

    def _keep_original(self, tensor: Any) -> None:
        storage = tensor.untyped_storage()
        if storage.data_ptr() in self._unchanged:
            self._unchanged.remove(storage.data_ptr())
            self._originals.append((storage, storage.clone()))


def _adam(
    *tensors: list[Tensor],
    lr: Tensor,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    **options: Any,
) -> None:
    """The fused kernel, which the compiler cannot look into, in operations that it can fuse."""
    if used := [
        name for name, value in options.items() if value is not None and value is not False
    ]:
        raise NotImplementedError(f"Adam's {used[0]}")
    *columns, _, counts = tensors
    for steps in {id(count): count for count in counts}.values():
        # With exp, which the compiler computes once; a power it would repeat for each weight.
        rate = lr / (1 - (steps * math.log(beta1)).exp())
        correction = (1 - (steps * math.log(beta2)).exp()).rsqrt()
        for weight, gradient, mean, square, count in zip(*columns, counts, strict=True):
            if count is steps:
                gradient = gradient + weight_decay * weight if weight_decay else gradient
                mean.copy_(beta1 * mean + (1 - beta1) * gradient)
                square.copy_(beta2 * square + (1 - beta2) * gradient * gradient)
                weight.sub_(rate * mean / (square.sqrt() * correction + eps))
