"""The part of prediction that does not depend on the penalties, and that the trials of a sweep can cache."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from lcrc_dist.classifiers.kernels import Kernel, NystroemMap, SampleScaler
from lcrc_dist.utils.cache import Cache
from lcrc_dist.utils.sample_matrix import SampleMatrix, compute_squared_norms, to_dense
from lcrc_dist.utils.typing import Array


@dataclass(frozen=True)
class EncodedQueries:
    """A batch of queries, one per column: the input of the coding matrices, 2Xq, and ‖q‖²."""

    features: Array
    doubled_products: Array
    squared_norms: Array


@dataclass(frozen=True)
class PrimalEncoder:
    """Rotates queries to the principal axes of the training set.

    `samples` has only the rows of small classes, since large ones need no inner products. `cache_key`
    distinguishes this encoder from any other of the same training set.
    """

    scaler: SampleScaler
    nystroem_map: NystroemMap | None
    rotation: Array
    samples: Array
    cache_key: Hashable = field(default_factory=object)

    def encode(self, queries: SampleMatrix, cache: Cache) -> EncodedQueries:
        queries = self.scaler.transform(queries)
        if self.nystroem_map:
            squared_norms = self.nystroem_map.kernel.compute_diagonal(queries)
            queries = self.nystroem_map.transform(queries)
        else:
            squared_norms = compute_squared_norms(queries)
        features = self.rotation.T @ to_dense(queries).T
        return EncodedQueries(features, self.samples @ (2 * features), squared_norms)


@dataclass(frozen=True)
class DualEncoder:
    """Maps queries to their kernel values with the training samples, in `eigenbasis` if there is one."""

    scaler: SampleScaler
    kernel: Kernel
    samples: SampleMatrix
    eigenbasis: Array | None = None

    @property
    def cache_key(self) -> Hashable:
        return self.scaler, self.kernel, self.eigenbasis is None

    def encode(self, queries: SampleMatrix, cache: Cache) -> EncodedQueries:
        queries = self.scaler.transform(queries)
        pairwise = cache.get_or_compute(
            ("query pairwise", self.scaler, self.kernel.name),
            lambda: self.kernel.compute_pairwise(self.samples, queries),
        )
        kernel_values = self.kernel.convert_pairwise(pairwise)
        features = kernel_values if self.eigenbasis is None else self.eigenbasis.T @ kernel_values
        return EncodedQueries(features, 2 * kernel_values, self.kernel.compute_diagonal(queries))
