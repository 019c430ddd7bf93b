"""The fingerprint of a data set. Sweep directories store it, so its definition must not change."""

import hashlib
import json
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from lcrc_dist.data.dataset import Dataset, get_container
from lcrc_dist.data.labels import convert_to_labels

# Format 1 defines the fingerprint of a matrix up to this size, dense or sparse, by its float64 values.
_MAX_DENSE_SIZE = 500_000_000
_BLOCK_SIZE = 1 << 17


def compute_dataset_fingerprint(dataset: Dataset, *index_arrays: np.ndarray) -> str:
    """Hash the values of `dataset.X` and `dataset.y`, and the row indices of the splits."""
    digest = hashlib.sha256()
    for chunk in _serialize_matrix(dataset.X):
        digest.update(chunk)
    for chunk in _serialize_arrays(_normalize_labels(dataset), *index_arrays):
        digest.update(chunk)
    return digest.hexdigest()[:16]


def compute_layout_fingerprint(dataset: Dataset) -> str:
    """Hash what a model can see of `dataset` besides its values."""
    dtypes = getattr(dataset.X, "dtypes", None)
    dtype_names = [dataset.X.dtype.name] if dtypes is None else [dtype.name for dtype in dtypes]
    layout = [dataset.feature_names, dtype_names, dataset.image_shape, dataset.image_order]
    return hashlib.sha256(json.dumps(layout).encode()).hexdigest()[:16]


def _normalize_labels(dataset: Dataset) -> np.ndarray:
    """Return the labels as format 1 hashes them: numbers by value, and a table's booleans as text."""
    y = dataset.y
    if y.dtype == bool:
        return y.astype(np.int64 if dataset.label_source == "array" else str)
    if y.dtype.kind == "U" and dataset.label_source == "text":
        strings, codes = np.unique(y, return_inverse=True)
        with suppress(ValueError):
            numbers = np.strings.replace(strings, ",", ".").astype(float)
            if len(np.unique(numbers)) == len(strings):
                return convert_to_labels(numbers[codes], "y")
    return y


def _serialize_matrix(X: Any) -> Iterator[Any]:
    container = get_container(X)
    if container == "frame":
        for _, column in X.items():
            yield from _serialize_arrays(column.to_numpy(str if column.dtype == "category" else None))
    elif container == "sparse" and math.prod(X.shape) > _MAX_DENSE_SIZE:
        yield from _serialize_arrays(np.array(X.shape), X.indptr, X.indices, X.data)
    else:
        yield f"<f8{X.shape}".encode()
        step = max(1, _BLOCK_SIZE // X.shape[1])
        for start in range(0, X.shape[0], step):
            block = X[start : start + step]
            yield np.ascontiguousarray(block.toarray() if container == "sparse" else block, dtype=np.float64)


def _serialize_arrays(*arrays: np.ndarray) -> Iterator[Any]:
    for array in arrays:
        yield f"{array.dtype.str}{array.shape}".encode()
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8)
