"""Choosing between a model's plain fit and its fit to shared distances.

The choice reads the trial's settings, the split's samples and the configured cache budget. It never reads a
duration or the cache's contents.
"""

from collections.abc import Callable
from dataclasses import replace

from sklearn import get_config

from lcrc_dist.tasks.distances.base import FitInput, PrecomputedFit
from lcrc_dist.tasks.distances.kernel_ridge import fit_kernel_ridge
from lcrc_dist.tasks.distances.kernels import count_matrix_bytes
from lcrc_dist.tasks.distances.neighbors import fit_neighbors
from lcrc_dist.tasks.distances.svm import fit_svm
from lcrc_dist.tasks.estimator_spec import Estimator
from lcrc_dist.utils.cache import Cache
from lcrc_dist.utils.sklearn_internals import validate_estimator_params

type _FitFunction = Callable[[Estimator, FitInput], PrecomputedFit | None]

# By class name, so that other searches do not import these classes.
_FIT_FUNCTIONS: dict[str, _FitFunction] = {
    "SVC": fit_svm,
    "NuSVC": fit_svm,
    "SVR": fit_svm,
    "KernelRidge": fit_kernel_ridge,
    "KNeighborsClassifier": fit_neighbors,
    "KNeighborsRegressor": fit_neighbors,
}


def fit_precomputed(model: Estimator, data: FitInput) -> PrecomputedFit | None:
    """Fit a copy of `model` to shared distances, or return None if it needs its plain fit."""
    if not (fit := _get_fit_function(model)) or not data.query_count or data.y is None:
        return None
    if len(getattr(data.X, "shape", ())) != 2 or get_config()["array_api_dispatch"]:
        return None
    try:
        validate_estimator_params(model)
        return fit(model, replace(data, cache=data.cache.with_namespace(fit)))
    except TypeError, ValueError:  # the plain fit raises scikit-learn's own error, if the input has one
        return None


def estimate_job_bytes(model: Estimator, sample_count: int, query_count: int, cache: Cache) -> int:
    """Return the most memory that `fit_precomputed` adds to a job: the distances and a trial's kernel."""
    matrix_bytes = count_matrix_bytes(sample_count, query_count)
    has_kernel = _get_fit_function(model) in (fit_svm, fit_kernel_ridge)
    return 2 * matrix_bytes if has_kernel and matrix_bytes <= cache.budget_bytes else 0


def _get_fit_function(model: Estimator) -> _FitFunction | None:
    cls = type(model)
    return _FIT_FUNCTIONS.get(cls.__name__) if cls.__module__.startswith("sklearn.") else None
