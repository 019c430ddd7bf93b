"""A table of (row, column, value) triples, such as ratings, as a matrix with missing entries."""

import math
import re
from dataclasses import dataclass

import numpy as np

from lcrc_dist.data.labels import format_shape, is_integral
from lcrc_dist.data.limits import check_allocation
from lcrc_dist.data.table import ID_NAME, Table
from lcrc_dist.errors import InputError

_KEY_NAME = re.compile(r"user|customer|item|movie|product|row|col(umn)?|[ij]", re.I)
_TIME_NAME = re.compile(r"time|date", re.I)


@dataclass(frozen=True, eq=False)
class Triples:
    """The observed entries of a matrix, in row-major order. No entry occurs twice."""

    row_indices: np.ndarray
    column_indices: np.ndarray
    values: np.ndarray  # finite float64
    row_ids: np.ndarray  # sorted; row i of the matrix has the id row_ids[i]
    column_ids: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_ids), len(self.column_ids)

    def build_dense_matrix(self) -> np.ndarray:
        """Return the matrix with NaN for the missing entries."""
        check_allocation(f"the {format_shape(self.shape)} matrix of the triples", math.prod(self.shape))
        matrix = np.full(self.shape, np.nan)
        matrix[self.row_indices, self.column_indices] = self.values
        return matrix


def parse_triples(
    table: Table, indices: list[int], setting: bool | list[str | int] | None, notes: list[str]
) -> Triples | None:
    """Return the columns `indices` as triples, or None. `setting` is the value of `data.triples`."""
    if isinstance(setting, list):
        indices = [table.require_index(name, "data.triples") for name in setting]
    else:
        indices = [index for index in indices if not table.is_row_names(index)]
    if setting is False or (setting is None and not _infer_triples(table, indices)):
        return None
    if len(set(indices)) < 3:
        raise InputError(f"data.triples needs three different columns; got {table.format_columns(indices)}")
    row_key, column_key, value_index = indices[:3]
    values = table.build_matrix([value_index])[:, 0].astype(float)
    if np.isinf(values).any():
        raise InputError(f"{table.format_cell(int(np.isinf(values).argmax()), value_index)} is infinite")
    row_ids, rows = np.unique(table.get_labels(row_key), return_inverse=True)
    column_ids, columns = np.unique(table.get_labels(column_key), return_inverse=True)
    flat_indices = rows * len(column_ids) + columns
    observed = np.flatnonzero(~np.isnan(values))
    order = observed[np.argsort(flat_indices[observed], kind="stable")]
    if len(repeated := order[1:][np.diff(flat_indices[order]) == 0]):
        entry = row_ids[rows[repeated[0]]].item(), column_ids[columns[repeated[0]]].item()
        raise InputError(
            f"{table.format_cell(repeated[0], value_index)} is a second value for the entry {entry} "
            f"({len(repeated)} repeated entries in all). Keep one value per entry"
        )
    notes.append(
        f"Read columns {table.format_columns(indices[:3])} as (row, column, value) triples: a "
        f"{len(row_ids)}×{len(column_ids)} matrix with {len(order)} observed entries."
    )
    return Triples(rows[order], columns[order], values[order], row_ids, column_ids)


def _infer_triples(table: Table, indices: list[int]) -> bool:
    """Return whether a table is triples. Raise InputError if it could also be a matrix."""
    if not 3 <= len(indices) <= 5 or table.is_non_numeric(indices[2]):
        return False
    keys = indices[:2]
    if not all(_can_be_key(table, index) for index in keys):
        return False
    names = [table.names[index] for index in keys]
    if all(map(table.is_text, keys)) or all(_KEY_NAME.fullmatch(n) or ID_NAME.fullmatch(n) for n in names):
        if len(indices) == 3 or all(_TIME_NAME.search(table.names[index]) for index in indices[3:]):
            return True
    else:
        rows, columns = (np.unique(table.get_values(index), return_inverse=True)[1] for index in keys)
        if len(np.unique(rows * (columns.max() + 1) + columns)) < 0.95 * table.row_count:
            return False
    references = ", ".join(f'"{table.names[i]}"' if table.header[i] else str(i + 1) for i in indices[:3])
    raise InputError(
        f"{table.origin} could be a {table.row_count}×{len(indices)} matrix or (row, column, value) triples. "
        f"Set data.triples = [{references}] for triples, or data.triples = false for a matrix"
    )


def _can_be_key(table: Table, index: int) -> bool:
    is_discrete = table.is_non_numeric(index) or is_integral(table.get_values(index))
    return is_discrete and 1 < table.count_distinct(index) <= 0.9 * table.row_count
