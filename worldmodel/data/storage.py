"""Where replay's tensors live: on the GPU, in memory, or on disk, whichever has the room."""

import math
import mmap
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from worldmodel.errors import UserError
from worldmodel.system.machine import free_memory

# The rest is for updates, simulators and open episodes.
MAX_SHARE_OF_FREE_MEMORY = 0.5
_FIX = "Lower agent.replay.capacity or env.image_size"


@dataclass(frozen=True)
class Storage:
    device: torch.device
    folder: Path | None = None  # if set, tensors are mapped from nameless files in it

    @staticmethod
    def choose(size: int, device: torch.device, near: Path) -> "Storage":
        """The fastest place for `size` bytes. On disk, that is the disk that holds `near`."""
        share, host = MAX_SHARE_OF_FREE_MEMORY, torch.device("cpu")
        if device.type == "cuda" and size > share * torch.cuda.mem_get_info(device)[0]:
            device = host
        if device != host or size <= share * free_memory():
            return Storage(device)
        return Storage(host, next(path for path in near.resolve().parents if path.is_dir()))

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        size = math.prod(shape) * dtype.itemsize
        try:
            if self.folder is None:
                return torch.empty(shape, dtype=dtype, device=self.device)
            with tempfile.TemporaryFile(dir=self.folder) as file:
                # Reserved now: a disk that filled up later would end the run with SIGBUS.
                os.posix_fallocate(file.fileno(), 0, size)
                mapped = mmap.mmap(file.fileno(), size)
            mapped.madvise(mmap.MADV_RANDOM)
            return torch.frombuffer(mapped, dtype=dtype).view(shape)
        except (OSError, RuntimeError) as error:
            raise UserError(
                f"Replay needs {size / 2**30:,.1f} GiB, which this job cannot get {self}. "
                f"{_FIX}. ({str(error).splitlines()[0]})"
            ) from None

    def __str__(self) -> str:
        if self.folder is not None:
            return f"on the disk of {self.folder}, as memory is short"
        return "in memory" if self.device.type == "cpu" else f"on {self.device}"
