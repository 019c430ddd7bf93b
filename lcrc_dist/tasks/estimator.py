"""Cross-validation of a scikit-learn estimator instance, as `SweepSearchCV` runs it."""

import copy
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags

from lcrc_dist.tasks.base import Params, RefitResult, SampleCounts, SplitResult, Task
from lcrc_dist.utils.cache import Cache

PARAM_PREFIX = "model."
FINGERPRINT_KEY = "fingerprint"  # identifies an object in a stored value


@dataclass(frozen=True)
class ParameterDecoder:
    """Converts a trial's stored parameters to the arguments of `set_params`."""

    objects: dict[str, Any]  # by fingerprint

    def decode_params(self, params: Params) -> dict[str, Any]:
        return {
            key.removeprefix(PARAM_PREFIX): self.objects[value[FINGERPRINT_KEY]]
            if isinstance(value, dict)
            else value
            for key, value in params.items()
            if key.startswith(PARAM_PREFIX)
        }


@dataclass
class EstimatorTask(Task):
    """Fits a pipeline's leading steps once per split for all trials that give them the same parameters."""

    name = "estimator"
    maximize = True

    estimator: Any
    decoder: ParameterDecoder
    X: Any
    y: Any
    splits: list[tuple[np.ndarray, np.ndarray]]
    scorers: dict[str, Callable[..., Any]]  # the first one is optimized
    fit_params: dict[str, Any]
    score_params: dict[str, dict[str, Any]]  # by scorer name
    seed: int
    return_train_score: bool = False
    fingerprint: str = ""

    def __post_init__(self) -> None:
        self.metric, self.split_count = next(iter(self.scorers)), len(self.splits)
        self.sample_count = self.X.shape[0] if hasattr(self.X, "shape") else len(self.X)
        self.sample_counts = SampleCounts(self.sample_count, *map(len, self.splits[0]))
        self.summary = {
            "training samples": self.sample_count,
            "estimator": " ".join(repr(self.estimator).split()),
        }
        # scikit-learn's scorers only call the final step's methods, so they accept transformed samples.
        self._has_standard_scorers = all(
            type(scorer).__module__.startswith("sklearn.metrics") for scorer in self.scorers.values()
        )
        self._is_pairwise = (
            hasattr(self.estimator, "__sklearn_tags__") and get_tags(self.estimator).input_tags.pairwise
        )

    def build_estimator(self, params: Params) -> Any:
        """Return an unfitted estimator with `params`. Each `random_state` that is None gets the seed."""
        estimator = clone(self.estimator).set_params(**clone(self.decoder.decode_params(params), safe=False))
        names = [name for name, value in estimator.get_params().items() if value is None]
        return estimator.set_params(
            **{name: self.seed for name in names if name.split("__")[-1] == "random_state"}
        )

    def check(self, params: Params, cache: Cache) -> int:
        return 0

    def evaluate(self, params: Params, repeat: int, split_index: int, cache: Cache) -> SplitResult:
        train, validation = self.splits[split_index]
        estimator = self.build_estimator(params)
        raw, y_train, y_validation, fit_params = cache.get_or_compute(
            "split", lambda: self._split_data(split_index)
        )
        started = time.perf_counter()
        if type(estimator) is Pipeline:
            final, transformed = self._fit_pipeline(estimator, params, raw, y_train, fit_params, cache)
        else:
            final, transformed = _fit_estimator(estimator, raw[0], y_train, fit_params), raw
        fitted = time.perf_counter()
        scored, (X_train, X_validation) = (
            (final, transformed) if self._has_standard_scorers else (estimator, raw)
        )
        metrics = self._compute_scores(scored, X_validation, y_validation, validation)
        metrics |= {"fit_seconds": fitted - started, "predict_seconds": time.perf_counter() - fitted}
        if self.return_train_score:
            scores = self._compute_scores(scored, X_train, y_train, train)
            metrics |= {f"train.{name}": score for name, score in scores.items()}
        return SplitResult(metrics)

    def refit(self, params: Params, repeat: int, cache: Cache) -> RefitResult:
        return RefitResult({})  # the caller refits, since it needs the fitted object

    def _split_data(self, split_index: int) -> tuple[tuple[Any, Any], Any, Any, dict[str, Any]]:
        train, validation = self.splits[split_index]
        X_train, X_validation = _safe_indexing(self.X, train), _safe_indexing(self.X, validation)
        if self._is_pairwise:
            X_train, X_validation = (_safe_indexing(rows, train, axis=1) for rows in (X_train, X_validation))
        y_train, y_validation = (
            None if self.y is None else _safe_indexing(self.y, rows) for rows in (train, validation)
        )
        return (X_train, X_validation), y_train, y_validation, self._take_rows(self.fit_params, train)

    def _take_rows(self, arguments: Mapping[str, Any], rows: np.ndarray) -> dict[str, Any]:
        """Index the arguments that have one entry per sample."""

        def has_sample_axis(value: Any) -> bool:
            shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
            return tuple(shape[:1]) == (self.sample_count,)

        return {
            name: _safe_indexing(each, rows) if has_sample_axis(each) else each
            for name, each in arguments.items()
        }

    def _fit_pipeline(
        self,
        pipeline: Pipeline,
        params: Params,
        samples: tuple[Any, Any],
        y: Any,
        fit_params: Any,
        cache: Cache,
    ) -> tuple[Any, tuple[Any, Any]]:
        """Fit `pipeline` in place. Returns its final step, and that step's training and validation input."""
        step_names = [name for name, _ in pipeline.steps]
        if any(key.partition("__")[0] not in step_names for key in fit_params):
            return _fit_estimator(pipeline, samples[0], y, fit_params), samples
        for index, (name, step) in enumerate(pipeline.steps):
            arguments = {
                key.partition("__")[2]: value
                for key, value in fit_params.items()
                if key.startswith(f"{name}__")
            }
            if index == len(step_names) - 1:
                if step not in (None, "passthrough"):
                    return _fit_estimator(step, samples[0], y, arguments), samples
            elif step not in (None, "passthrough"):
                later_names = step_names[index + 1 :]
                key = (
                    name,
                    repr([pair for pair in params.items() if _get_step_name(pair[0]) not in later_names]),
                )
                fitted, samples = cache.get_or_compute(
                    key,
                    lambda: _fit_transformer(step, samples, y, arguments),  # noqa: B023
                )
                pipeline.steps[index] = name, fitted
        return Pipeline(pipeline.steps[-1:]), samples

    def _compute_scores(self, estimator: Any, X: Any, y: Any, rows: np.ndarray) -> dict[str, float]:
        scores: dict[str, float] = {}
        for name, scorer in self.scorers.items():
            arguments = [estimator, _copy_samples(X)] + ([] if y is None else [y])
            score = scorer(*arguments, **self._take_rows(self.score_params[name], rows))
            named = score if isinstance(score, Mapping) else {name: score}  # a callable may return several
            scores |= {key: float(value) for key, value in named.items()}
        return scores


def _get_step_name(key: str) -> str:
    return key.removeprefix(PARAM_PREFIX).partition("__")[0]


def _copy_samples(X: Any) -> Any:
    """An estimator may write to its input, which other trials share."""
    return (
        X.copy(order="K") if isinstance(X, np.ndarray) else X.copy() if hasattr(X, "copy") else copy.copy(X)
    )


def _fit_estimator(estimator: Any, X: Any, y: Any, arguments: Mapping[str, Any]) -> Any:
    estimator.fit(_copy_samples(X), *([] if y is None else [_copy_samples(y)]), **arguments)
    return estimator


def _fit_transformer(
    step: Any, samples: tuple[Any, Any], y: Any, arguments: Mapping[str, Any]
) -> tuple[Any, tuple[Any, Any]]:
    X_train, X_validation = map(_copy_samples, samples)
    if hasattr(step, "fit_transform"):
        transformed = step.fit_transform(X_train, _copy_samples(y), **arguments)
    else:
        transformed = step.fit(X_train, _copy_samples(y), **arguments).transform(X_train)
    return step, (transformed, step.transform(X_validation))
