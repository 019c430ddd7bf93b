"""Means and standard deviations without NumPy, whose import would slow down read-only commands."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import fsum, hypot, sqrt


def compute_mean(values: Sequence[float]) -> float:
    try:
        return fsum(values) / len(values)
    except OverflowError, ValueError:  # the sum exceeds the range of float, or is inf - inf
        return sum(value / len(values) for value in values)


def compute_std(values: Sequence[float]) -> float | None:
    """Return the sample standard deviation, or None for fewer than two values."""
    if len(values) < 2:
        return None
    mean = compute_mean(values)
    return hypot(*[value - mean for value in values]) / sqrt(len(values) - 1)


def compute_mean_metrics(measurements: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Return the mean of each metric that every measurement has. A mean of the others would mislead."""
    values: dict[str, list[float]] = defaultdict(list)
    for metrics in measurements:
        for name, value in metrics.items():
            values[name].append(value)
    return {name: compute_mean(each) for name, each in values.items() if len(each) == len(measurements)}
