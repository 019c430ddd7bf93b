"""Basis pursuit for right-hand sides with outliers, in any units.

Once an equation's error is nonzero, moving its right-hand side further in that direction changes only that
error. So outliers are clipped before solving, and their excess is added back afterwards, which keeps them out
of the relative gap. If a clipped value turns out to be fitted by the other atoms, the limit is increased.
"""

from typing import NamedTuple

import numpy as np

from lcrc_dist.optimization.basis_pursuit.dictionary import Dictionary
from lcrc_dist.optimization.basis_pursuit.solver import BasisPursuitSolver
from lcrc_dist.optimization.convergence import tighten_tolerance
from lcrc_dist.optimization.scaling import compute_magnitude_quantile, compute_outlier_factor
from lcrc_dist.utils.progress import ProgressCallback

_CLIP_FACTOR = 100  # the first limit relative to the median magnitude, and the growth of the limit


class RobustSolution(NamedTuple):
    """The solutions as rows, with the maximum gap, iteration count and outlier factor."""

    x: np.ndarray
    gap: float
    iterations: int
    outlier_factor: float


class _SingletonAtoms:
    """The atoms with one nonzero entry, which can absorb an outlier: errors and indicator columns of X."""

    def __init__(self, A: Dictionary) -> None:
        equation_count, unknown_count = A.X.shape
        self._A, self._columns = A, np.flatnonzero(np.count_nonzero(A.X, axis=0) == 1)
        # For each equation, the index and the entry of the singleton atom with the lowest cost per unit.
        self.indices = unknown_count + np.arange(equation_count)
        self.entries = np.full(equation_count, A.error_weight)
        for column in self._columns:
            row = np.flatnonzero(A.X[:, column])[0]
            if abs(A.X[row, column]) > abs(self.entries[row]):
                self.indices[row], self.entries[row] = column, A.X[row, column]

    def compute_contribution(self, x: np.ndarray) -> np.ndarray:
        X, columns = self._A.X, self._columns
        return x[columns] @ X[:, columns].T + self._A.error_weight * x[X.shape[1] :]


def solve_basis_pursuit(
    A: Dictionary, y: np.ndarray, tol: float, max_iter: int, report_progress: ProgressCallback
) -> RobustSolution:
    """Minimize ‖x‖₁ subject to Ax = y for each row of `y`."""
    x, gaps, factors = np.zeros((len(y), A.atom_count)), np.zeros(len(y)), np.ones(len(y))
    limits = np.array([_CLIP_FACTOR * compute_magnitude_quantile(row, 0.5) for row in y])
    is_pending, iterations, singletons = np.ones(len(y), bool), 0, None
    magnitudes = np.abs(y)
    while is_pending.any():
        is_clipped = magnitudes > limits[:, None]
        has_outliers = is_clipped.any(axis=1) | (factors > 1)
        # Rows without outliers form their own batch, because the others need a smaller tolerance.
        rows = np.flatnonzero(is_pending & (has_outliers == has_outliers[is_pending].all()))
        clipped = np.clip(y[rows], -limits[rows, None], limits[rows, None])
        scales = np.ldexp(0.5, np.frexp(np.abs(clipped).max(axis=1, keepdims=True))[1])
        normalized = clipped / scales
        # Even clipped outliers inflate the objective, by about the factor that they inflate ‖y‖₁.
        inlier_norms = np.vecdot(np.abs(normalized), ~is_clipped[rows])
        inflations = 1 + np.vecdot(np.abs(normalized), is_clipped[rows]) / np.maximum(inlier_norms, 1e-300)
        batch_tol = min(tighten_tolerance(tol, factor) for factor in factors[rows] * inflations)
        solution = BasisPursuitSolver(A, normalized, batch_tol, max_iter, report_progress).solve()
        x[rows], gaps[rows] = solution.x * scales, solution.gaps * inflations
        iterations, is_pending[rows] = max(iterations, solution.iterations), False

        excess = y[rows] - clipped
        for index in np.flatnonzero(excess.any(axis=1)):
            row, outliers = rows[index], np.flatnonzero(excess[index])
            singletons = singletons or _SingletonAtoms(A)
            absorbed = singletons.compute_contribution(x[row])[outliers] * np.sign(y[row, outliers])
            if (absorbed > limits[row] / 2).all():
                x[row, singletons.indices[outliers]] += excess[index, outliers] / singletons.entries[outliers]
            else:
                is_pending[row] = True
                limits[row] = float(limits[row]) * _CLIP_FACTOR
                factors[row] = compute_outlier_factor(np.clip(y[row], -limits[row], limits[row]))
    worst_row = (gaps * factors).argmax()
    return RobustSolution(x, float(gaps[worst_row]), iterations, float(factors[worst_row]))
