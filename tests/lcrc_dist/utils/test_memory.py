import subprocess
import sys

import numpy as np
import pytest

from lcrc_dist.utils.memory import allocate_aligned


def test_importing_the_classifiers_allocates_no_large_block():
    code = """
import tracemalloc, scipy.linalg, sklearn.base, sklearn.utils.multiclass
tracemalloc.start()
import lcrc_dist.classifiers
retained, peak = tracemalloc.get_traced_memory()
print(peak - retained)
"""
    assert int(subprocess.check_output([sys.executable, "-c", code])) < 5e6


@pytest.mark.parametrize("min_length", [1, 8, 13, 5000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_row_starts_on_a_cache_line(min_length, dtype):
    rows = allocate_aligned(3, min_length, np.dtype(dtype))
    assert min_length <= rows.shape[1] < min_length + 64 // rows.itemsize
    assert [row.ctypes.data % 64 for row in rows] == [0, 0, 0]
