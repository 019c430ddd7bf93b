"""Excel and OpenDocument workbooks. A sheet is parsed as delimited text, so that both are read alike."""

import csv
import io
import re
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from lcrc_dist.data.formats.delimited import parse_table
from lcrc_dist.data.formats.options import ReadOptions
from lcrc_dist.data.limits import MAX_TEXT_BYTES, check_allocation, check_memory, check_size
from lcrc_dist.data.table import Table
from lcrc_dist.errors import InputError

_BYTES_PER_CELL = 32  # calamine allocates a sheet's bounding box


def read_spreadsheet(path: Path, options: ReadOptions) -> Table:
    from python_calamine import CalamineWorkbook

    if zipfile.is_zipfile(path):
        _check_archive(path)
    with CalamineWorkbook.from_path(path) as workbook:
        sheet = _select_sheet(workbook, options.sheet, path.name)
        sheet_count = len(workbook.sheet_names)
    check_allocation(path.name, sheet.height * sheet.width, 100)
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter="\t", lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(sheet.to_python())
    # Excel stores integers as floats. Text is quoted, so it does not match.
    content = buffer.getvalue().encode().replace(b".0\t", b"\t").replace(b".0\n", b"\n")
    table = parse_table(content, path.name, replace(options, sheet=None), separator="\t")
    if sheet_count > 1:
        table.notes.insert(0, f"Read the sheet {sheet.name!r} of {path.name}.")
    return table


def _check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        check_size(f"{path.name}, once decompressed,", size, MAX_TEXT_BYTES, "bytes")
        check_memory(path.name, 4 * size)
        for name in archive.namelist():
            with archive.open(name) as member:
                extent = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', member.read(4096))
            if extent:
                width = sum((letter - 64) * 26**power for power, letter in enumerate(extent[1][::-1]))
                check_allocation(path.name, width * int(extent[2]), _BYTES_PER_CELL)


def _select_sheet(workbook: Any, name: str | int | None, origin: str) -> Any:
    """Return the sheet `name`, or else the only visible sheet that contains a table."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    names = workbook.sheet_names
    if name in names:
        return workbook.get_sheet_by_name(name, load_merged_cells=False)
    if isinstance(name, int) and 1 <= name <= len(names):
        return workbook.get_sheet_by_index(name - 1, load_merged_cells=False)
    if name is not None:
        raise InputError(f"data.sheet: {origin} has no sheet {name!r}. It has {', '.join(map(repr, names))}")
    sheets = [
        workbook.get_sheet_by_name(entry.name, load_merged_cells=False)
        for entry in workbook.sheets_metadata
        if entry.typ == SheetTypeEnum.WorkSheet and entry.visible == SheetVisibleEnum.Visible
    ]
    sheets = [sheet for sheet in sheets if sheet.height]
    if len(sheets) > 1:
        sheets = list(filter(_has_numeric_rows, sheets)) or sheets
    if not sheets:
        raise InputError(f"{origin} has no rows")
    if len(sheets) > 1:
        candidates = " or ".join(f"{sheet.name!r} ({sheet.height}×{sheet.width})" for sheet in sheets)
        raise InputError(f"{origin} has several tables. Set data.sheet (--x in lcrc predict) to {candidates}")
    return sheets[0]


def _has_numeric_rows(sheet: Any) -> bool:
    """Return whether a sheet looks like data, as opposed to a cover sheet or notes."""
    return sum(any(type(cell) in (int, float) for cell in row) for row in sheet.to_python(nrows=50)) >= 2
