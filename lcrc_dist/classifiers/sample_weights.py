"""The weights γ of WCRC and LCRC, computed from the primal or the dual form."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import ddot, dscal, idamax

from lcrc_dist.utils.typing import Array


class CodingStatistics(NamedTuple):
    """pos, neg and l of each row, from coding the training set over itself."""

    positive: Array
    negative: Array
    residuals: Array


class Stage(NamedTuple):
    """γ after a step, and ‖l‖, ‖neg‖ and max f before it. `LCRC.history_` has these field names."""

    weights: Array
    residual_norm: float
    negative_norm: float
    step_size: float


# Maps the weights γ to the statistics at those weights. None is γ = 0, for which there is a shortcut.
type StatisticsFunction = Callable[[Array | None], CodingStatistics]


def compute_wcrc_weights(compute_statistics: StatisticsFunction, row_count: int) -> Array:
    """Return γ = pos / (pos + neg), both taken at γ = 0. It is 0 for a sample that is in no code."""
    positive, negative, _ = compute_statistics(None)
    total = positive + np.maximum(negative, 0)
    return np.divide(positive, total, out=np.zeros(row_count), where=total > 0)


def compute_damping(step: int) -> float:
    return math.exp(-((step / 20) ** 2))


@dataclass(frozen=True, slots=True)
class StepRule:
    """Step n takes f = exp(−(n/20)² − 2γ)(l + θ̃₂ neg²) and γ ← θ₁(γ + f), until max f < tol."""

    theta1: float
    theta2: float
    max_iter: int
    tol: float
    use_residual: bool

    def compute_update(self, step: int, weights: Array, negative: Array, residuals: Array) -> Array:
        # At small M the cost is per call, and BLAS wrappers take half as long as NumPy's operators.
        update = dscal(self.theta2, negative * negative)
        if self.use_residual:
            update += residuals
        exponents = dscal(-2.0, weights + (step / 20) ** 2 / 2)
        update *= np.exp(exponents, exponents)
        return update

    def take_step(self, step: int, weights: Array, negative: Array, residuals: Array) -> Stage | None:
        """Return the stage after `step`, or None if the iteration has ended."""
        if step > self.max_iter:
            return None
        update = self.compute_update(step, weights, negative, residuals)
        step_size = update.item(idamax(update))
        if step_size < self.tol:
            return None
        update += weights
        if self.theta1 != 1:
            update *= self.theta1
        residual_norm, negative_norm = (
            math.sqrt(ddot(residuals, residuals)),
            math.sqrt(ddot(negative, negative)),
        )
        return Stage(update, residual_norm, negative_norm, step_size)


def iter_exact_steps(
    compute_statistics: StatisticsFunction, row_count: int, rule: StepRule
) -> Iterator[Stage]:
    """Yield the stage after each step from γ = 0."""
    weights = np.zeros(row_count)
    for step in range(1, rule.max_iter + 1):
        _, negative, residuals = compute_statistics(weights if step > 1 else None)
        if not (stage := rule.take_step(step, weights, negative, residuals)):
            return
        yield stage
        weights = stage.weights
