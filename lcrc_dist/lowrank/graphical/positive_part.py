"""Projection onto the positive semidefinite cone, for a matrix that changes little between calls."""

import numpy as np

from lcrc_dist.optimization.proximal import orthonormalize


class WarmStartedPositivePart:
    """Computes the factor R with RRᵀ = (matrix)₊.

    Between full eigendecompositions it updates the leading eigenvectors by first-order perturbation theory,
    using the trailing eigenpairs of the last decomposition. The update is exact in the limit, and a large
    update triggers a new decomposition.
    """

    def __init__(self) -> None:
        self._leading_vectors: np.ndarray | None = None

    def reset(self) -> None:
        """Discard the warm start, so that the next call is exact."""
        self._leading_vectors = None

    def compute_factor(self, matrix: np.ndarray) -> np.ndarray:
        values, vectors = self._update_eigenpairs(matrix) or self._compute_eigenpairs(matrix)
        return vectors[:, values > 0] * np.sqrt(values[values > 0])

    def _compute_eigenpairs(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, vectors = np.linalg.eigh(matrix)
        rank = np.count_nonzero(values > 0)
        trailing_count = len(values) - rank - 8 - rank // 8
        self.reset()
        if len(values) >= 50 and trailing_count > 0.45 * len(values):
            self._trailing_values = values[:trailing_count]
            self._trailing_vectors = np.ascontiguousarray(vectors[:, :trailing_count])
            self._leading_vectors = np.ascontiguousarray(vectors[:, trailing_count:])
        return values, vectors

    def _update_eigenpairs(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        if (vectors := self._leading_vectors) is None:
            return None
        product = matrix @ vectors
        values = np.einsum("ij,ij->j", vectors, product)
        residual = product - vectors @ (vectors.T @ product)
        # Negative leading eigenvalues are close to the trailing ones; clipping them to 0 damps their updates.
        angles = (self._trailing_vectors.T @ residual) / (
            np.maximum(values, 0) - self._trailing_values[:, None] + 1e-300
        )
        if np.linalg.norm(angles, axis=0).max() > 0.3:
            return None
        basis = orthonormalize(vectors + self._trailing_vectors @ angles)
        values, rotation = np.linalg.eigh(basis.T @ (matrix @ basis))
        self._leading_vectors = basis @ rotation
        return (values, self._leading_vectors) if values[1] < 0 else None
