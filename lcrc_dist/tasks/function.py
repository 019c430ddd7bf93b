"""A user's function as the model, called as `evaluate(params, split)`."""

import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from lcrc_dist.data import Dataset, SplitsTable
from lcrc_dist.data.dataset import count_bytes, take_rows
from lcrc_dist.data.splits.units import make_inner_folds
from lcrc_dist.errors import InputError
from lcrc_dist.tasks.base import Params, RefitResult, SplitResult, TaskConfig, to_score
from lcrc_dist.tasks.estimator_spec import build_arguments, derive_seed, iterate_seeds
from lcrc_dist.tasks.partition import DatasetTask, capture_sklearn_config
from lcrc_dist.tasks.registry import ComponentSpec
from lcrc_dist.utils.cache import Cache

DEFAULT_METRIC = "value"
_TEST_PREFIX = "test_"
_REFIT_FOLD_COUNT = 5  # one of the folds is the refit's validation part


def _create_rows_property(attribute: str, part: str) -> cached_property[Any]:
    def take_part(split: Split) -> Any:
        if split._data is None:
            raise InputError("the split has no samples, because the sweep has no [data] table")
        values, rows = getattr(split._data, attribute), split._rows.get(part)
        return None if values is None or rows is None else take_rows(values, rows)

    return cached_property(take_part)


@dataclass(frozen=True)
class Split:
    """What a function that is swept as a model receives beside its parameters.

    The data attributes exist if the sweep has a [data] table. They are copies, which the function may modify.

    Attributes
    ----------
    index : int or None
        The index of the split. None in the refit, which scores the best parameters on a test set.
    repeat : int
        The index of the repeat.
    seed : int
        A seed that depends on the sweep's seed, the repeat and the split, and is the same for every trial.
    cache : Cache
        The worker's cache for this split. ``cache.get_or_compute(key, compute)`` returns the value stored
        under `key`, or calls ``compute()``. Do not modify its values.
    X_train, X_validation, X_test : array, sparse array or DataFrame
        The samples. `X_test` is None except in the refit, as are the other attributes of the test set.
    y_train, y_validation, y_test : ndarray
        The targets.
    sample_weight_train, sample_weight_validation, sample_weight_test : ndarray or None
        The values of ``data.sample_weight``, if it is set.
    """

    index: int | None
    repeat: int
    seed: int
    cache: Cache
    _data: Dataset | None = None
    _rows: Mapping[str, np.ndarray] = field(default_factory=dict)

    X_train = _create_rows_property("X", "train")
    X_validation = _create_rows_property("X", "validation")
    X_test = _create_rows_property("X", "test")
    y_train = _create_rows_property("y", "train")
    y_validation = _create_rows_property("y", "validation")
    y_test = _create_rows_property("y", "test")
    sample_weight_train = _create_rows_property("sample_weight", "train")
    sample_weight_validation = _create_rows_property("sample_weight", "validation")
    sample_weight_test = _create_rows_property("sample_weight", "test")


class FunctionTask(DatasetTask):
    name = "function"
    maximize = True  # unused: a sweep of a function must state its direction

    def __init__(self, config: TaskConfig) -> None:
        self.metric, self.seed = next(iter(config.metrics), DEFAULT_METRIC), config.seed
        self._apply_sklearn_config = capture_sklearn_config()
        self._has_data, self._has_splitter = bool(config.data), "kind" in config.splits
        if self._has_data:
            from lcrc_dist.data import load_dataset

            self.partition_data(config, lambda table: load_dataset(table, config.base_directory))
        elif unused := SplitsTable.parse(config.splits, "splits").model_fields_set - {"count"}:
            raise InputError(f"splits.{unused.pop()} requires a [data] table")
        else:
            self.split_count, self.fingerprint, self.summary = config.splits.get("count", 1), "no data", {}

    def check(self, params: Params, cache: Cache) -> int:
        return 3 * int(count_bytes(self.data.X)) if self._has_data else 0

    def evaluate(self, params: Params, repeat: int, split_index: int, cache: Cache) -> SplitResult:
        rows = self.protocol[repeat].splits[split_index] if self._has_data else ()
        return self._call_function(params, repeat, split_index, cache, rows)

    def refit(self, params: Params, repeat: int, cache: Cache) -> RefitResult:
        refit = RefitResult({})
        for name, test in self.protocol[repeat].tests.items() if self._has_data else ():
            rows = *self._split_training_rows(repeat), test
            result = self._call_function(params, repeat, None, cache.with_namespace(name), rows)
            refit.metrics["fit_seconds"] = result.metrics["fit_seconds"]
            prefix = "" if name == "test" else f"{name}."
            refit.arrays.update({f"{prefix}{key}": array for key, array in result.arrays.items()})
            scores = {key: score for key, score in result.metrics.items() if key.startswith(_TEST_PREFIX)}
            if (key := f"{_TEST_PREFIX}{self.metric}") in scores:
                refit.tests[name] = {key.removeprefix(_TEST_PREFIX): score for key, score in scores.items()}
            else:
                warnings.warn(
                    f"there is no test score. If split.X_test is not None, score on it and split.y_test, and "
                    f"return a dict with the result as {key!r}",
                    stacklevel=1,
                )
        return refit

    def _split_training_rows(self, repeat_index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the refit's training and validation rows. Only a user's splitter knows if order matters."""
        repeat = self.protocol[repeat_index]
        if self._has_splitter or not repeat.has_validation_data:
            return repeat.splits[-1]
        rng = np.random.default_rng([self.seed, repeat_index])
        return next(make_inner_folds(self.data, repeat.train, self.split_keys, _REFIT_FOLD_COUNT, rng))

    def _call_function(
        self, params: Params, repeat: int, index: int | None, cache: Cache, rows: tuple[np.ndarray, ...]
    ) -> SplitResult:
        kind, seed_index = params["model.kind"], self.split_count if index is None else index
        function, seed = cache.get_or_compute(
            kind, lambda: (ComponentSpec(kind).load(), derive_seed(self.seed, repeat, seed_index))
        )
        parts = dict(zip(("train", "validation", "test"), rows, strict=False))
        split = Split(index, repeat, seed, cache.with_namespace(kind), self.data if rows else None, parts)
        with self._apply_sklearn_config():
            arguments = build_arguments(params, "model", iterate_seeds(self.seed))
            started = time.perf_counter()
            returned = function(arguments, split)
        result = SplitResult({"fit_seconds": time.perf_counter() - started})
        for name, value in returned.items() if isinstance(returned, Mapping) else [(self.metric, returned)]:
            if isinstance(value, float) or not isinstance(returned, Mapping) or not np.ndim(value):
                result.metrics[str(name)] = to_score(value, kind)
                continue
            array = value.astype(float).filled(np.nan) if np.ma.is_masked(value) else np.array(value)
            if array.dtype == object:
                raise TypeError(f"{kind} returned {name!r}, an array of Python objects: {value!r:.60}")
            result.arrays[str(name)] = array
        return result
