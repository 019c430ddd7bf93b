"""One learning step of the primal form: 3MN² + N³ flops, and no M×M matrix.

The features are rotated so that XᵀX = diag(s). With S = XᵀWX + I and Y = XS⁻¹, B = WYXᵀ, so

    pos_k + neg_k = w_k² Σ_j s_j Y_kj²
    pos_k = w_k² ‖X_c y_k‖²                          for k in class c
    xᵢ − XᵀB⁻[:, i] = yᵢ + X_cᵀW_c X_c yᵢ            for i in class c

The arrays here store samples as columns, which keeps NumPy's inner loops long however small N is.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from lcrc_dist.classifiers.sample_weights import CodingStatistics
from lcrc_dist.utils.class_batches import ClassBatch
from lcrc_dist.utils.linalg import get_routines, invert_lower
from lcrc_dist.utils.memory import allocate_aligned
from lcrc_dist.utils.typing import Array

# Smaller values are rounding errors of the rotation. Their float32 products would be subnormal, and slow.
_MIN_SINGLE_MAGNITUDE = 1e-12


@dataclass(frozen=True)
class SampleBlock:
    """A batch's samples, of shape (N, rows), and X_c X_cᵀ for small classes or X_cᵀX_c for large ones."""

    batch: ClassBatch
    samples: Array
    grams: Array

    @property
    def is_small(self) -> bool:
        """Whether each class has at most N samples."""
        return self.batch.class_size <= len(self.samples)

    def view_by_class(self, columns: Array) -> Array:
        """Return a view of shape (classes, N, class size) of an array with the shape of `samples`."""
        return columns.reshape(len(columns), -1, self.batch.class_size).swapaxes(0, 1)

    def to_single_precision(self) -> SampleBlock:
        samples = _copy_aligned(self.samples, np.dtype(np.float32))
        grams = self.grams.astype(samples.dtype)
        for values in (samples, grams):
            values[np.abs(values) < _MIN_SINGLE_MAGNITUDE] = 0
        return SampleBlock(self.batch, samples, grams)


def _copy_aligned(values: Array, dtype: np.dtype) -> Array:
    copy = allocate_aligned(1, values.size, dtype)[0, : values.size].reshape(values.shape)
    copy[:] = values
    return copy


def build_sample_block(batch: ClassBatch, sorted_samples: Array) -> SampleBlock:
    class_samples, feature_count = batch.view_by_class(sorted_samples), sorted_samples.shape[1]
    columns = _copy_aligned(sorted_samples[batch.rows].T, sorted_samples.dtype)
    is_small = batch.class_size <= feature_count
    grams = class_samples @ class_samples.mT if is_small else class_samples.mT @ class_samples
    return SampleBlock(batch, columns, grams)


class PrimalStep:
    """Computes the coding statistics for any penalties, in the precision of the `blocks`.

    Each call may overwrite the previous result.

    At small N a step is a few dozen calls of a microsecond each, so all arrays and views are preallocated.
    """

    def __init__(self, blocks: list[SampleBlock], eigenvalues: Array) -> None:
        dtype = blocks[0].samples.dtype
        self._eigenvalues, self._identity = eigenvalues, np.eye(len(eigenvalues), dtype=dtype, order="F")
        vectors = np.empty((5, blocks[-1].batch.rows.stop), dtype)
        self._w, self._sqrt_w, self._sums = vectors[0], vectors[1], vectors[2:]
        # All blocks use the same scratch memory, so that it stays in the CPU cache.
        scratch = allocate_aligned(4, max(block.samples.size for block in blocks), dtype)
        self._block_steps = [
            (_SmallClassStep if block.is_small else _LargeClassStep)(
                block, eigenvalues.astype(dtype), vectors, scratch
            )
            for block in blocks
        ]

    def __call__(self, penalties: float | Array) -> CodingStatistics:
        self._w[:] = w = 1.0 / penalties
        if isinstance(w, float):  # S is diagonal
            diagonal = (1 / (w * self._eigenvalues[:, None] + 1)).astype(self._w.dtype)
            for block_step in self._block_steps:
                block_step.update_uniform_statistics(diagonal)
        else:
            np.sqrt(self._w, self._sqrt_w)
            scatter = self._identity.copy("F")
            for block_step in self._block_steps:
                block_step.add_scatter(scatter)
            inverse = invert_lower(scatter)
            for block_step in self._block_steps:
                block_step.update_statistics(inverse)
        positive, negative, residuals = self._sums.astype(np.float64, copy=False)
        w *= w
        negative -= positive
        negative *= w
        positive *= w
        return CodingStatistics(positive, negative, residuals)


class _BlockStep(ABC):
    """Computes one block's part of S, and then of pos/w², (pos + neg)/w² and l."""

    def __init__(self, block: SampleBlock, eigenvalues: Array, vectors: Array, scratch: Array) -> None:
        self.samples, self.grams, self.eigenvalues = block.samples, block.grams, eigenvalues
        self.w, self.sqrt_w, self.positive, self.total, self.residuals = vectors[:, block.batch.rows]
        self.y = scratch[0, : self.samples.size].reshape(self.samples.shape)
        self.class_y, self._symm = block.view_by_class(self.y), get_routines(scratch.dtype).symm

    @abstractmethod
    def add_scatter(self, scatter: Array) -> None:
        """Add this block's XᵀWX to the lower triangle of `scatter`."""

    def update_statistics(self, inverse: Array) -> None:
        self._symm(1.0, inverse, self.samples.T, 0.0, self.y.T, 1, 1, 1)
        self._update_class_terms()
        self.eigenvalues.dot(self.y, self.total)

    def update_uniform_statistics(self, inverse_diagonal: Array) -> None:
        np.multiply(self.samples, inverse_diagonal, self.y)
        self._update_class_terms()
        self.eigenvalues.dot(self.y, self.total)

    @abstractmethod
    def _update_class_terms(self) -> None:
        """Write `positive` and `residuals`, and square `y` in place."""


class _SmallClassStep(_BlockStep):
    """Uses the blocks G = X_c Y_cᵀ: with b = B⁺[:, i] = w∘G[:, i], lᵢ = ‖yᵢ‖² + bᵀ(2G[:, i] + K_cc b)."""

    def __init__(self, block: SampleBlock, eigenvalues: Array, vectors: Array, scratch: Array) -> None:
        super().__init__(block, eigenvalues, vectors, scratch)
        size = block.batch.class_size
        self.class_samples, self.class_w = block.view_by_class(self.samples).mT, self.w.reshape(-1, 1, size)
        self.products, self.codes, self.summands = scratch[1:, : self.grams.size].reshape(3, -1, size, size)
        self.product_rows = self.products.reshape(-1, size)
        self.summand_rows = self.summands.reshape(-1, size)
        self.class_ones, self.feature_ones = np.ones(size, scratch.dtype), np.ones_like(eigenvalues)

    def add_scatter(self, scatter: Array) -> None:
        add_outer_products(scatter, np.multiply(self.samples, self.sqrt_w, self.y))

    def _update_class_terms(self) -> None:
        products = np.matmul(self.class_samples, self.class_y, self.products)
        codes = np.multiply(products, self.class_w, self.codes)
        summands = np.matmul(codes, self.grams, self.summands)
        summands += products
        summands += products
        summands *= codes
        products *= products
        self.product_rows.dot(self.class_ones, self.positive)
        self.summand_rows.dot(self.class_ones, self.residuals)
        self.residuals += self.feature_ones.dot(np.square(self.y, self.y))


class _LargeClassStep(_BlockStep):
    """Uses the N×N matrices X_cᵀX_c and X_cᵀW_c X_c."""

    def __init__(self, block: SampleBlock, eigenvalues: Array, vectors: Array, scratch: Array) -> None:
        super().__init__(block, eigenvalues, vectors, scratch)
        self.products = scratch[1, : self.y.size].reshape(self.y.shape)
        self.class_products = block.view_by_class(self.products)
        self.class_scatters = np.empty_like(self.grams)

    def add_scatter(self, scatter: Array) -> None:
        np.multiply(self.samples, self.sqrt_w, self.y)
        scatter += np.matmul(self.class_y, self.class_y.mT, self.class_scatters).sum(axis=0).T

    def update_uniform_statistics(self, inverse_diagonal: Array) -> None:
        np.multiply(self.grams, self.w[0], self.class_scatters)
        super().update_uniform_statistics(inverse_diagonal)

    def _update_class_terms(self) -> None:
        np.matmul(self.grams, self.class_y, self.class_products)
        np.einsum("ji,ji->i", self.products, self.y, out=self.positive)
        np.matmul(self.class_scatters, self.class_y, self.class_products)
        self.products += self.y
        np.einsum("ji,ji->i", self.products, self.products, out=self.residuals)
        np.square(self.y, self.y)


def add_outer_products(matrix: Array, columns: Array) -> None:
    """Add columns·columnsᵀ to the lower triangle of a Fortran-ordered `matrix`, in place."""
    get_routines(matrix.dtype).syrk(1.0, columns.T, 1.0, matrix, 1, 1, 1)
