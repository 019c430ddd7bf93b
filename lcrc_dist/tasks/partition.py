"""Partitioned data: the samples of a split, and the base of tasks whose data is a [data] table."""

import functools
import sys
from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from lcrc_dist.data import Dataset, DataTable, SplitsTable
from lcrc_dist.data.fingerprint import compute_dataset_fingerprint, compute_layout_fingerprint
from lcrc_dist.data.splits.diagnostics import describe_duplicates, list_split_warnings
from lcrc_dist.data.splits.duplicates import find_duplicates, get_split_keys
from lcrc_dist.data.splits.protocols import Repeat, partition_dataset
from lcrc_dist.tasks.base import SampleCounts, Task, TaskConfig


@dataclass(frozen=True)
class SampleSet:
    """Some rows of the data, with the arguments that go with them."""

    X: Any
    y: Any
    key: Hashable = None  # names the rows within a split, such as "validation"; None disables caching
    fit_params: Mapping[str, Any] = field(default_factory=dict)
    score_params: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by scorer name
    has_callbacks: bool = False  # whether a search's callbacks observe the fit


def capture_sklearn_config() -> Callable[[], AbstractContextManager[None]]:
    """Return a context manager that applies this thread's scikit-learn configuration in any process."""
    sklearn = sys.modules.get("sklearn")
    return functools.partial(sklearn.config_context, **sklearn.get_config()) if sklearn else nullcontext


class DatasetTask(Task):
    """A task with a data set, and the same splits, fingerprint and warnings for every kind of model."""

    data: Dataset
    protocol: list[Repeat]

    def partition_data(self, config: TaskConfig, load_data: Callable[[DataTable], Dataset]) -> None:
        table, splits = DataTable.parse(config.data, "data"), SplitsTable.parse(config.splits, "splits")
        self.data = load_data(table)
        self.layout_fingerprint = compute_layout_fingerprint(self.data)
        self._duplicates = find_duplicates(self.data)
        self.split_keys = get_split_keys(self._duplicates)
        self.notes = [*self.data.notes, *describe_duplicates(self.data, self._duplicates)]
        self._partition = functools.partial(
            partition_dataset,
            self.data,
            table,
            splits,
            config.seed,
            allow_singleton_classes=not config.has_search_space,
        )
        self._set_protocol(self._partition(self.split_keys))

    def __getstate__(self) -> dict[str, Any]:
        # Workers do not partition, and the [data] table may hold a second copy of the samples.
        return vars(self) | {"_partition": None}

    def restore_splits(self, fingerprint: str) -> None:
        # Format 1 split duplicates like any other samples.
        if fingerprint == self.fingerprint or getattr(self, "split_keys", None) is None:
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
        class_count = len(set(data.y[first.train].tolist()))
        self.summary = {
            "training samples": len(first.train),
            **({"features": data.X.shape[1]} if data.has_features else {}),
            **({"classes": class_count} if data.target_type == "classes" else {"target": "continuous"}),
            **({"image shape": list(data.image_shape)} if data.image_shape else {}),
            "samples to fit in a split": len(first.splits[0][0]),
            "samples to validate in a split": len(first.splits[0][1]),
            **{f"samples in test set {name!r}": len(rows) for name, rows in first.tests.items()},
        }

    def _compute_fingerprint(self, protocol: list[Repeat]) -> str:
        row_sets = [rows for repeat in protocol for rows in repeat.list_row_sets()]
        weights = [] if self.data.sample_weight is None else [self.data.sample_weight]
        return compute_dataset_fingerprint(self.data, *row_sets, *weights)
