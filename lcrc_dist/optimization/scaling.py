"""Data scales that keep a relative optimality gap meaningful with outliers and in any units."""

import math

import numpy as np

_MAX_SAMPLE_SIZE = 20_000


def _sample_magnitudes(values: np.ndarray) -> np.ndarray:
    """Return the magnitudes of the nonzero entries in evenly spaced rows, or [1] if all entries are zero."""
    for sample in (values[:: values.size // _MAX_SAMPLE_SIZE + 1], values):
        if sample.any():
            return np.abs(sample[sample != 0])
    return np.ones(1)


def compute_median_magnitude(values: np.ndarray) -> float:
    """Estimate the median magnitude of the nonzero entries."""
    return float(np.median(_sample_magnitudes(values)))


def compute_magnitude_quantile(values: np.ndarray, quantile: float) -> float:
    """Estimate a quantile of the nonzero magnitudes, without interpolating toward an outlier."""
    magnitudes = _sample_magnitudes(values)
    index = int(quantile * (len(magnitudes) - 1))
    return float(np.partition(magnitudes, index)[index])


def compute_max_magnitude(values: np.ndarray) -> float:
    """Return the largest magnitude of a real array without copying it."""
    return float(max(values.max(), -values.min()))


def compute_normalizer(magnitude: float) -> float:
    """Return a power of two near `magnitude`, or 1 if it is moderate, which saves a copy of the data.

    Dividing by the result is exact, and prevents overflow and underflow of squares even in single precision.
    """
    return 1.0 if not magnitude or 1e-6 < magnitude < 1e6 else math.ldexp(0.5, math.frexp(magnitude)[1])


def compute_outlier_factor(values: np.ndarray, max_ratio: float = 10) -> float:
    """Return the factor, at least 1, by which a few very large `values` inflate an objective that fits them.

    It is the mean magnitude divided by `max_ratio` times the 90th percentile. A gap relative to such an
    objective does not bound the error in the other values until it is multiplied by this factor.
    """
    percentile = compute_magnitude_quantile(values, 0.9)
    if not np.iscomplexobj(values) and compute_max_magnitude(values) <= max_ratio * percentile:
        return 1.0
    mean_magnitude = float((np.abs(values) / max(np.count_nonzero(values), 1)).sum())
    return min(max(mean_magnitude / percentile / max_ratio, 1.0), 1e300)
