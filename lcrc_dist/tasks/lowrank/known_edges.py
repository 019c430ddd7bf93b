"""The ground-truth graph of a graphical model: a square matrix, or pairs of names or of column indices."""

from collections.abc import Callable, Iterable
from itertools import dropwhile
from typing import Any

import numpy as np

from lcrc_dist.data.reader import is_frame, read_frame
from lcrc_dist.data.table import Table
from lcrc_dist.errors import InputError, suggest_name


def parse_edges(edges: Any, names: list[str], notes: list[str]) -> np.ndarray:
    """Return the adjacency matrix from an array, a table or a DataFrame. Names are matched to `names`."""
    if isinstance(edges, Table):
        adjacency = _parse_table(edges, _VariableIndex(names, edges.origin), notes)
    elif is_frame(edges):
        table = read_frame(edges.reset_index(drop=edges.index.dtype.kind == "i"), "data.edges")
        adjacency = _parse_table(table, _VariableIndex(names, table.origin), notes)
    else:
        adjacency = _parse_array(edges, _VariableIndex(names, "data.edges"), notes)
    return (adjacency | adjacency.T) & ~np.eye(len(names), dtype=bool)


class _VariableIndex:
    def __init__(self, names: list[str], origin: str) -> None:
        self.names, self.origin = names, origin
        self._indices = {name.casefold(): index for index, name in enumerate(names)}
        self._indices |= {name: index for index, name in enumerate(names)}

    def get_index(self, name: str) -> int | None:
        return self._indices.get(name, self._indices.get(name.casefold()))

    def contains_any(self, names: Iterable[str]) -> bool:
        return any(self.get_index(name) is not None for name in names)

    def require_index(self, name: str) -> int:
        if (index := self.get_index(name)) is None:
            hint = suggest_name(name, self.names)
            raise InputError(f"{self.origin} names {name!r}, which is not a variable. {hint:.200}")
        return index

    def validate_index(self, index: float) -> int:
        if index not in range(len(self.names)):
            raise InputError(
                f"{self.origin} has the index {index:g}, but indices range from 0 to {len(self.names) - 1}"
            )
        return int(index)

    def build_adjacency(self, pairs: Iterable[Any], get_index: Callable[[Any], int]) -> np.ndarray:
        adjacency = np.zeros((len(self.names),) * 2, bool)
        for first, second in pairs:
            adjacency[get_index(first), get_index(second)] = True
        return adjacency


def _parse_array(edges: np.ndarray, variables: _VariableIndex, notes: list[str]) -> np.ndarray:
    size, is_text = len(variables.names), edges.dtype.kind in "UO"
    if edges.shape == (size, size) and not is_text:
        return np.nan_to_num(edges) != 0
    if edges.ndim != 2 or edges.shape[1] != 2:
        raise InputError(
            f"{variables.origin} must be pairs of variable names or indices, or a {size}×{size} matrix; "
            f"got shape {edges.shape}"
        )
    if is_text:
        return variables.build_adjacency(edges.astype(str).tolist(), variables.require_index)
    notes.append(f"Read {variables.origin} as pairs of 0-based column indices.")
    return variables.build_adjacency(edges.tolist(), variables.validate_index)


def _parse_table(table: Table, variables: _VariableIndex, notes: list[str]) -> np.ndarray:
    texts = {index: table.get_values(index).tolist() for index in filter(table.is_text, table.indices)}
    name_columns = [index for index in texts if variables.contains_any([table.header[index], *texts[index]])]
    if len(name_columns) > 2 or (len(texts) > 1 and len(name_columns) < 2):
        raise InputError(
            f"{table.origin} must have two columns of variable names, such as {variables.names[0]!r}; "
            f"it has {len(name_columns)}"
        )
    if len(name_columns) == 2:
        # All cells are text, so a header or a title is recognized by naming no variable.
        rows = list(zip(*([table.header[index], *texts[index]] for index in name_columns), strict=True))
        pairs = list(dropwhile(lambda row: not variables.contains_any(row), rows))
        if skipped := [", ".join(row) for row in rows[: -len(pairs)] if any(row)]:
            notes.append(f"Read {'; '.join(skipped)!r:.80} in {table.origin} as a header, not as an edge.")
        return variables.build_adjacency(pairs, variables.require_index)

    numeric = [index for index in table.indices if not (table.is_text(index) or table.is_row_names(index))]
    matrix = table.build_matrix(numeric)
    header = [table.header[index] for index in numeric]
    adjacency = _parse_array(matrix, variables, notes)
    has_named_columns = table.has_header and header != list(map(str, range(len(header))))
    if matrix.shape != adjacency.shape or not (texts or has_named_columns):
        return adjacency
    row_names = next(iter(texts.values()), header)
    column_names = header if table.has_header else row_names
    orders = [list(map(variables.require_index, names)) for names in (row_names, column_names)]
    if any(len(set(order)) < len(order) for order in orders):
        raise InputError(f"{table.origin} names a variable twice")
    return adjacency[np.ix_(*map(np.argsort, orders))]
