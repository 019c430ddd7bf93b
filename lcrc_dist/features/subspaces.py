"""The linear algebra of the projections: principal axes, and the directions of least reconstruction error."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from lcrc_dist.optimization.scaling import compute_max_magnitude, compute_normalizer
from lcrc_dist.utils.class_batches import build_class_layout
from lcrc_dist.utils.memory import check_available_memory
from lcrc_dist.utils.sample_matrix import SampleMatrix, to_dense
from lcrc_dist.utils.typing import Array, Indices

# Iterative nearest neighbors: the step size, and the number of steps that assigns 95% of the total weight.
_INN_STEP_SIZE = 0.25
_INN_STEP_COUNT = 14
_INN_BATCH_SIZE = 256
_MAX_SQUARED_MAGNITUDE = 1e200


@dataclass(frozen=True)
class PrincipalSubspace:
    """The principal axes of centered samples Z, up to their numerical rank, from the smaller Gram matrix.

    `eigenvectors` are those of ZᵀZ, or of ZZᵀ if Z is wide. `eigenvalues` are in descending order.
    """

    centered_samples: Array
    eigenvalues: Array
    eigenvectors: Array

    @property
    def rank(self) -> int:
        return len(self.eigenvalues)

    @property
    def _is_wide(self) -> bool:
        return self.centered_samples.shape[0] < self.centered_samples.shape[1]

    def compute_coordinates(self) -> Array:
        """Return the samples' coordinates along the axes, with shape (samples, rank)."""
        if self._is_wide:
            return self.eigenvectors * np.sqrt(self.eigenvalues)
        return self.centered_samples @ self.eigenvectors

    def combine_axes(self, coefficients: Array) -> Array:
        """Return one row in feature space per column of `coefficients` on the leading axes."""
        vectors, values = self.eigenvectors[:, : len(coefficients)], self.eigenvalues[: len(coefficients)]
        if self._is_wide:
            return (vectors @ (coefficients / np.sqrt(values)[:, None])).T @ self.centered_samples
        return coefficients.T @ vectors.T


def compute_principal_subspace(samples: SampleMatrix, axis_count: int | None = None) -> PrincipalSubspace:
    """Compute all principal axes, or at least the leading `axis_count`.

    Samples whose squares would overflow or underflow are rescaled first, which does not change the axes.
    """
    n_samples, n_features = samples.shape
    check_available_memory(
        f"Finding the principal axes of {n_samples:,}×{n_features:,} samples",
        8 * (n_samples * n_features + 2 * min(n_samples, n_features) ** 2),
        "Centering makes samples dense; for sparse ones, use sklearn.decomposition:TruncatedSVD.",
    )
    dense = to_dense(samples)
    with np.errstate(over="ignore", invalid="ignore"):
        mean = dense.mean(axis=0)
        centered = np.subtract(dense, mean, out=None if dense is samples else dense)
        gram = centered @ centered.T if n_samples < n_features else centered.T @ centered
        squared_magnitude = gram.trace() + mean @ mean
    if not 1 / _MAX_SQUARED_MAGNITUDE < squared_magnitude < _MAX_SQUARED_MAGNITUDE:
        dense = to_dense(samples)
        if (normalizer := compute_normalizer(compute_max_magnitude(dense))) != 1:
            return compute_principal_subspace(dense / normalizer, axis_count)
    order = len(gram)
    if axis_count and 12 * axis_count <= order:
        values, vectors = eigh(gram.T, subset_by_index=(order - axis_count, order - 1), check_finite=False)
    else:
        values, vectors = eigh(gram.T, driver="evd", overwrite_a=True, check_finite=False)
    relative_error = np.finfo(float).eps * max(samples.shape)
    # The second term covers identical samples, of which only the rounding error of the mean remains.
    threshold = relative_error * values[-1] + relative_error**2 * n_samples * (mean @ mean)
    indices = np.flatnonzero(values > threshold)[::-1]
    return PrincipalSubspace(centered, values[indices], vectors[:, indices])


def solve_discriminant_directions(scatter: Array, eigenvalues: Array, alpha: float) -> Array:
    """Solve (scatter + αI)a = μ(diag(eigenvalues) + αI)a with aᵀ(scatter + αI)a = 1.

    The columns of the result are the vectors a, by ascending μ.
    """
    whitening = (eigenvalues + alpha)[:, None] ** -0.5
    whitened = whitening * (scatter + alpha * np.eye(len(eigenvalues))) * whitening.T
    ratios, vectors = eigh(whitened, driver="evd", check_finite=False)
    return whitening * vectors / np.sqrt(np.maximum(ratios, np.finfo(float).eps))


def compute_class_mean_residuals(samples: Array, labels: np.ndarray) -> Array:
    """Return each sample minus the mean of its class, in unspecified order."""
    layout = build_class_layout(labels)
    residuals = layout.sort_samples(samples)
    for batch in layout.batches:
        class_samples = batch.view_by_class(residuals)
        class_samples -= class_samples.mean(axis=1, keepdims=True)
    return residuals


def compute_neighbor_residuals(samples: Array, labels: np.ndarray) -> Array:
    """Return each sample minus its reconstruction from the rest of its class, in unspecified order.

    The residual is zero in a class of one sample. The reconstruction is that of Timofte and Van Gool,
    "Iterative Nearest Neighbors for Classification and Dimensionality Reduction".
    """
    layout = build_class_layout(labels)
    sorted_samples = layout.sort_samples(samples)
    residuals = np.zeros_like(sorted_samples)
    for batch in layout.batches:
        if (size := batch.class_size) > 1:
            class_samples = batch.view_by_class(sorted_samples)
            for indices in np.array_split(np.arange(size), -(-size // _INN_BATCH_SIZE)):
                reconstructions = _reconstruct_from_neighbors(class_samples, indices)
                batch.view_by_class(residuals)[:, indices] = class_samples[:, indices] - reconstructions
    return residuals


def _reconstruct_from_neighbors(class_samples: Array, indices: Indices) -> Array:
    """Reconstruct the samples at `indices` of each class in `class_samples` (classes, size, features)."""
    class_indices = np.arange(len(class_samples))[:, None]
    half_squared_norms = 0.5 * np.einsum("cij,cij->ci", class_samples, class_samples)[:, None, :]
    queries = class_samples[:, indices]
    reconstructions = np.zeros_like(queries)
    for step in range(1, _INN_STEP_COUNT + 1):
        similarities = queries @ class_samples.mT
        similarities -= half_squared_norms
        similarities[:, np.arange(len(indices)), indices] = -np.inf
        nearest = class_samples[class_indices, similarities.argmax(axis=2)]
        reconstructions += _INN_STEP_SIZE / (1 + _INN_STEP_SIZE) ** step * nearest
        queries += _INN_STEP_SIZE * (queries - nearest)
    return reconstructions
