"""Basis pursuit by Douglas-Rachford splitting: low accuracy for a batch, using only matrix products."""

from collections.abc import Callable

import numpy as np

from lcrc_dist.optimization.basis_pursuit.dictionary import BatchSolution, Dictionary, compute_gaps
from lcrc_dist.optimization.proximal import clip_magnitude

_GAP_INTERVAL = 25  # iterations between evaluations of the duality gap
_RELAXATION = 1.7


class AffineProjector:
    """Projects onto the affine set Ax = y."""

    def __init__(self, A: Dictionary) -> None:
        X, w = A.X, A.error_weight
        wide = X.T if A.is_tall else X
        inverse = np.linalg.inv(wide @ wide.T + w**2 * np.eye(len(wide)))
        pseudoinverse = X @ inverse if A.is_tall else inverse @ X
        self.A = A
        self._factors = {
            np.dtype(dtype): [factor.astype(dtype) for factor in (X, pseudoinverse, inverse)]
            for dtype in (np.float32, np.float64)
        }

    def compute_update(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the projection of `x` minus `x`, in the dtype of `x`. It equals Aᵀν for some ν."""
        X, pseudoinverse, inverse = self._factors[x.dtype]
        w = self.A.error_weight
        coef, errors = np.split(x, [X.shape[1]], axis=1)
        residual = y - w * errors
        if self.A.is_tall:
            new_coef = residual @ pseudoinverse + (w**2 * coef) @ inverse
            return np.hstack([new_coef - coef, (residual - new_coef @ X.T) / w])
        residual -= coef @ X.T
        return np.hstack([residual @ pseudoinverse, (w * residual) @ inverse])


class PursuitSplittingSolver:
    """Scales each row so that its threshold is 1. Large problems iterate in single precision."""

    def __init__(self, projector: AffineProjector, y: np.ndarray) -> None:
        min_norm_solution = projector.compute_update(np.zeros((len(y), projector.A.atom_count)), y)
        self.projector, self.scales = projector, 4 * np.abs(min_norm_solution).mean(axis=1, keepdims=True)
        dtype = np.float32 if projector.A.X.size >= 10_000 else np.float64
        self.state, self.y = (min_norm_solution / self.scales).astype(dtype), y / self.scales

    def _update_state(self, iterations: int) -> None:
        y = self.y.astype(self.state.dtype)
        for _ in range(iterations):
            clipped = clip_magnitude(self.state, 1.0)
            update = self.projector.compute_update(self.state - 2 * clipped, y)
            update -= clipped
            self.state += _RELAXATION * update

    def compute_support_scores(self, iterations: int) -> np.ndarray:
        """Return a score per atom that exceeds 1 on the estimated support. Averaging damps oscillation."""
        self._update_state(iterations - iterations // 2)
        state_sum = np.zeros_like(self.state)
        for _ in range(10):
            self._update_state(iterations // 20)
            state_sum += self.state
        return np.abs(state_sum) / 10

    def solve(self, tol: float, max_iter: int, report_progress: Callable[[float], None]) -> BatchSolution:
        """Solve for each row. A row is no longer updated once its gap is at most `tol`."""
        solutions, gaps = np.zeros(self.state.shape), np.ones(len(self.y))
        active_rows, iterations = np.arange(len(self.y)), 0
        while len(active_rows) and iterations < max_iter:
            self._update_state(step_count := min(_GAP_INTERVAL, max_iter - iterations))
            iterations += step_count
            x = (self.state - 2 * clip_magnitude(self.state, 1.0)).astype(float)
            update = self.projector.compute_update(x, self.y)
            x += update
            active_gaps = compute_gaps(x, np.vecdot(x, update), update)
            solutions[active_rows], gaps[active_rows] = x, active_gaps
            active_rows, self.y, self.state = (
                array[active_gaps > tol] for array in (active_rows, self.y, self.state)
            )
            report_progress(float(np.mean(np.log(gaps.clip(tol, 1)) / np.log(min(tol, 0.5)))))
        return BatchSolution(solutions * self.scales, gaps, iterations)
