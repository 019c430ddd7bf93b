"""IDX files, the format of MNIST: a type code, the dimensions, and big-endian values."""

import math
import re
from pathlib import Path

import numpy as np

from lcrc_dist.data.formats.compression import read_bytes, read_prefix
from lcrc_dist.data.formats.options import ReadOptions
from lcrc_dist.data.limits import check_allocation
from lcrc_dist.data.variables import Variables

IDX_SIGNATURE = re.compile(rb"\x00\x00[\x08\x09\x0b-\x0e][\x01-\x04]")
_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: Path, options: ReadOptions) -> Variables:
    header = read_prefix(path, 20)
    dtype, ndim = np.dtype(_DTYPES[header[2]]), header[3]
    shape = np.frombuffer(header, ">u4", count=ndim, offset=4).tolist()
    check_allocation(path.name, math.prod(shape), 2 * dtype.itemsize + 8)
    values = np.frombuffer(read_bytes(path), dtype, offset=4 + 4 * ndim).reshape(shape)
    variables = Variables()
    variables.add("values", values.astype(dtype.newbyteorder("=")))
    return variables
