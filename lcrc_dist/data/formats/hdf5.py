"""HDF5 files. Dataset `b` of group `a` is the variable "a/b"."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from lcrc_dist.data.formats.numpy_files import estimate_bytes_per_element
from lcrc_dist.data.formats.options import ReadOptions
from lcrc_dist.data.limits import check_memory, check_size
from lcrc_dist.data.variables import Variables
from lcrc_dist.errors import InputError

_BLOCK_BYTES = 1 << 20  # fits the CPU cache
_THREAD_COUNT = 2


def read_hdf5(path: Path, options: ReadOptions) -> Variables:
    import h5py

    variables = Variables()
    datasets = {}

    def visit_node(name: str, node: Any) -> None:
        if "pandas_type" in node.attrs:
            raise InputError(f"{path} is a pandas HDFStore, which uses pickles. Save the table as Parquet")
        if not isinstance(node, h5py.Dataset):
            return
        if node.is_virtual or node.external:
            variables.unusable[name] = "stored in another file"
        else:
            datasets[name] = node

    with h5py.File(path, "r") as file:
        file.visititems(visit_node)
        check_size(path.name, sum(node.size or 0 for node in datasets.values()))
        sizes = ((node.size or 0) * estimate_bytes_per_element(node.dtype) for node in datasets.values())
        check_memory(path.name, sum(sizes))
        for name, node in datasets.items():
            if not _is_large_float_buffer(node):
                variables.add(name, node[()])
                continue
            variables[name] = np.empty(node.shape, node.dtype)
            if _read_and_check_finite(path, node.id.get_offset(), variables[name]):
                variables.finite_names.add(name)
    return variables


def _is_large_float_buffer(node: Any) -> bool:
    """Return whether a dataset has several blocks, and is stored exactly as a NumPy float array is."""
    from h5py import h5t

    return (
        node.id.get_type() in (h5t.NATIVE_FLOAT, h5t.NATIVE_DOUBLE)
        and node.id.get_offset() is not None
        and node.id.get_storage_size() == node.nbytes > _THREAD_COUNT * _BLOCK_BYTES
    )


def _read_and_check_finite(path: Path, offset: int, output: np.ndarray) -> bool:
    """Fill `output` from the bytes at `offset`, and return whether all its values are finite.

    Each block is checked while it is in the CPU cache, which takes half the time of a second pass.
    """
    values, block_size = output.reshape(-1), _BLOCK_BYTES // output.itemsize

    def read_blocks(starts: np.ndarray) -> bool:
        is_finite = True
        for start in starts.tolist():
            block = values[start : start + block_size]
            if os.preadv(file.fileno(), [block.data], offset + start * block.itemsize) != block.nbytes:
                raise EOFError("a dataset extends beyond the end of the file")
            is_finite &= bool(np.isfinite(block).all())
        return is_finite

    with path.open("rb") as file, ThreadPoolExecutor(_THREAD_COUNT) as pool:
        parts = np.array_split(np.arange(0, len(values), block_size), _THREAD_COUNT)
        return False not in list(pool.map(read_blocks, parts))
