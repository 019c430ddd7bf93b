"""Classification and regression: optional transformers, then a model, scored on held-out samples."""

import functools
import math
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from lcrc_dist.classifiers import CRC, LCRC, WCRC, ProCRC
from lcrc_dist.classifiers.calibration import apply_calibration, compute_decision_scores, fit_calibration
from lcrc_dist.data import Dataset, DataTable, SplitsTable, load_dataset
from lcrc_dist.data.dataset import count_bytes, get_container
from lcrc_dist.data.fingerprint import compute_dataset_fingerprint
from lcrc_dist.data.layout import build_layout
from lcrc_dist.data.splits.diagnostics import describe_duplicates, list_split_warnings
from lcrc_dist.data.splits.duplicates import find_duplicates, get_split_keys
from lcrc_dist.data.splits.protocols import Repeat, partition_dataset
from lcrc_dist.data.splits.units import make_inner_folds
from lcrc_dist.errors import format_error
from lcrc_dist.features.tabular import check_dense_size
from lcrc_dist.model_pipeline import ModelPipeline
from lcrc_dist.tasks import pipeline, scoring
from lcrc_dist.tasks.base import (
    InfeasibleStudyError,
    Params,
    RefitResult,
    SampleCounts,
    SplitResult,
    Task,
    TaskConfig,
    compute_fingerprint,
)
from lcrc_dist.tasks.fit_arrays import collect_fit_arrays, get_sample_weights
from lcrc_dist.tasks.pipeline import Estimator, Stage, select_samples
from lcrc_dist.utils.cache import Cache
from lcrc_dist.utils.sample_matrix import get_density
from lcrc_dist.utils.tracebacks import format_traceback

_CALIBRATION_FOLDS = 5
# A refit that scores no probabilities calibrates on validation splits, until it has this many samples.
_MIN_CALIBRATION_SAMPLES = 200
_MAX_CALIBRATION_SAMPLES = 2000  # per split
_MAX_PROBE_SAMPLES = 1000


class SupervisedTask(Task):
    steps = ("preprocess", "features", "model")
    maximize = True  # true for every scikit-learn scorer

    def __init__(self, config: TaskConfig) -> None:
        scoring.check_metric_names(config.metrics)
        table = DataTable.parse(config.data, "data")
        splits = SplitsTable.parse(config.splits, "splits")
        self.data = self._load_data(table, config)
        self.name = "classification" if self.data.target_type == "classes" else "regression"
        self.metrics = scoring.resolve_metrics(config.metrics, self.data.target_type)
        self.metric, self.seed = self.metrics[0], config.seed
        self._positive_label = scoring.resolve_positive_label(
            config.positive_label, self.data.y, self.data.target_type
        )
        self._checked_models: set[type] = set()
        self._duplicates = find_duplicates(self.data)
        self._split_keys = get_split_keys(self._duplicates)
        self.notes = [*self.data.notes, *describe_duplicates(self.data, self._duplicates)]

        self._partition = functools.partial(
            partition_dataset,
            self.data,
            table,
            splits,
            self.seed,
            allow_singleton_classes=not config.has_search_space,
        )
        self._set_protocol(self._partition(self._split_keys))

    def _load_data(self, table: DataTable, config: TaskConfig, decode_images: bool = True) -> Dataset:
        # Ambiguous numbers are classes here: with a regressor, `check` then asks for data.target_type.
        return load_dataset(table, config.base_directory, "classes", decode_images=decode_images)

    def __getstate__(self) -> dict[str, Any]:
        # Workers do not partition, and the [data] table may hold a second copy of the samples.
        return vars(self) | {"_partition": None, "_checked_models": set()}

    def restore_splits(self, fingerprint: str) -> None:
        # Format 1 split duplicates like any other samples.
        if self._split_keys is None or fingerprint == self.fingerprint:
            return
        if self._compute_fingerprint(protocol := self._partition(None)) == fingerprint:
            self.notes = self.data.notes
            self._set_protocol(protocol)

    def _set_protocol(self, protocol: list[Repeat]) -> None:
        data, first = self.data, protocol[0]
        self.protocol = protocol
        self.repeat_count, self.split_count = len(protocol), len(first.splits)
        self.fingerprint = self._compute_fingerprint(protocol)
        self.sample_counts = SampleCounts(len(first.train), *map(len, first.splits[0]))
        self.warnings = [*data.warnings, *list_split_warnings(data, protocol, self._duplicates)]
        classes = self._get_classes(first.train)
        self.summary = {
            "training samples": len(first.train),
            **({"features": data.X.shape[1]} if data.has_features else {}),
            **({"target": "continuous"} if classes is None else {"classes": len(classes)}),
            **({"image shape": list(data.image_shape)} if data.image_shape else {}),
            "samples to fit in a split": len(first.splits[0][0]),
            "samples to validate in a split": len(first.splits[0][1]),
            **{f"samples in test set {name!r}": len(rows) for name, rows in first.tests.items()},
        }

    def _compute_fingerprint(self, protocol: list[Repeat]) -> str:
        row_sets = [rows for repeat in protocol for rows in repeat.list_row_sets()]
        return compute_dataset_fingerprint(self.data, *row_sets)

    def check(self, params: Params, cache: Cache) -> int:
        data, first = self.data, self.protocol[0]
        transformers = self._build_steps(params)
        for name, estimator in transformers.items():
            pipeline.check_interface(name, estimator)
        model = transformers.pop("model")
        pipeline.check_target_type(model, data.target_type)
        if type(model) not in self._checked_models:
            self._probe_metrics(model, first.train)
            self._checked_models.add(type(model))
        # The numerical rank varies between splits, so a projection close to it is fitted on every split.
        for split_index, (train, validation) in enumerate(first.splits):
            stage = Stage.from_rows(data, train, validation, cache.with_namespace(split_index))
            dense_bytes = 0
            for name, transformer in transformers.items():
                pipeline.check_settings(name, transformer, *stage.train.shape)
                with _report_infeasible(stage):
                    dense_bytes += self._count_conversion_bytes(transformer, stage)
                    stage = stage.apply_transformer(name, transformer)
            if transformers.keys() <= {"preprocess"} or 2 * stage.train.shape[1] < min(
                len(train), data.X.shape[1]
            ):
                break
        shape = len(first.train), stage.train.shape[1]
        # Users' models define these methods without `density`.
        has_density = get_container(stage.train) == "sparse" and type(model) in (CRC, WCRC, LCRC, ProCRC)
        options = {"density": get_density(stage.train)} if has_density else {}
        pipeline.check_settings("model", model, shape[0], shape[1], **options)
        with _report_infeasible(stage):
            dense_bytes += self._count_conversion_bytes(model, stage)
            if not stage.is_finite:
                # Tags do not say which column types a model accepts, so only a fit shows it.
                stage.cache.get_or_compute(
                    f"probe {type(model)}", lambda: stage.subsample(_MAX_PROBE_SAMPLES).fit(model)[0]
                )
        model_bytes = model.memory_needed(*shape, **options) if hasattr(model, "memory_needed") else 0
        return int(model_bytes + 3 * (count_bytes(data.X) * shape[0] / len(data.y) + dense_bytes))

    def _probe_metrics(self, model: Estimator, rows: np.ndarray) -> set[str]:
        y = self.data.y[rows] if self._positive_label is None else self.data.y[rows] == self._positive_label
        return scoring.probe_metrics(self.metrics, model, y, self.data.target_type)

    def _count_conversion_bytes(self, estimator: Estimator, stage: Stage) -> int:
        """Return the size of the dense copy of sparse training data that `estimator` needs, if any."""
        if get_container(stage.train) != "sparse" or not pipeline.needs_densifier(estimator, stage.train):
            return 0
        shape = len(self.protocol[0].train), stage.train.shape[1]
        check_dense_size(*shape)
        return 8 * shape[0] * shape[1]

    def evaluate(self, params: Params, repeat: int, split_index: int, cache: Cache) -> SplitResult:
        train, validation = self.protocol[repeat].splits[split_index]
        steps = self._build_steps(params)
        stage = self._build_stage(steps, train, validation, cache)
        started = time.perf_counter()
        model, stage = stage.fit(steps["model"])
        fitted = time.perf_counter()
        predicted = stage.predict(model)
        seconds = {"fit_seconds": fitted - started, "predict_seconds": time.perf_counter() - fitted}
        classes = cache.get_or_compute("classes", lambda: self._get_classes(train))

        def call_method(method: str) -> np.ndarray:
            if method == "predict":
                return predicted
            if hasattr(model, method):
                return stage.call_method(model, method)
            calibration = self._calibrate(params, train, self._make_inner_folds(train), cache)
            scores = compute_decision_scores(model, call_method, np.unique(self.data.y[train]))
            return apply_calibration(scores, *calibration)

        responses = scoring.Responses(model, classes, call_method)
        scores = scoring.compute_scores(
            self.metrics, responses, self.data.y[validation], self._positive_label
        )
        weights = get_sample_weights(model, len(train))
        return SplitResult(scores | seconds, {} if weights is None else {"index": train, "weight": weights})

    def refit(self, params: Params, repeat: int, cache: Cache) -> RefitResult:
        data, train = self.data, self.protocol[repeat].train
        steps = self._build_steps(params)
        stage = self._build_stage(steps, train, train[:1], cache)
        started = time.perf_counter()
        model, stage = stage.fit(steps["model"])
        result = RefitResult({"fit_seconds": time.perf_counter() - started})
        result.arrays.update(collect_fit_arrays(model, data, train))

        fitted = ModelPipeline([*stage.fitted, *stage.get_pipeline_steps("model", model)])
        fitted.layout_ = build_layout(data, train)
        if (classes := self._get_classes(train)) is not None:
            fitted.layout_["classes"] = classes
            if not hasattr(model, "predict_proba"):
                fitted.layout_["calibration"] = self._calibrate_refit(params, model, repeat, cache)
        try:
            result = replace(result, model=self._dump_model(fitted))
        except Exception as error:  # a user's estimator can have unserializable attributes
            result = replace(result, export_error=format_error(error))
        try:
            for name, rows in self.protocol[repeat].tests.items():
                self._score_test_set(fitted, name, rows, result)
        except Exception as error:  # the model is still returned
            return replace(result, error=format_error(error), traceback=format_traceback(error))
        return result

    def _dump_model(self, fitted: ModelPipeline) -> bytes:
        from lcrc_dist.saved_model import dump_model

        return dump_model(fitted, fitted.layout_)

    def _score_test_set(
        self, fitted: ModelPipeline, name: str, rows: np.ndarray, result: RefitResult
    ) -> None:
        """Add a test set's scores and predictions to `result`, using the pipeline that is saved."""
        X, y, classes = select_samples(self.data.X, rows), self.data.y[rows], fitted.layout_.get("classes")
        responses = scoring.Responses(fitted, classes, lambda method: fitted.call_method(method, X.copy()))
        predicted = np.asarray(responses.predict(None).reshape(-1).tolist())
        result.tests[name] = scoring.compute_scores(self.metrics, responses, y, self._positive_label)
        target_key, prediction_key = ("target", "prediction") if classes is None else ("label", "predicted")
        columns = {"index": rows, target_key: y, prediction_key: predicted, "source": self.data.sources[rows]}
        for key, array in columns.items():
            result.arrays[f"test.{name}.{key}"] = array

    def _calibrate_refit(
        self, params: Params, model: Estimator, repeat_index: int, cache: Cache
    ) -> tuple[float, float] | None:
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
        return make_inner_folds(self.data, rows, self._split_keys, _CALIBRATION_FOLDS, rng)

    def _calibrate(
        self, params: Params, rows: np.ndarray, splits: Iterable[tuple[np.ndarray, np.ndarray]], cache: Cache
    ) -> tuple[float, float]:
        """Fit a calibration to held-out scores. Every step is refitted in each of the `splits` of `rows`."""
        classes, scores, labels = np.unique(self.data.y[rows]), [], []
        for train, held_out in splits:
            held_out = held_out[:: math.ceil(len(held_out) / _MAX_CALIBRATION_SAMPLES)]
            steps = self._build_steps(params)
            namespace = cache.with_namespace("calibration", compute_fingerprint(train, held_out))
            stage = self._build_stage(steps, train, held_out, namespace)
            model, stage = stage.fit(steps["model"])
            scores.append(
                compute_decision_scores(model, functools.partial(stage.call_method, model), classes)
            )
            labels.append(self.data.y[held_out])
        return fit_calibration(np.concatenate(scores), np.concatenate(labels), classes)

    def _get_classes(self, rows: np.ndarray) -> np.ndarray | None:
        return np.unique(self.data.y[rows]) if self.data.target_type == "classes" else None

    def _build_steps(self, params: Params) -> dict[str, Estimator]:
        image_params = {"image_shape": self.data.image_shape, "order": self.data.image_order}
        return pipeline.build_steps(params, image_params, self.seed)

    def _build_stage(
        self, steps: dict[str, Any], train: np.ndarray, queries: np.ndarray, cache: Cache
    ) -> Stage:
        stage = Stage.from_rows(self.data, train, queries, cache)
        for name, transformer in steps.items():
            if name != "model":
                stage = stage.apply_transformer(name, transformer)
        return stage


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
