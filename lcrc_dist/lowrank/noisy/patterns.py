"""The positions of the observed entries, and operations on arrays that hold one value per position."""

from itertools import pairwise

import numpy as np
from scipy import sparse

type ObservationPattern = DensePattern | SparsePattern

_BLOCK_SIZE = 2**17  # elements of a temporary array, chosen to fit in the CPU cache
_MIN_BLOCK_PRODUCT_DENSITY = 0.02  # above it, multiplying dense blocks is faster than gathering factor rows


class DensePattern:
    """Stores values as a dense matrix with 0 at the missing entries."""

    def __init__(self, observed: np.ndarray) -> None:
        self.shape: tuple[int, int] = observed.shape
        self.row_counts, self.column_counts = observed.sum(axis=1), observed.sum(axis=0)
        self._observed = None if observed.all() else observed

    def sample_product(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return the observed entries of `left @ right.T`."""
        return self._zero_missing(left @ right.T)

    def sample_outer_sum(self, row_values: np.ndarray, column_values: np.ndarray) -> np.ndarray:
        """Return the observed entries of `row_values[:, None] + column_values`."""
        return self._zero_missing(row_values[:, None] + column_values)

    def create_matrix(self, values: np.ndarray) -> np.ndarray:
        """Return the matrix with `values` at the observed entries and 0 elsewhere, without copying."""
        return values

    def _zero_missing(self, matrix: np.ndarray) -> np.ndarray:
        if self._observed is not None:
            matrix *= self._observed
        return matrix


class SparsePattern:
    """Stores values as the data vector of a CSR matrix. Its methods are those of `DensePattern`."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self.shape: tuple[int, int] = matrix.shape
        self._columns, self._row_starts = matrix.indices, matrix.indptr
        self.row_counts = np.diff(matrix.indptr)
        self.column_counts = np.bincount(matrix.indices, minlength=self.shape[1])
        self._rows = np.repeat(np.arange(self.shape[0], dtype=matrix.indices.dtype), self.row_counts)

    def sample_product(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        row_count, column_count = self.shape
        if len(self._rows) < _MIN_BLOCK_PRODUCT_DENSITY * row_count * column_count:
            return compute_product_entries(left, right, self._rows, self._columns)
        values = np.empty(len(self._rows))
        for start, stop in pairwise([*range(0, row_count, max(_BLOCK_SIZE // column_count, 32)), row_count]):
            entries = slice(self._row_starts[start], self._row_starts[stop])
            values[entries] = (left[start:stop] @ right.T)[
                self._rows[entries] - start, self._columns[entries]
            ]
        return values

    def sample_outer_sum(self, row_values: np.ndarray, column_values: np.ndarray) -> np.ndarray:
        values = np.repeat(row_values, self.row_counts)
        values += column_values[self._columns]
        return values

    def create_matrix(self, values: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array((values, self._columns, self._row_starts), shape=self.shape)


def compute_product_entries(
    left: np.ndarray, right: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return `(left @ right.T)[rows, columns]` without forming the product."""
    left, right = np.ascontiguousarray(left), np.ascontiguousarray(right)
    values, chunk_size = np.empty(len(rows)), max(_BLOCK_SIZE // 4 // max(left.shape[1], 1), 1)
    for start in range(0, len(rows), chunk_size):
        chunk = slice(start, start + chunk_size)
        np.einsum("ij,ij->i", left.take(rows[chunk], 0), right.take(columns[chunk], 0), out=values[chunk])
    return values
