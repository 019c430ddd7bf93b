"""NumPy's .npy and .npz files, including those of `scipy.sparse.save_npz`."""

import math
import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from lcrc_dist.data.formats.options import ReadOptions
from lcrc_dist.data.limits import MAX_FILE_BYTES, check_allocation, check_memory, check_size
from lcrc_dist.data.variables import Variables
from lcrc_dist.errors import InputError

_PICKLED = "a pickled object array, which is never loaded because a pickle can run code"


def read_numpy(path: Path, options: ReadOptions) -> Variables:
    variables = Variables()
    with path.open("rb") as file:
        is_archive = file.read(2) == b"PK"
        file.seek(0)
        if not is_archive:
            _add_array(variables, path.stem, file, path.name)
        else:
            with zipfile.ZipFile(file) as archive:
                size = sum(member.file_size for member in archive.infolist())
                check_size(path.name, size, MAX_FILE_BYTES, "bytes")
                check_memory(path.name, size)
                names = [
                    member.removesuffix(".npy") for member in archive.namelist() if member.endswith(".npy")
                ]
                if {"format", "shape", "data"} <= set(names):
                    from scipy.sparse import load_npz

                    variables.add(path.stem, load_npz(path))
                    return variables
                for name in names:
                    with archive.open(f"{name}.npy") as stream:
                        _add_array(variables, name, stream, f"{name!r} in {path.name}")
    if not variables and _PICKLED in variables.unusable.values():
        raise InputError(f"{path.name} is {_PICKLED}. Save it after .astype(str) or .astype(float)")
    return variables


def _add_array(variables: Variables, name: str, stream: IO[bytes], origin: str) -> None:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        variables.unusable[name] = _PICKLED
        return
    check_allocation(origin, math.prod(shape), estimate_bytes_per_element(dtype))
    stream.seek(0)
    variables.add(name, npy.read_array(stream, allow_pickle=False))


def estimate_bytes_per_element(dtype: np.dtype) -> int:
    """Return the item size, plus that of the float64 copy which integer features need."""
    return dtype.itemsize + 8 * (dtype.kind in "biu")
