"""Whether a target is classes or continuous, which of its values are missing, and how classes are spelled."""

import re
import unicodedata
from typing import Any

import numpy as np

from lcrc_dist.data.config import DataTable
from lcrc_dist.data.dataset import LabelSource, TargetType
from lcrc_dist.data.labels import convert_to_labels, convert_to_vector, is_integral
from lcrc_dist.data.table import Table, TextColumn, normalize_category
from lcrc_dist.errors import InputError

_CLASS_NAME = re.compile(r"label|class|gnd|species|categor", re.I)
_MAX_CLASS_COUNT = 20  # up to this many distinct integers are classes, whatever their values
_MISSING_LABELS = ("n/a", "#n/a", "<na>", "nan", "null", "?")
# Each of these is a class in some data sets: North America, no symptoms, a negative result.
_AMBIGUOUS_LABELS = ("NA", "None", "-", "–", "—")


class TargetParser:
    """Parses the targets of the training set and then of the test sets, so that all agree."""

    def __init__(self, config: DataTable, default_type: TargetType | None) -> None:
        self.target_type = config.target_type  # None until the training target has determined it
        self.default_type = default_type  # applies instead of an error if both types are plausible
        self.has_class_keys = bool(config.min_per_class or config.train_per_class or config.train_positions)
        self.case_sensitive, self.missing_values = config.case_sensitive, config.missing_values
        self.label_source: LabelSource = "array"  # of the most recent target
        self._spellings: dict[str, str] = {}

    def parse_array(self, values: Any, origin: str, name: str = "") -> np.ndarray:
        vector = convert_to_vector(values, origin)
        is_one_hot = np.size(values) > len(vector)
        self.target_type = self.target_type or (
            "classes" if is_one_hot else self._infer_type(vector, origin, name)
        )
        if self.target_type == "classes":
            return convert_to_labels(vector, origin)
        if vector.dtype.kind == "U":
            raise InputError(f"{origin} is text, such as {vector[0].item()!r}, but the target is continuous")
        return vector.astype(float)

    def parse_column(self, table: Table, index: int) -> np.ndarray:
        origin = f"column {table.get_reference(index)!r} of {table.origin}"
        # Mostly distinct numbers with an invalid cell are measurements, not text labels.
        is_invalid_measurement = (
            self.target_type is None
            and table.is_text(index)
            and not table.is_non_numeric(index)
            and table.count_distinct(index) > max(_MAX_CLASS_COUNT, table.row_count / 2)
        )
        if self.target_type == "continuous" or is_invalid_measurement:
            table.check_numeric(index, '. Fix the cell, or set data.target_type = "classes"')
        values = table.get_values(index, 1 if table.is_text(index) else None)
        self.target_type = self.target_type or self._infer_type(values, origin, table.names[index])
        if self.target_type == "continuous":
            return self.parse_array(values, origin)
        self.label_source = "text" if table.read_spelling else "table"
        if table.is_text(index):
            return self._unify_spelling(table.columns[index]).decode()
        return table.get_labels(index)

    def drop_unlabeled_rows(self, table: Table, index: int) -> Table:
        """Return `table` without the rows that have no value in column `index`."""
        is_missing = self.find_missing(table, index)
        if not is_missing.any():
            return table
        name = table.get_reference(index)
        if is_missing.all():
            raise InputError(f"column {name!r} of {table.origin} has no values")
        note = (
            f"Dropped {is_missing.sum()} of {table.row_count} rows, which have no value in column {name!r}."
        )
        return table.select_rows(~is_missing, note)

    def find_missing(self, table: Table, index: int) -> np.ndarray:
        """Return a mask of the rows that have no value in the target column `index`."""
        if not table.is_text(index):
            is_missing = np.isnan(table.get_values(index))
            if self.missing_values:
                is_missing |= np.isin(table.get_text(index).decode(), self.missing_values)
            return is_missing
        text = table.columns[index]
        is_missing = np.isin(text.strings, ["", *(self.missing_values or ())])
        if self.missing_values is None and table.read_spelling:  # typed formats have real nulls
            is_missing |= np.isin(np.strings.lower(text.strings), _MISSING_LABELS)
            strings = text.strings.tolist()
            label = next((label for label in _AMBIGUOUS_LABELS if label in strings), None)
            if label and "+" not in strings:
                raise InputError(
                    f"{table.origin}: {label!r} in column {table.get_reference(index)!r} could be a class or "
                    f'a missing label. Set data.missing_values = ["{label}"] to drop those rows, '
                    "or data.missing_values = [] to keep the class"
                )
        return is_missing[text.codes]

    def _infer_type(self, values: np.ndarray, origin: str, name: str) -> TargetType:
        if values.dtype.kind in "Ub":
            return "classes"
        distinct, counts = np.unique(values, return_counts=True)
        has_few_values = len(distinct) <= min(_MAX_CLASS_COUNT, len(values) / 2)
        are_integers = bool((distinct == np.rint(distinct)).all())
        has_class_name = bool(_CLASS_NAME.search(name))
        if not are_integers and counts.min() < 2 and not has_few_values:
            return "continuous"
        if has_class_name or self.has_class_keys:
            return "classes"
        if are_integers:
            are_indices = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == len(distinct) - 1
            is_balanced = counts.min() == counts.max()
            are_ids = not is_integral(distinct.astype(float))
            if (
                len(distinct) <= _MAX_CLASS_COUNT
                or are_ids
                or (are_indices, is_balanced, counts.min() > 1).count(True) >= 2
            ):
                return "classes"
        if len(distinct) > max(_MAX_CLASS_COUNT, len(values) / 2):
            return "continuous"
        if self.default_type:
            return self.default_type
        raise InputError(
            f"{origin} has {len(distinct)} different numbers from {distinct[0]:g} to {distinct[-1]:g}, which "
            'could be classes or measurements. Set data.target_type to "classes" or "continuous"'
        )

    def _unify_spelling(self, labels: TextColumn) -> TextColumn:
        """Map labels that differ in Unicode composition, or optionally in case, to their first spelling."""
        first_rows = np.full(len(labels.strings), len(labels))
        np.minimum.at(first_rows, labels.codes, np.arange(len(labels)))
        strings = labels.strings.tolist()
        for code in np.argsort(first_rows):
            label = unicodedata.normalize("NFC", strings[code])
            unified = (
                label if self.case_sensitive else self._spellings.setdefault(normalize_category(label), label)
            )
            if unified != label and self.case_sensitive is None:
                raise InputError(
                    f"the labels {unified!r} and {label!r} differ only in case, spacing or a final period. "
                    "Set data.case_sensitive to false if they are one class, or to true if they are two"
                )
            strings[code] = unified
        return TextColumn.encode(strings, labels.codes)
