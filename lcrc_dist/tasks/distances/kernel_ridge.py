"""KernelRidge on shared distances. The operations are scikit-learn's own, so even the rounding is equal."""

from functools import partial

from sklearn.base import clone
from sklearn.utils.validation import validate_data

from lcrc_dist.tasks.distances.base import FitInput, PrecomputedFit
from lcrc_dist.tasks.distances.kernels import (
    PAIRWISE_FUNCTIONS,
    Kernel,
    count_row_values,
    fit_kernel_model,
    fits_cache_budget,
)
from lcrc_dist.tasks.estimator_spec import Estimator

# Beyond these limits, the distances are a small part of a fit, and a precomputed kernel costs a copy.
_MIN_SAMPLES = 200
_MIN_FEATURES = 100
_MAX_SAMPLES_PER_FEATURE = 10
_MANHATTAN_COST = 10  # per feature, relative to a matrix product


def fit_kernel_ridge(model: Estimator, data: FitInput) -> PrecomputedFit | None:
    if model.kernel not in PAIRWISE_FUNCTIONS:
        return None
    sample_count = data.X.shape[0]
    distance_cost = count_row_values(data.X) * (_MANHATTAN_COST if model.kernel == "laplacian" else 1)
    min_cost = max(_MIN_FEATURES, sample_count / _MAX_SAMPLES_PER_FEATURE)
    if sample_count < _MIN_SAMPLES or distance_cost < min_cost or not fits_cache_budget(data):
        return None

    def validate_samples() -> tuple[object, partial[object]]:
        validate = partial(validate_data, clone(model), accept_sparse=("csr", "csc"))
        return validate(data.X), partial(validate, reset=False)

    X, validate_queries = data.cache.get_or_compute("samples", validate_samples)
    gamma = 1.0 / data.X.shape[1] if model.gamma is None else model.gamma
    kernel = Kernel(model.kernel, gamma, model.coef0, model.degree, PAIRWISE_FUNCTIONS[model.kernel])
    return fit_kernel_model(model, data, kernel, X, validate_queries)
