"""Robust PCA and matrix completion: equation (3)."""

import warnings
from dataclasses import asdict, dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lcrc_dist.errors import InputError
from lcrc_dist.lowrank.clipping import compute_unabsorbed_outlier_factor, solve_with_clipping
from lcrc_dist.lowrank.pca_parameters import DEFAULT_OFFSET_PENALTY, validate_offset_penalty, validate_tol
from lcrc_dist.lowrank.pca_splitting import PCASplittingSolver, compute_default_lam
from lcrc_dist.optimization.convergence import (
    Certificate,
    Iterate,
    create_certificate,
    find_final_iterate,
    tighten_tolerance,
)
from lcrc_dist.optimization.scaling import compute_max_magnitude, compute_normalizer
from lcrc_dist.utils.validation import check_count, validate_array, validate_mask, validate_positive


@dataclass(frozen=True, kw_only=True)
class Decomposition(Certificate):
    """The result of `robust_pca`.

    Attributes
    ----------
    low_rank : ndarray of the shape of M
        The low-rank component L, including its values at the missing entries.
    sparse : ndarray of the shape of M
        The sparse component S. It is exactly 0 outside its support and at missing entries.
    singular_values : ndarray of shape (rank,)
        The nonzero singular values of L in descending order.
    intercept : float
        The global offset, or 0 without `offsets`.
    row_offsets, column_offsets : ndarray of shape (n_rows,) and (n_columns,)
        The offsets, or zeros without `offsets`.
    lam, mu : float
        The penalties that were used.
    observed_count : int
        Number of observed entries.
    objective : float
        Objective value. If `mu` is 0, it is that of L with S = M − L.
    iterations : int
        Number of iterations run.
    gap : float
        Duality gap, relative to the objective without gross errors.
    converged : bool
        Whether `gap` is at most `tol`.
    """

    low_rank: np.ndarray
    sparse: np.ndarray
    singular_values: np.ndarray
    intercept: float
    row_offsets: np.ndarray
    column_offsets: np.ndarray
    lam: float
    mu: float
    observed_count: int

    @property
    def rank(self) -> int:
        """The rank of L."""
        return len(self.singular_values)

    @property
    def fitted(self) -> np.ndarray:
        """L plus the offsets: the estimate of M without errors, noise and missing entries."""
        return self.low_rank + (self.intercept + self.row_offsets[:, None]) + self.column_offsets


def robust_pca(
    M: ArrayLike,
    lam: float | None = None,
    mask: ArrayLike | None = None,
    *,
    mu: float = 0.0,
    offsets: bool = False,
    offset_penalty: float = DEFAULT_OFFSET_PENALTY,
    tol: float | None = None,
    max_iter: int = 10_000,
) -> Decomposition:
    """Solve equation (3): minimize ‖L‖_* + lam·‖S‖₁ subject to L + S = M on the observed entries.

    A positive `mu` adds dense noise N (stable principal component pursuit): the constraint becomes
    L + S + N = M, and the objective gains ‖N‖²/(2·mu).

    Parameters
    ----------
    M : array-like of shape (n_rows, n_columns)
        The matrix. NaN and masked entries are missing.
    lam : float, default=None
        Penalty on S. None means 1/√(max(M.shape) × observed fraction). `inf` forces S = 0, which is matrix
        completion.
    mask : array-like of bool with the shape of M, default=None
        False marks an entry as missing.
    mu : float, default=0.0
        Weight of the dense noise, in the units of M. A larger value gives a lower rank. For noise of standard
        deviation σ, start from σ·√(observed fraction)·(√n_rows + √n_columns).
    offsets : bool, default=False
        Whether to add an intercept, row offsets a and column offsets b to L. Requires a positive `mu`.
    offset_penalty : float, default=5.0
        The objective gains offset_penalty·(‖a‖² + ‖b‖²)/(2·mu).
    tol : float, default=None
        Relative duality gap at which to stop. None means 1e-5, or 3e-4 for more than 100,000 entries.
    max_iter : int, default=10000
        Maximum number of iterations.

    Returns
    -------
    Decomposition
        L, S and the convergence status.
    """
    matrix = validate_array("M", M, missing=True)
    observed = compute_observed_mask(matrix, mask)
    for axis, axis_name in ((1, "row"), (0, "column")):
        if (empty_indices := np.flatnonzero(~observed.any(axis))).size:
            warnings.warn(
                f"{axis_name} {empty_indices[0]} has no observed entry ({empty_indices.size} in total), "
                "so L is 0 there",
                stacklevel=2,
            )
    observed_count = int(observed.sum())
    if lam is None:
        lam = compute_default_lam(matrix.shape, observed_count)
    lam = validate_positive("lam", lam, or_infinite=True)
    mu, tol = validate_positive("mu", mu, or_zero=True), validate_tol(tol, matrix.size)
    alpha = validate_offset_penalty(offsets, offset_penalty)
    if offsets and not mu:
        raise InputError("offsets=True requires a positive mu; got mu=0")
    check_count("max_iter", max_iter)

    zero_filled = matrix if observed.all() else np.where(observed, matrix, 0)
    intercept, row_offsets, column_offsets = 0.0, np.zeros(matrix.shape[0]), np.zeros(matrix.shape[1])
    if mu:
        # Imported here because only this solver needs SciPy.
        from lcrc_dist.lowrank.noisy.patterns import DensePattern
        from lcrc_dist.lowrank.noisy.solver import Penalties, solve_noisy

        pattern, values = DensePattern(np.ascontiguousarray(observed)), np.ascontiguousarray(zero_filled)
        noisy = solve_noisy(pattern, values, Penalties(lam, mu, alpha), "robust_pca", tol, max_iter)
        left, singular_values, right, intercept, row_offsets, column_offsets, sparse, factor = noisy.solution
        low_rank = (left * singular_values) @ right.T
        certificate = create_certificate(noisy, "robust_pca", tol, factor)
    else:
        final = solve_with_clipping(partial(_solve_noiseless, observed, lam, tol), zero_filled, lam, max_iter)
        low_rank, sparse, singular_values, factor = final.solution
        singular_values = singular_values[singular_values > 1e-6 * singular_values.max(initial=0) / factor]
        certificate = create_certificate(final, "robust_pca", tol, factor)
    return Decomposition(
        low_rank=low_rank,
        sparse=sparse,
        singular_values=singular_values,
        intercept=float(intercept),
        row_offsets=row_offsets,
        column_offsets=column_offsets,
        lam=lam,
        mu=mu,
        observed_count=observed_count,
        **asdict(certificate),
    )


def compute_observed_mask(matrix: np.ndarray, mask: ArrayLike | None) -> np.ndarray:
    """Return True where `matrix` is not NaN and `mask`, if given, is True."""
    observed = ~np.isnan(matrix)
    if mask is not None:
        mask = validate_mask("mask", mask)
        if mask.shape != matrix.shape:
            raise InputError(f"mask has shape {mask.shape} but the data has shape {matrix.shape}")
        observed &= mask
    if not observed.any():
        raise InputError("the data has no observed entries")
    return observed


class _Solution(NamedTuple):
    low_rank: np.ndarray
    sparse: np.ndarray
    singular_values: np.ndarray
    outlier_factor: float


def _solve_noiseless(
    observed: np.ndarray, lam: float, tol: float, matrix: np.ndarray, max_iter: int
) -> Iterate[_Solution]:
    def transpose_if_wide(array: np.ndarray) -> np.ndarray:
        return array.T if matrix.shape[0] < matrix.shape[1] else array

    tall = transpose_if_wide(matrix)
    normalizer = compute_normalizer(compute_max_magnitude(tall))
    outlier_factor = compute_unabsorbed_outlier_factor(tall, lam)
    tol = tighten_tolerance(tol, outlier_factor)
    # No entry of the dual variable exceeds its spectral norm of 1, so every lam above 1 gives S = 0.
    solver = PCASplittingSolver(
        tall if normalizer == 1 else tall / normalizer, transpose_if_wide(observed), min(lam, 1.5)
    )
    final = find_final_iterate(solver.iterate(tol, max_iter), "robust_pca", tol, max_iter)
    low_rank, sparse = solver.extract_components()
    low_rank *= normalizer
    sparse *= normalizer
    solution = _Solution(
        transpose_if_wide(low_rank), transpose_if_wide(sparse), final.solution * normalizer, outlier_factor
    )
    return Iterate(final.iterations, final.objective * normalizer, final.gap, solution)
