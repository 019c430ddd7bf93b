"""Fitting an estimator, with a pipeline's leading steps fitted once per split and setting.

Any estimator may write to its input, so it gets copies. Only `fit_shared`, `predict_shared` and the
estimators that share distances get the cached arrays.
"""

import copy
import functools
import json
import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.multiclass import type_of_target

from lcrc_dist.errors import InputError
from lcrc_dist.features.tabular import Densifier
from lcrc_dist.tasks.base import Params
from lcrc_dist.tasks.distances.base import FitInput
from lcrc_dist.tasks.distances.fitting import fit_precomputed
from lcrc_dist.tasks.estimator_spec import Estimator
from lcrc_dist.tasks.partition import SampleSet
from lcrc_dist.utils.cache import Cache
from lcrc_dist.utils.signatures import get_parameters

_MAX_RETRY_DENSE_SIZE = 100_000_000  # values; lower than the general limit, since the retry may be futile


class FittedStep(NamedTuple):
    name: str
    estimator: Estimator
    cache: Cache  # for what derives from this fit


@dataclass(frozen=True)
class Stage:
    """A split's training samples after zero or more fitted steps.

    With `converts_input`, sparse samples are densified for a step that rejects them.
    """

    X: Any
    y: Any
    cache: Cache
    converts_input: bool = False
    steps: tuple[FittedStep, ...] = ()
    fit_seconds: float = 0.0  # of the steps, also if they were cached
    is_resampled: bool = False

    @property
    def is_finite(self) -> bool:
        return self.cache.get_or_compute("is_finite", lambda: _is_finite(self.X))

    def apply_step(self, name: str, step: Estimator, params: Params, arguments: Mapping[str, Any]) -> Stage:
        """Fit a transformer or a resampler with `arguments`. Its stored `params` identify it."""
        key = "step", name, json.dumps(sorted(params.items()))

        def apply(stage: Stage) -> Stage:
            fitted, X, y, seconds, fit_id = stage.cache.get_or_compute(
                key, lambda: stage._fit_step(step, arguments)
            )
            # What follows belongs to this fit, in case it is evicted and a second one differs.
            cache = stage.cache.with_namespace(fit_id)
            steps = stage.steps if is_resampler(step) else (*stage.steps, FittedStep(name, fitted, cache))
            is_resampled = stage.is_resampled or is_resampler(step)
            return Stage(X, y, cache, self.converts_input, steps, stage.fit_seconds + seconds, is_resampled)

        return self._call_converted(name, step, apply)

    def fit_model(
        self, name: str | None, model: Estimator, arguments: Mapping[str, Any], query_count: int = 0
    ) -> FittedPipeline:
        """Fit the final step. `name` is None if `model` is the entire estimator."""

        def fit(stage: Stage) -> FittedPipeline:
            @functools.cache
            def fit_plain() -> Estimator:
                model.fit(*_copy_input(stage.X, stage.y, name is not None), **_copy_arguments(arguments))
                return model

            shared = stage._get_shared_input(model, arguments)
            data = FitInput(stage.X, stage.y, arguments, query_count, stage.cache)
            started = time.perf_counter()
            if shared:
                model.fit_shared(*shared, stage.get_shared_cache(model))
            elif precomputed := fit_precomputed(model, data):
                seconds = time.perf_counter() - started + precomputed.cached_seconds
                return FittedPipeline(
                    stage, name, precomputed.estimator, False, seconds, precomputed.convert_queries, fit_plain
                )
            else:
                fit_plain()
            return FittedPipeline(stage, name, model, bool(shared), time.perf_counter() - started)

        return self._call_converted(name, model, fit)

    def transform(self, X: Any, key: Hashable = None) -> Any:
        """Apply the steps to `X`. With a `key` that identifies `X`, each result is cached."""
        for _, step, cache in self.steps:
            compute = functools.partial(_transform_copy, step, X)
            X = compute() if key is None else cache.get_or_compute(("transformed", key), compute)
        return X

    def needs_densifier(self, estimator: Estimator) -> bool:
        if not self.converts_input:
            return False
        if issparse(self.X):
            return not _accepts_sparse(estimator)
        return hasattr(self.X, "iloc") and _has_shared_method(estimator, "fit")

    def get_shared_cache(self, estimator: Estimator) -> Cache:
        """Our classes share entries with each other. A user's class must not get another class's entry."""
        cls: Any = type(estimator)
        return self.cache.with_namespace("shared", None if cls.__module__.startswith("lcrc_dist.") else cls)

    def _call_converted[T](self, name: str | None, estimator: Estimator, call: Callable[[Stage], T]) -> T:
        if not self.needs_densifier(estimator):
            try:
                return call(self)
            except TypeError, ValueError:
                # Tags can accept sparse input that some parameters reject, as PCA(n_components=0.95) does.
                is_convertible = self.converts_input and issparse(self.X) and type(estimator) is not Densifier
                if not is_convertible or math.prod(self.X.shape) > _MAX_RETRY_DENSE_SIZE:
                    raise
        elif not issparse(self.X) and not self.is_finite:
            raise InputError("this step needs finite numbers")
        return call(self.apply_step(f"{name}_input", Densifier(), {}, {}))

    def _fit_step(self, step: Estimator, arguments: Mapping[str, Any]) -> tuple[Any, Any, Any, float, object]:
        started, y = time.perf_counter(), self.y
        if shared := self._get_shared_input(step, arguments):
            X = step.fit_shared(*shared, self.get_shared_cache(step)).transform(shared[0])
        elif is_resampler(step):
            X, y = step.fit_resample(*_copy_input(self.X, y))
        elif hasattr(step, "fit_transform"):
            X = step.fit_transform(*_copy_input(self.X, y), **_copy_arguments(arguments))
        else:
            X, labels = _copy_input(self.X, y)
            X = step.fit(X, labels, **_copy_arguments(arguments)).transform(X)
        return step, X, y, time.perf_counter() - started, object()

    def _get_shared_input(self, estimator: Estimator, arguments: Mapping[str, Any]) -> tuple[Any, Any] | None:
        """Return the arguments of `fit_shared`, or None if only `fit` can validate this input."""
        if arguments or not _has_shared_method(estimator, "fit"):
            return None
        if not (self.converts_input or self.cache.get_or_compute("has_labels", lambda: _are_labels(self.y))):
            return None
        X = _convert_shared_input(self.X, estimator, self.cache.with_namespace("train"))
        return None if X is None else (X, np.asarray(self.y))


@dataclass(frozen=True)
class FittedPipeline:
    stage: Stage  # the input of the model
    name: str | None  # of the final step; None if `model` is the entire estimator
    model: Estimator
    is_shared: bool  # whether `fit_shared` fitted the model
    model_seconds: float
    # Both are set if `model` is a copy of the user's that was fitted to shared distances.
    convert_queries: Callable[[Any, Hashable], Any] | None = None
    fit_plain: Callable[[], Estimator] | None = None

    @property
    def plain_model(self) -> Estimator:
        """The user's own model, which is fitted on first use if `model` is a copy."""
        return self.fit_plain() if self.fit_plain else self.model

    @property
    def steps(self) -> list[tuple[str | None, Estimator]]:
        return [*((name, step) for name, step, _ in self.stage.steps), (self.name, self.plain_model)]

    def copy_estimator(self) -> Estimator:
        """Return the fitted estimator, for code that may modify it."""
        if self.name is None:
            return self.plain_model
        return Pipeline([*copy.deepcopy(self.steps[:-1]), self.steps[-1]])

    def call_method(self, method: str, samples: SampleSet, *args: Any, **kwargs: Any) -> Any:
        """Return the result of a method of the model, such as "predict", for raw `samples`."""
        X, stage = self.stage.transform(samples.X, samples.key), self.stage
        # `predict_shared` requires the same queries in every call.
        if self.is_shared and samples.key == "validation" and _has_shared_method(self.model, method):
            queries = _convert_shared_input(X, self.model, stage.cache.with_namespace(samples.key))
            if queries is not None:
                return self.model.predict_shared(queries, stage.get_shared_cache(self.model))
        distances = self.convert_queries(X, samples.key) if self.convert_queries and samples.key else None
        if distances is not None:
            return getattr(self.model, method)(distances, *args, **kwargs)
        return getattr(self.plain_model, method)(copy_samples(X), *args, **kwargs)


def fit_pipeline(
    estimator: Estimator,
    step_params: Mapping[str, Params],
    train: SampleSet,
    cache: Cache,
    converts_input: bool = False,
    query_count: int = 0,
) -> FittedPipeline:
    """Fit `estimator`. `step_params` has its stored parameters, by the step that they belong to.

    With a `query_count`, the number of rows that `call_method` will get, the model may share distances.
    """
    stage = Stage(train.X, train.y, cache, converts_input)
    if not (converts_input or _is_divisible(estimator, train)):
        is_reused = bool(step_params) and not _has_callbacks(estimator, train)
        return stage.fit_model(None, estimator, train.fit_params, query_count if is_reused else 0)

    *leading_steps, (model_name, model) = estimator.steps
    arguments: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, value in train.fit_params.items():
        if key == "sample_weight":
            key = get_weight_argument(estimator) or key
        name, _, argument = key.partition("__")
        arguments[name][argument] = value
    common_params = {} if converts_input else step_params.get("steps", {})  # a choice of all steps
    for name, step in leading_steps:
        if step is not None and step != "passthrough":
            stage = stage.apply_step(
                name, step, {**common_params, **step_params.get(name, {})}, arguments[name]
            )
    # If only earlier steps have stored parameters, no other trial has the model's input.
    is_reused = bool(step_params.get(model_name)) and not _has_callbacks(model, train)
    return stage.fit_model(model_name, model, arguments[model_name], query_count if is_reused else 0)


def get_weight_argument(model: Estimator) -> str | None:
    """Return the argument of `fit` that takes sample weights. In a Pipeline they go to the final step."""
    if isinstance(model, Pipeline):
        argument = get_weight_argument(model.steps[-1][1])
        return argument and f"{model.steps[-1][0]}__{argument}"
    parameters = get_parameters(model.fit).values()
    is_accepted = any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in parameters)
    return "sample_weight" if is_accepted else None


def is_resampler(step: Estimator) -> bool:
    return hasattr(step, "fit_resample")


def copy_samples(X: Any) -> Any:
    if isinstance(X, np.ndarray):
        return X.copy(order="K")
    return X.copy() if hasattr(X, "copy") else copy.deepcopy(X)


def _is_divisible(estimator: Estimator, train: SampleSet) -> bool:
    """Return whether fitting the steps one by one is all that the estimator's own `fit` would do."""
    if type(estimator) is not Pipeline or not estimator.steps or estimator.verbose:
        return False
    if _has_callbacks(estimator, train):
        return False
    if get_config()["enable_metadata_routing"] and (train.fit_params or any(train.score_params.values())):
        return False
    names = [name for name, _ in estimator.steps]
    *transformers, model = (step for _, step in estimator.steps)
    return (
        len(set(names)) == len(names)
        and all(key.partition("__")[0] in names and "__" in key for key in train.fit_params)
        and not any(key.partition("__")[2] in (estimator.transform_input or ()) for key in train.fit_params)
        and all(
            step in (None, "passthrough") or (hasattr(step, "transform") and not is_resampler(step))
            for step in transformers
        )
        and hasattr(model, "fit")
    )


def _has_callbacks(estimator: Estimator, train: SampleSet) -> bool:
    return train.has_callbacks or "_skl_callbacks" in getattr(estimator, "__dict__", ())


def _has_shared_method(estimator: Estimator, method: str) -> bool:
    """Return whether METHOD_shared exists, and no subclass overrides the method that it stands for."""
    plain_names = {method, "fit_transform"} if method == "fit" else {method}
    for base in type(estimator).__mro__:
        if f"{method}_shared" in vars(base):
            return True
        if plain_names & vars(base).keys():
            break
    return False


def _convert_shared_input(X: Any, estimator: Estimator, cache: Cache) -> Any:
    """Return `X` as a finite float64 array or, if the tags accept sparse input, also as float32 or CSR."""
    accepts_sparse = _accepts_sparse(estimator)

    def convert() -> Any:
        if not (isinstance(X, np.ndarray) or (issparse(X) and accepts_sparse)):
            return None
        if X.ndim != 2 or 0 in X.shape or not _is_finite(X):
            return None
        dtype = np.float32 if accepts_sparse and X.dtype == np.float32 else np.float64
        return X.tocsr().astype(dtype, copy=False) if issparse(X) else np.ascontiguousarray(X, dtype)

    return cache.get_or_compute(accepts_sparse, convert)


def _accepts_sparse(estimator: Estimator) -> bool:
    # A class with a mixin but without BaseEstimator has `__sklearn_tags__`, and calling it raises.
    return isinstance(estimator, BaseEstimator) and get_tags(estimator).input_tags.sparse


def _are_labels(y: Any) -> bool:
    return np.ndim(y) == 1 and type_of_target(y) in ("binary", "multiclass")


def _is_finite(X: Any) -> bool:
    if hasattr(X, "iloc") and X.ndim == 2:
        return all(_is_finite(column.to_numpy()) for _, column in X.items())
    values = X.tocsr().data if issparse(X) else np.asarray(X)
    return values.dtype.kind in "biuf" and bool(np.isfinite(values).all())


def _copy_input(X: Any, y: Any, passes_none: bool = True) -> tuple[Any, ...]:
    """A Pipeline passes y=None to its steps, and a search omits it."""
    return (copy_samples(X),) if y is None and not passes_none else (copy_samples(X), copy_samples(y))


def _copy_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: each.copy(order="K") if type(each) is np.ndarray else each for name, each in arguments.items()
    }


def _transform_copy(step: Estimator, X: Any) -> Any:
    return step.transform(copy_samples(X))
