"""Parquet files, partitioned Parquet directories and DataFrames, all through Arrow."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lcrc_dist.data.formats.options import ReadOptions
from lcrc_dist.data.limits import MAX_COLUMNS, check_allocation, check_size
from lcrc_dist.data.table import Table, TextColumn
from lcrc_dist.errors import InputError

_MAX_CELL_LENGTH = 250  # NumPy stores each string at the length of the longest


def read_parquet(path: Path, options: ReadOptions) -> Table:
    if path.is_dir():
        return _read_partitions(path)
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        _check_shape(path.name, file.metadata.num_rows, file.metadata.num_columns)
        return _convert_table(file.read(), path.name)


def convert_frame(frame: Any, origin: str) -> Table:
    """Convert a pandas DataFrame, or any frame with Arrow's stream interface."""
    try:
        table = (
            pa.Table.from_pandas(frame, preserve_index=False) if hasattr(frame, "iloc") else pa.table(frame)
        )
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{origin} cannot be read as a table: {error}") from None
    return _convert_table(table, origin)


def encode_text(column: pa.ChunkedArray) -> TextColumn:
    """Convert a column of any type to stripped strings."""
    encoded = column.dictionary_encode(null_encoding="encode").combine_chunks()
    cells = encoded.dictionary.to_pylist()
    strings = ["" if cell is None else str(cell).strip()[:_MAX_CELL_LENGTH] for cell in cells]
    return TextColumn.encode(strings, np.from_dlpack(encoded.indices))


def is_numeric(column: pa.ChunkedArray) -> bool:
    return pa.types.is_floating(column.type) or pa.types.is_integer(column.type)


def _read_partitions(directory: Path) -> Table:
    from pyarrow.dataset import dataset

    partitions = dataset(directory, format="parquet", partitioning="hive")
    _check_shape(directory.name, partitions.count_rows(), len(partitions.schema))
    table = _convert_table(partitions.to_table(), directory.name)
    table.notes.append(f"{directory.name} is a Parquet data set of {len(partitions.files)} files.")
    return table


def _check_shape(origin: str, row_count: int, column_count: int) -> None:
    check_size(origin, column_count, MAX_COLUMNS, "columns")
    check_allocation(origin, row_count * column_count, 16)  # Arrow's columns and the matrix


def _convert_table(source: pa.Table, origin: str) -> Table:
    if not source.num_rows:
        raise InputError(f"{origin} has no rows")
    header: list[str] = []
    columns: list[Any] = []
    categorical, list_lengths = set(), {}
    for name, column in zip(source.column_names, source.columns, strict=True):
        if name.startswith("__index_level_"):  # an unnamed pandas index
            continue
        if pa.types.is_dictionary(column.type):
            categorical.add(name.strip())
            column = column.cast(column.type.value_type)
        if pa.types.is_nested(column.type):
            elements = _split_lists(column, f"{origin}: column {name!r}")
            header += [f"{name}[{index}]" for index in range(len(elements))]
            columns += elements
            list_lengths[name] = len(elements)
        else:
            header.append(name.strip())
            columns.append(_convert_column(column))
            if _has_repeating_codes(columns[-1]):
                categorical.add(header[-1])
    return Table(
        origin,
        header,
        columns,
        index_columns=set(_get_index_names(source.schema)),
        categorical_columns=categorical,
        list_columns=list_lengths,
    )


def _has_repeating_codes(column: Any) -> bool:
    """Return whether a column has repeating strings of digits with leading zeros, such as postal codes."""
    if not isinstance(column, TextColumn) or 2 * len(column.strings) > len(column):
        return False
    strings = column.strings[np.strings.isdecimal(column.strings)]
    return bool((np.strings.startswith(strings, "0") & (strings != "0")).any())


def _get_index_names(schema: pa.Schema) -> Collection[str]:
    entries = (schema.pandas_metadata or {}).get("index_columns", ())
    return [entry for entry in entries if isinstance(entry, str)]  # a RangeIndex is a dict, with no column


def _split_lists(column: pa.ChunkedArray, origin: str) -> list[pa.ChunkedArray]:
    """Return one column for each element of a column of equally long lists, such as embeddings."""
    try:
        block = np.stack(column.to_numpy(), axis=1)
        block = np.ascontiguousarray(block, np.float32 if block.dtype == np.float32 else np.float64)
    except TypeError, ValueError:
        raise InputError(f"{origin} must contain lists of numbers that all have the same length") from None
    return [pa.chunked_array([values]) for values in block]


def _convert_column(column: pa.ChunkedArray) -> Any:
    dtype = column.type
    if dtype in (pa.float64(), pa.float32(), pa.int64()):
        return column
    if dtype in (pa.bool_(), pa.uint64()) and not column.null_count:
        return column.to_numpy()
    if is_numeric(column) or pa.types.is_decimal(dtype) or dtype in (pa.bool_(), pa.null()):
        return column.cast(pa.float64(), safe=False)
    if pa.types.is_duration(dtype):
        return column.to_numpy() / np.timedelta64(1, "s")
    return encode_text(column)
