"""Samples from a table, with one sample per row or one per column."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lcrc_dist.data.config import DataTable, is_name
from lcrc_dist.data.dataset import ColumnType, Layout, get_container
from lcrc_dist.data.frames import INVALID_CELL_HINT, FeatureParser, infer_column_type, read_numbers
from lcrc_dist.data.inference.columns import (
    choose_feature_columns,
    choose_label_column,
    get_row_names,
    match_feature_columns,
)
from lcrc_dist.data.inference.targets import TargetParser
from lcrc_dist.data.samples import Samples
from lcrc_dist.data.table import Table, normalize_name
from lcrc_dist.data.weights import convert_to_weights
from lcrc_dist.errors import InputError

_TRAINING_CELL_HINT = (
    f"{INVALID_CELL_HINT}. If it means missing, add it to data.missing_values. "
    "For categories, set data.column_types"
)


@dataclass
class TableSampleParser:
    config: DataTable
    targets: TargetParser
    features: FeatureParser
    layout: Layout | None  # that of the training data; None if the table is the training data
    prefix: str  # of the source's keys in messages, such as "data.test_"

    def parse_rows(self, table: Table, x: Any, y: Any, has_labels: bool) -> Samples:
        """Read one sample per row. `x` and `y` are the keys that name the feature and label columns."""
        excluded = self._get_ignored(table)
        group_index, weight_index = (self._find_column(table, key) for key in ("groups", "sample_weight"))
        names = [] if x is None else x if isinstance(x, list) else [x]
        indices = [table.require_index(name, f"{self.prefix}x") for name in names]
        excluded |= {group_index, weight_index, *indices}
        free = [index for index in table.indices if index not in excluded]

        label_index = None
        if has_labels:
            allow_continuous = (self.targets.target_type or self.targets.default_type) != "classes"
            label_index = choose_label_column(
                table, y, free, f"{self.prefix}y", allow_continuous=allow_continuous
            )
            table = self.targets.drop_unlabeled_rows(table, label_index)
        samples = Samples(None, table.origin, notes=list(table.notes), table=table)
        if label_index is not None:
            samples.label_column = table.get_reference(label_index)
            if label_index in indices:
                raise InputError(
                    f"{self.prefix}x: column {samples.label_column!r} cannot be both a feature and the labels"
                )
            samples.y = self.targets.parse_column(table, label_index)
            samples.notes.append(f"The labels are column {samples.label_column!r} of {table.origin}.")
            free = [index for index in free if index != label_index]
        if group_index is not None:
            samples.groups = table.get_labels(group_index)
        if weight_index is not None:
            samples.weight_column = table.get_reference(weight_index)
            samples.sample_weight = self._parse_weights(table, weight_index)

        features = self._choose_features(table, indices, free, samples.notes)
        hint = "" if self.layout else _TRAINING_CELL_HINT
        samples.values = self.features.parse(table, features, hint)
        samples.feature_names = tuple(features)
        samples.feature_indices = [index for index, _ in features.values()]
        samples.sources = get_row_names(table, [label_index, *samples.feature_indices])
        if not self.layout and get_container(samples.values) == "frame":
            for kind, description in (("category", "Categorical"), ("date", "Date")):
                if typed := [index for index, column_type in features.values() if column_type == kind]:
                    samples.notes.append(f"{description} features: {table.format_columns(typed)}.")
        return samples

    def parse_columns(self, table: Table, y: Any, has_labels: bool) -> Samples:
        """Read one sample per column: the header names the samples, and a text column the features."""
        has_label_row = has_labels or (self.layout and sum(map(table.is_text, table.indices)) > 1)
        if has_label_row and table.read_transposed:
            samples = self.parse_rows(table.read_transposed(), None, y, has_labels)
            return replace(samples, transposed=True)
        if has_labels:
            raise InputError(
                f"data.samples: with one sample per column of {table.origin}, set {self.prefix}y_path to a "
                "file with the labels"
            )
        excluded = self._get_ignored(table)
        indices = [
            index
            for index in table.indices
            if index not in excluded and not table.is_non_numeric(index) and not table.is_row_names(index)
        ]
        values, names = table.build_matrix(indices, INVALID_CELL_HINT).T, get_row_names(table)
        if self.layout and self.layout.feature_names and names:
            values = values[:, _find_rows(names, self.layout.feature_names, table.origin)]
            names = list(self.layout.feature_names)
        return Samples(
            values,
            table.origin,
            sources=[table.names[index] for index in indices] if table.has_header else None,
            feature_names=tuple(names) if names else None,
            notes=[*table.notes, f"{table.origin} has {len(values)} samples: one per column."],
            table=table,
            transposed=True,
        )

    def _find_column(self, table: Table, key: str) -> int | None:
        """Return the index of the column that a key of [data] names. Only the training table must have it."""
        name = getattr(self.config, key)
        if not is_name(name) or (self.layout and table.get_index(name) is None):
            return None
        return table.require_index(name, f"data.{key}")

    def _parse_weights(self, table: Table, index: int) -> np.ndarray:
        hint = ". data.sample_weight needs a number in every row"
        values = read_numbers(table, [index], hint, self.config.missing_values)
        return convert_to_weights(values, table.origin, lambda row: table.format_cell(row, index))

    def _get_ignored(self, table: Table) -> set[int | None]:
        return {
            table.get_index(name) if self.layout else table.require_index(name, "data.ignore")
            for name in self.config.ignore or ()
        }

    def _choose_features(
        self, table: Table, indices: list[int], free: list[int], notes: list[str]
    ) -> dict[str, tuple[int, ColumnType]]:
        """Return the column index and type of each feature. `indices` is empty unless `x` lists them."""
        if layout := self.layout:
            indices = indices or match_feature_columns(table, free, layout)
            if len(indices) != layout.n_features:
                raise InputError(
                    f"{self.prefix}x lists {len(indices)} columns; the training data has {layout.n_features}"
                )
            names = layout.feature_names or [table.names[index] for index in indices]
            types = layout.get_column_types()
            return dict(zip(names, zip(indices, types, strict=True), strict=True))
        given_types = {
            table.require_index(_parse_column_key(table, key), "data.column_types"): column_type
            for key, column_type in (self.config.column_types or {}).items()
        }
        if not indices:
            indices = choose_feature_columns(
                table, free, notes, keep_ids=self.config.ignore == [], typed=given_types
            )
            if empty := list(filter(table.is_empty, indices)):
                notes.append(f"Left out the empty columns {table.format_columns(empty)}.")
                indices = [index for index in indices if index not in empty]
        return {
            table.names[index]: (index, given_types.get(index) or infer_column_type(table, index))
            for index in indices
        }


def _parse_column_key(table: Table, key: str) -> str | int:
    """TOML keys are strings, so a column's number arrives as one."""
    return int(key) if key.removeprefix("-").isdecimal() and key not in table.names else key


def _find_rows(row_names: list[str], feature_names: tuple[str, ...], origin: str) -> list[int]:
    row_by_name = {normalize_name(name): row for row, name in enumerate(row_names)}
    row_by_name |= {name: row for row, name in enumerate(row_names)}
    rows = []
    for name in feature_names:
        if (row := row_by_name.get(name, row_by_name.get(normalize_name(name)))) is None:
            raise InputError(f"{origin} has no row {name!r}, which is a feature of the training data")
        rows.append(row)
    return rows
