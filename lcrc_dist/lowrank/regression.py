"""Robust sparse regression: equation (4).

With A = [X, I/λ] and x = (b, λe) it is basis pursuit, min ‖x‖₁ subject to Ax = y, whose dual is
max yᵀν subject to ‖Aᵀν‖∞ ≤ 1.
"""

import math
from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import ArrayLike

from lcrc_dist.errors import InputError
from lcrc_dist.optimization.basis_pursuit.dictionary import Dictionary
from lcrc_dist.optimization.basis_pursuit.outliers import solve_basis_pursuit
from lcrc_dist.optimization.convergence import Certificate, Iterate, create_certificate
from lcrc_dist.optimization.scaling import compute_magnitude_quantile, compute_normalizer
from lcrc_dist.utils.progress import progress_bar
from lcrc_dist.utils.threads import limit_blas_threads
from lcrc_dist.utils.validation import check_count, validate_array, validate_positive


@dataclass(frozen=True, kw_only=True)
class Regression(Certificate):
    """The result of `robust_regression`.

    Attributes
    ----------
    coef : ndarray of shape (n_unknowns,) or (n_unknowns, n_targets)
        The coefficients b.
    errors : ndarray of the shape of y
        The errors e.
    lam : float
        The penalty that was used.
    objective : float
        Objective value, summed over the right-hand sides.
    iterations : int
        Number of iterations run.
    gap : float
        Maximum duality gap of the right-hand sides, relative to the objective with gross errors clipped.
    converged : bool
        Whether `gap` is at most `tol`.
    """

    coef: np.ndarray
    errors: np.ndarray
    lam: float


def robust_regression(
    X: ArrayLike, y: ArrayLike, lam: float | None = None, *, tol: float = 1e-7, max_iter: int = 5000
) -> Regression:
    """Solve equation (4): minimize ‖b‖₁ + lam·‖e‖₁ subject to y = Xb + e.

    Parameters
    ----------
    X : array-like of shape (n_equations, n_unknowns)
        The design matrix.
    y : array-like of shape (n_equations,) or (n_equations, n_targets)
        One right-hand side, or one per column.
    lam : float, default=None
        Penalty on the errors; `inf` forces e = 0. None scales the columns of X to unit norm, solves with
        lam = 1 and scales `coef` back, so that the result does not depend on the units of any column.
    tol : float, default=1e-7
        Relative duality gap at which to stop. For many right-hand sides, 1e-3 or more is faster.
    max_iter : int, default=5000
        Maximum number of iterations of each method.

    Returns
    -------
    Regression
        The coefficients, the errors and the convergence status.
    """
    design, targets = validate_array("X", X), validate_array("y", y, (1, 2))
    if len(targets) != len(design):
        raise InputError(
            f"X has {len(design)} rows but y has {len(targets)}: both must have one row per equation"
        )
    column_scales = np.ones(design.shape[1])
    if lam is None:
        column_norms = _compute_column_norms(design)
        column_scales = np.where(column_norms, column_norms, 1)
        design, lam = design / column_scales, 1.0
    lam = validate_positive("lam", lam, or_infinite=True)
    # Dividing X and the error weight by the same constant multiplies the solution x by it.
    normalizer = compute_normalizer(max(compute_magnitude_quantile(design, 1.0), 1 / lam))
    if normalizer != 1:
        design = design / normalizer
    dictionary = Dictionary(design, 1 / lam / normalizer)
    if lam == math.inf and np.linalg.matrix_rank(design) < len(design):
        raise InputError(
            "lam=inf requires linearly independent rows in X; otherwise y = Xb may have no solution"
        )
    validate_positive("tol", tol)
    check_count("max_iter", max_iter)

    target_rows = np.ascontiguousarray(targets.reshape(len(design), -1).T)
    with progress_bar("robust_regression") as report_progress, limit_blas_threads(min(design.shape)):
        solution = solve_basis_pursuit(dictionary, target_rows, tol, max_iter, report_progress)
    coef, errors = np.split(solution.x.T, [design.shape[1]])
    final = Iterate(solution.iterations, float(np.abs(solution.x).sum()) / normalizer, solution.gap, None)
    certificate = create_certificate(final, "robust_regression", tol, solution.outlier_factor)
    return Regression(
        coef=(coef / normalizer / column_scales[:, None]).reshape(-1, *targets.shape[1:]),
        errors=errors.reshape(targets.shape) * dictionary.error_weight,
        lam=lam,
        **asdict(certificate),
    )


def _compute_column_norms(matrix: np.ndarray) -> np.ndarray:
    norms = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    # The squares of these columns overflow or underflow. hypot avoids that, but is slow.
    is_extreme = (norms < 1e-140) | (norms > 1e140)
    norms[is_extreme] = np.hypot.reduce(matrix[:, is_extreme], axis=0, initial=0.0)
    return norms
