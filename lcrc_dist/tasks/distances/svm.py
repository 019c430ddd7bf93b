"""SVC, NuSVC and SVR on shared distances.

libsvm rounds the kernel to float32, except for its diagonal. With the same diagonal, its solver therefore
almost always takes the same steps as in the plain fit.
"""

import itertools
import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone, is_classifier
from sklearn.utils.extmath import row_norms
from sklearn.utils.validation import validate_data

from lcrc_dist.tasks.distances.base import FitInput, PrecomputedFit, copy_with_params
from lcrc_dist.tasks.distances.kernels import (
    PAIRWISE_FUNCTIONS,
    Kernel,
    count_row_values,
    fit_kernel_model,
    fits_cache_budget,
)
from lcrc_dist.tasks.estimator_spec import Estimator
from lcrc_dist.utils.thread_warnings import ignore_warnings

_KERNEL_NAMES = ("rbf", "linear", "poly")  # "sigmoid" is not convex, so rounding can select another optimum
# Of gamma·‖x‖². The cancellation in ‖x‖² + ‖y‖² − 2xᵀy then changes a kernel value by about 1e-12 at most.
_MAX_SCALED_NORM = 1e4
# The cost of one kernel value, as (constant, per stored feature), in about nanoseconds.
_PLAIN_COST, _SHARED_COST = (25.0, 0.15), (11.0, 0.015)
_SPARSE_COST_FACTOR = 20  # per stored feature, on either path
_MIN_PLAIN_COST = 2e7  # of the whole matrix; below it, the probes cost as much as sharing saves
_MIN_FEATURES = 16  # with fewer, the plain path is about as fast even if it computes every value
_TIE_TOLERANCE = 1e-9
_PROBE_STRIDE = 8  # the larger probe fits every 8th sample


@dataclass(frozen=True)
class _Samples:
    """A split's training samples as libsvm gets them."""

    X: Any
    validator: Estimator  # holds the feature names
    variance: float
    max_squared_norm: float


def fit_svm(model: Estimator, data: FitInput) -> PrecomputedFit | None:
    if not _has_supported_settings(model, data) or not fits_cache_budget(data):
        return None
    value_count = count_row_values(data.X) * (_SPARSE_COST_FACTOR if issparse(data.X) else 1)
    plain_cost, shared_cost = (base + slope * value_count for base, slope in (_PLAIN_COST, _SHARED_COST))
    sample_count, feature_count = data.X.shape
    matrix_cost = sample_count * (sample_count + data.query_count) * plain_cost
    if feature_count < _MIN_FEATURES or matrix_cost < _MIN_PLAIN_COST:
        return None
    samples = data.cache.get_or_compute("samples", lambda: _validate_samples(clone(model), data.X))
    gamma = model.gamma
    if gamma == "scale":
        gamma = 1.0 / (feature_count * samples.variance) if samples.variance else 1.0
    elif gamma == "auto":
        gamma = 1.0 / feature_count
    if model.kernel == "rbf" and gamma * samples.max_squared_norm > _MAX_SCALED_NORM:
        return None
    compute_pairwise = PAIRWISE_FUNCTIONS["rbf"] if model.kernel == "rbf" else _compute_dot_products
    kernel = Kernel(model.kernel, float(gamma), model.coef0, model.degree, compute_pairwise, _compute_power)
    if not _needs_many_kernel_values(model, kernel, samples.X, data, shared_cost / plain_cost):
        return None
    fit = fit_kernel_model(model, data, kernel, samples.X, partial(_validate_queries, samples))

    def convert_queries(queries: Any, key: Hashable) -> np.ndarray | None:
        matrix = fit.convert_queries(queries, key)
        return None if matrix is None or _has_tied_decision(fit.estimator, matrix) else matrix

    return replace(fit, convert_queries=convert_queries) if is_classifier(model) else fit


def _has_supported_settings(model: Estimator, data: FitInput) -> bool:
    vectors = data.y, *data.arguments.values()
    # libsvm removes samples without weight, and then misaligns the columns of a precomputed kernel.
    has_positive_weights = np.all(np.asarray(data.arguments.get("sample_weight", 1), np.float64) > 0)
    return (
        model.kernel in _KERNEL_NAMES
        and model.max_iter == -1  # an unconverged solution is sensitive to rounding
        and model.probability in (False, "deprecated")
        and model.degree >= 1
        and not model.verbose
        and all(np.size(each) == data.X.shape[0] for each in vectors)
        and bool(has_positive_weights)
    )


def _convert_samples(validator: Estimator, X: Any, reset: bool) -> Any:
    X = validate_data(
        validator, X, reset=reset, dtype=np.float64, order="C", accept_sparse="csr", accept_large_sparse=False
    )
    if issparse(X) and not (X := X.sorted_indices()).has_canonical_format:
        raise ValueError("X has duplicate entries, which libsvm does not sum")
    return X


def _validate_samples(validator: Estimator, X: Any) -> _Samples:
    X = _convert_samples(validator, X, reset=True)
    variance = X.multiply(X).mean() - X.mean() ** 2 if issparse(X) else X.var()
    return _Samples(X, validator, variance, row_norms(X, squared=True).max())


def _validate_queries(samples: _Samples, queries: Any) -> Any:
    if issparse(queries) != issparse(samples.X):
        raise TypeError("the queries and the training samples must be both sparse or both dense")
    return _convert_samples(samples.validator, queries, reset=False)


def _needs_many_kernel_values(
    model: Estimator, kernel: Kernel, X: Any, data: FitInput, min_fraction: float
) -> bool:
    """Return whether the plain path computes `min_fraction` of the kernel matrix, judging by two subsets.

    libsvm computes about one row per support vector, so with few of them it is faster than any matrix.
    """
    y, sample_count = np.ravel(data.y), X.shape[0]
    order = data.cache.get_or_compute("order", lambda: np.argsort(y, kind="stable"))

    def estimate_fraction(stride: int) -> float:
        rows = order[stride // 2 :: stride]
        pairwise = data.cache.get_or_compute(
            ("probe", stride, kernel.compute_pairwise), lambda: kernel.compute_pairwise(X[rows], X[rows])
        )
        # The factor on C keeps the weight of the loss relative to the penalty.
        probe = copy_with_params(model, kernel="precomputed", C=stride * model.C, max_iter=2 * len(rows))
        arguments = {name: np.asarray(each)[rows] for name, each in data.arguments.items()}
        with ignore_warnings():
            probe.fit(kernel.compute_matrix(pairwise), y[rows], **arguments)
        # Each coefficient stands for a row within one pair of classes.
        row_length = 2 * sample_count / (probe.dual_coef_.shape[0] + 1)
        value_count = np.count_nonzero(probe.dual_coef_) * row_length + len(probe.support_) * data.query_count
        return value_count / (len(rows) * (sample_count + data.query_count))

    if (first_fraction := estimate_fraction(2 * _PROBE_STRIDE)) < min_fraction:
        return False
    fraction = estimate_fraction(_PROBE_STRIDE)
    # The fraction falls by about the same factor with each doubling of the samples.
    return fraction * min(1.0, fraction / first_fraction) ** math.log2(_PROBE_STRIDE) >= min_fraction


def _has_tied_decision(classifier: Estimator, matrix: np.ndarray) -> bool:
    """Return whether rounding decides between two classes for a row of the kernel `matrix`.

    Without an intercept, the terms of support vectors at tied distances can cancel.
    """
    blocks = [slice(*bounds) for bounds in itertools.pairwise([0, *np.cumsum(classifier.n_support_)])]
    pairs = itertools.combinations(range(len(blocks)), 2)
    for (first, second), intercept in zip(pairs, classifier.intercept_, strict=True):
        if abs(intercept) < _TIE_TOLERANCE:
            coefficients = classifier.dual_coef_
            weights = np.r_[coefficients[second - 1, blocks[first]], coefficients[first, blocks[second]]]
            terms = matrix[:, classifier.support_[np.r_[blocks[first], blocks[second]]]] * weights
            if (abs(terms.sum(axis=1) + intercept) < _TIE_TOLERANCE * abs(terms).sum(axis=1)).any():
                return True
    return False


def _compute_dot_products(queries: Any, X: Any) -> np.ndarray:
    products = PAIRWISE_FUNCTIONS["linear"](queries, X)
    if queries is X and not issparse(X):
        np.fill_diagonal(products, np.vecdot(X, X))  # rounded as libsvm's dot product is
    return products


def _compute_power(base: np.ndarray, exponent: int) -> np.ndarray:
    """Exponentiate by squaring, as libsvm does. It is also several times faster than `np.power`."""
    result = None
    while exponent > 1:
        if exponent % 2:
            result = base.copy() if result is None else np.multiply(result, base, out=result)
        base *= base
        exponent //= 2
    return base if result is None else np.multiply(result, base, out=result)
