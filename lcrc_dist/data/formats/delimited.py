"""CSV, TSV and other delimited text. Arrow does the parsing."""

import csv
import io
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lcrc_dist.data.formats.arrow import encode_text, is_numeric
from lcrc_dist.data.formats.compression import Buffer
from lcrc_dist.data.formats.dialect import (
    CURRENCY_SYMBOLS,
    Dialect,
    get_modal_width,
    infer_dialect,
    parse_lines,
)
from lcrc_dist.data.formats.options import ReadOptions
from lcrc_dist.data.formats.text import read_utf8
from lcrc_dist.data.limits import check_memory, check_size
from lcrc_dist.data.table import LABEL_NAME, MISSING_MARKERS, NUMBER, Table, TextColumn
from lcrc_dist.errors import InputError

_SPREADSHEET_ERRORS = ("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")
_FLOAT = re.compile(rf"{NUMBER}|[-+]?[iI]nf")

_DOUBLE_COLON_ROW = re.compile(rb"[\w.-]+(::[\w.-]+){2,}\r?\n")


def read_delimited(path: Path, options: ReadOptions) -> Table:
    content = read_utf8(path)
    if _DOUBLE_COLON_ROW.match(content):  # as in MovieLens; Arrow's separator is a single character
        content = content[:].replace(b"::", b"\t")
    return parse_table(content, path.name, options)


def parse_table(content: Buffer, origin: str, options: ReadOptions, separator: str | None = None) -> Table:
    """Parse UTF-8 text, without the titles, totals and empty rows and columns around the data."""
    dialect = infer_dialect(content, origin, options, separator)
    # Likely label columns are parsed as text, so that their spelling needs no second pass over the file.
    label_indices = {
        index
        for index, name in enumerate(dialect.header)
        if index in (0, len(dialect.header) - 1) or LABEL_NAME.fullmatch(name)
    }.difference(dialect.fractional_columns)
    types = dict.fromkeys(label_indices, pa.string())
    parsed = _parse_body(content, dialect, origin, types)
    check_size(origin, parsed.num_rows * parsed.num_columns)
    columns = [_convert_column(column, dialect.decimal, options.missing_values) for column in parsed.columns]
    kept = [index for index, name in enumerate(dialect.header) if name or _has_values(columns[index])]
    text_columns = {index: parsed.column(index) for index in label_indices}

    @cache
    def read_spelling(index: int) -> TextColumn:
        if (column := text_columns.get(kept[index])) is None:
            column = _parse_body(content, dialect, origin, {kept[index]: pa.string()}, kept[index]).column(0)
        return encode_text(column)

    table = Table(
        origin,
        [dialect.header[index] for index in kept],
        [columns[index] for index in kept],
        dialect.notes,
        read_spelling=read_spelling,
        read_transposed=lambda: _parse_transposed(content, dialect, origin, options),
    )
    return _drop_total_row(_drop_empty_rows(table))


def _parse_transposed(content: Buffer, dialect: Dialect, origin: str, options: ReadOptions) -> Table:
    check_memory(origin, 20 * len(content))
    rows, _ = parse_lines(content[: dialect.end].splitlines(keepends=True), dialect.separator)
    width = get_modal_width(rows)
    # Titles have a single cell, and R omits the header cell of the row names.
    rows = [[""] * (width - len(row)) + row for row in rows if len(row) >= width - 1 and any(row[1:])]
    buffer = io.StringIO()
    csv.writer(buffer, delimiter="\t", lineterminator="\n").writerows(zip(*rows, strict=False))
    options = replace(options, header=None, decimal=dialect.decimal)
    return parse_table(buffer.getvalue().encode(), f"{origin} (transposed)", options, "\t")


def _parse_body(
    content: Buffer,
    dialect: Dialect,
    origin: str,
    types: dict[int, pa.DataType],
    only_index: int | None = None,
) -> pa.Table:
    body: Any = memoryview(content)[dialect.start : dialect.end]
    if dialect.separator == " ":
        body = b"\n".join(b" ".join(line.split()) for line in bytes(body).splitlines())
    # Most files are regular, and Arrow is a fifth faster with known types and no multi-line cells.
    with suppress(pa.ArrowInvalid):
        return _read_csv(
            body, dialect, dict.fromkeys(dialect.fractional_columns, pa.float64()) | types, only_index
        )

    invalid_rows = []
    last_lines = content[-4096:].decode(errors="ignore").rstrip().splitlines()[-3:]

    def handle_invalid_row(row: Any) -> str:
        line = row.text.strip(dialect.separator + ' \t"')
        is_footer = row.actual_columns == 1 and row.text in last_lines and line[:1].isalpha() and " " in line
        if not line or line.startswith(("#", "```")) or is_footer:
            return "skip"
        invalid_rows.append(row)
        return "error"

    try:
        return _read_csv(body, dialect, types, only_index, handle_invalid_row)
    except pa.ArrowInvalid:
        if not invalid_rows:
            raise
    row = invalid_rows[0]
    match = re.search(rb"(?m)^%b\r?$" % re.escape(row.text.encode()), content)
    location = f"line {content[: match.start()].count(b'\n') + 1}" if match else "a line"
    raise InputError(
        f"{origin}: {location} has {row.actual_columns} cells, but the others have {len(dialect.header)}: "
        f"{row.text!r:.60}"
    )


def _read_csv(
    body: Any,
    dialect: Dialect,
    types: dict[int, pa.DataType],
    only_index: int | None,
    invalid_row_handler: Callable[[Any], str] | None = None,
) -> pa.Table:
    from pyarrow import csv

    names = list(map(str, range(len(dialect.header))))
    # A block should have hundreds of rows at any width. A Python handler must not run on Arrow's threads.
    read_options = csv.ReadOptions(
        column_names=names, block_size=max(1 << 21, len(names) << 13), use_threads=not invalid_row_handler
    )
    parse_options = csv.ParseOptions(
        delimiter=dialect.separator,
        newlines_in_values=bool(invalid_row_handler),
        invalid_row_handler=invalid_row_handler,
    )
    convert_options = csv.ConvertOptions(
        column_types={str(index): dtype for index, dtype in types.items()},
        include_columns=[] if only_index is None else [str(only_index)],
        null_values=[""],
        true_values=[],
        false_values=[],
        decimal_point=dialect.decimal or ".",
    )
    return csv.read_csv(pa.BufferReader(body), read_options, parse_options, convert_options)


def _convert_column(column: pa.ChunkedArray, decimal: str | None, missing_values: Collection[str]) -> Any:
    """Return numbers, also if a spreadsheet has formatted them; else booleans; else text."""
    if is_numeric(column):
        return column
    if column.type == pa.string():
        with suppress(pa.ArrowInvalid):
            column[:8].cast(pa.int64())  # a failing cast is slow, so try the first cells alone
            return column.cast(pa.int64())
    text = encode_text(column)
    strings = text.strings.tolist()
    numbers = []
    for string in strings:
        if (number := _parse_number(string, decimal)) is None and string not in missing_values:
            break
        numbers.append(np.nan if number is None else number)
    else:
        return np.array(numbers)[text.codes]
    flags = {"true": True, "false": False} | dict.fromkeys(MISSING_MARKERS, np.nan)
    if all(string.lower() in flags for string in strings):
        return np.array([flags[string.lower()] for string in strings])[text.codes]
    return text


def _parse_number(cell: str, decimal: str | None) -> float | None:
    if decimal != "," and _FLOAT.fullmatch(cell):
        return float(cell)
    if cell.lower() in MISSING_MARKERS or cell.lower() in _SPREADSHEET_ERRORS:
        return np.nan
    plain = cell.replace("−", "-").replace("．", ".").removesuffix("%").strip()
    plain = re.sub(rf"\s*[{CURRENCY_SYMBOLS}]\s*", "", plain)
    plain = re.sub(r"^\((.+)\)$|^(.+)-$", r"-\1\2", plain)  # accounting formats: (1.5) and 1.5-
    separators = " \xa0\u202f'’" + {".": ",", ",": ".", None: ""}[decimal]
    if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}([{separators}]\d{{3}})+([{decimal or '.'}]\d*)?", plain):
        plain = re.sub(f"[{separators}]", "", plain)
    if decimal == ",":
        plain = plain.replace(".", "?").replace(",", ".")
    return float(plain) / (100 if cell.endswith("%") else 1) if _FLOAT.fullmatch(plain) else None


def _has_values(column: Any) -> bool:
    if isinstance(column, np.ndarray):
        return not np.isnan(column).all()
    return isinstance(column, TextColumn) or column.null_count < len(column)


def _drop_empty_rows(table: Table) -> Table:
    is_empty = np.ones(table.row_count, dtype=bool)
    # Text columns are the fastest to check, and one complete column ends the loop.
    for index in sorted(table.indices, key=table.is_text, reverse=True):
        if table.is_text(index):
            is_empty &= (table.columns[index].strings == "")[table.columns[index].codes]
        else:
            is_empty &= np.isnan(table.get_values(index))
        if not is_empty.any():
            return table
    if is_empty.all():
        raise InputError(f"{table.origin} has no rows of data")
    count = is_empty[: np.flatnonzero(~is_empty)[-1]].sum()
    note = f"Skipped the empty rows of {table.origin} ({count}); row numbers exclude them." if count else ""
    selected = table.select_rows(~is_empty, note)
    return replace(selected, row_indices=None, read_spelling=selected.get_text)


def _drop_total_row(table: Table) -> Table:
    """Drop a last row that equals the column sums, whatever its name is."""
    match_count = mismatch_count = 0
    for index in table.indices[:50]:
        if table.is_text(index) or not np.isfinite((values := table.get_values(index))[-1]):
            continue
        total = values[:-1].sum()
        total = np.nansum(values[:-1]) if np.isnan(total) else total  # nansum copies the column
        if values[-1] and abs(total / values[-1] - 1) < 2e-3 and np.count_nonzero(values) > 3:
            match_count += 1
        elif values.any() and (mismatch_count := mismatch_count + 1) > 2:
            return table
    if match_count < max(2, 2 * mismatch_count):
        return table
    numeric = [index for index in table.indices if not table.is_text(index)]
    if (
        len(numeric) == table.row_count
        and table.get_values(numeric[0])[-1] == table.get_values(numeric[-1])[0]
    ):
        return table  # a covariance matrix whose last variable is the sum of the others
    note = f"Skipped the last row of {table.origin}, which is the sum of the rows above it."
    return table.select_rows(np.arange(table.row_count) < table.row_count - 1, note)
