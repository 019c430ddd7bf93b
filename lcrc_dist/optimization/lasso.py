"""The lasso for a batch of queries q: min ‖q − Xᵀb‖² + lam·‖b‖₁, where the rows of X have unit norm.

The dual problem is max 2qᵀr − ‖r‖² subject to ‖Xr‖∞ ≤ lam/2, and its solution r is the residual q − Xᵀb.
Both solvers yield the maximum gap of the batch. A query is no longer updated once its own gap is at most
`tol`, so its coefficients do not depend on the other queries.
"""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from lcrc_dist.optimization.convergence import Iterate
from lcrc_dist.optimization.proximal import clip_magnitude
from lcrc_dist.utils.linalg import dot_rows
from lcrc_dist.utils.typing import Array

_GAP_INTERVAL = 25  # iterations between evaluations of the duality gap
_RELAXATION = 1.8
_THRESHOLD = 0.03  # the magnitude of a typical coefficient, which barely depends on lam
_MAX_SUBPROBLEM_ITERATIONS = 500


class LassoSolution(NamedTuple):
    """The primal variables b and the dual variables r, with one row per query."""

    coefficients: Array
    duals: Array


class _LassoEvaluation(NamedTuple):
    objectives: Array
    gaps: Array
    correlations: Array  # Xr divided by its bound lam/2


class _RowSpace(NamedTuple):
    basis: Array | None  # orthonormal columns, or None if the samples span all features
    samples: Array  # in the coordinates of the basis


def create_lasso_solver(samples: Array, lam: float) -> LassoSplittingSolver | LassoWorkingSetSolver:
    """Return the faster solver for the shape of `samples`."""
    sample_count, feature_count = samples.shape
    is_tall = sample_count > max(2500, 10 * feature_count)
    solver_class = LassoWorkingSetSolver if is_tall else LassoSplittingSolver
    row_space = _reduce_to_row_space(samples)
    return solver_class(row_space.samples, lam, row_space.basis)


def _reduce_to_row_space(samples: Array) -> _RowSpace:
    """Express `samples` in an orthonormal basis of their row space.

    The coefficients depend only on the projection of a query onto the row space. The rest of the query adds a
    constant to the objective, which would make the relative gap too small.
    """
    if samples.shape[1] > len(samples):
        basis, triangular_factor = np.linalg.qr(samples.T)
        pivots = np.abs(triangular_factor.diagonal())
        if pivots.min() > 1e-7 * pivots.max():
            return _RowSpace(basis, triangular_factor.T)
        inner = _reduce_to_row_space(triangular_factor.T)
        return _RowSpace(basis if inner.basis is None else basis @ inner.basis, inner.samples)
    eigenvalues, vectors = np.linalg.eigh(samples.T @ samples)
    is_nonzero = eigenvalues > 1e-14 * len(eigenvalues) * eigenvalues[-1]
    if is_nonzero.all() or not is_nonzero.any():
        return _RowSpace(None, samples)
    return _RowSpace(vectors[:, is_nonzero], samples @ vectors[:, is_nonzero])


class LassoSplittingSolver:
    """Douglas-Rachford splitting.

    The proximal operator of the squared term, v ↦ v + X(XᵀX + ρI)⁻¹(q − Xᵀv), costs two matrix products for
    the entire batch.
    """

    def __init__(self, samples: Array, lam: float, row_basis: Array | None = None) -> None:
        self._row_basis = row_basis
        self._samples, self._lam = samples, lam
        ridge = lam / 2 / _THRESHOLD * np.eye(samples.shape[1])
        self._ridge_inverse = np.linalg.inv(samples.T @ samples + ridge) @ samples.T

    def iterate(
        self, queries: Array, tol: float, initial_state: Array | float = 0
    ) -> Iterator[Iterate[LassoSolution]]:
        if self._row_basis is not None:
            queries = queries @ self._row_basis
        # Single precision halves the time of large problems, and is accurate enough for a large tol.
        dtype = np.float32 if self._samples.size >= 10_000 and tol >= 1e-3 else np.float64
        samples, ridge_inverse = self._samples.astype(dtype), self._ridge_inverse.astype(dtype)
        solution = LassoSolution(np.zeros((len(queries), len(samples))), np.zeros_like(queries))
        objectives, active_rows = np.zeros(len(queries)), np.arange(len(queries))
        state = (solution.coefficients + initial_state).astype(dtype)
        for iterations in count(_GAP_INTERVAL, _GAP_INTERVAL):
            targets = queries[active_rows]
            self._update_state(state, targets.astype(dtype), samples, ridge_inverse)
            clipped = clip_magnitude(state.astype(float), _THRESHOLD)
            coefficients = solution.coefficients[active_rows] = state - clipped
            # The residual of the smooth step is much closer to dual feasibility than that of the sparse step.
            duals = targets - (coefficients - clipped) @ self._samples
            duals = solution.duals[active_rows] = duals - duals @ self._ridge_inverse @ self._samples
            objectives[active_rows], gaps, _ = _evaluate_solution(
                self._samples, self._lam, targets, coefficients, duals
            )
            yield Iterate(iterations, objectives.sum(), gaps.max(), solution)
            state, active_rows = state[gaps > tol], active_rows[gaps > tol]

    @staticmethod
    def _update_state(
        state: np.ndarray, targets: np.ndarray, samples: np.ndarray, ridge_inverse: np.ndarray
    ) -> None:
        for _ in range(_GAP_INTERVAL):
            clipped = clip_magnitude(state, _THRESHOLD)
            update = (targets - (state - 2 * clipped) @ samples) @ ridge_inverse
            update -= clipped
            update *= _RELAXATION
            state += update


class LassoWorkingSetSolver:
    """A working set method for many more samples than features, where few coefficients are nonzero.

    A query's working set is its current support plus the samples most correlated with its dual variable.
    """

    def __init__(self, samples: Array, lam: float, row_basis: Array | None = None) -> None:
        self._samples, self._lam, self._row_basis = samples, lam, row_basis

    def iterate(self, queries: Array, tol: float) -> Iterator[Iterate[LassoSolution]]:
        if self._row_basis is not None:
            queries = queries @ self._row_basis
        coefficients, duals = np.zeros((len(queries), len(self._samples))), queries.copy()
        objectives, iterations = np.zeros(len(queries)), np.zeros(len(queries), int)
        active_rows = np.arange(len(queries))
        while True:
            objectives[active_rows], gaps, correlations = _evaluate_solution(
                self._samples, self._lam, queries[active_rows], coefficients[active_rows], duals[active_rows]
            )
            yield Iterate(
                int(iterations.max()), objectives.sum(), gaps.max(), LassoSolution(coefficients, duals)
            )
            for row, gap, row_correlations in zip(active_rows, gaps, correlations, strict=True):
                if gap > tol:
                    iterations[row] += self._solve_subproblem(
                        queries[row], coefficients[row], duals[row], row_correlations, max(tol / 2, 0.3 * gap)
                    )
            active_rows = active_rows[gaps > tol]

    def _solve_subproblem(
        self, query: Array, coefficients: Array, dual: Array, correlations: Array, tol: float
    ) -> int:
        """Update `coefficients` and `dual` in place, and return the iteration count."""
        size = min(int(np.count_nonzero(coefficients)) + max(len(query), 100), len(coefficients))
        working_set = np.argpartition(np.where(coefficients, np.inf, np.abs(correlations)), -size)[-size:]
        initial_state = coefficients[working_set] + _THRESHOLD * clip_magnitude(correlations[working_set], 1)
        solver = LassoSplittingSolver(self._samples[working_set], self._lam)
        for iterate in solver.iterate(query[None], tol, initial_state):
            if iterate.gap <= tol or iterate.iterations >= _MAX_SUBPROBLEM_ITERATIONS:
                break
        coefficients[working_set], dual[:] = iterate.solution.coefficients[0], iterate.solution.duals[0]
        return iterate.iterations


def _evaluate_solution(
    samples: Array, lam: float, queries: Array, coefficients: Array, duals: Array
) -> _LassoEvaluation:
    residuals = queries - coefficients @ samples
    objectives = dot_rows(residuals, residuals) + lam * np.abs(coefficients).sum(axis=1)
    correlations = (2 / lam * duals) @ samples.T
    feasible_duals = duals / np.maximum(np.abs(correlations).max(axis=1, keepdims=True), 1)
    lower_bounds = dot_rows(2 * queries - feasible_duals, feasible_duals)
    gaps = (objectives - lower_bounds) / (objectives + np.finfo(float).tiny)
    return _LassoEvaluation(objectives, gaps, correlations)
