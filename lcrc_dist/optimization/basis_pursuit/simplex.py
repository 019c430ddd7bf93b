"""Basis pursuit by the simplex method, warm-started from an approximate solution by splitting."""

import numpy as np
from scipy.linalg import blas, lapack

from lcrc_dist.optimization.basis_pursuit.dictionary import Dictionary, PursuitSolution, compute_gaps


def solve_by_simplex(
    A: Dictionary, y: np.ndarray, support_scores: np.ndarray, max_pivots: int
) -> PursuitSolution:
    """Solve for one right-hand side, starting from the basis of the atoms with the highest `support_scores`.

    Coefficients may have either sign, so every basis is feasible, and a pivot continues through sign changes
    while the objective decreases.
    """
    solution = np.zeros(A.atom_count)
    basis = np.argpartition(support_scores, -len(y))[-len(y) :]
    factor, permutation, is_singular = lapack.dgetrf(A.get_atoms(basis).T)
    if is_singular:
        return PursuitSolution(solution, 1.0, 0)
    inverse = lapack.dgetri(factor, permutation, lwork=64 * len(y), overwrite_lu=True)[0]
    x = inverse @ y
    # An atom with a low support score is rarely in the optimal basis, even if its dual violation is large.
    pricing_weights = 1 / (0.01 + np.maximum(1 - support_scores, 0))
    for pivot_count in range(max_pivots + 1):
        dual = np.sign(x) @ inverse
        correlations = A.apply_adjoint(dual)
        violations = np.abs(correlations) - 1
        violations[basis] = 0
        entering = int((violations * pricing_weights).argmax())
        if violations[entering] < 1e-10 or pivot_count == max_pivots:
            break
        sign = np.sign(correlations[entering])
        column = inverse @ A.get_atoms(np.array([entering]))[0]
        sign_changes = np.flatnonzero(sign * column * x > 0)
        if not len(sign_changes):
            break
        sign_changes = sign_changes[np.argsort(np.abs(x[sign_changes] / column[sign_changes]))]
        leaving = sign_changes[
            np.searchsorted(np.cumsum(np.abs(column[sign_changes]))[:-1], violations[entering] / 2)
        ]
        step_size, pivot_row = x[leaving] / column[leaving], inverse[leaving] / column[leaving]
        x -= step_size * column
        inverse = blas.dger(-1.0, column, pivot_row, a=inverse, overwrite_a=True)
        basis[leaving], x[leaving], inverse[leaving] = entering, step_size, pivot_row
    solution[basis] = x
    solution = A.restore_feasibility(solution, y)
    return PursuitSolution(solution, float(compute_gaps(solution, y @ dual, correlations)), pivot_count)
