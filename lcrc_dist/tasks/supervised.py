"""Classification and regression in a sweep file: optional steps, then a model, scored on held-out samples."""

import functools
import math
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from lcrc_dist.classifiers.calibration import apply_calibration, compute_decision_scores, fit_calibration
from lcrc_dist.data import Dataset, DataTable, load_dataset
from lcrc_dist.data.dataset import count_bytes, get_container, take_rows
from lcrc_dist.data.layout import build_layout
from lcrc_dist.data.splits.units import make_inner_folds
from lcrc_dist.errors import InputError, format_error
from lcrc_dist.model_pipeline import ModelPipeline
from lcrc_dist.tasks import metrics, step_checks
from lcrc_dist.tasks.base import Params, RefitResult, SplitResult, TaskConfig, compute_fingerprint
from lcrc_dist.tasks.cached_pipeline import FittedPipeline, fit_pipeline
from lcrc_dist.tasks.distances.fitting import estimate_job_bytes
from lcrc_dist.tasks.estimator_spec import Estimator, FileSpec
from lcrc_dist.tasks.fit_arrays import collect_fit_arrays, get_sample_weights
from lcrc_dist.tasks.partition import DatasetTask, SampleSet, capture_sklearn_config
from lcrc_dist.tasks.scoring import Responses, accepts_sample_weight, needs_estimator, score_estimator
from lcrc_dist.utils.cache import Cache
from lcrc_dist.utils.tracebacks import format_traceback

_CALIBRATION_FOLDS = 5
# A refit that scores no probabilities calibrates on validation splits, until it has this many samples.
_MIN_CALIBRATION_SAMPLES = 200
_MAX_CALIBRATION_SAMPLES = 2000  # per split

type Calibration = tuple[float, float]


class SupervisedTask(DatasetTask):
    steps = ("preprocess", "features", "model")
    maximize = True  # true for every scikit-learn scorer

    def __init__(self, config: TaskConfig) -> None:
        for name in config.metrics:
            metrics.load_scorer(name)
        self.partition_data(config, functools.partial(self._load_data, config=config))
        target_type = self.data.target_type
        self.name = "classification" if target_type == "classes" else "regression"
        names = metrics.resolve_metrics(config.metrics, target_type)
        positive_label = metrics.resolve_positive_label(config.positive_label, self.data.y, target_type)
        self.scorers = {name: metrics.load_scorer(name, positive_label) for name in names}
        self.metric, self.seed = names[0], config.seed
        # A search for the fastest setting must time the estimator that the user gets.
        self._shares_distances = not (config.has_timing_objective or needs_estimator(self.scorers))
        self._apply_sklearn_config = capture_sklearn_config()
        for name, scorer in self.scorers.items() if self.data.sample_weight is not None else ():
            if not accepts_sample_weight(scorer):
                raise InputError(
                    f"search.metric: {name!r} has no argument sample_weight for data.sample_weight"
                )

    def _load_data(self, table: DataTable, config: TaskConfig, decode_images: bool = True) -> Dataset:
        # Ambiguous numbers are classes here: with a regressor, `check` then asks for data.target_type.
        return load_dataset(table, config.base_directory, "classes", decode_images=decode_images)

    @property
    def spec(self) -> FileSpec:
        return FileSpec(self.seed, {"image_shape": self.data.image_shape, "order": self.data.image_order})

    def check(self, params: Params, cache: Cache) -> int:
        data, first = self.data, self.protocol[0]
        pipeline = step_checks.build_checked_pipeline(self.spec, params, data)
        cache.get_or_compute(params["model.kind"], lambda: self._probe_metrics(pipeline[-1], first.train))
        # The numerical rank varies between splits, so a projection close to it is fitted on every split.
        for index, rows in enumerate(first.splits):
            split_cache = cache.with_namespace(index)
            feature_count, job_bytes = step_checks.check_steps(
                self.spec, params, *self._select_split(*rows, split_cache), len(first.train), split_cache
            )
            has_projection = not pipeline.named_steps.keys() <= {"preprocess", "model"}
            if not has_projection or 2 * feature_count < min(len(rows[0]), data.X.shape[1]):
                break
        train, validation = first.splits[0]
        job_bytes += estimate_job_bytes(pipeline[-1], len(train), self._count_queries(validation), cache)
        return int(job_bytes + 3 * count_bytes(data.X) * len(first.train) / len(data.y))

    def evaluate(self, params: Params, repeat: int, split_index: int, cache: Cache) -> SplitResult:
        rows, validation_rows = self.protocol[repeat].splits[split_index]
        train, validation = self._select_split(rows, validation_rows, cache)

        def calibrate() -> Calibration:
            return self._calibrate(params, rows, self._make_inner_folds(rows), cache)

        with self._apply_sklearn_config():
            fitted = self._fit_pipeline(params, train, cache, self._count_queries(validation_rows))
            classes = cache.get_or_compute("classes", lambda: self._get_classes(rows))
            responses = _create_responses(fitted, validation, classes, calibrate)
            fitted.stage.transform(validation.X, validation.key)  # not part of predict_seconds
            responses.get_response("predict")
            scores = score_estimator(fitted, self.scorers, validation, responses)
        scores |= {"fit_seconds": fitted.model_seconds, "predict_seconds": responses.seconds["predict"]}
        weights = get_sample_weights(fitted, len(rows))
        return SplitResult(scores, {} if weights is None else {"index": rows, "weight": weights})

    def refit(self, params: Params, repeat: int, cache: Cache) -> RefitResult:
        with self._apply_sklearn_config():
            return self._refit(params, repeat, cache)

    def _refit(self, params: Params, repeat: int, cache: Cache) -> RefitResult:
        data, rows = self.data, self.protocol[repeat].train
        fitted = self._fit_pipeline(params, cache.get_or_compute("train", lambda: self._select(rows)), cache)
        result = RefitResult(
            {"fit_seconds": fitted.model_seconds}, arrays=collect_fit_arrays(fitted, data, rows)
        )
        saved = ModelPipeline(fitted.steps)
        saved.layout_ = build_layout(data, rows)
        if (classes := self._get_classes(rows)) is not None:
            saved.layout_["classes"] = classes
            if not hasattr(fitted.model, "predict_proba"):
                saved.layout_["calibration"] = self._calibrate_refit(params, fitted.model, repeat, cache)
        try:
            result = replace(result, model=self._dump_model(saved))
        except Exception as error:  # a user's estimator can have unserializable attributes
            result = replace(result, export_error=format_error(error))
        target_key, prediction_key = ("target", "prediction") if classes is None else ("label", "predicted")
        try:
            for name, rows in self.protocol[repeat].tests.items():
                key = "test", name  # studies with the same features share them
                test = cache.get_or_compute(key, functools.partial(self._select, rows, key))
                responses = _create_responses(fitted, test, classes, lambda: saved.layout_["calibration"])
                predicted = np.asarray(np.ravel(responses.get_response("predict")).tolist())
                result.tests[name] = score_estimator(fitted, self.scorers, test, responses)
                columns = {
                    "index": rows,
                    target_key: test.y,
                    prediction_key: predicted,
                    "source": data.sources[rows],
                }
                result.arrays.update({f"test.{name}.{column}": array for column, array in columns.items()})
        except Exception as error:  # the model is still returned
            return replace(result, error=format_error(error), traceback=format_traceback(error))
        return result

    def _dump_model(self, saved: ModelPipeline) -> bytes:
        from lcrc_dist.saved_model import dump_model

        return dump_model(saved, saved.layout_)

    def _select(self, rows: np.ndarray, key: Hashable = None) -> SampleSet:
        """Return `rows`. A categorical column keeps no category that occurs only in other rows."""
        X, y = take_rows(self.data.X, rows), self.data.y[rows]
        if get_container(X) == "frame":
            X = X.reset_index(drop=True)
            for name in X.select_dtypes("category"):
                X[name] = X[name].cat.remove_unused_categories()
        if self.data.sample_weight is None:
            return SampleSet(X, y, key)
        weights = {"sample_weight": self.data.sample_weight[rows]}
        return SampleSet(X, y, key, weights, dict.fromkeys(self.scorers, weights))

    def _select_split(
        self, train: np.ndarray, validation: np.ndarray, cache: Cache
    ) -> tuple[SampleSet, SampleSet]:
        return cache.get_or_compute(
            "split", lambda: (self._select(train), self._select(validation, "validation"))
        )

    def _fit_pipeline(
        self, params: Params, train: SampleSet, cache: Cache, query_count: int = 0
    ) -> FittedPipeline:
        pipeline = self.spec.build_estimator(params, self.restarts_seeds)
        return fit_pipeline(
            pipeline,
            self.spec.group_params(params),
            train,
            cache,
            converts_input=True,
            query_count=query_count,
        )

    def _count_queries(self, validation_rows: np.ndarray) -> int:
        """Return the `query_count` of `fit_pipeline`."""
        return len(validation_rows) if self._shares_distances else 0

    def _probe_metrics(self, model: Estimator, rows: np.ndarray) -> set[str]:
        return metrics.probe_metrics(self.scorers, model, self.data.y[rows], self.data.target_type)

    def _calibrate_refit(
        self, params: Params, model: Estimator, repeat_index: int, cache: Cache
    ) -> Calibration | None:
        """Return the calibration of a refitted model, or None if it cannot be fitted."""
        repeat = self.protocol[repeat_index]
        if not repeat.has_validation_data:
            return None
        splits: Iterable[tuple[np.ndarray, np.ndarray]]
        try:
            if "predict_proba" in self._probe_metrics(model, repeat.train):
                splits = self._make_inner_folds(repeat.train)
            else:  # usually one job's work
                splits = repeat.splits[: math.ceil(_MIN_CALIBRATION_SAMPLES / len(repeat.splits[0][1]))]
            return self._calibrate(params, repeat.train, splits, cache)
        except Exception as error:  # the model still predicts labels
            warnings.warn(f"the model has no probabilities: {format_error(error)}", stacklevel=2)
            return None

    def _make_inner_folds(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        rng = np.random.default_rng(self.seed)
        return make_inner_folds(self.data, rows, self.split_keys, _CALIBRATION_FOLDS, rng)

    def _calibrate(
        self, params: Params, rows: np.ndarray, splits: Iterable[tuple[np.ndarray, np.ndarray]], cache: Cache
    ) -> Calibration:
        """Fit a calibration to held-out scores. Every step is refitted in each of the `splits` of `rows`."""
        classes, scores, scored_rows = np.unique(self.data.y[rows]), [], []
        for train_rows, held_out in splits:
            held_out = held_out[:: math.ceil(len(held_out) / _MAX_CALIBRATION_SAMPLES)]
            fold_cache = cache.with_namespace("calibration", compute_fingerprint(train_rows, held_out))
            train, validation = self._select_split(train_rows, held_out, fold_cache)
            fitted = self._fit_pipeline(params, train, fold_cache)
            call_method = functools.partial(fitted.call_method, samples=validation)
            scores.append(compute_decision_scores(fitted.model, call_method, classes))
            scored_rows.append(held_out)
        rows, weights = np.concatenate(scored_rows), self.data.sample_weight
        return fit_calibration(
            np.concatenate(scores), self.data.y[rows], classes, None if weights is None else weights[rows]
        )

    def _get_classes(self, rows: np.ndarray) -> np.ndarray | None:
        return np.unique(self.data.y[rows]) if self.data.target_type == "classes" else None


def _create_responses(
    fitted: FittedPipeline,
    samples: SampleSet,
    classes: np.ndarray | None,
    calibrate: Callable[[], Calibration | None],
) -> Responses:
    """Return the model's responses. If it has no probabilities, they are its calibrated decision scores."""

    def call_method(method: str) -> Any:
        if method != "predict_proba" or hasattr(fitted.model, method):
            return fitted.call_method(method, samples)
        if classes is None or (calibration := calibrate()) is None:
            raise AttributeError("the model has no probabilities")
        return apply_calibration(
            compute_decision_scores(fitted.model, responses.get_response, classes), *calibration
        )

    responses = Responses(fitted.model, call_method, classes)
    return responses
