"""Basis pursuit by Mehrotra's predictor-corrector method: about 15 factorizations at any sparsity.

x = u − v with u, v ≥ 0. `primal` holds (u, v) and `slacks` their dual slacks (1 − Aᵀν, 1 + Aᵀν), both with
shape (2, batch size, atom count).
"""

from typing import NamedTuple

import numpy as np

from lcrc_dist.optimization.basis_pursuit.dictionary import BatchSolution, Dictionary, compute_gaps

_SIGNS = np.array([1.0, -1.0])[:, None, None]
_MAX_ITERATIONS = 60


class _NewtonDirection(NamedTuple):
    primal: np.ndarray
    dual: np.ndarray
    slacks: np.ndarray


def solve_by_interior_point(A: Dictionary, y: np.ndarray, tol: float, max_iter: int) -> BatchSolution:
    """Solve for each row of `y`."""
    best_x, best_gaps = np.zeros((len(y), A.atom_count)), np.full(len(y), np.inf)
    active_rows = np.arange(len(y))
    solve = A.factorize_normal_equations(np.ones(A.atom_count))
    x = np.array([solve(row).correlations for row in y])
    primal = np.maximum(_SIGNS * x, 0) + np.abs(x).mean(axis=1, keepdims=True)
    dual, slacks = np.zeros_like(y), np.ones_like(primal)
    iterations = 0
    while len(active_rows) and iterations < min(max_iter, _MAX_ITERATIONS):
        iterations += 1
        _update_iterates(A, y, primal, dual, slacks)
        x = A.restore_feasibility(primal[0] - primal[1], y)
        gap = compute_gaps(x, np.vecdot(y, dual), A.apply_adjoint(dual))
        is_improved = gap < best_gaps[active_rows]
        best_x[active_rows[is_improved]] = x[is_improved]
        best_gaps[active_rows[is_improved]] = gap[is_improved]
        is_above_rounding = np.vecdot(primal, slacks).sum(axis=0) > 1e-14 * np.abs(x).sum(axis=1)
        # Solving to tol / 10 separates the zero coefficients clearly from the nonzero ones.
        if not (is_active := (gap > tol / 10) & is_above_rounding).all():
            active_rows, y, dual = active_rows[is_active], y[is_active], dual[is_active]
            primal, slacks = primal[:, is_active], slacks[:, is_active]
    return BatchSolution(best_x, best_gaps, iterations)


def _update_iterates(
    A: Dictionary, y: np.ndarray, primal: np.ndarray, dual: np.ndarray, slacks: np.ndarray
) -> None:
    ratios = primal / slacks
    solvers = [A.factorize_normal_equations(weights) for weights in ratios[0] + ratios[1]]

    def compute_direction(target: np.ndarray) -> _NewtonDirection:
        """Return the direction that changes primal·slacks to target·slacks, to first order."""
        residuals = y - A.apply(target[0] - target[1])
        solutions = [solve(row) for solve, row in zip(solvers, residuals, strict=True)]
        dual_direction, correlations = map(np.array, zip(*solutions, strict=True))
        slack_direction = -_SIGNS * correlations
        return _NewtonDirection(target - primal - ratios * slack_direction, dual_direction, slack_direction)

    primal_direction, _, slack_direction = compute_direction(np.zeros((2, 1, A.atom_count)))
    complementarity = _compute_complementarity(primal, slacks)
    predicted_complementarity = _compute_complementarity(
        primal + _compute_step_size(primal, primal_direction) * primal_direction,
        slacks + _compute_step_size(slacks, slack_direction) * slack_direction,
    )
    centering_target = complementarity * (predicted_complementarity / complementarity) ** 3
    primal_direction, dual_direction, slack_direction = compute_direction(
        (centering_target - primal_direction * slack_direction) / slacks
    )
    primal += _compute_step_size(primal, primal_direction) * primal_direction
    dual_step = _compute_step_size(slacks, slack_direction)
    dual += dual_step * dual_direction
    slacks += dual_step * slack_direction


def _compute_step_size(values: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Return each row's largest step size, at most 1, that keeps `values` positive."""
    return 1 / np.maximum((direction / values).min(axis=2).min(axis=0) / -0.99, 1)[:, None]


def _compute_complementarity(primal: np.ndarray, slacks: np.ndarray) -> np.ndarray:
    return np.vecdot(primal, slacks).mean(axis=0)[:, None] / primal.shape[2]
