"""A table's feature columns as a numeric matrix, or as a DataFrame if some are categories or dates."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lcrc_dist.data.dataset import ColumnType
from lcrc_dist.data.inference.dates import infer_day_first, is_date_column, parse_dates
from lcrc_dist.data.table import MISSING_MARKERS, NUMBER, Table, normalize_category
from lcrc_dist.errors import InputError

INVALID_CELL_HINT = ". Fix the cell, or leave the column out with data.ignore"
_MISSING_CATEGORIES = set(MISSING_MARKERS) - {"none", "-"}  # which are common categories


def infer_column_type(table: Table, index: int) -> ColumnType:
    if is_date_column(table, index):
        return "date"
    if table.is_non_numeric(index) or table.header[index] in table.categorical_columns:
        return "category"
    if table.is_numeric_text(index) and "".join(table.columns[index].strings.tolist()).isdecimal():
        raise InputError(
            f"{table.origin}: column {table.names[index]!r} has strings of digits, which could be codes "
            f'or numbers. Set data.column_types = {{ "{table.names[index]}" = "category" }}, or "number"'
        )
    return "number"


def read_numbers(
    table: Table, indices: Sequence[int], hint: str, missing_values: Sequence[str] | None
) -> np.ndarray:
    """Return numeric columns as a matrix, with NaN for sentinel numbers such as -999."""
    matrix = table.build_matrix(indices, hint)
    for value in missing_values or ():
        if re.fullmatch(NUMBER, value):
            matrix[matrix == float(value)] = np.nan
    return matrix


@dataclass
class FeatureParser:
    """Parses the features of the training table and then of the test tables, so that all agree."""

    missing_values: Sequence[str] | None
    case_sensitive: bool | None
    day_first: bool | None  # once a column shows the order, it is the default for later ones
    categories: dict[str, Sequence[str]]  # the known categories by feature name

    def parse(self, table: Table, features: Mapping[str, tuple[int, ColumnType]], hint: str) -> Any:
        """Convert `features`, which maps each name to a column index and a type."""
        numeric = {name: index for name, (index, kind) in features.items() if kind == "number"}
        indices = list(numeric.values())
        if len(numeric) == len(features):
            return read_numbers(table, indices, hint, self.missing_values)
        import pandas as pd

        blocks, columns = [], {}
        if numeric:
            matrix = read_numbers(table, indices, hint, self.missing_values)
            if (is_infinite := np.isinf(matrix)).any():
                row, column = np.argwhere(is_infinite)[0].tolist()
                raise InputError(f"{table.format_cell(row, indices[column])} is infinite")
            blocks.append(pd.DataFrame(matrix, columns=list(numeric), copy=False))
        for name, (index, kind) in features.items():
            if kind == "category":
                columns[name] = self._parse_categories(table, index, name)
            elif kind == "date":
                if (day_first := infer_day_first(table, index, self.day_first)) is not None:
                    self.day_first = day_first
                columns[name] = parse_dates(table, index, day_first)
        return pd.concat([*blocks, pd.DataFrame(columns, copy=False)], axis=1)[list(features)]

    def _parse_categories(self, table: Table, index: int, name: str) -> Any:
        import pandas as pd

        text = table.get_text(index)
        spellings = {self._get_key(category): category for category in self.categories.get(name, ())}
        values: list[str | None] = [None] * len(text.strings)
        # The most frequent spelling of a category represents it.
        for code in np.argsort(-np.bincount(text.codes, minlength=len(values)), kind="stable"):
            string = unicodedata.normalize("NFC", text.strings[code].item())
            if not self._is_missing(string, is_typed=table.read_spelling is None):
                values[code] = spellings.setdefault(self._get_key(string), string)
        self.categories[name] = list(spellings.values())
        distinct = pd.Categorical(pd.array(values, dtype="str"))
        return pd.Categorical.from_codes(distinct.codes[text.codes], dtype=distinct.dtype)

    def _get_key(self, string: str) -> str:
        # pandas writes integers as floats if their column has missing values.
        string = re.sub(r"^(\d+)\.0$", r"\1", string)
        return string if self.case_sensitive or len(string) == 1 else normalize_category(string)

    def _is_missing(self, string: str, is_typed: bool) -> bool:
        if self.missing_values is None and not is_typed:
            return string.lower() in _MISSING_CATEGORIES
        return not string or string in (self.missing_values or ())
