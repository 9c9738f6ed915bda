"""What the host gives this process."""

import ctypes
import gc
import math
import os
import platform
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = 1, -1, -3
# A local sweep sets this for its runs, which cannot see what each other's replay will grow to.
PARALLEL_RUNS_VARIABLE = "WORLDMODEL_PARALLEL_RUNS"


def usable_cores() -> int:
    """The cores that this job may use, which under Slurm or in a container are not all."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min([cores, *map(math.ceil, cpu_limits())])


def free_memory() -> int:
    """The bytes that this process can still take before the machine or its job runs out."""
    usage, runs = psutil.Process().memory_info(), int(os.environ.get(PARALLEL_RUNS_VARIABLE, 1))
    room = [psutil.virtual_memory().available // runs]
    room += [limit // runs - usage.rss for limit in memory_limits()]
    for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            room.append(limit - (usage.vms if kind == resource.RLIMIT_AS else usage.rss))
    return min(room)


def memory_limits(root: Path = Path("/")) -> Iterator[int]:
    """In bytes, from Slurm or a container."""
    for (limit,) in _cgroup_values(root, "memory", ["memory.limit_in_bytes"]):
        if limit != "max":
            yield int(limit)


def cpu_limits(root: Path = Path("/")) -> Iterator[float]:
    """In cores, from a container's quota of processor time."""
    for quota, period in _cgroup_values(root, "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        if quota not in ("max", "-1"):
            yield int(quota) / int(period)


def _cgroup_values(root: Path, controller: str, version_1_files: list[str]) -> Iterator[list[str]]:
    """The words of a limit, for this process's control group and for each one above it."""
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        names = version_1_files if controllers else [f"{controller}.max"]
        for ancestor in (Path(group), *Path(group).parents):
            folder = root / "sys/fs/cgroup" / controllers / ancestor.relative_to("/")
            if (folder / names[0]).exists():
                yield [word for name in names for word in (folder / name).read_text().split()]


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "worldmodel"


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
