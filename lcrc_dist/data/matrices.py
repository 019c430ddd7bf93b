"""Unlabeled matrices for the low-rank tasks: dense, with missing entries, or as triples."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lcrc_dist.data.config import MatrixSourceConfig, are_names, is_name
from lcrc_dist.data.formats.registry import LIBSVM
from lcrc_dist.data.frames import INVALID_CELL_HINT, read_numbers
from lcrc_dist.data.inference.columns import choose_feature_columns, get_row_names
from lcrc_dist.data.inference.libsvm import align_libsvm_features
from lcrc_dist.data.inference.triples import Triples, parse_triples
from lcrc_dist.data.inference.variables import choose_only_array
from lcrc_dist.data.labels import format_shape
from lcrc_dist.data.reader import DataReader, is_frame, read_frame
from lcrc_dist.data.table import Table
from lcrc_dist.data.variables import Variables, convert_to_dense, get_variable
from lcrc_dist.errors import InputError


class NamedMatrix(NamedTuple):
    values: Any  # a dense array, or whatever the caller passed as `x`
    column_names: list[str] | None = None


class MatrixReader(DataReader[MatrixSourceConfig]):
    """Finds the arrays that the keys of a [data] table name. `notes` records how they were read."""

    def __init__(self, config: MatrixSourceConfig, base_directory: Path) -> None:
        super().__init__(config, base_directory)
        self.notes: list[str] = []
        self.origin = Path(config.path).name if config.path else "data.x"

    @cached_property
    def contents(self) -> Variables | Table:
        if is_frame(self.config.x):
            return read_frame(self.config.x, "data.x")
        if not self.config.path:
            return Variables()
        contents = self.read_file(self.config.path)
        if isinstance(contents, Table):
            self.notes += contents.notes
        elif self.get_format(self.config.path) is LIBSVM:
            contents["x"] = align_libsvm_features(contents["x"], self.origin, None, None).values
        return contents

    def read_matrix(
        self, *, excluded: Collection[int] = (), allow_missing: bool = False, transpose: bool = False
    ) -> NamedMatrix:
        """Return `x`, or else the file's only array, or its table without the columns `excluded`."""
        x, contents = self.config.x, self.contents
        if isinstance(contents, Table):
            return self._read_table(contents, excluded, allow_missing, transpose)
        if x is None or are_names(x):
            name = choose_only_array(contents, self.origin, "data.x") if x is None else str(x)
            x = get_variable(contents, name, self.origin)
            self.notes.append(f"Read {name!r} ({format_shape(x.shape)}) from {self.origin}.")
        x = convert_to_dense(x, self.origin)
        x = np.transpose(x) if transpose else x
        return NamedMatrix(np.ascontiguousarray(x) if self.config.path or transpose else x)

    def read_triples(self, columns: bool | list[str | int] | None) -> Triples | None:
        """Return the data as (row, column, value) triples, or None if it is not such a table.

        `columns` is the `triples` key: the three columns, whether the table is triples, or None to infer it.
        """
        table = self.contents
        if not isinstance(table, Table):
            if columns:
                raise InputError(f"data.triples needs a table, but {self.origin} is not one")
            return None
        indices = self.get_column_indices("x") or self._get_free_indices(table, ())
        return parse_triples(table, indices, columns, self.notes)

    def read_columns(self, indices: list[int], *, allow_missing: bool = False) -> np.ndarray:
        """Return columns of the table as a matrix without infinite values."""
        table = self.contents
        assert isinstance(table, Table)
        matrix = read_numbers(table, indices, INVALID_CELL_HINT, self.config.missing_values)
        if (is_invalid := np.isinf(matrix) if allow_missing else ~np.isfinite(matrix)).any():
            row, column = np.argwhere(is_invalid)[0].tolist()
            value = "NaN or empty" if np.isnan(matrix[row, column]) else "infinite"
            raise InputError(f"{table.format_cell(row, indices[column])} is {value}{INVALID_CELL_HINT}")
        return matrix

    def read_array(self, key: str) -> np.ndarray | None:
        """Return the array that the config key `key` contains, or the variable or column that it names."""
        value, contents = getattr(self.config, key), self.contents
        if not is_name(value):
            return None if value is None else np.asarray(convert_to_dense(value, f"data.{key}"))
        if isinstance(contents, Table):
            return contents.get_values(contents.require_index(value, f"data.{key}"))
        if not self.config.path:
            raise InputError(f"data.{key} names a variable, so it needs data.path")
        return convert_to_dense(get_variable(contents, value, self.origin), f"{value!r} in {self.origin}")

    def get_column_indices(self, key: str) -> list[int]:
        """Return the indices of the columns that the config key `key` names, if the data is a table."""
        value, contents = getattr(self.config, key), self.contents
        if not (isinstance(contents, Table) and are_names(value)):
            return []
        return [
            contents.require_index(name, f"data.{key}") for name in ([value] if is_name(value) else value)
        ]

    def _get_free_indices(self, table: Table, excluded: Collection[int]) -> list[int]:
        excluded = {*excluded, *self.get_column_indices("ignore")}
        return [index for index in table.indices if index not in excluded]

    def _read_table(
        self, table: Table, excluded: Collection[int], allow_missing: bool, transpose: bool
    ) -> NamedMatrix:
        indices = self.get_column_indices("x") or choose_feature_columns(
            table, self._get_free_indices(table, excluded), self.notes, keep_ids=self.config.ignore == []
        )
        matrix = self.read_columns(indices, allow_missing=allow_missing)
        if transpose:
            return NamedMatrix(np.ascontiguousarray(matrix.T), get_row_names(table, indices))
        return NamedMatrix(matrix, [table.names[index] for index in indices] if table.has_header else None)
