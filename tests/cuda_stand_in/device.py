"""The stand-in's tensors, streams and graphs."""

import warnings
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count

import torch
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    return_and_correct_aliasing,
)
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
CUDA = torch.device("cuda", 0)
# Of "launches" outside graphs, "replays", "operations in graphs", "uploads", "downloads", "syncs".
counts = Counter()


@dataclass(frozen=True)
class Stream:
    number: int

    def wait_stream(self, other):
        if self == MAIN:
            gpu.unawaited.discard(other)


MAIN = Stream(-1)


@dataclass
class Gpu:
    stream: Stream = MAIN
    unawaited: set = field(default_factory=set)  # streams with work that MAIN has not waited for
    capturing: "Graph | None" = None
    sync_mode: str = "default"
    generator: torch.Generator = field(default_factory=torch.Generator)

    def enqueue(self):
        if self.stream != MAIN:
            self.unawaited.add(self.stream)
        elif self.unawaited:
            raise AssertionError(f"work on the main stream races with {self.unawaited}")

    def sync(self, is_explicit=False):
        counts["syncs"] += 1
        if self.capturing:
            raise RuntimeError("operation not permitted when stream is capturing")
        if is_explicit:
            self.unawaited.clear()
        elif self.sync_mode == "error":
            raise RuntimeError("called a synchronizing CUDA operation")
        elif self.sync_mode == "warn":
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)

    def compute(self, operation, args, kwargs):
        """On the CPU, but with the device's own random stream."""
        if torch.Tag.nondeterministic_seeded not in operation.tags:
            return operation(*args, **kwargs)
        with torch.random.fork_rng([]):
            torch.set_rng_state(self.generator.get_state())
            result = operation(*args, **kwargs)
            self.generator.set_state(torch.get_rng_state())
        return result


gpu = Gpu()


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, host.shape, dtype=host.dtype, device=CUDA, **layout
        )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, kwargs or {})

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        is_parameter = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(copy, self.requires_grad) if is_parameter else copy

    def __repr__(self):
        return f"DeviceTensor({self.host})"

    def tolist(self):
        return self.cpu().tolist()


class Graph:
    def __init__(self):
        self._steps, self._overwritten = [], {}

    def replay(self):
        gpu.enqueue()
        counts.update({"replays": 1, "operations in graphs": len(self._steps)})
        with _disable_current_modes(), torch.no_grad():
            for operation, args, kwargs, buffers in self._steps:
                results = tree_leaves(gpu.compute(operation, args, kwargs))
                for buffer, result in zip(buffers, results, strict=False):
                    if buffer is not None:
                        buffer.copy_(result)

    @contextmanager
    def capture(self, stream):
        """A real capture computes nothing. This one runs each operation, and then undoes them."""
        gpu.sync(is_explicit=True)
        random = gpu.generator.get_state()
        with _use_stream(stream):
            gpu.enqueue()  # beginning a capture resets the random offset, on its stream
            gpu.capturing = self
            try:
                yield
            except RuntimeError:
                raise RuntimeError("operation failed due to a previous error")  # noqa: B904
            finally:
                gpu.capturing = None
                gpu.generator.set_state(random)
                with _disable_current_modes():
                    for storage, original in self._overwritten.values():
                        storage.copy_(original)

    def record(self, operation, args, kwargs):
        for declared, value in zip(operation._schema.arguments, args, strict=False):
            if declared.alias_info and declared.alias_info.is_write:
                for storage in (tensor.untyped_storage() for tensor in tree_leaves(value)):
                    if storage.data_ptr() not in self._overwritten:
                        self._overwritten[storage.data_ptr()] = storage, storage.clone()
        if operation is aten.native_batch_norm.default:  # it does not declare what it changes
            for storage in (tensor.untyped_storage() for tensor in args[3:5]):
                self._overwritten.setdefault(storage.data_ptr(), (storage, storage.clone()))
        result = gpu.compute(operation, args, kwargs)
        buffers = [] if operation._schema.is_mutable else tree_leaves(result)
        # Aliases, which keep their shapes if the tensors are later reshaped in place.
        aliases = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs, buffers))
        self._steps.append((operation, *aliases))
        return result


class _Factories(TorchDispatchMode):
    """Catches the operations that name the device, but take no tensor that is on it."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, kwargs or {})


def _dispatch(operation, args, kwargs):
    if operation.overloadpacket is aten.to:
        with _Factories():
            return operation.decompose(*args, **kwargs)
    kwargs = {key: value for key, value in kwargs.items() if key != "pin_memory"}
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    from_host = [tensor for tensor in tensors if not isinstance(tensor, DeviceTensor)]
    from_device = len(from_host) < len(tensors)
    to_device = kwargs["device"].type == "cuda" if kwargs.get("device") else from_device
    if not (from_device or to_device):
        return operation(*args, **kwargs)
    if operation is aten.copy_.default:
        to_device = isinstance(args[0], DeviceTensor)

    is_view = operation.is_view or operation is aten._unsafe_view.default
    is_view |= torch.Tag.inplace_view in operation.tags
    does_work = not is_view and "empty" not in operation.name()
    if does_work:
        _account(operation, args, kwargs, from_host, to_device)
    host_args, host_kwargs = tree_map_only(DeviceTensor, lambda tensor: tensor.host, (args, kwargs))
    if kwargs.get("device"):
        host_kwargs["device"] = torch.device("cpu")
    run = gpu.capturing.record if gpu.capturing and does_work else gpu.compute
    result = run(operation, host_args, host_kwargs)
    if not to_device:
        return result
    if operation._schema.is_mutable and not is_view:
        return None if result is None else kwargs.get("out", args[0])
    result = tree_map_only(torch.Tensor, DeviceTensor, result)
    return return_and_correct_aliasing(operation, args, kwargs, result)


def _account(operation, args, kwargs, from_host, to_device):
    """Count the operation, or refuse it as CUDA would."""
    gpu.enqueue()
    is_copy = operation in (aten.copy_.default, aten._to_copy.default)
    if is_copy and (from_host or not to_device):
        counts["uploads" if to_device else "downloads"] += 1
        if gpu.capturing or not (kwargs.get("non_blocking") or any(args[2:])):
            gpu.sync()
        return
    is_indexing = operation in (aten.index.Tensor, aten.index_put_.default)
    if any(tensor.dim() for tensor in from_host) and not is_indexing:
        raise RuntimeError(f"Expected all tensors to be on the same device in {operation}")
    if from_host and gpu.capturing:
        raise AssertionError(f"{operation} would freeze a host tensor's value into the graph")
    if is_indexing:
        waits = any(index is not None and index.dtype == torch.bool for index in args[1])
    else:
        waits = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & {
            *operation.tags
        }
    if waits:
        gpu.sync()
    counts["launches"] += not gpu.capturing


@contextmanager
def _use_stream(stream):
    previous, gpu.stream = gpu.stream, stream
    try:
        yield
    finally:
        gpu.stream = previous


def install():
    numbers = count()
    vars(torch.cuda).update(
        is_stand_in=True,
        _lazy_init=lambda: None,
        is_available=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        set_device=lambda device: None,
        get_device_name=lambda device=None: "a stand-in",
        is_bf16_supported=lambda including_emulation=True: True,
        mem_get_info=lambda device: (2**35, 2**35),
        synchronize=lambda device=None: gpu.sync(is_explicit=True),
        get_sync_debug_mode=lambda: gpu.sync_mode,
        set_sync_debug_mode=lambda mode: setattr(gpu, "sync_mode", mode),
        Stream=lambda device=None: Stream(next(numbers) % 32),  # torch has a pool of 32
        current_stream=lambda device=None: gpu.stream,
        stream=_use_stream,
        CUDAGraph=Graph,
        graph=Graph.capture,
        manual_seed_all=gpu.generator.manual_seed,
        get_rng_state=lambda device=None: gpu.generator.get_state(),
        set_rng_state=lambda state, device=None: gpu.generator.set_state(state),
    )
    torch.backends.cudnn.enabled = False
    torch.cuda.amp.common.amp_definitely_not_available = lambda: False
    torch._C._set_only_lift_cpu_tensors(True)  # so that torch.tensor moves data by an operation
    torch.autograd.set_multithreading_enabled(False)
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    _Factories().__enter__()
