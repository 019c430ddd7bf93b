"""The proximal operators of the ℓ₁ and nuclear norms, for real or complex arrays of either precision."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np


class FactoredMatrix(NamedTuple):
    """The matrix `left @ right` and its nonzero singular values in descending order."""

    left: np.ndarray
    right: np.ndarray
    singular_values: np.ndarray


class RightSingularPairs(NamedTuple):
    """Singular values in descending order, and the right singular vectors as columns."""

    values: np.ndarray
    vectors: np.ndarray


def clip_magnitude(values: np.ndarray, limit: float | np.ndarray) -> np.ndarray:
    """Project `values` onto the ℓ∞ ball of radius `limit`."""
    if np.iscomplexobj(values):
        return values * (limit / np.maximum(np.abs(values), limit))
    return np.clip(values, -limit, limit)


def soft_threshold(values: np.ndarray, threshold: float | np.ndarray) -> np.ndarray:
    """Return argmin ‖threshold·x‖₁ + ½‖x − values‖²."""
    return values - clip_magnitude(values, threshold)


def compute_gram(matrix: np.ndarray) -> np.ndarray:
    """Return the smaller of MᴴM and MMᴴ."""
    tall = matrix if matrix.shape[0] >= matrix.shape[1] else matrix.conj().T
    return tall.conj().T @ tall


def compute_singular_values(matrix: np.ndarray) -> np.ndarray:
    """Return the singular values in descending order, with an absolute error of about σ₁√ε."""
    return np.sqrt(np.maximum(np.linalg.eigvalsh(compute_gram(matrix))[::-1], 0))


def compute_spectral_norm(matrix: np.ndarray) -> float:
    """Return the largest singular value."""
    return float(compute_singular_values(matrix)[0])


def threshold_singular_values(matrix: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Return argmin threshold·‖X‖_* + ½‖X − matrix‖², and its nonzero singular values, descending."""
    if matrix.shape[0] < matrix.shape[1]:
        transposed, values = threshold_singular_values(matrix.T, threshold)
        return transposed.T, values
    left, right, values = _shrink_spectrum(matrix, compute_right_singular_pairs(matrix, threshold), threshold)
    return left @ right, values


def compute_right_singular_pairs(tall: np.ndarray, threshold: float) -> RightSingularPairs:
    """Compute σ and V from MᴴM = V diag(σ²) Vᴴ, which is several times faster than an SVD.

    Squaring loses the singular values below σ₁√ε, so a smaller `threshold` needs double precision or the SVD.
    """
    eigenvalues, vectors = np.linalg.eigh(compute_gram(tall))
    if threshold**2 < 1e3 * eigenvalues[-1] * np.finfo(eigenvalues.dtype).eps:
        if eigenvalues.dtype == np.float32:
            values, vectors = compute_right_singular_pairs(
                tall.astype(np.result_type(tall, float)), threshold
            )
            return RightSingularPairs(values.astype(np.float32), vectors.astype(tall.dtype))
        _, values, adjoint_vectors = np.linalg.svd(np.linalg.qr(tall, mode="r"))
        return RightSingularPairs(values, adjoint_vectors.conj().T)
    return RightSingularPairs(
        np.sqrt(np.maximum(eigenvalues[::-1], 0)), np.ascontiguousarray(vectors[:, ::-1])
    )


def _shrink_spectrum(tall: np.ndarray, pairs: RightSingularPairs, threshold: float) -> FactoredMatrix:
    """Return M V diag(1 − threshold/σ)₊ Vᴴ as the two factors whose product is cheapest to compute."""
    rank = int(np.count_nonzero(pairs.values > threshold))
    values, vectors, threshold = pairs.values[:rank], pairs.vectors[:, :rank], float(threshold)
    weighted = vectors * (1 - threshold / values)
    if rank > 0.4 * tall.shape[1]:
        return FactoredMatrix(tall, weighted @ vectors.conj().T, values - threshold)
    return FactoredMatrix(tall @ weighted, vectors.conj().T, values - threshold)


class WarmStartedThreshold:
    """Singular value thresholding of a real, tall matrix that changes little between calls.

    While the rank is small, one step of subspace iteration from the previous call's leading vectors replaces
    the decomposition. The result is inexact at first and exact in the limit. The returned singular values are
    always those of the returned matrix.
    """

    def __init__(self, column_count: int) -> None:
        self._rng = np.random.default_rng(0)
        self._column_count = column_count
        self.basis: np.ndarray | None = None
        """An orthonormal basis of the leading right singular subspace, or None if the rank is too large."""
        self._update_basis(np.empty((column_count, 0)), max(10, column_count // 12))

    def apply(self, tall: np.ndarray, threshold: float) -> FactoredMatrix:
        if self.basis is None:
            pairs = compute_right_singular_pairs(tall, threshold)
            result, vectors = _shrink_spectrum(tall, pairs, threshold), pairs.vectors
        else:
            left_basis = orthonormalize(tall @ self.basis)
            projected = tall.T @ left_basis
            pairs = compute_right_singular_pairs(projected, threshold)
            left, right, values = _shrink_spectrum(projected, pairs, threshold)
            result = FactoredMatrix(left_basis @ right.T, np.ascontiguousarray(left.T), values)
            vectors = projected @ pairs.vectors
        rank = len(result.singular_values)
        self._update_basis(vectors, rank + max(6, rank // (2 if rank == len(pairs.values) else 6)))
        return result

    def reset(self) -> None:
        """Discard the warm start, so that the next call is exact."""
        self.basis = None

    def _update_basis(self, vectors: np.ndarray, dimension: int) -> None:
        if dimension > self._column_count / 4:
            self.basis = None
            return
        random_vectors = self._rng.standard_normal((self._column_count, max(dimension - vectors.shape[1], 0)))
        self.basis = orthonormalize(np.hstack([vectors[:, :dimension], random_vectors]))


def orthonormalize(tall: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the column space: by Cholesky if well conditioned, otherwise by QR."""
    gram = compute_gram(tall)
    norms = np.sqrt(gram.diagonal())
    if norms.all():
        with suppress(np.linalg.LinAlgError):
            inverse = np.linalg.inv(np.linalg.cholesky(gram / np.outer(norms, norms)))
            if np.abs(inverse).max() < 100:
                return tall @ (inverse / norms).T
    return np.linalg.qr(tall)[0]
