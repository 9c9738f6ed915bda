"""Several tensors in one buffer of bytes, so that they cross to or from a GPU in one copy."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

# That of CUDA's own allocations, so that libraries choose the same kernels.
_ALIGNMENT = 256
# torch keeps pinned memory for reuse, which a whole data set is not worth.
_MAX_PINNED_BYTES = 2**27


class Packing:
    """Where tensors with these shapes and types lie in a buffer."""

    def __init__(self, examples: Sequence[Tensor]) -> None:
        *starts, self.size = accumulate(
            (tensor.nbytes + -tensor.nbytes % _ALIGNMENT for tensor in examples), initial=0
        )
        self._places = [
            (start, start + tensor.nbytes, tensor.dtype, tensor.shape)
            for start, tensor in zip(starts, examples, strict=True)
        ]

    def empty(self, device: torch.device) -> Tensor:
        return torch.empty(self.size, dtype=torch.uint8, device=device)

    def views(self, buffer: Tensor) -> list[Tensor]:
        return [buffer[a:b].view(dtype).view(shape) for a, b, dtype, shape in self._places]

    def staged(self, tensors: Sequence[Tensor]) -> Tensor:
        """A host buffer with those tensors that are on the host. Sending it does not block."""
        buffer = torch.empty(self.size, dtype=torch.uint8, pin_memory=self.size < _MAX_PINNED_BYTES)
        for view, tensor in zip(self.views(buffer), tensors, strict=True):
            if tensor.is_cpu:
                view.copy_(tensor)
        return buffer


def upload(tensors: dict[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    """Host tensors on the device, without waiting for the work that it has queued."""
    if device.type != "cuda":
        return {key: tensor.to(device) for key, tensor in tensors.items()}
    packing = Packing(values := list(tensors.values()))
    buffer = packing.staged(values).to(device, non_blocking=True)
    return dict(zip(tensors, packing.views(buffer), strict=True))
