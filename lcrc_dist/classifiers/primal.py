"""The primal form, for N < M: a training set rotated to its principal axes, and its decision rules.

With S = XᵀWX + I, the code of a query is β = WXS⁻¹q, so no M×M matrix is needed.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import eigh
from scipy.linalg.blas import dsymm

from lcrc_dist.classifiers.kernels import NystroemMap, SampleScaler
from lcrc_dist.classifiers.prediction import CodeScorer, DecisionRule, QuadraticScorer
from lcrc_dist.classifiers.primal_step import PrimalStep, SampleBlock, add_outer_products, build_sample_block
from lcrc_dist.classifiers.query_encoding import PrimalEncoder
from lcrc_dist.utils.class_batches import ClassBatch, ClassLayout
from lcrc_dist.utils.linalg import invert_lower
from lcrc_dist.utils.typing import Array, Indices

# This many zero rows cost about as much as the NumPy calls for one more batch.
MAX_PADDING = 64
# With fewer features and more rows, the elementwise operations of an extrapolated step cost as much.
_MIN_COSTLY_ORDER, _MAX_OVERHEAD_ROWS = 4, 4000


@dataclass(frozen=True)
class PrimalRule(DecisionRule):
    """A decision rule that keeps the factors of its coding matrices, so that a file need not store those.

    `inverse` is the lower triangle of S⁻¹, and `inverse_penalties` is w. If all penalties are equal,
    `inverse_penalties` is None and `inverse` is the diagonal of the diagonal matrix wS⁻¹.
    """

    inverse: Array
    inverse_penalties: Array | None

    @classmethod
    def from_factors(
        cls,
        encoder: PrimalEncoder,
        inverse: Array,
        inverse_penalties: Array | None,
        small_class_batches: list[tuple[Indices, int]],
        quadratic_scorers: list[QuadraticScorer],
    ) -> Self:
        scorers, start = [], 0
        for class_indices, class_size in small_class_batches:
            batch = ClassBatch(
                class_indices, class_size, slice(start, start + len(class_indices) * class_size)
            )
            block = build_sample_block(batch, encoder.samples)
            scorers.append(_build_scorer(block, inverse, inverse_penalties))
            start = batch.rows.stop
        return cls(encoder, [*scorers, *quadratic_scorers], inverse, inverse_penalties)

    @property
    def small_class_batches(self) -> list[tuple[Indices, int]]:
        """The class indices and the class size of each batch in `encoder.samples`."""
        return [
            (scorer.class_indices, scorer.grams.shape[1])
            for scorer in self.scorers
            if isinstance(scorer, CodeScorer)
        ]

    @property
    def quadratic_scorers(self) -> list[QuadraticScorer]:
        return [scorer for scorer in self.scorers if isinstance(scorer, QuadraticScorer)]


@dataclass(frozen=True)
class PrimalForm:
    """The precomputed part of a fit, valid for any penalties. `gram_mean` is the mean of K."""

    layout: ClassLayout
    encoder: PrimalEncoder
    blocks: list[SampleBlock]
    eigenvalues: Array
    gram_mean: float

    @property
    def has_costly_steps(self) -> bool:
        """Whether evaluating a step takes clearly longer than extrapolating it."""
        return len(self.eigenvalues) >= _MIN_COSTLY_ORDER or self.layout.row_count <= _MAX_OVERHEAD_ROWS

    def fits_single_precision(self, min_penalty: float) -> bool:
        """Return whether the squares in a step stay within the range of float32."""
        return bool(1e-3 < self.eigenvalues[-1] < min(1e9, 1e14 * min_penalty))

    def create_step(self, is_single: bool) -> PrimalStep:
        """Return a function that computes the coding statistics for given penalties."""
        blocks = [block.to_single_precision() for block in self.blocks] if is_single else self.blocks
        return PrimalStep(blocks, self.eigenvalues)

    def build_rule(self, penalties: Array) -> PrimalRule:
        inverse_penalties = 1 / penalties
        scatter = np.eye(len(self.eigenvalues), order="F")
        for block in self.blocks:
            add_outer_products(scatter, block.samples * np.sqrt(inverse_penalties[block.batch.rows]))
        return self._assemble_rule(invert_lower(scatter), inverse_penalties)

    def build_uniform_rule(self, penalty: float) -> PrimalRule:
        """With equal penalties S is diagonal, so no value of λ needs a matrix inversion."""
        return self._assemble_rule(1 / (self.eigenvalues + penalty), None)

    def _assemble_rule(self, inverse: Array, inverse_penalties: Array | None) -> PrimalRule:
        scorers = [_build_scorer(block, inverse, inverse_penalties) for block in self.blocks]
        return PrimalRule(self.encoder, scorers, inverse, inverse_penalties)


def build_primal_form(
    features: Array,
    layout: ClassLayout,
    scaler: SampleScaler,
    nystroem_map: NystroemMap | None,
    cache_key: Hashable,
) -> PrimalForm:
    """Build the form from `features`, the training samples after `scaler` and `nystroem_map`."""
    sorted_features = layout.sort_samples(features)
    mean = sorted_features.sum(axis=0) / features.shape[0]
    eigenvalues, rotation = eigh(sorted_features.T @ sorted_features, driver="evd", check_finite=False)
    blocks = []
    for batch in layout.batches:
        sorted_features[batch.rows] = sorted_features[batch.rows] @ rotation
        blocks.append(build_sample_block(batch, sorted_features))
    small_row_count = max((block.batch.rows.stop for block in blocks if block.is_small), default=0)
    small_samples = sorted_features[:small_row_count].copy()
    encoder = PrimalEncoder(scaler, nystroem_map, rotation, small_samples, cache_key)
    return PrimalForm(layout, encoder, blocks, np.maximum(eigenvalues, 0), float(mean @ mean))


def _build_scorer(
    block: SampleBlock, inverse: Array, inverse_penalties: Array | None
) -> CodeScorer | QuadraticScorer:
    """Build a block's scorer from its columns of S⁻¹XᵀW. `PrimalRule` describes the parameters."""
    batch = block.batch
    if inverse_penalties is None:
        columns = block.samples * inverse[:, None]
    else:
        columns = dsymm(1.0, inverse, block.samples.T, side=1, lower=1).T * inverse_penalties[batch.rows]
    if block.is_small:
        return CodeScorer(batch.class_indices, batch.rows.start, columns.T, block.grams)
    class_columns = block.view_by_class(columns)
    reconstructions = block.view_by_class(block.samples) @ class_columns.mT
    matrices = np.stack(
        [class_columns @ class_columns.mT, reconstructions.mT @ reconstructions - 2 * reconstructions]
    )
    return QuadraticScorer(batch.class_indices, (matrices + matrices.mT) / 2)
