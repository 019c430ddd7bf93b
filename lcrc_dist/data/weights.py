"""Validation of the sample weights that `data.sample_weight` gives."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lcrc_dist.data.labels import format_shape
from lcrc_dist.errors import InputError


def convert_to_weights(
    values: Any, origin: str, format_row: Callable[[int], str] | None = None
) -> np.ndarray:
    """Return `values` as a float64 vector. `format_row` names a zero-based row of `origin` in messages."""
    try:
        weights = np.atleast_1d(np.array(values, dtype=np.float64).squeeze())
    except TypeError, ValueError:
        raise InputError(f"{origin} must be numbers, one weight per sample") from None
    if weights.ndim != 1:
        raise InputError(f"{origin} ({format_shape(weights.shape)}) must be a vector of weights")
    if (is_invalid := ~np.isfinite(weights) | (weights < 0)).any():
        row = int(is_invalid.argmax())
        location = format_row(row) if format_row else f"{origin}: row {row + 1}"
        cause = "has no weight" if np.isnan(weights[row]) else f"has the weight {weights[row]:g}"
        raise InputError(f"{location} {cause}. Each sample needs a finite weight of at least 0")
    return weights


def check_total_weight(weights: np.ndarray | None, origin: str, rows: Any = slice(None)) -> None:
    """Raise InputError if `rows` all have the weight 0, which leaves fits and scores undefined."""
    if weights is not None and not weights[rows].any():
        raise InputError(f"data.sample_weight: all samples of {origin} have the weight 0")
