"""The implicit matrix A = [X, wI] of basis pursuit. Its columns are atoms. Vectors are batched as rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack


class PursuitSolution(NamedTuple):
    """The solution for one right-hand side, with its relative duality gap."""

    x: np.ndarray
    gap: float
    iterations: int


class BatchSolution(NamedTuple):
    """The solutions for a batch of right-hand sides as rows, with their relative duality gaps."""

    x: np.ndarray
    gaps: np.ndarray
    iterations: int


class NormalSolution(NamedTuple):
    """The solution ν of the normal equations, and Aᵀν."""

    dual: np.ndarray
    correlations: np.ndarray


@dataclass(frozen=True)
class Dictionary:
    X: np.ndarray
    error_weight: float  # w

    @property
    def atom_count(self) -> int:
        return sum(self.X.shape)

    @property
    def is_tall(self) -> bool:
        return self.X.shape[0] > self.X.shape[1]

    def get_atoms(self, indices: np.ndarray) -> np.ndarray:
        """Return the columns of A at `indices`, as rows."""
        equation_count, unknown_count = self.X.shape
        atoms, is_in_X = np.zeros((len(indices), equation_count)), indices < unknown_count
        atoms[is_in_X] = self.X.T[indices[is_in_X]]
        atoms[~is_in_X, indices[~is_in_X] - unknown_count] = self.error_weight
        return atoms

    def apply(self, x: np.ndarray) -> np.ndarray:
        """Return Ax."""
        unknown_count = self.X.shape[1]
        return x[..., :unknown_count] @ self.X.T + self.error_weight * x[..., unknown_count:]

    def apply_adjoint(self, dual: np.ndarray) -> np.ndarray:
        """Return Aᵀν."""
        return np.concatenate([dual @ self.X, self.error_weight * dual], axis=-1)

    def restore_feasibility(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return a point near `x` with Ax = y, which removes the residual left by rounding."""
        residual = y - self.apply(x)
        if not self.error_weight:
            return x + self.apply_adjoint(residual @ self._inverse_gram)
        coef_update = np.zeros_like(x[..., : self.X.shape[1]])
        return x + np.concatenate([coef_update, residual / self.error_weight], axis=-1)

    @cached_property
    def _inverse_gram(self) -> np.ndarray:
        return np.linalg.inv(self.X @ self.X.T)

    def factorize_normal_equations(self, weights: np.ndarray) -> Callable[[np.ndarray], NormalSolution]:
        """Return a solver of A diag(weights) Aᵀν = r. Its Cholesky factor has order min(X.shape)."""
        X, w = self.X, self.error_weight
        coef_weights, error_weights = weights[: X.shape[1]], weights[X.shape[1] :] * w**2
        if not self.is_tall:
            solve = _factorize_gram(X * np.sqrt(coef_weights), error_weights)
            return lambda rhs: NormalSolution(dual := solve(rhs), self.apply_adjoint(dual))
        solve = _factorize_gram(X.T / np.sqrt(error_weights), 1 / coef_weights)

        def solve_by_woodbury(rhs: np.ndarray) -> NormalSolution:
            coef = solve((rhs / error_weights) @ X)
            dual = (rhs - X @ coef) / error_weights
            # The subtraction cancels near the optimum: refine once, and derive Xᵀν from coef instead.
            correction = solve(dual @ X - coef / coef_weights)
            dual -= X @ correction / error_weights
            return NormalSolution(dual, np.concatenate([(coef + correction) / coef_weights, w * dual]))

        return solve_by_woodbury


def _factorize_gram(rows: np.ndarray, diagonal: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function r ↦ (rows rowsᵀ + diag(diagonal))⁻¹r."""
    is_column_major = rows.flags.f_contiguous
    matrix = blas.dsyrk(1.0, rows if is_column_major else rows.T, trans=not is_column_major, lower=True)
    # Near the optimum the matrix is numerically singular; the regularization keeps it positive definite.
    regularization = max(len(matrix), 10) * np.finfo(float).eps
    np.fill_diagonal(matrix, (matrix.diagonal() + diagonal) * (1 + regularization))
    factor, _ = lapack.dpotrf(matrix, lower=True, overwrite_a=True, clean=False)
    return lambda rhs: blas.dtrsv(factor, blas.dtrsv(factor, rhs, lower=True), lower=True, trans=True)


def compute_gaps(x: np.ndarray, dual_objective: np.ndarray, correlations: np.ndarray) -> np.ndarray:
    """Return the relative duality gap of each feasible row of `x`, given yᵀν and Aᵀν for any ν."""
    scale = np.abs(correlations).max(axis=-1) * np.abs(x).sum(axis=-1)
    # fmin replaces the NaN of a numerical breakdown by 1, so that the row counts as unsolved.
    return np.fmin(np.maximum(1 - dual_objective / np.maximum(scale, np.finfo(float).tiny), 0), 1)
