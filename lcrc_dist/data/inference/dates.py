"""Recognition and parsing of date columns."""

import re
from collections import Counter

import numpy as np

from lcrc_dist.data.table import MISSING_MARKERS, Table
from lcrc_dist.errors import InputError
from lcrc_dist.utils.thread_warnings import ignore_warnings

_MIN_SERIAL_DATE, _MAX_SERIAL_DATE = 10_000, 80_000  # a spreadsheet's day numbers for 1927 to 2119
_TIME = r"([ T,]+\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?( ?(Z|UTC|[-+]\d\d:?\d\d))?)?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_YEAR_LAST = re.compile(rf"(\d\d?)[-/.](\d\d?)[-/.](\d{{4}}|\d\d){_TIME}", re.I)
_UNAMBIGUOUS = re.compile(
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?\.?[- ]{_MONTH}[-, ]+\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}){_TIME}",
    re.I,
)


def is_date_column(table: Table, index: int) -> bool:
    """Return whether most of a column's first cells are dates."""
    if not table.is_text(index):
        return False
    cells = [cell for cell in table.get_values(index, 50).tolist() if cell.lower() not in MISSING_MARKERS]
    return 2 * sum(count for cell, count in Counter(cells).items() if _is_date(cell)) > len(cells)


def infer_day_first(table: Table, index: int, default: bool | None) -> bool | None:
    """Return whether dates such as 01/02/2024 start with the day, or None if the column has none."""
    matches = list(filter(None, map(_YEAR_LAST.fullmatch, table.get_text(index).strings.tolist())))
    if not matches:
        return None
    can_start_with_month, can_start_with_day = (all(int(m[group]) <= 12 for m in matches) for group in (1, 2))
    if can_start_with_month != can_start_with_day:
        return can_start_with_day
    if not can_start_with_day:
        raise InputError(
            f"{table.origin}: column {table.get_reference(index)!r} mixes day-first and month-first dates"
        )
    if default is None:
        raise InputError(
            f"{table.origin}: {matches[0][0]!r} in column {table.get_reference(index)!r} could start with "
            "the day or the month. Set data.day_first to true or false"
        )
    return default


def parse_dates(table: Table, index: int, day_first: bool | None) -> np.ndarray:
    """Return a column as datetime64[us], with NaT for missing values. Times with an offset become UTC."""
    import pandas as pd

    if not table.is_text(index):
        days = table.get_values(index).astype(float)
        if not ((days < _MIN_SERIAL_DATE) | (days > _MAX_SERIAL_DATE)).any():
            return pd.to_datetime(days, unit="D", origin="1899-12-30").to_numpy("datetime64[us]")
    text = table.get_text(index)
    strings = text.strings.tolist()
    dates = np.full(len(strings), np.datetime64("NaT", "us"))
    # pandas would also apply `dayfirst` to dates that start with the year.
    for pattern, is_day_first in ((_UNAMBIGUOUS, False), (_YEAR_LAST, bool(day_first))):
        mask = np.array([bool(pattern.fullmatch(string)) for string in strings])
        with ignore_warnings():
            parsed = pd.to_datetime(
                text.strings[mask], format="mixed", dayfirst=is_day_first, utc=True, errors="coerce"
            )
        dates[mask] = parsed.tz_localize(None).to_numpy("datetime64[us]")
    is_invalid = (np.isnat(dates) & ~np.isin(np.strings.lower(text.strings), MISSING_MARKERS))[text.codes]
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise InputError(
            f"{table.format_cell(row, index)} is {strings[text.codes[row]]!r:.40}, which is not a date"
        )
    return dates[text.codes]


def _is_date(cell: str) -> bool:
    return bool(_UNAMBIGUOUS.fullmatch(cell) or _YEAR_LAST.fullmatch(cell))
