"""Noisy matrix completion from sparse observations."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from lcrc_dist.errors import InputError
from lcrc_dist.lowrank.noisy.patterns import SparsePattern, compute_product_entries
from lcrc_dist.lowrank.noisy.solver import Penalties, solve_noisy
from lcrc_dist.lowrank.pca_parameters import DEFAULT_OFFSET_PENALTY, validate_offset_penalty, validate_tol
from lcrc_dist.optimization.convergence import Certificate, create_certificate
from lcrc_dist.utils.validation import check_count, validate_positive


@dataclass(frozen=True, kw_only=True)
class Completion(Certificate):
    """The result of `complete_matrix`, with L = left_vectors diag(singular_values) right_vectorsᵀ.

    Attributes
    ----------
    left_vectors : ndarray of shape (n_rows, rank)
        The left singular vectors of L.
    singular_values : ndarray of shape (rank,)
        The nonzero singular values of L in descending order.
    right_vectors : ndarray of shape (n_columns, rank)
        The right singular vectors of L.
    intercept : float
        The global offset, or 0 without `offsets`.
    row_offsets, column_offsets : ndarray of shape (n_rows,) and (n_columns,)
        The offsets, or zeros without `offsets`.
    sparse : scipy.sparse.csr_array of the shape of M
        The sparse component S.
    lam, mu : float
        The penalties that were used.
    observed_count : int
        Number of observed entries.
    objective : float
        Objective value.
    iterations : int
        Number of iterations run.
    gap : float
        Duality gap, relative to the objective without the penalty on S.
    converged : bool
        Whether `gap` is at most `tol`.
    """

    left_vectors: np.ndarray
    singular_values: np.ndarray
    right_vectors: np.ndarray
    intercept: float
    row_offsets: np.ndarray
    column_offsets: np.ndarray
    sparse: sparse.csr_array
    lam: float
    mu: float
    observed_count: int

    @property
    def rank(self) -> int:
        """The rank of L."""
        return len(self.singular_values)

    def predict(self, rows: ArrayLike, columns: ArrayLike) -> np.ndarray:
        """Estimate entries of the matrix as L plus the offsets.

        Parameters
        ----------
        rows, columns : array-like of int
            Zero-based row and column indices. They are broadcast against each other.

        Returns
        -------
        ndarray
            The estimates, in the broadcast shape.
        """
        row_indices = _validate_indices("rows", rows, len(self.row_offsets))
        column_indices = _validate_indices("columns", columns, len(self.column_offsets))
        try:
            row_indices, column_indices = np.broadcast_arrays(row_indices, column_indices)
        except ValueError:
            raise InputError(
                f"rows and columns must have broadcastable shapes; got {row_indices.shape} and "
                f"{column_indices.shape}. For every combination, use predict(*np.ix_(rows, columns))."
            ) from None
        low_rank = compute_product_entries(
            self.left_vectors * self.singular_values,
            self.right_vectors,
            row_indices.ravel(),
            column_indices.ravel(),
        )
        offsets = self.intercept + self.row_offsets[row_indices] + self.column_offsets[column_indices]
        return low_rank.reshape(row_indices.shape) + offsets


def complete_matrix(
    M: Any,
    mu: float,
    lam: float = math.inf,
    *,
    offsets: bool = False,
    offset_penalty: float = DEFAULT_OFFSET_PENALTY,
    tol: float | None = None,
    max_iter: int = 10_000,
) -> Completion:
    """Solve the problem of `robust_pca` with a noise term, without forming a dense matrix.

    Memory is proportional to the number of observed entries plus (n_rows + n_columns) × rank.

    Parameters
    ----------
    M : SciPy sparse matrix of shape (n_rows, n_columns)
        The observations. Every stored entry is observed, including stored zeros; all others are missing.
    mu : float
        The noise term is ‖N‖²/(2·mu). A larger value, in the units of M, gives a lower rank.
    lam : float, default=inf
        Penalty on the sparse component S. `inf` forces S = 0.
    offsets : bool, default=False
        Whether to fit an intercept, row offsets and column offsets.
    offset_penalty : float, default=5.0
        Ridge penalty on the row and column offsets, in units of observations.
    tol : float, default=None
        Relative duality gap at which to stop. None means 1e-5, or 3e-4 if n_rows × n_columns exceeds 100,000.
    max_iter : int, default=10000
        Maximum number of iterations.

    Returns
    -------
    Completion
        The factors of L, the offsets, S and the convergence status.
    """
    matrix = _validate_observations(M)
    penalties = Penalties(
        validate_positive("lam", lam, or_infinite=True),
        validate_positive("mu", mu),
        validate_offset_penalty(offsets, offset_penalty),
    )
    tol = validate_tol(tol, math.prod(matrix.shape))
    check_count("max_iter", max_iter)
    pattern = SparsePattern(matrix)
    final = solve_noisy(pattern, matrix.data, penalties, "complete_matrix", tol, max_iter)
    solution = final.solution
    errors = pattern.create_matrix(solution.sparse).copy()
    errors.eliminate_zeros()
    return Completion(
        left_vectors=solution.left,
        singular_values=solution.singular_values,
        right_vectors=solution.right,
        intercept=float(solution.intercept),
        row_offsets=solution.row_offsets,
        column_offsets=solution.column_offsets,
        sparse=errors,
        lam=penalties.lam,
        mu=penalties.mu,
        observed_count=matrix.nnz,
        **asdict(create_certificate(final, "complete_matrix", tol, solution.outlier_factor)),
    )


def _validate_observations(M: Any) -> sparse.csr_array:
    if not sparse.issparse(M) or M.ndim != 2 or M.format not in ("coo", "csr", "csc"):
        raise InputError(
            "M must be a 2-D SciPy sparse matrix of the observed entries in COO, CSR or CSC format; got "
            f"{type(M).__name__}. For a dense array with NaN at the missing entries, use robust_pca."
        )
    if np.iscomplexobj(M):
        raise InputError("M must be real, not complex")
    entries = M.tocoo()
    if not entries.nnz:
        raise InputError("M has no observed entries")
    if not (is_finite := np.isfinite(entries.data)).all():
        index = is_finite.argmin()
        raise InputError(
            f"M has the value {entries.data[index]} at [{entries.row[index]}, {entries.col[index]}]"
        )
    matrix = sparse.csr_array(entries, dtype=float)
    if matrix.nnz < entries.nnz:
        raise InputError(
            f"M has {entries.nnz - matrix.nnz} duplicate (row, column) pairs. Keep one value for each entry."
        )
    return matrix


def _validate_indices(name: str, values: ArrayLike, size: int) -> np.ndarray:
    indices = np.asarray(values)
    if indices.size and (indices.dtype.kind not in "iu" or indices.min() < 0 or indices.max() >= size):
        raise InputError(f"{name} must be integers from 0 to {size - 1}")
    return indices.astype(np.intp, copy=False)
