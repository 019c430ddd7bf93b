"""The maps from input rows to the space in which they are coded: scaling, kernels and the Nyström map."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from lcrc_dist.utils.sample_matrix import (
    SampleMatrix,
    append_constant,
    compute_inner_products,
    compute_squared_norms,
    divide_columns,
    normalize_samples,
)
from lcrc_dist.utils.typing import Array

KERNELS = ("linear", "gaussian", "exponential")
_NYSTROEM_BATCH_SIZE = 1024


@dataclass(frozen=True)
class SampleScaler:
    """Appends `constant_feature` unless it is zero, scales to unit length, then applies Ω^(−1/2)."""

    constant_feature: float
    feature_weights: tuple[float, ...] | None

    def transform(self, rows: SampleMatrix) -> SampleMatrix:
        if self.constant_feature:
            rows = append_constant(rows, self.constant_feature)
        rows = normalize_samples(rows)
        if self.feature_weights is not None:
            omega = (*self.feature_weights, 1) if self.constant_feature else self.feature_weights
            divide_columns(rows, np.sqrt(omega))
        return rows


@dataclass(frozen=True)
class Kernel:
    """xᵀy, exp(−τ‖x − y‖²) or exp(−τ‖x − y‖), in two stages, of which the first does not depend on τ."""

    name: str
    tau: float

    def compute_pairwise(self, left: SampleMatrix, right: SampleMatrix) -> Array:
        """Return the inner products, squared distances or distances between two sets of rows."""
        pairwise = compute_inner_products(left, right)
        if self.name == "linear":
            return pairwise
        left_squared_norms = compute_squared_norms(left)[:, None]
        pairwise *= -2
        pairwise += left_squared_norms
        pairwise += compute_squared_norms(right)
        # The distance between equal samples is rounding error, which a square root would magnify.
        pairwise[pairwise < 1e-14 * left_squared_norms] = 0
        return pairwise if self.name == "gaussian" else np.sqrt(pairwise, out=pairwise)

    def convert_pairwise(self, pairwise: Array) -> Array:
        """Convert the result of `compute_pairwise` to kernel values."""
        if self.name == "linear":
            return pairwise
        exponents = pairwise * -self.tau
        # Values below exp(−100) change no sum, and their products are subnormal numbers, which are slow.
        np.maximum(exponents, -100, out=exponents)
        return np.exp(exponents, out=exponents)

    def compute_matrix(self, left: SampleMatrix, right: SampleMatrix) -> Array:
        return self.convert_pairwise(self.compute_pairwise(left, right))

    def compute_diagonal(self, rows: SampleMatrix) -> Array:
        return compute_squared_norms(rows) if self.name == "linear" else np.ones(rows.shape[0])


@dataclass(frozen=True)
class NystroemMap:
    """Features whose inner products approximate a kernel. They are exact if one sample is a landmark."""

    kernel: Kernel
    landmarks: SampleMatrix
    whitening: Array

    def transform(self, rows: SampleMatrix) -> Array:
        features = np.empty((rows.shape[0], self.whitening.shape[1]))
        for start in range(0, len(features), _NYSTROEM_BATCH_SIZE):
            batch = slice(start, start + _NYSTROEM_BATCH_SIZE)
            kernel_values = self.kernel.compute_matrix(rows[batch], self.landmarks)
            np.matmul(kernel_values, self.whitening, out=features[batch])
        return features


def fit_nystroem_map(samples: SampleMatrix, kernel: Kernel, landmark_count: int, seed: int) -> NystroemMap:
    landmarks = samples[np.random.default_rng(seed).choice(samples.shape[0], landmark_count, replace=False)]
    eigenvalues, vectors = eigh(kernel.compute_matrix(landmarks, landmarks), driver="evd", check_finite=False)
    is_nonzero = eigenvalues > 1e-12 * eigenvalues[-1]
    return NystroemMap(kernel, landmarks, vectors[:, is_nonzero] / np.sqrt(eigenvalues[is_nonzero]))
