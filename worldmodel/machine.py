"""What the host gives this process."""

import ctypes
import gc
import os
import platform
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = 1, -1, -3


def usable_cores() -> int:
    """The cores that this job may run on, which under Slurm are fewer than the node has."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def free_memory() -> int:
    """The bytes that this process can still take before the machine or its job runs out."""
    usage = psutil.Process().memory_info()
    room = [psutil.virtual_memory().available, *(limit - usage.rss for limit in cgroup_limits())]
    for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            room.append(limit - (usage.vms if kind == resource.RLIMIT_AS else usage.rss))
    return min(room)


def cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """The memory limits that Slurm or a container has put on this process's group, or above it."""
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):  # versions 2 and 1
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (Path(group), *Path(group).parents):
                file = root / "sys/fs/cgroup" / controllers / folder.relative_to("/") / name
                if file.exists() and (text := file.read_text().strip()) != "max":
                    yield int(text)


def keep_freed_memory() -> None:
    """Stop glibc from handing large tensors back to the kernel, to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MXFAST, 0)  # or each tensor's allocation first merges the small blocks
        libc.mallopt(_M_MMAP_THRESHOLD, 2**30)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


@contextmanager
def paused_collector() -> Iterator[None]:
    """In here, Python looks for no reference cycles."""
    collects = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collects:
            gc.enable()
