"""Validation of users' parameters and arrays."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from lcrc_dist.errors import InputError


def check_positive(name: str, value: Any, *, or_zero: bool = False) -> None:
    """Raise InputError unless `value` is a finite number that is positive or, with `or_zero`, zero."""
    if not (isinstance(value, float | Real) and 0 <= float(value) < math.inf and (value or or_zero)):
        expected = "a finite, nonnegative number" if or_zero else "a finite, positive number"
        raise InputError(f"{name} must be {expected}; got {value!r}.")


def check_count(name: str, value: Any, minimum: int = 1) -> None:
    """Raise InputError unless `value` is an integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, int | Integral) or value < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}; got {value!r}.")


def check_flag(name: str, value: Any) -> None:
    """Raise InputError unless `value` is a boolean."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be true or false; got {value!r}.")


def validate_positive(name: str, value: Any, *, or_zero: bool = False, or_infinite: bool = False) -> float:
    """Return `value` as a float. It must be positive, or zero or infinite where the flags allow that."""
    if not (or_infinite and isinstance(value, float) and value == math.inf):
        check_positive(name, value, or_zero=or_zero)
    return float(value)


def validate_array(
    name: str, values: Any, ndims: tuple[int, ...] = (2,), *, missing: bool = False, real: bool = True
) -> np.ndarray:
    """Return `values` in double precision, copying only if needed. Masked entries become NaN.

    `ndims` lists the allowed numbers of dimensions, `missing` allows NaN, and `real` rejects complex values.
    """
    if hasattr(values, "toarray"):
        values = values.toarray()
    try:
        if hasattr(values, "isna") and values.isna().any(axis=None):  # pandas.NA cannot be cast to float
            values = values.to_numpy(float, na_value=np.nan)
        is_complex = np.iscomplexobj(values)
        dtype = complex if is_complex else float
        array: np.ndarray = np.ma.filled(np.ma.asarray(values, dtype, order="K"), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from None
    if is_complex and real:
        raise InputError(f"{name} must be real, not complex")
    if array.ndim not in ndims or not array.size:
        expected = " or ".join(f"{ndim}-D" for ndim in ndims)
        raise InputError(f"{name} must be a non-empty {expected} array; got shape {array.shape}")
    if not np.isfinite(array).all():
        if np.isinf(array).any():
            raise InputError(f"{name} has an infinite value at {_find_first_index(np.isinf(array))}")
        if not missing:
            raise InputError(
                f"{name} has a missing value at {_find_first_index(np.isnan(array))}, "
                "and this model does not support NaN"
            )
    return np.asarray(array)


def validate_mask(name: str, values: Any) -> np.ndarray:
    """Return `values` as a boolean array. Its entries must be booleans, 0 or 1."""
    array = np.asarray(values)
    if array.dtype != bool and not np.isin(array, (0, 1)).all():
        raise InputError(
            f"{name} must hold True or 1 for an observed entry, and False or 0 for a missing one"
        )
    return array.astype(bool, copy=False)


def _find_first_index(mask: np.ndarray) -> list[int]:
    return [int(index) for index in np.unravel_index(mask.argmax(), mask.shape)]
