"""KNeighborsClassifier and KNeighborsRegressor on a shared graph of each query's nearest neighbors.

The graph comes from the plain estimator's own search of the same queries, so its distances are the plain
ones. Only the choice among tied neighbors depends on `n_neighbors`, and then the plain estimator predicts.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array, eye_array, issparse
from sklearn.base import clone

from lcrc_dist.tasks.distances.base import FitInput, PrecomputedFit, copy_with_params
from lcrc_dist.tasks.estimator_spec import Estimator
from lcrc_dist.utils.sklearn_internals import index_rows

_METRICS = (
    "minkowski",
    "euclidean",
    "l2",
    "sqeuclidean",
    "manhattan",
    "cityblock",
    "l1",
    "chebyshev",
    "cosine",
)
_MAX_TREE_FEATURES = 15  # for algorithm="auto". A tree's query is fast, and slower with more neighbors
_MIN_PAIR_COST = 1e8  # samples × queries × (features + _SELECTION_COST)
_SELECTION_COST = 50  # of comparing one distance, in features
_MIN_GRAPH_WIDTH, _WIDTH_FACTOR = 32, 4
_NEIGHBOR_BYTES = 18  # in a _Graph
_PROBE_QUERY_COUNT, _MAX_PROBE_TIES = 16, 2


@dataclass(frozen=True)
class _Graph:
    """Each query's nearest neighbors, in order."""

    distances: np.ndarray
    indices: np.ndarray
    is_tied: np.ndarray  # whether neighbors i and i + 1 have the same distance
    is_mixed: np.ndarray  # whether they are tied, and have different targets

    def depends_on_tie_order(self, neighbor_count: int) -> bool:
        """Return whether another order of tied neighbors could change a prediction."""
        # Two classes with tied neighbors can have equal votes, which the order of summation decides.
        if (self.is_mixed[:, : neighbor_count - 1].sum(axis=1) > 1).any():
            return True
        rows = self.is_tied[:, neighbor_count - 1]
        is_at_boundary = self.distances[rows] == self.distances[rows, neighbor_count, None]
        return bool(is_at_boundary[:, -1].any() or (is_at_boundary[:, 1:] & self.is_mixed[rows]).any())

    def to_sparse(self, neighbor_count: int, sample_count: int) -> csr_array:
        distances, indices = (each[:, :neighbor_count].flatten() for each in (self.distances, self.indices))
        offsets = np.arange(0, len(indices) + 1, neighbor_count)
        return csr_array((distances, indices, offsets), shape=(len(self.indices), sample_count))


def fit_neighbors(model: Estimator, data: FitInput) -> PrecomputedFit | None:
    if data.arguments or not _has_supported_settings(model, data.X):
        return None
    (sample_count, feature_count), neighbor_count = data.X.shape, model.n_neighbors
    width = _MIN_GRAPH_WIDTH
    while width <= neighbor_count:
        width *= _WIDTH_FACTOR
    if width > sample_count or _NEIGHBOR_BYTES * width * data.query_count > data.cache.budget_bytes:
        return None
    if sample_count * data.query_count * (feature_count + _SELECTION_COST) < _MIN_PAIR_COST:
        return None
    power = model.p if model.metric == "minkowski" else None
    cache = data.cache.with_namespace(model.metric, power, model.n_jobs)  # n_jobs can change the rounding

    def fit_searcher() -> Estimator:
        return clone(model).fit(data.X, data.y)

    def convert_queries(queries: Any, key: Hashable) -> csr_array | None:
        try:
            graph = cache.get_or_compute(
                (key, width), lambda: _find_neighbors(fit_searcher(), queries, data.y, width)
            )
        except TypeError, ValueError:
            return None
        if graph.depends_on_tie_order(neighbor_count):
            return None
        return graph.to_sparse(neighbor_count, sample_count)

    if cache.get_or_compute("has_many_ties", lambda: _has_many_ties(fit_searcher(), data)):
        return None
    estimator = copy_with_params(model, metric="precomputed", algorithm="brute")
    # Predictions never read the distances between training samples.
    return PrecomputedFit(estimator.fit(eye_array(sample_count, format="csr"), data.y), convert_queries)


def _has_supported_settings(model: Estimator, X: Any) -> bool:
    is_brute = model.algorithm == "brute" or (
        model.algorithm == "auto" and (issparse(X) or X.shape[1] > _MAX_TREE_FEATURES)
    )
    return (
        is_brute
        and model.metric in _METRICS
        and model.metric_params is None
        and model.n_neighbors is not None
        and (model.p or 0) >= 1
        and not callable(model.weights)
    )


def _find_neighbors(searcher: Estimator, queries: Any, y: Any, width: int) -> _Graph:
    distances, indices = searcher.kneighbors(queries, width)
    targets = np.asarray(y)
    is_tied = np.asarray_chkfinite(distances)[:, 1:] == distances[:, :-1]
    is_mixed = is_tied.copy()
    first, second = (targets[each[is_tied]] for each in (indices[:, :-1], indices[:, 1:]))
    is_mixed[is_tied] = (first != second).any(axis=tuple(range(1, targets.ndim)))
    return _Graph(distances, indices, is_tied, is_mixed)


def _has_many_ties(searcher: Estimator, data: FitInput) -> bool:
    """Return whether ties are so frequent that most trials would not use the graph."""
    rows = np.linspace(0, data.X.shape[0] - 1, _PROBE_QUERY_COUNT, dtype=int)
    graph = _find_neighbors(searcher, index_rows(data.X, rows), data.y, _MIN_GRAPH_WIDTH)
    return bool(graph.is_mixed.sum() > _MAX_PROBE_TIES)
