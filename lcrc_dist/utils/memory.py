"""Memory checks before large allocations, and memory for the temporary arrays of iterative solvers."""

import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

from lcrc_dist.errors import InputError

MAX_NUMBERS = 500_000_000  # the limit on the size of a data set: 4 GB as float64
# Querying the available memory takes longer than all the other checks of a small fit.
_MIN_CHECKED_BYTES = 2**28
# glibc does not adapt its thresholds to blocks above 32 MiB.
_MAX_RESERVED_BYTES = 30 * 2**20
_CACHE_LINE_BYTES = 64


def check_available_memory(action: str, required_bytes: int, hint: str) -> None:
    """Raise InputError if `action` needs more memory than is available."""
    if required_bytes >= _MIN_CHECKED_BYTES and required_bytes > (available_bytes := get_available_memory()):
        raise InputError(
            f"{action} needs {required_bytes / 1e9:,.1f} GB of memory, "
            f"but {max(available_bytes, 0) / 1e9:,.1f} GB is available. {hint}"
        )


def get_available_memory() -> int:
    """Return the minimum of the free memory and the headroom under the cgroup and address-space limits."""
    import psutil

    usage = psutil.Process().memory_info()
    candidates = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        import resource

        if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            candidates.append(limit - usage.vms)
        with suppress(OSError, ValueError):  # no cgroup, or the value "max"
            candidates.append(int(Path("/sys/fs/cgroup/memory.max").read_bytes()) - usage.rss)
    return min(candidates)


def reserve_heap(byte_count: int) -> None:
    """Let the allocator reuse `byte_count` bytes of temporary arrays between the iterations of a loop.

    glibc returns freed memory to the system, so each iteration's arrays would page-fault again, which takes
    longer than the arithmetic. It retains up to twice the largest block freed so far, so this frees one block
    of half the size, without touching its pages. The effect on the process is that of any such array.
    """
    np.empty(min(byte_count // 2, _MAX_RESERVED_BYTES), dtype=np.uint8)


def allocate_aligned(row_count: int, min_length: int, dtype: np.dtype) -> np.ndarray:
    """Allocate rows of at least `min_length` elements, aligned to cache lines for faster matrix products."""
    line_length = _CACHE_LINE_BYTES // dtype.itemsize
    length = min_length + -min_length % line_length
    buffer = np.empty(row_count * length + line_length - 1, dtype)
    start = -buffer.ctypes.data // buffer.itemsize % line_length
    return buffer[start : start + row_count * length].reshape(row_count, length)
