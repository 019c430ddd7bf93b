"""Tables as aligned text, as CSV that is safe to open in a spreadsheet, and as strict JSON."""

import csv
import io
import json
import math
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tracking.output.formatting import escape_control_characters

_COLUMN_GAP = "  "
_MAX_WRAPPED_ROWS = 500  # rich.table takes 0.3 ms per row, 50 times as long as padding
_FORMULA = re.compile(r"\s*[=+@-]|[\t\r\n]")
_FORMULA_AFTER_SEMICOLON = re.compile(r";(?=[\s\"]*[=+@-])")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Column:
    title: str
    cells: list[str]
    is_numeric: bool = True  # aligned to the right


def format_table(columns: Sequence[Column], key_count: int = 1) -> str:
    """Format a table for stdout. In a pipe, each row is one line.

    In a terminal, columns that do not fit continue in another table, which repeats the first `key_count`
    columns, and a column that is too wide by itself is wrapped.
    """
    max_width = shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf
    padded = [_pad_column(column) for column in columns]

    def measure_width(indices: list[int]) -> int:
        return len(_COLUMN_GAP.join(padded[index][1] for index in indices))

    groups = [list(range(min(key_count + 1, len(columns))))]
    for index in range(key_count + 1, len(columns)):
        if measure_width([*groups[-1], index]) > max_width:
            groups.append(list(range(key_count)))
        groups[-1].append(index)
    tables = []
    for group in groups:
        if measure_width(group) > max_width and len(columns[0].cells) <= _MAX_WRAPPED_ROWS:
            tables.append(_format_wrapped_table([columns[index] for index in group], int(max_width)))
        else:
            rows = zip(*(padded[index] for index in group), strict=True)
            tables.append("\n".join(_COLUMN_GAP.join(row).rstrip() for row in rows))
    return "\n\n".join(tables)


def _pad_column(column: Column) -> list[str]:
    """Return the title, a rule and the cells, all of the same display width."""
    cells = [column.title, *column.cells]
    if not "".join(cells).isprintable():
        cells = list(map(escape_control_characters, cells))
    measure: Callable[[str], int] = len if "".join(cells).replace("±", "").isascii() else _measure_wide_text
    widths = list(map(measure, cells))
    column_width, pad = max(widths), str.rjust if column.is_numeric else str.ljust
    title, *body = [
        pad(cell, column_width - width + len(cell)) for cell, width in zip(cells, widths, strict=True)
    ]
    return [title, "-" * column_width, *body]


def _measure_wide_text(text: str) -> int:
    from rich.cells import cell_len

    return cell_len(text)


def _format_wrapped_table(columns: Sequence[Column], width: int) -> str:
    from rich.box import Box
    from rich.console import Console
    from rich.table import Table

    header_rule = Box("    \n    \n -  \n" + "    \n" * 5, ascii=True)
    table = Table(box=header_rule, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for column in columns:
        justify: Any = "right" if column.is_numeric else "left"
        table.add_column(escape_control_characters(column.title), justify=justify, overflow="fold")
    for row in zip(*(column.cells for column in columns), strict=True):
        table.add_row(*map(escape_control_characters, row))
    buffer = io.StringIO()
    Console(file=buffer, width=width, color_system=None, markup=False, emoji=False).print(table)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def format_csv(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(_to_csv_cell, header))
    writer.writerows(
        [value if type(value) is float else _to_csv_cell(value) for value in row] for row in rows
    )
    return buffer.getvalue()


def format_columns_as_csv(columns: dict[str, list[Any]]) -> str:
    return format_csv(columns, zip(*columns.values(), strict=True))


def _to_csv_cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    is_formula = _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    # In locales whose separator is the semicolon, a cell also starts after each semicolon.
    text = _FORMULA_AFTER_SEMICOLON.sub(";'", escape_control_characters(value))
    return f"'{text}" if is_formula else text


def format_json(value: Any) -> str:
    """Format `value` as one line of JSON. NaN and infinity, which JSON lacks, become null."""
    try:
        return json.dumps(value, allow_nan=False) + "\n"
    except ValueError:
        return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None)) + "\n"


def print_columns(
    columns: dict[str, list[Any]], output_format: str, rows_field: str, metadata: dict[str, Any]
) -> None:
    """Print columns of plain values. JSON has the fields of `metadata`, and the rows in `rows_field`."""
    if output_format == "json":
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        sys.stdout.write(format_json({**metadata, rows_field: rows}))
    elif output_format == "csv":
        sys.stdout.write(format_columns_as_csv(columns))
    else:
        print(format_table([_build_column(title, values) for title, values in columns.items()]))


def _build_column(title: str, values: list[Any]) -> Column:
    cells = [f"{value:.6g}" if isinstance(value, float) else str(value) for value in values]
    return Column(title, cells, is_numeric=not any(isinstance(value, str) for value in values))
