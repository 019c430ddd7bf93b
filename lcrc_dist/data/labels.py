"""Conversion of label vectors and one-hot matrices to one vector of integers, booleans or strings."""

from typing import Any

import numpy as np

from lcrc_dist.errors import InputError

_INT64_MAX = np.iinfo(np.int64).max


def is_integral(values: np.ndarray) -> bool:
    """Return whether all values are exactly representable integers."""
    if values.dtype.kind != "f":
        return values.dtype.kind in "biu"
    # The first few values decide it for most columns of measurements.
    return all(((part == np.rint(part)) & (abs(part) <= 2.0**53)).all() for part in (values[:16], values))


def find_one_hot_axis(array: Any) -> int | None:
    """Return the axis along which each sample has a single 1 among 0s (or among -1s), or None."""
    if not isinstance(array, np.ndarray) or array.ndim != 2 or array.dtype.kind not in "biuf":
        return None
    if min(array.shape) < 2 or not all(((part == 0) | (abs(part) == 1)).all() for part in (array[:2], array)):
        return None
    return next((axis for axis in (1, 0) if ((array == 1).sum(axis) == 1).all()), None)


def convert_integers(integers: list[int]) -> np.ndarray:
    """Return `integers` as int64 or uint64, or as strings if neither type can represent them."""
    for dtype in (np.int64, np.uint64):
        if np.iinfo(dtype).min <= min(integers) and max(integers) <= np.iinfo(dtype).max:
            return np.array(integers, dtype)
    return np.array(list(map(str, integers)))


def convert_to_vector(values: Any, origin: str) -> np.ndarray:
    """Return a vector without missing values. A one-hot matrix gives class indices from 0."""
    # Without dtype=object, NumPy converts a list that mixes small and large integers to float64.
    array = np.atleast_1d(np.asarray(values, dtype=object if isinstance(values, list) else None).squeeze())
    if array.dtype.kind in "OT":
        array = _infer_dtype(array)
    if (axis := find_one_hot_axis(array)) is not None:
        return (array == 1).argmax(axis).astype(np.int64)
    if array.ndim != 1 or array.dtype.kind == "c" or not len(array):
        raise InputError(f"{origin} ({format_shape(array.shape)}) is neither a vector nor a one-hot matrix")
    if array.dtype.kind not in "biuf":
        array = np.strings.strip(array.astype(str))
    if (is_missing := array == "" if array.dtype.kind == "U" else ~np.isfinite(array)).any():
        raise InputError(f"{origin} has no value in row {is_missing.argmax() + 1}")
    return array


def convert_to_labels(values: Any, origin: str) -> np.ndarray:
    """Return class labels or groups. Fractions become strings, because classifiers reject float labels."""
    array = convert_to_vector(values, origin)
    if array.dtype == bool or (array.dtype == np.uint64 and array.max() > _INT64_MAX):
        return array
    return array.astype(np.int64 if is_integral(array) else str)


def concatenate_labels(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Concatenate two label vectors in a dtype that represents all their values exactly."""
    if {first.dtype.kind, second.dtype.kind} == {"i", "u"}:
        return convert_integers([*first.tolist(), *second.tolist()])
    return np.concatenate([first, second])


def format_shape(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape)) or "scalar"


def _infer_dtype(objects: np.ndarray) -> np.ndarray:
    items = objects.ravel().tolist()
    if items and all(type(item) is int for item in items):
        return convert_integers(items).reshape(objects.shape)
    null_names = ("None", "<NA>", "nan", "NaT")
    items = ["" if not isinstance(item, str) and str(item) in null_names else item for item in items]
    return np.array(items).reshape(objects.shape)
