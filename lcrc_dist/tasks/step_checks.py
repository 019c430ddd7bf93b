"""Finding out before the search whether a sweep file's steps suit each other and the data."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from lcrc_dist.data.dataset import Dataset, take_rows
from lcrc_dist.errors import InputError, format_error
from lcrc_dist.features.tabular import check_dense_size
from lcrc_dist.tasks.base import InfeasibleStudyError, Params
from lcrc_dist.tasks.cached_pipeline import Stage, get_weight_argument, is_resampler
from lcrc_dist.tasks.estimator_spec import Estimator, FileSpec
from lcrc_dist.tasks.partition import SampleSet
from lcrc_dist.utils.cache import NULL_CACHE, Cache
from lcrc_dist.utils.sample_matrix import get_density
from lcrc_dist.utils.signatures import get_parameters

_MAX_PROBE_SAMPLES = 1000


def build_checked_pipeline(spec: FileSpec, params: Params, data: Dataset) -> Pipeline:
    """Return the steps, after the checks that need no fit."""
    try:
        pipeline = spec.build_estimator(params)
    except Exception as error:  # a user's constructor can raise any exception
        raise InputError(f"a step cannot be created: {format_error(error)}") from None
    for name, step in pipeline.steps:
        methods = ["fit_resample"] if is_resampler(step) else ["fit", "transform"]
        for method in ("get_params", *(["fit", "predict"] if name == "model" else methods)):
            if not hasattr(step, method):
                raise InputError(f"{name}.kind: {type(step).__name__} has no {method} method")
        if data.sample_weight is not None and name != "model" and is_resampler(step):
            raise InfeasibleStudyError(
                f"{name}: a resampler changes the rows, so data.sample_weight cannot apply"
            )
    model = pipeline[-1]
    estimator_type = get_tags(model).estimator_type if isinstance(model, BaseEstimator) else None
    if (estimator_type, data.target_type) == ("regressor", "classes"):
        raise InputError(
            f"model.kind: {type(model).__name__} is a regressor, but the target was read as class labels. "
            'Use a classifier, or set data.target_type = "continuous"'
        )
    if (estimator_type, data.target_type) == ("classifier", "continuous"):
        raise InputError(
            f"model.kind: {type(model).__name__} is a classifier, but the target is continuous. "
            'Use a regressor, such as "sklearn.linear_model:Ridge", or set data.target_type = "classes"'
        )
    if data.sample_weight is not None and get_weight_argument(model) is None:
        raise InfeasibleStudyError(f"{type(model).__name__}.fit has no argument for data.sample_weight")
    return pipeline


def check_steps(
    spec: FileSpec, params: Params, train: SampleSet, validation: SampleSet, refit_count: int, cache: Cache
) -> tuple[int, int]:
    """Fit the leading steps. Return the model's feature count, and a refit's bytes beyond the samples."""
    *leading_steps, (_, model) = spec.build_estimator(params).steps
    stage, dense_bytes = Stage(train.X, train.y, cache, converts_input=True), 0
    for name, step in leading_steps:
        _check_settings(name, step, *_get_shape(stage.X))
        with _report_infeasible(stage):
            dense_bytes += _count_conversion_bytes(step, stage, refit_count)
            stage = stage.apply_step(name, step, spec.group_params(params)[name], {})
            stage.transform(validation.X, validation.key)
    shape = refit_count, _get_shape(stage.X)[1]
    methods = [getattr(model, name) for name in ("check_settings", "memory_needed") if hasattr(model, name)]
    has_density = issparse(stage.X) and all("density" in get_parameters(method) for method in methods)
    options = {"density": get_density(stage.X.tocsr())} if has_density else {}
    _check_settings("model", model, *shape, **options)
    with _report_infeasible(stage):
        dense_bytes += _count_conversion_bytes(model, stage, refit_count)
        if not stage.is_finite:  # tags do not say which column types a model accepts, so only a fit shows it
            stage.cache.get_or_compute(("probe", params["model.kind"]), lambda: _fit_subsample(model, stage))
    model_bytes = model.memory_needed(*shape, **options) if hasattr(model, "memory_needed") else 0
    return shape[1], model_bytes + 3 * dense_bytes


def _get_shape(X: Any) -> tuple[int, int]:
    shape = X.shape if hasattr(X, "shape") else (len(X),)
    return shape[0], math.prod(shape[1:])


def _check_settings(name: str, estimator: Estimator, *shape: int, **options: float) -> None:
    try:
        if hasattr(type(estimator), "check_settings"):
            estimator.check_settings(*shape, **options)
        elif hasattr(type(estimator), "_parameter_constraints"):
            estimator._validate_params()
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{name}: {format_error(error)}") from None


def _count_conversion_bytes(estimator: Estimator, stage: Stage, row_count: int) -> int:
    """Return the size of the dense copy of sparse training data that `estimator` needs, if any."""
    if not (issparse(stage.X) and stage.needs_densifier(estimator)):
        return 0
    check_dense_size(row_count, stage.X.shape[1])
    return int(8 * row_count * stage.X.shape[1])


def _fit_subsample(model: Estimator, stage: Stage) -> None:
    """Fit to evenly spaced samples, plus one per class."""
    first_rows = np.unique(stage.y, return_index=True)[1][:_MAX_PROBE_SAMPLES]
    rows = np.union1d(first_rows, np.linspace(0, len(stage.y) - 1, _MAX_PROBE_SAMPLES, dtype=np.intp))
    X = take_rows(stage.X.tocsr() if issparse(stage.X) else stage.X, rows)
    Stage(X, stage.y[rows], NULL_CACHE, converts_input=True).fit_model("model", model, {})


@contextmanager
def _report_infeasible(stage: Stage) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a user's step can raise any exception
        message = format_error(error)
        if not stage.is_finite:
            message = (
                "a step failed on categorical, date or missing values. "
                f'To encode them, add [preprocess] kind = "encode". Cause: {message}'
            )
        raise InfeasibleStudyError(message) from None
