"""The dual form, for kernels and for N near or above M: a step costs one M×M inversion, M³ flops.

With C = (K + D)⁻¹, B = I − CD. Writing b for B⁺[:, i], and G for the symmetric DB,

    neg_k = Σ (C_ki dᵢ)²                              over the i outside k's class
    lᵢ = dᵢ² (C_ii − Σ_k C_ki² d_k) + bᵀ(2G[:, i] + Kb)
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import eigh
from scipy.linalg.blas import dsymv

from lcrc_dist.classifiers.kernels import Kernel, SampleScaler
from lcrc_dist.classifiers.prediction import CodeScorer, DecisionRule
from lcrc_dist.classifiers.query_encoding import DualEncoder
from lcrc_dist.classifiers.sample_weights import CodingStatistics
from lcrc_dist.utils.cache import Cache
from lcrc_dist.utils.class_batches import ClassBatch, ClassLayout
from lcrc_dist.utils.linalg import invert_lower
from lcrc_dist.utils.sample_matrix import SampleMatrix
from lcrc_dist.utils.typing import Array, Indices


@dataclass(frozen=True)
class DualForm:
    """The precomputed part of a fit, valid for any penalties: K, its class blocks K_cc, and its mean."""

    layout: ClassLayout
    encoder: DualEncoder
    gram: Array
    class_grams: list[Array]
    gram_mean: float

    @property
    def has_costly_steps(self) -> bool:
        return True

    def fits_single_precision(self, min_penalty: float) -> bool:
        return False  # K + D is ill-conditioned at small λ

    def create_step(self, is_single: bool) -> Callable[[float | Array], CodingStatistics]:
        """Return a function that computes the coding statistics for given penalties."""
        return partial(self._compute_statistics, list(map(self._get_block_indices, self.layout.batches)))

    def build_rule(self, penalties: Array) -> DecisionRule:
        lower = invert_lower(self.gram.T, penalties)
        inverse = np.where(np.tri(len(lower), dtype=bool), lower, lower.T)
        return self._assemble_rule(self.encoder, inverse)

    def build_uniform_rule(self, penalty: float, cache: Cache) -> DecisionRule:
        """With equal penalties C is diagonal in K's eigenbasis, so one decomposition covers every λ."""
        eigenvalues, basis = cache.get_or_compute(
            ("eigenbasis", self.encoder.cache_key), self._decompose_gram
        )
        encoder = replace(self.encoder, eigenbasis=basis)
        return self._assemble_rule(encoder, basis * (1 / (eigenvalues + penalty)))

    def _get_block_indices(self, batch: ClassBatch) -> Indices:
        """Return the flat index of each entry of the class blocks in a Fortran-ordered lower triangle."""
        indices = batch.view_by_class(np.arange(len(self.gram)))
        rows, columns = indices[:, :, None], indices[:, None, :]
        return np.minimum(rows, columns) * len(self.gram) + np.maximum(rows, columns)

    def _compute_statistics(self, block_indices: list[Indices], penalty: float | Array) -> CodingStatistics:
        penalties = np.full(len(self.gram), penalty)
        inverse = invert_lower(self.gram.T, penalties)
        flat_inverse = inverse.ravel("F")
        positive, residuals = np.empty((2, len(penalties)))
        for batch, grams, indices in zip(self.layout.batches, self.class_grams, block_indices, strict=True):
            class_penalties = batch.view_by_class(penalties)
            codes = flat_inverse[indices]
            codes *= -class_penalties[:, None, :]
            codes.reshape(len(codes), -1)[:, :: batch.class_size + 1] += 1
            factors = grams @ codes
            factors += codes * (2 * class_penalties[..., None])
            np.einsum("cki,cki->ck", codes, codes, out=batch.view_by_class(positive))
            np.einsum("cki,cki->ci", codes, factors, out=batch.view_by_class(residuals))
        # For a zero sample, I − CD is rounding error instead of exactly zero.
        positive *= self.gram.diagonal() > 0

        diagonal = inverse.diagonal().copy()
        squares = np.square(inverse, out=inverse)
        residuals += penalties**2 * (diagonal - dsymv(1.0, squares, penalties, lower=1))
        for indices in block_indices:
            flat_inverse[indices] = 0
        return CodingStatistics(positive, dsymv(1.0, squares, penalties**2, lower=1), residuals)

    def _decompose_gram(self) -> tuple[Array, Array]:
        eigenvalues, basis = eigh(self.gram, driver="evd", check_finite=False)
        return np.maximum(eigenvalues, 0), np.ascontiguousarray(basis)

    def _assemble_rule(self, encoder: DualEncoder, coding_matrix: Array) -> DecisionRule:
        return DecisionRule(
            encoder,
            [
                CodeScorer(batch.class_indices, batch.rows.start, coding_matrix[batch.rows], grams)
                for batch, grams in zip(self.layout.batches, self.class_grams, strict=True)
            ],
        )


def build_dual_form(
    X: SampleMatrix, layout: ClassLayout, scaler: SampleScaler, kernel: Kernel, cache: Cache
) -> DualForm:
    """Build the form from the unscaled samples `X`. `layout` must have no padding."""
    samples = cache.get_or_compute(
        ("sorted", scaler), lambda: scaler.transform(X[np.argsort(layout.row_indices)])
    )
    key = ("pairwise", scaler, kernel.name)
    gram = kernel.convert_pairwise(
        cache.get_or_compute(key, lambda: kernel.compute_pairwise(samples, samples))
    )
    class_grams = [batch.view_diagonal_blocks(gram).copy() for batch in layout.batches]
    return DualForm(layout, DualEncoder(scaler, kernel, samples), gram, class_grams, float(gram.mean()))
