"""Kernel matrices, derived for each trial from a split's cached distances or dot products."""

import operator
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.metrics.pairwise import euclidean_distances, linear_kernel, manhattan_distances

from lcrc_dist.tasks.distances.base import FitInput, PrecomputedFit, copy_with_params
from lcrc_dist.tasks.estimator_spec import Estimator

type PairwiseFunction = Callable[[Any, Any], np.ndarray]  # of queries and training samples

# The functions that scikit-learn's own kernels call, by kernel name.
PAIRWISE_FUNCTIONS: dict[str, PairwiseFunction] = {
    "rbf": partial(euclidean_distances, squared=True),
    "laplacian": manhattan_distances,
    **dict.fromkeys(("linear", "poly", "polynomial", "sigmoid"), linear_kernel),
}


@dataclass(frozen=True)
class Kernel:
    name: str
    gamma: float
    coef0: float
    degree: float
    compute_pairwise: PairwiseFunction
    compute_power: Callable[[np.ndarray, Any], np.ndarray] = operator.ipow  # may overwrite its base

    def compute_matrix(self, pairwise: np.ndarray) -> np.ndarray:
        """Return the kernel values for a result of `compute_pairwise`. Raises ValueError on overflow."""
        if self.name == "linear":
            return pairwise
        matrix = np.empty_like(pairwise)
        if self.name in ("rbf", "laplacian"):
            with np.errstate(under="ignore"):
                return np.exp(np.multiply(pairwise, -self.gamma, out=matrix), out=matrix)
        with np.errstate(all="ignore"):
            np.multiply(pairwise, self.gamma, out=matrix)
            matrix += self.coef0
            if self.name == "sigmoid":
                return np.tanh(matrix, out=matrix)
            return np.asarray_chkfinite(self.compute_power(matrix, self.degree))


def count_matrix_bytes(sample_count: int, query_count: int) -> int:
    return 8 * sample_count * (sample_count + query_count)


def fits_cache_budget(data: FitInput) -> bool:
    return count_matrix_bytes(data.X.shape[0], data.query_count) <= data.cache.budget_bytes


def count_row_values(X: Any) -> float:
    """Return the mean number of stored values in a row."""
    return X.nnz / max(1, X.shape[0]) if issparse(X) else X.shape[1]


def fit_kernel_model(
    model: Estimator, data: FitInput, kernel: Kernel, X: Any, validate_queries: Callable[[Any], Any]
) -> PrecomputedFit:
    """Fit a copy of `model` to the kernel of `X`, which is `data.X` as the plain fit would convert it.

    `validate_queries` converts other samples likewise. It raises if they need the plain estimator.
    """
    cache = data.cache.with_namespace(kernel.compute_pairwise)

    def compute_training_matrix() -> tuple[np.ndarray, float]:
        return kernel.compute_pairwise(X, X), time.perf_counter() - started

    def convert_queries(queries: Any, key: Hashable) -> np.ndarray | None:
        try:
            return kernel.compute_matrix(
                cache.get_or_compute(
                    ("queries", key), lambda: kernel.compute_pairwise(validate_queries(queries), X)
                )
            )
        except TypeError, ValueError:
            return None

    started = time.perf_counter()
    pairwise, seconds = cache.get_or_compute("training", compute_training_matrix)
    cached_seconds = max(0.0, seconds - (time.perf_counter() - started))
    estimator = copy_with_params(model, kernel="precomputed")
    estimator.fit(kernel.compute_matrix(pairwise), data.y, **data.arguments)
    return PrecomputedFit(estimator, convert_queries, cached_seconds)
