"""Operations on samples that may be dense or sparse, in single or double precision.

The estimators compute in double precision, and convert their input as late and in as small parts as they can.
"""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack, issparse
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from lcrc_dist.utils.linalg import dot_rows, normalize_rows
from lcrc_dist.utils.typing import Array

# One sample per row: an ndarray, or a SciPy matrix in CSR format.
type SampleMatrix = Any

# The arguments of scikit-learn's `validate_data` that give a SampleMatrix.
VALIDATION_OPTIONS: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32], "order": "C"}

# Above this density, dense matrix products are faster than sparse ones.
MAX_SPARSE_DENSITY = 0.1


def get_density(samples: SampleMatrix) -> float:
    return samples.nnz / (samples.shape[0] * samples.shape[1]) if issparse(samples) else 1.0


def to_dense(samples: SampleMatrix) -> Array:
    """Return a float64 array, which is `samples` itself if it is one already."""
    converted = samples.astype(np.float64, copy=False)
    return converted.toarray() if issparse(converted) else converted


def append_constant(samples: SampleMatrix, value: float) -> SampleMatrix:
    columns = [samples, np.full((samples.shape[0], 1), value)]
    return hstack(columns, format="csr") if issparse(samples) else np.hstack(columns)


def normalize_samples(samples: SampleMatrix) -> SampleMatrix:
    """Return a float64 copy with each row at unit length. It is sparse if `samples` has a low density."""
    if not issparse(samples) or get_density(samples) > MAX_SPARSE_DENSITY:
        return normalize_rows(to_dense(samples))
    result = csr_array(samples, dtype=np.float64, copy=True)
    result.sum_duplicates()
    result.eliminate_zeros()
    counts = np.diff(result.indptr)
    is_nonzero = counts > 0
    # hypot neither overflows nor underflows.
    norms = np.hypot.reduceat(np.abs(result.data), result.indptr[:-1][is_nonzero])
    result.data /= np.repeat(norms, counts[is_nonzero])
    return result


def divide_columns(samples: SampleMatrix, divisors: Array) -> None:
    """Divide each column by its entry of `divisors`, in place."""
    if issparse(samples):
        samples.data /= divisors[samples.indices]
    else:
        samples /= divisors


def compute_squared_norms(samples: SampleMatrix) -> Array:
    return row_norms(samples, squared=True) if issparse(samples) else dot_rows(samples, samples)


def compute_inner_products(left: SampleMatrix, right: SampleMatrix) -> Array:
    """Return left·rightᵀ as a dense array in C order."""
    return np.ascontiguousarray(safe_sparse_dot(left, right.T, dense_output=True))
