"""Cross-validation of a scikit-learn estimator object, as `SweepSearchCV` runs it."""

import copy
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from lcrc_dist.errors import format_error
from lcrc_dist.tasks.base import Params, RefitResult, SampleCounts, SplitResult, Task
from lcrc_dist.tasks.cached_pipeline import FittedPipeline, fit_pipeline
from lcrc_dist.tasks.distances.fitting import estimate_job_bytes
from lcrc_dist.tasks.estimator_spec import Estimator, InstanceSpec
from lcrc_dist.tasks.partition import SampleSet, capture_sklearn_config
from lcrc_dist.tasks.scoring import Scorer, create_responses, needs_estimator, score_estimator
from lcrc_dist.utils.cache import Cache
from lcrc_dist.utils.sklearn_internals import index_metadata, split_samples

TRAIN_PREFIX = "train."  # of a metric on the training samples
FIT_FAILED_METRIC = "fit_failed"  # present if the split's scores are `error_score`
SCORE_ALIAS_METRIC = "score_is_alias"  # present if "score" repeats the first of a callable's several scores
JOB_INDEX_PARAM = "callbacks.job_index"  # in a job's parameters, if the search has callbacks


@dataclass(frozen=True)
class SearchCallbacks:
    """The callbacks of a search. As in scikit-learn, their hooks run in the process that fits."""

    search: Estimator
    context: Any  # the CallbackContext of all jobs
    metadata: Mapping[str, Mapping[str, Any]]  # by hook name


@contextmanager
def observe_fit(
    search: Estimator, context: Any, estimator: Estimator, samples: SampleSet, metadata: Any
) -> Iterator[None]:
    """Call the hooks of `search` around a fit of `estimator`, which is the task of the callback `context`."""
    arguments = {"estimator": search, "X": samples.X, "y": samples.y}
    try:
        with context.propagate_callback_context(estimator):
            context.call_on_fit_task_begin(**arguments, metadata=metadata["on_fit_task_begin"])
            yield
    finally:
        context.call_on_fit_task_end(**arguments, metadata=metadata["on_fit_task_end"])


@dataclass
class EstimatorTask(Task):
    name = "estimator"
    maximize = True

    spec: InstanceSpec
    samples: SampleSet
    splits: list[tuple[np.ndarray, np.ndarray]]
    scorers: dict[str, Scorer]  # the first one is optimized
    error_score: float | str = np.nan
    return_train_score: bool = False
    callbacks: SearchCallbacks | None = None
    fingerprint: str = ""

    def __post_init__(self) -> None:
        self.metric, self.split_count = next(iter(self.scorers)), len(self.splits)
        sample_count = self.samples.X.shape[0] if hasattr(self.samples.X, "shape") else len(self.samples.X)
        self.sample_counts = SampleCounts(sample_count, *map(len, self.splits[0]))
        description = " ".join(repr(self.spec.estimator).split())
        self.summary = {"training samples": sample_count, "estimator": description}
        self._apply_sklearn_config = capture_sklearn_config()

    def check(self, params: Params, cache: Cache) -> int:
        model = self.spec.build_estimator(params)
        if isinstance(model, Pipeline) and model.steps:
            model = model.steps[-1][1]
        return estimate_job_bytes(model, len(self.splits[0][0]), self._count_queries(0), cache)

    def evaluate(self, params: Params, repeat: int, split_index: int, cache: Cache) -> SplitResult:
        with self._apply_sklearn_config():
            estimator = self.spec.build_estimator(params, self.restarts_seeds)
            cache = cache.with_namespace(get_tags(estimator).input_tags.pairwise)
            train, validation = cache.get_or_compute(
                "split", lambda: self._select_split(estimator, split_index)
            )
            try:
                with self._observe_fit(estimator, params, train, split_index):
                    step_params, query_count = (
                        self.spec.group_params(params),
                        self._count_queries(split_index),
                    )
                    fitted = fit_pipeline(estimator, step_params, train, cache, query_count=query_count)
            except Exception as error:  # a user's estimator can raise any exception
                if isinstance(self.error_score, str) or np.isnan(self.error_score):
                    raise
                warnings.warn(f"the fit failed: {format_error(error)}", stacklevel=1)
                return SplitResult({self.metric: self.error_score, FIT_FAILED_METRIC: 1.0})
            started = time.perf_counter()
            metrics = self._score_samples(fitted, validation) | {
                "fit_seconds": fitted.stage.fit_seconds + fitted.model_seconds,
                "predict_seconds": time.perf_counter() - started,
            }
            scores = self._score_samples(fitted, train) if self.return_train_score else {}
        return SplitResult(metrics | {f"{TRAIN_PREFIX}{name}": score for name, score in scores.items()})

    def refit(self, params: Params, repeat: int, cache: Cache) -> RefitResult:
        return RefitResult({})  # the caller refits, since it needs the fitted object

    def _count_queries(self, split_index: int) -> int:
        """Return the `query_count` of `fit_pipeline`."""
        train, validation = self.splits[split_index]
        return 0 if needs_estimator(self.scorers) else len(validation) + self.return_train_score * len(train)

    def _select_split(self, estimator: Estimator, split_index: int) -> tuple[SampleSet, SampleSet]:
        samples, (train, validation) = self.samples, self.splits[split_index]

        def select_rows(key: str, rows: np.ndarray) -> SampleSet:
            X, y = split_samples(estimator, samples.X, samples.y, rows, train)
            fit_params = index_metadata(samples.X, samples.fit_params, rows)
            score_params = {
                name: index_metadata(samples.X, each, rows) for name, each in samples.score_params.items()
            }
            return SampleSet(X, y, key, fit_params, score_params, self.callbacks is not None)

        return select_rows("train", train), select_rows("validation", validation)

    def _observe_fit(self, estimator: Estimator, params: Params, train: SampleSet, split_index: int) -> Any:
        if not self.callbacks or JOB_INDEX_PARAM not in params:
            return nullcontext()
        # A copy, because a context rejects a second subtask with the same id, as a retried job has.
        context = copy.copy(self.callbacks.context).subcontext(
            "candidate-split-evaluation", params[JOB_INDEX_PARAM]
        )
        rows = self.splits[split_index][0]
        metadata = {
            hook: index_metadata(self.samples.X, each, rows) for hook, each in self.callbacks.metadata.items()
        }
        return observe_fit(self.callbacks.search, context, estimator, train, metadata)

    def _score_samples(self, fitted: FittedPipeline, samples: SampleSet) -> dict[str, float]:
        scores = score_estimator(
            fitted, self.scorers, samples, create_responses(fitted, samples), self.error_score
        )
        # Of a callable's several scores, the first is optimized unless `refit` names one.
        if self.metric == "score" and "score" not in scores:
            scores |= {"score": next(iter(scores.values())), SCORE_ALIAS_METRIC: 1.0}
        return scores
