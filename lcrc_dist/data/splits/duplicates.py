"""Detection of samples with identical features, which inflate a score if a split separates them."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from lcrc_dist.data.dataset import Dataset, get_container

_MAX_DISCRETE_COLUMNS = 32
# With this many value combinations per sample, about 10% of independent samples have a duplicate.
_MAX_COMBINATIONS_PER_SAMPLE = 10


@dataclass(frozen=True, eq=False)
class Duplicates:
    first_rows: np.ndarray  # for each row, the index of the first row with the same features
    are_coincidental: bool  # the features are a few discrete columns, so independent samples coincide


def find_duplicates(dataset: Dataset) -> Duplicates | None:
    """Return the duplicates among all rows of `dataset`, or None if the rows are distinct."""
    X = dataset.X
    if get_container(X) == "frame":
        X = np.column_stack([column.factorize()[0] for _, column in X.items()]).astype(np.float64)
    first_rows = np.arange(X.shape[0])
    first_row_by_digest: dict[bytes, int] = {}
    for row in _find_candidate_rows(X).tolist():
        first_rows[row] = first_row_by_digest.setdefault(_hash_row(X, row), row)
    if (first_rows == np.arange(X.shape[0])).all():
        return None
    return Duplicates(first_rows, _has_few_combinations(X[: dataset.n_training]))


def get_split_keys(duplicates: Duplicates | None) -> np.ndarray | None:
    """Return keys that are equal for rows that must stay on one side of a split, or None for no rows."""
    return None if duplicates is None or duplicates.are_coincidental else duplicates.first_rows


def _find_candidate_rows(X: Any) -> np.ndarray:
    """Return a superset of the rows that have a duplicate, from a checksum that is cheaper than a hash."""
    dtype = np.dtype(f"u{X.dtype.itemsize}")
    if isinstance(X, np.ndarray):
        checksums = X.view(dtype).sum(axis=1, dtype=dtype)
    else:
        terms = X.data.view(dtype) + np.where(X.data != 0, X.indices, 0).astype(dtype)
        checksums = np.diff(np.cumulative_sum(terms, dtype=dtype, include_initial=True)[X.indptr])
    # The shift discards the sign bit, so that -0.0 equals 0.0.
    _, inverse, counts = np.unique(checksums << 1, return_inverse=True, return_counts=True)
    return np.flatnonzero(counts[inverse] > 1)


def _hash_row(X: Any, row: int) -> bytes:
    if isinstance(X, np.ndarray):
        return hashlib.sha256(X[row] + 0.0).digest()  # the addition converts -0.0 to 0.0
    entries = slice(X.indptr[row], X.indptr[row + 1])
    is_nonzero = X.data[entries] != 0
    indices, values = X.indices[entries][is_nonzero], X.data[entries][is_nonzero]
    order = indices.argsort()
    return hashlib.sha256(indices[order].tobytes() + values[order].tobytes()).digest()


def _has_few_combinations(X: Any) -> bool:
    sample_count, column_count = X.shape
    if column_count > _MAX_DISCRETE_COLUMNS:
        return False
    combination_count = 1
    for column in (X if isinstance(X, np.ndarray) else X.toarray()).T:
        value_count = len(np.unique(column))
        combination_count *= value_count
        if value_count**2 > sample_count or combination_count > _MAX_COMBINATIONS_PER_SAMPLE * sample_count:
            return False
    return True
