"""The decision rule: the class with the smallest ‖q − X_cᵀβ_c‖ / ‖β_c‖.

The squared residual is ‖q‖² + β_cᵀ(K_cc β_c − 2X_c q), so no query is ever reconstructed.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol, Self

import numpy as np

from lcrc_dist.classifiers.query_encoding import DualEncoder, EncodedQueries, PrimalEncoder
from lcrc_dist.utils.cache import NULL_CACHE, Cache
from lcrc_dist.utils.memory import reserve_heap
from lcrc_dist.utils.sample_matrix import SampleMatrix
from lcrc_dist.utils.typing import Array, Indices

# The target number of elements in one array of a batch, and the maximum in all cached batches together.
_BATCH_ELEMENTS = 2**18
_MAX_CACHED_ELEMENTS = 2**23
# Matrix products with fewer columns run well below full speed; more columns overflow the CPU cache.
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 128, 1024


class ScoringRule(Protocol):
    """All the fitted state that prediction needs."""

    def iter_scores(self, queries: SampleMatrix, cache: Cache) -> Iterator[tuple[slice, Array]]:
        """Yield each batch of queries with its scores, of shape (classes, queries). The highest one wins."""


class ClassNorms(NamedTuple):
    """‖β_c‖², and ‖q − X_cᵀβ_c‖² − ‖q‖², each of shape (classes, queries)."""

    squared_code_norms: Array
    residual_terms: Array


@dataclass(frozen=True)
class CodeScorer:
    """Scores a batch of classes from their codes, `coding_matrix` @ features, and their blocks K_cc."""

    class_indices: Indices
    start_row: int
    coding_matrix: Array
    grams: Array

    def compute_codes(self, queries: EncodedQueries) -> Array:
        """Return β_c, with shape (classes, class size, queries)."""
        return (self.coding_matrix @ queries.features).reshape(*self.grams.shape[:2], -1)

    def get_doubled_products(self, queries: EncodedQueries) -> Array:
        """Return 2X_c q, with the shape of the codes."""
        rows = slice(self.start_row, self.start_row + len(self.coding_matrix))
        return queries.doubled_products[rows].reshape(*self.grams.shape[:2], -1)

    def compute_norms(self, queries: EncodedQueries) -> ClassNorms:
        codes = self.compute_codes(queries)
        factors = self.grams @ codes
        factors -= self.get_doubled_products(queries)
        return ClassNorms(np.einsum("ciq,ciq->cq", codes, codes), np.einsum("ciq,ciq->cq", codes, factors))


@dataclass(frozen=True)
class QuadraticScorer:
    """Scores classes with more samples than features, whose `ClassNorms` are quadratic forms in the query.

    `matrices` are symmetric, with shape (2, classes, N, N).
    """

    class_indices: Indices
    matrices: Array

    @classmethod
    def from_triangles(cls, class_indices: Indices, triangles: Array) -> Self:
        order = int(np.sqrt(2 * triangles.shape[-1]))
        rows, columns = np.triu_indices(order)
        matrices = np.empty((*triangles.shape[:2], order, order))
        matrices[..., rows, columns] = matrices[..., columns, rows] = triangles
        return cls(class_indices, matrices)

    @property
    def triangles(self) -> Array:
        """The upper triangle of each matrix, row by row."""
        rows, columns = np.triu_indices(self.matrices.shape[-1])
        return self.matrices[..., rows, columns]

    def compute_norms(self, queries: EncodedQueries) -> ClassNorms:
        features = queries.features
        products = (self.matrices.reshape(-1, len(features)) @ features).reshape(2, -1, *features.shape)
        return ClassNorms(*np.einsum("ecjq,jq->ecq", products, features))


@dataclass(frozen=True)
class DecisionRule:
    """The `ScoringRule` of CRC, WCRC and LCRC."""

    encoder: PrimalEncoder | DualEncoder
    scorers: list[CodeScorer | QuadraticScorer]

    @property
    def class_count(self) -> int:
        return sum(len(scorer.class_indices) for scorer in self.scorers)

    def iter_scores(self, queries: SampleMatrix, cache: Cache) -> Iterator[tuple[slice, Array]]:
        """Yield each batch with its ‖β_c‖² / ‖q − X_cᵀβ_c‖², of shape (classes, queries)."""
        class_count = self.class_count
        for batch, encoded in self.iter_encoded_queries(queries, cache):
            scores = np.empty((class_count, len(encoded.squared_norms)))
            for scorer in self.scorers:
                ratios, residuals = scorer.compute_norms(encoded)
                residuals += encoded.squared_norms
                ratios /= np.maximum(residuals, 1e-30, out=residuals)
                scores[scorer.class_indices] = ratios
            yield batch, scores

    def iter_encoded_queries(
        self, queries: SampleMatrix, cache: Cache
    ) -> Iterator[tuple[slice, EncodedQueries]]:
        """Yield the queries in batches, so that memory use does not grow with their number."""
        query_count, elements_per_query = queries.shape[0], self.class_count + sum(self.encoder.samples.shape)
        if query_count * elements_per_query > _MAX_CACHED_ELEMENTS:
            cache = NULL_CACHE
        batch_size = min(max(_BATCH_ELEMENTS // elements_per_query, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
        reserve_heap(8 * 8 * elements_per_query * min(batch_size, query_count))
        for start in range(0, query_count, batch_size):
            batch = slice(start, start + batch_size)
            batch_cache = cache.with_namespace(start, batch_size)
            encode = partial(self.encoder.encode, queries[batch], batch_cache)
            yield batch, batch_cache.get_or_compute(("queries", self.encoder.cache_key), encode)
