"""The dialect of a text table: its separator, decimal mark, header, and the byte range of its data.

It is inferred from the first and last lines. A line in between that does not match it is an error.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice, pairwise

from lcrc_dist.data.formats.compression import Buffer
from lcrc_dist.data.formats.options import ReadOptions
from lcrc_dist.data.limits import MAX_COLUMNS, check_memory, check_size
from lcrc_dist.data.table import ID_NAME, LABEL_NAME, MISSING_MARKERS
from lcrc_dist.errors import InputError

type Cells = list[str]

CURRENCY_SYMBOLS = "$€£¥"
_SEPARATORS = "\t;,| "
_MAX_LINE_BYTES = 10_000_000
_UNANIMOUS_VOTE_COUNT = 200  # this many numbers with the same decimal mark determine it
_NUMERIC = re.compile(
    rf"[-+−(]?([{CURRENCY_SYMBOLS}] ?-?)?(\d[\d.,'’ \xa0\u202f]*|[.,]\d+)(e[-+]?\d+)?"
    rf"\s?[%{CURRENCY_SYMBOLS}]?[-)]?|[-+]?inf",
    re.I,
)
_SUMMARY_NAME = re.compile(
    r"((grand |sub-?)?totals?|sum|summe|gesamt|totale?|mean|average|avg|median|count)( ?\(.*\))?:?", re.I
)


@dataclass
class Dialect:
    separator: str
    decimal: str | None  # None if no number has a decimal mark
    header: Cells
    fractional_columns: list[int]  # those with a fraction in the first lines
    start: int  # the byte offset of the first line of data
    end: int  # the byte offset after the last line of data
    notes: list[str]


def infer_dialect(content: Buffer, origin: str, options: ReadOptions, separator: str | None) -> Dialect:
    lines = _read_first_lines(content, origin)
    separator = separator or max(_SEPARATORS, key=lambda candidate: _score_separator(lines, candidate))
    rows, line_numbers = parse_lines(lines, separator)
    if not rows:
        raise InputError(f"{origin} has no rows")
    width = get_modal_width(rows)
    check_size(origin, width, MAX_COLUMNS, "columns")
    body = [row for row in rows if len(row) == width]
    body = body[len(body) // 2 :]
    # Arrow's columns and the matrix each need 8 bytes per cell.
    check_memory(origin, 16 * width * len(rows) * len(content) // sum(map(len, lines)))
    numeric = [index for index, cells in enumerate(zip(*body, strict=True)) if _is_mostly_numeric(cells)]

    first = next((index for index, row in enumerate(rows) if not _is_title(row, width, numeric)), 0)
    header = [""] * (len(rows[first]) == width - 1) + rows[first]  # R omits the cell above the row names
    header[0] = header[0].removeprefix("# ")  # as numpy.savetxt writes it
    has_header = options.header
    if has_header is None:
        has_header = _is_header(header, rows[first + 1 :], numeric)
        if not has_header and _is_arithmetic(header) and not any(map(_is_arithmetic, rows[first + 1 :])):
            raise InputError(
                f"{origin}: the first row increases in equal steps to {header[-1]}, so it could be a "
                "header or data. Set data.header to true or false"
            )
    if has_header and first + 1 == len(rows):
        raise InputError(f"{origin} has a header, but no rows of data")
    first_data = first + has_header
    while has_header and first_data + 1 < len(rows) and _is_unit_row(rows[first_data], numeric):
        first_data += 1

    notes = [f"The first row of {origin} is its header." if has_header else f"{origin} has no header."]
    if skipped := rows[:first] + rows[first + has_header : first_data]:
        notes.append(f"Skipped {len(skipped)} rows above the data, from {_quote_row(skipped[0])}.")
    decimal = options.decimal or _infer_decimal(rows[first_data:], separator, origin, options.default_decimal)
    if decimal == ",":
        notes.append("Its numbers have decimal commas.")
    start = sum(map(len, lines[: line_numbers[first_data - 1]])) if first_data else 0
    end = _find_data_end(content, start, separator, header, notes) if numeric else len(content)
    fractional = [index for index in numeric if any((decimal or ".") in row[index] for row in body)]
    header = [" ".join(cell.splitlines()) for cell in (header * has_header + [""] * width)[:width]]
    return Dialect(separator, decimal, header, fractional, start, end, notes)


def parse_lines(lines: Iterable[bytes], separator: str) -> tuple[list[Cells], list[int]]:
    """Return the non-empty rows, and the 1-based number of each one's last line."""
    texts = (line.decode().strip() if separator == " " else line.decode() for line in lines)
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True)
    rows, line_numbers = [], []
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            rows.append(cells)
            line_numbers.append(reader.line_num)
    return rows, line_numbers


def get_modal_width(rows: list[Cells]) -> int:
    """Return the most frequent number of cells in the second half of `rows`."""
    counts = Counter(map(len, rows[len(rows) // 2 :]))
    return max(counts, key=lambda width: (counts[width], width))


def _read_first_lines(content: Buffer, origin: str) -> list[bytes]:
    lines: list[bytes] = []
    start = 0
    while start < len(content) and len(lines) < 200 and (len(lines) < 16 or start < 1 << 14):
        end = content.find(b"\n", start) + 1 or len(content)
        check_size(f"line {len(lines) + 1} of {origin}", end - start, _MAX_LINE_BYTES, "bytes")
        lines.append(content[start:end])
        start = end
    return lines


def _find_data_end(content: Buffer, start: int, separator: str, header: Cells, notes: list[str]) -> int:
    """Return the offset that excludes the totals and footnotes below the data, and add a note for each."""
    end = position = len(content)
    while (line_start := content.rfind(b"\n", start, position - 1) + 1) > start:
        line = content[line_start:position]
        if line.count(b'"') % 2 or len(content) - position > 1 << 20:  # inside a multi-line cell
            break
        for row in parse_lines([line], separator)[0]:
            name, *others = filter(None, row)
            is_footnote = not others and len(header) > 2 and _is_text(name) and bool(re.search("[ :]", name))
            # A name that also occurs higher up, such as the class "average", is data.
            is_summary = (
                _SUMMARY_NAME.fullmatch(name)
                and not any(map(_is_text, others))
                and content.find(name.encode(), start, line_start) < 0
            )
            if not (is_footnote or is_summary):
                return end
            if name in header and content[start:line_start].count(b"\n") < len(header):
                return end  # a variable of a square matrix
            notes.append(f"Skipped the {'summary row' if is_summary else 'footnote'} {_quote_row(row)}.")
            end = line_start
        position = line_start
    return end


def _quote_row(row: Cells) -> str:
    return repr(" ".join(filter(None, row))[:50])


def _score_separator(lines: list[bytes], separator: str) -> float:
    """Return the fraction of cells that are numbers, or a negative value if `separator` splits no lines."""
    if separator.encode() not in b"".join(lines):
        return -1
    try:
        rows, _ = parse_lines(lines, separator)
    except csv.Error:  # a long line that remains one cell
        return -1
    if not rows or (width := get_modal_width(rows)) == 1:
        return -1
    cells = [cell for row in rows[-6:] for cell in list(filter(None, row))[:200]]
    fraction = sum(_is_number(cell) and cell[-1] != "," for cell in cells) / len(cells)
    if separator == " ":  # any name may contain spaces
        return fraction if fraction > 0.5 else -2
    # Commas also split "1,5;2,5" into some numbers.
    return fraction + (separator != "," and (fraction > 0 or all(len(row) == width for row in rows)))


def _is_number(cell: str) -> bool:
    return bool(_NUMERIC.fullmatch(cell))


def _is_text(cell: str) -> bool:
    return cell.lower() not in MISSING_MARKERS and not _is_number(cell)


def _is_mostly_numeric(cells: tuple[str, ...]) -> bool:
    if all(map(_is_number, cells[-2:])):
        return True
    return sum(map(_is_number, cells)) > sum(map(_is_text, cells))


def _is_title(row: Cells, width: int, numeric: list[int]) -> bool:
    filled = [cell for cell in row if cell]
    if not any(map(_is_text, filled)):
        return False
    if row[0].endswith(":") or row[0].lower() == "sep=":
        return True
    if len(row) < width:
        return len(row) < width - 1 or len(row) == 1
    if len(row) > width:
        return False
    # A spreadsheet pads a title to the table's width. A row of data has no text in numeric columns.
    is_data = any(row[index] for index in numeric) and not any(_is_text(row[index]) for index in numeric)
    used_count = len({0, *numeric}) if numeric else width
    return bool(row[0]) and not is_data and (len(filled) == 1 < used_count or 2 * len(filled) <= used_count)


def _is_header(row: Cells, rows_below: list[Cells], numeric: list[int]) -> bool:
    if not rows_below:
        return all(map(_is_text, row))
    known_name_indices = [
        index
        for index, cell in enumerate(row)
        if LABEL_NAME.fullmatch(cell) or (ID_NAME.fullmatch(cell) and index in numeric)
    ]
    if any(not _recurs_below(row, index, rows_below) for index in known_name_indices):
        return True
    if not numeric:
        return not any(_recurs_below(row, index, rows_below) for index in range(len(row)))
    cells = [row[index] for index in numeric if index < len(row) and row[index]]
    if 2 * sum(map(_is_text, cells)) >= len(cells) > 0:
        return True
    # pandas numbers unnamed columns from 0. Any other text among numbers is an invalid cell of data.
    digits = [cell for cell in row if cell.isdigit()]
    is_range = digits == list(map(str, range(len(digits)))) and len(digits) >= len(row) - 2
    return is_range and (len(digits) >= 10 or (len(digits) >= 2 and _has_fraction(rows_below[0])))


def _is_arithmetic(row: Cells) -> bool:
    """Return whether the cells after the first increase in equal steps, as years or wavelengths do."""
    if len(row) < 6 or not all(cell.isdecimal() for cell in row[1:]):
        return False
    steps = {int(right) - int(left) for left, right in pairwise(row[1:])}
    return len(steps) == 1 and steps.pop() > 0


def _is_unit_row(row: Cells, numeric: list[int]) -> bool:
    cells = [row[index] for index in numeric if index < len(row)]
    return len(numeric) > 1 and not any(map(_is_number, cells)) and any(map(_is_text, cells))


def _recurs_below(row: Cells, index: int, rows_below: list[Cells]) -> bool:
    return any(other[index : index + 1] == [row[index]] for other in rows_below)


def _has_fraction(row: Cells) -> bool:
    return any(_is_number(cell) and re.search(r"[.,]\d*[1-9]", cell) for cell in row)


def _infer_decimal(rows: list[Cells], separator: str, origin: str, default: str | None) -> str | None:
    votes: Counter[str] = Counter()
    ambiguous_cell = None
    for cell in islice((cell for row in rows for cell in row if "." in cell or "," in cell), 2000):
        if not _is_number(cell):
            continue
        mark = re.findall("[.,]", cell)[-1]
        if cell.count(mark) > 1:
            if re.fullmatch(r"\D*\d{1,3}([.,]\d{3})+\D*", cell):
                votes["," if mark == "." else "."] += 1
        elif (mark == "," or separator == ";") and re.fullmatch(r"\D*[1-9]\d{0,2}[.,]\d{3}\D*", cell):
            ambiguous_cell = ambiguous_cell or cell
        else:
            votes[mark] += 1
            if votes[mark] == votes.total() == _UNANIMOUS_VOTE_COUNT:
                break
    if ambiguous_cell and not votes and not default:
        raise InputError(
            f"{origin}: {ambiguous_cell!r} could have a decimal mark or a thousands separator. "
            'Set data.decimal to "," or "."'
        )
    return votes.most_common(1)[0][0] if votes else default
