"""A user's function as the model, called as `evaluate(params, split)`."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from lcrc_dist.errors import InputError
from lcrc_dist.tasks.base import (
    Params,
    RefitResult,
    SampleCounts,
    SplitResult,
    Task,
    TaskConfig,
    get_step_params,
)
from lcrc_dist.tasks.registry import ComponentSpec
from lcrc_dist.utils.cache import Cache

if TYPE_CHECKING:
    from lcrc_dist.data.dataset import Dataset

DEFAULT_METRIC = "value"


@dataclass(frozen=True)
class Split:
    """What a function that is swept as a model receives beside its parameters.

    The data attributes exist if the sweep has a [data] table. They are copies, which the function may modify.

    Attributes
    ----------
    index : int or None
        The index of the split. None when the best parameters are scored on a test set, which is then the
        validation data, with all training data as the training data.
    repeat : int
        The index of the repeat.
    seed : int
        A seed that depends on the sweep's seed, the repeat and the split, and is the same for every trial.
    cache : Cache
        The worker's cache for this split. ``cache.get_or_compute(key, compute)`` returns the value stored
        under `key`, or calls ``compute()``. Do not modify its values.
    """

    index: int | None
    repeat: int
    seed: int
    cache: Cache
    _data: tuple[Dataset, np.ndarray, np.ndarray] | None = None

    @cached_property
    def X_train(self) -> Any:
        """The training samples: an array, a sparse array or a DataFrame."""
        return self._take_rows("X", 1)

    @cached_property
    def y_train(self) -> np.ndarray:
        """The training targets."""
        return np.asarray(self._take_rows("y", 1))

    @cached_property
    def X_validation(self) -> Any:
        """The validation samples."""
        return self._take_rows("X", 2)

    @cached_property
    def y_validation(self) -> np.ndarray:
        """The validation targets."""
        return np.asarray(self._take_rows("y", 2))

    def _take_rows(self, attribute: str, part: int) -> Any:
        from lcrc_dist.data.dataset import take_rows

        if self._data is None:
            raise InputError("the split has no samples, because the sweep has no [data] table")
        return take_rows(getattr(self._data[0], attribute), np.asarray(self._data[part]))


class FunctionTask(Task):
    name = "function"
    maximize = True  # unused: a sweep of a function must state its direction

    def __init__(self, config: TaskConfig) -> None:
        from lcrc_dist.data import DataTable, SplitsTable, load_dataset, make_repeats

        self.metric, self.seed = next(iter(config.metrics), DEFAULT_METRIC), config.seed
        self.data: Dataset | None = None
        splits = SplitsTable.parse(config.splits, "splits")
        if not config.data:
            if unused := splits.model_fields_set - {"count"}:
                raise InputError(f"splits.{unused.pop()} requires a [data] table")
            self.split_count, self.fingerprint, self.summary = config.splits.get("count", 1), "no data", {}
            return
        from lcrc_dist.data.fingerprint import compute_dataset_fingerprint

        table = DataTable.parse(config.data, "data")
        self.data = load_dataset(table, config.base_directory)
        self.protocol = make_repeats(self.data, table, splits, config.seed)
        first = self.protocol[0]
        self.repeat_count, self.split_count = len(self.protocol), len(first.splits)
        self.sample_counts = SampleCounts(len(first.train), *map(len, first.splits[0]))
        self.fingerprint = compute_dataset_fingerprint(
            self.data, *(rows for repeat in self.protocol for rows in repeat.list_row_sets())
        )
        self.summary = {"training samples": len(first.train), "features": self.data.X.shape[1]}
        self.notes, self.warnings = self.data.notes, self.data.warnings

    def check(self, params: Params, cache: Cache) -> int:
        from lcrc_dist.data.dataset import count_bytes

        return 3 * int(count_bytes(self.data.X)) if self.data else 0

    def evaluate(self, params: Params, repeat: int, split_index: int, cache: Cache) -> SplitResult:
        data = (self.data, *self.protocol[repeat].splits[split_index]) if self.data else None
        seed = cache.get_or_compute("seed", lambda: self._derive_seed(repeat, split_index))
        return self._call_function(
            params, Split(split_index, repeat, seed, cache.with_namespace("user"), data)
        )

    def refit(self, params: Params, repeat: int, cache: Cache) -> RefitResult:
        refit = RefitResult({})
        for name, rows in self.protocol[repeat].tests.items() if self.data else ():
            data = (self.data, self.protocol[repeat].train, rows) if self.data else None
            split = Split(
                None, repeat, self._derive_seed(repeat, self.split_count), cache.with_namespace(name), data
            )
            result = self._call_function(params, split)
            refit.metrics["fit_seconds"] = result.metrics.pop("fit_seconds")
            refit.tests[name] = result.metrics
            prefix = "" if name == "test" else f"{name}."
            refit.arrays.update({f"{prefix}{key}": array for key, array in result.arrays.items()})
        return refit

    def _derive_seed(self, repeat: int, split_index: int) -> int:
        return int(np.random.SeedSequence([self.seed, repeat, split_index]).generate_state(1)[0]) >> 1

    def _call_function(self, params: Params, split: Split) -> SplitResult:
        kind, arguments = get_step_params(params, "model", self.seed)
        function = split.cache.get_or_compute((FunctionTask, kind), ComponentSpec(kind).load)
        started = time.perf_counter()
        returned = function(arguments, split)
        result = SplitResult({"fit_seconds": time.perf_counter() - started})
        for name, value in returned.items() if isinstance(returned, Mapping) else [(self.metric, returned)]:
            if isinstance(value, Real):
                result.metrics[str(name)] = float(value)
                continue
            array = np.array(value)
            if array.ndim == 0 and array.dtype.kind in "biuf":
                result.metrics[str(name)] = float(array)
            elif array.ndim and array.dtype != object and isinstance(returned, Mapping):
                result.arrays[str(name)] = array
            else:
                raise TypeError(
                    f"{kind} must return a number or a dict of numbers and arrays; got {value!r:.60}"
                )
        return result
