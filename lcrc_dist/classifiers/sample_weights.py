"""The weights γ of WCRC and LCRC, computed from the primal or the dual form."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from lcrc_dist.utils.typing import Array


class CodingStatistics(NamedTuple):
    """pos, neg and l of each row, from coding the training set over itself."""

    positive: Array
    negative: Array
    residuals: Array


class StepMetrics(NamedTuple):
    """‖l‖, ‖neg‖ and max f, before a step is applied. The field names are the keys of `LCRC.history_`."""

    residual_norm: float
    negative_norm: float
    step_size: float


# Maps the weights γ to the statistics at those weights.
type StatisticsFunction = Callable[[Array], CodingStatistics]


def compute_wcrc_weights(compute_statistics: StatisticsFunction, row_count: int) -> Array:
    """Return γ = pos / (pos + neg), both taken at γ = 0. It is 0 for a sample that is in no code."""
    positive, negative, _ = compute_statistics(np.zeros(row_count))
    total = positive + np.maximum(negative, 0)
    return np.divide(positive, total, out=np.zeros(row_count), where=total > 0)


def iter_lcrc_steps(
    compute_statistics: StatisticsFunction,
    row_count: int,
    *,
    theta1: float,
    theta2: float,
    max_iter: int,
    tol: float,
    use_residual: bool,
) -> Iterator[tuple[Array, StepMetrics]]:
    """From γ = 0, step n takes f = exp(−(n/20)² − 2γ)(l + θ̃₂ neg²) and γ ← θ₁(γ + f), until max f < tol."""
    weights = np.zeros(row_count)
    for step in range(1, max_iter + 1):
        _, negative, residuals = compute_statistics(weights)
        update = negative * negative
        update *= theta2
        if use_residual:
            update += residuals
        update *= np.exp(-2 * weights - (step / 20) ** 2)
        step_size = float(update[update.argmax()])  # three times as fast as max()
        if step_size < tol:
            return
        weights = theta1 * (weights + update)
        residual_norm, negative_norm = math.sqrt(residuals.dot(residuals)), math.sqrt(negative.dot(negative))
        yield weights, StepMetrics(residual_norm, negative_norm, step_size)
