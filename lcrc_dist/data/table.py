"""A table as named columns of numbers or text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from lcrc_dist.data.labels import convert_integers, convert_to_labels, is_integral
from lcrc_dist.data.limits import check_allocation
from lcrc_dist.errors import InputError, suggest_name

LABEL_NAME = re.compile(
    r"(class[ _]?)?labels?|class(es|[ _]?name|[ _]?id)?|target|gnd|species|category", re.I
)
ID_NAME = re.compile(r"(.*[ _.-])?(?i:id|idx|index)|.*[a-z]I[dD]|(?i:no\.?|nr\.?|#|row|unnamed: 0)")
NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
MISSING_MARKERS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", "–", "—")

_PLAIN_INTEGER = re.compile(r"([-+]?(?:0|[1-9]\d{0,99}))(?:\.0*)?")
# Also numbers with a unit or a stray symbol, such as "12 kg" and "<0.5".
_NUMBER_LIKE = re.compile(rf"{NUMBER}|\D{{0,4}}\d*[.,]\d+\D{{0,4}}|[-+]?\d+ [^\d\s]{{1,4}}")


@dataclass(frozen=True)
class TextColumn:
    """A dictionary-encoded column: row `i` is `strings[codes[i]]`. An empty cell is ""."""

    strings: np.ndarray  # distinct
    codes: np.ndarray

    @classmethod
    def encode(cls, strings: Sequence[str] | np.ndarray, codes: np.ndarray | None = None) -> Self:
        """Build a column from cells, or from `strings` that may repeat and their `codes`."""
        distinct, inverse = np.unique(np.asarray(strings, dtype=str), return_inverse=True)
        return cls(distinct, inverse if codes is None else inverse[codes])

    def decode(self) -> np.ndarray:
        return self.strings[self.codes]

    @cached_property
    def is_mostly_numeric(self) -> bool:
        """Whether at least half of the first cells with a value look like numbers."""
        counts = Counter(self.strings[self.codes[:200]].tolist())
        counts = Counter(
            {string: count for string, count in counts.items() if string.lower() not in MISSING_MARKERS}
        )
        number_count = sum(count for string, count in counts.items() if _NUMBER_LIKE.fullmatch(string))
        return 2 * number_count >= max(counts.total(), 1)

    @cached_property
    def is_mostly_empty(self) -> bool:
        is_empty = self.strings == ""
        return bool(is_empty.any() and is_empty[self.codes].mean() > 0.5)

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """The cells as floats, or None unless each is a plain number or a missing value."""
        strings = ["nan" if string.lower() in MISSING_MARKERS else string for string in self.strings.tolist()]
        if not all(string == "nan" or re.fullmatch(NUMBER, string) for string in strings):
            return None
        return np.array(list(map(float, strings)))[self.codes]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> TextColumn:
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        return TextColumn(self.strings[used], codes)


@dataclass
class Table:
    origin: str  # the name of the source in messages
    header: list[str]  # "" for a column without a name
    # TextColumn, or numbers as NumPy or Arrow arrays. Arrow's chunks are copied once, into the matrix.
    columns: list[Any]
    notes: list[str] = field(default_factory=list)
    row_indices: np.ndarray | None = None  # the rows of the source that remain, if any were removed
    index_columns: set[str] = field(default_factory=set)  # the names of a pandas index
    categorical_columns: set[str] = field(default_factory=set)  # the names that a schema declares so
    list_columns: dict[str, int] = field(default_factory=dict)  # name → list length
    # Only text files and spreadsheets have these: a column as it is spelled, and the transposed table.
    read_spelling: Callable[[int], TextColumn] | None = None
    read_transposed: Callable[[], Table] | None = None

    def __post_init__(self) -> None:
        self.has_header = any(self.header)
        self.row_count = len(self.columns[0]) if self.columns else 0
        self.indices = range(len(self.header))
        self.names: list[str] = []
        self._index_by_name: dict[str, int] = {}
        for index, cell in enumerate(self.header):
            name = cell or f"column {index + 1}"
            self.names.append(f"{name} (column {index + 1})" if name in self._index_by_name else name)
            self._index_by_name[self.names[-1]] = index
        self._index_by_key = {normalize_name(name): index for name, index in self._index_by_name.items()}

    def get_index(self, name: Any) -> int | None:
        """Return the index of the column with a name, or a number from 1 (-1 is the last), or None."""
        if isinstance(name, int):
            return (name - (name > 0)) % len(self.names) if 0 < abs(name) <= len(self.names) else None
        if not isinstance(name, str):
            return None
        index = self._index_by_name.get(name)
        return self._index_by_key.get(normalize_name(name)) if index is None else index

    def require_index(self, name: Any, key: str) -> int:
        """Return the index of a column that the config key `key` names, or raise InputError."""
        if (index := self.get_index(name)) is not None:
            if self._index_by_name.get(str(name), index) != index:
                raise InputError(
                    f"{key}: {name} could be a column name, or the number of column {self.names[index]!r}. "
                    "Give the name, in quotes"
                )
            return index
        if isinstance(name, str) and self.has_header:
            hint = suggest_name(name, self.names, list_known=False)
            hint = hint or f"It has {self.format_columns(self.indices)}"
        else:
            hint = f"Its columns are numbered from 1 to {len(self.names)}, and -1 is the last"
            hint += "" if self.has_header else ". If its first row is a header, set data.header = true"
        raise InputError(f"{key}: {self.origin} has no column {name!r}. {hint}")

    def get_reference(self, index: int) -> str | int:
        """Return the name or number by which a sweep file refers to a column."""
        return self.names[index] if self.header[index] else index + 1

    def format_columns(self, indices: Iterable[int]) -> str:
        items = [repr(self.get_reference(index)) for index in indices]
        return ", ".join(items if len(items) <= 12 else [*items[:6], f"… {len(items) - 9} more", *items[-3:]])

    def format_cell(self, row: int, index: int) -> str:
        number = row + 1 if self.row_indices is None else self.row_indices[row] + 1
        return f"{self.origin}: row {number}, column {self.get_reference(index)!r}"

    def is_text(self, index: int) -> bool:
        return isinstance(self.columns[index], TextColumn)

    def is_empty(self, index: int) -> bool:
        return not self.is_text(index) and all(np.isnan(self.get_values(index, n)).all() for n in (1, None))

    def is_non_numeric(self, index: int) -> bool:
        """Return whether a column is real text, as opposed to numbers with a few invalid cells."""
        is_declared = self.header[index] in self.categorical_columns
        return self.is_text(index) and (is_declared or not self.columns[index].is_mostly_numeric)

    def is_numeric_text(self, index: int) -> bool:
        """Return whether a column of a typed format, such as Parquet, has strings that are all numbers."""
        return self.is_text(index) and not self.read_spelling and self.columns[index].numbers is not None

    def is_row_names(self, index: int) -> bool:
        """Return whether a column is text that never repeats, or the index that pandas or R writes."""
        if self.header[index] in self.index_columns:
            return True
        if self.header[index] in self.categorical_columns:
            return False
        is_index = index == 0 and self.has_header and self.header[index] in ("", "Unnamed: 0")
        if not (self.is_non_numeric(index) or (is_index and is_integral(self.get_values(index)))):
            return False
        return self.count_distinct(index) == self.row_count

    def count_distinct(self, index: int) -> int:
        return len(self.columns[index].strings if self.is_text(index) else np.unique(self.get_values(index)))

    def get_values(self, index: int, row_count: int | None = None) -> np.ndarray:
        """Return a column or its first `row_count` cells: strings, or numbers with NaN for empty cells."""
        column = self.columns[index]
        if isinstance(column, TextColumn):
            return column.strings[column.codes[:row_count]]
        column = column[:row_count]
        if isinstance(column, np.ndarray):
            return column
        if column.null_count:
            return _stack_columns([column])[:, 0]
        return np.concatenate([np.from_dlpack(chunk) for chunk in column.chunks])  # to_numpy imports pandas

    def get_text(self, index: int) -> TextColumn:
        """Return any column as text, spelled as in the file."""
        if self.is_text(index):
            return self.columns[index]
        if self.read_spelling:
            text = self.read_spelling(index)
            return text if self.row_indices is None else text[self.row_indices]
        values, codes = np.unique(self.get_values(index), return_inverse=True)
        return TextColumn.encode(
            ["" if v != v else str(v).removesuffix(".0") for v in values.tolist()], codes
        )

    def get_labels(self, index: int) -> np.ndarray:
        """Return a column as labels, groups or ids. Codes such as 007 and 1.10 keep their spelling."""
        origin = f"column {self.get_reference(index)!r} of {self.origin}"
        values = self.get_values(index)
        labels = convert_to_labels(values, origin)
        if values.dtype.kind in "Ub" or not self.read_spelling:
            return labels
        text = self.get_text(index)
        strings = text.strings.tolist()
        if all(matches := list(map(_PLAIN_INTEGER.fullmatch, strings))):
            return convert_integers([int(match[1]) for match in matches if match])[text.codes]
        if {string.lower() for string in strings} <= {"true", "false"}:
            return values.astype(bool)
        has_leading_zeros = any(re.match(r"0[\dxX]", string) for string in strings)
        return labels if labels.dtype.kind == "i" and not has_leading_zeros else text.decode()

    def check_numeric(self, index: int, hint: str = "") -> None:
        """Raise InputError with the first invalid cell if a column is text."""
        if not self.is_text(index):
            return
        cells = self.get_values(index).tolist()
        is_valid = (cell.lower() in MISSING_MARKERS or re.fullmatch(NUMBER, cell) for cell in cells)
        row = next((row for row, valid in enumerate(is_valid) if not valid), 0)
        if self.is_numeric_text(index):
            raise InputError(f"{self.format_cell(row, index)} is the string {cells[row]!r:.40}, not a number")
        if cells[row] == self.header[index]:
            hint = ". If the header is repeated there, remove that row"
        elif re.fullmatch(r"[-+]?[.,]*\d[\d.,]*", cells[row]):
            hint = f'. Set data.decimal to "," or "." to choose the decimal mark{hint}'
        raise InputError(f"{self.format_cell(row, index)} is {cells[row]!r:.40}, which is not a number{hint}")

    def build_matrix(self, indices: Sequence[int], hint: str = "") -> np.ndarray:
        """Return numeric columns as a C-ordered matrix. `hint` ends the error for a text column."""
        columns = []
        for index in indices:
            if self.is_numeric_text(index):
                columns.append(self.columns[index].numbers)
            else:
                self.check_numeric(index, hint)
                columns.append(self.columns[index])
        if not indices:
            raise InputError(f"{self.origin} has no feature columns")
        check_allocation(self.origin, self.row_count * len(indices))
        return _stack_columns(columns)

    def select_rows(self, mask: np.ndarray, note: str) -> Table:
        """Return the rows where `mask` is true, with `note` appended to the notes."""
        columns = [
            column[mask] if isinstance(column, TextColumn | np.ndarray) else column.filter(mask)
            for column in self.columns
        ]
        rows = np.flatnonzero(mask) if self.row_indices is None else self.row_indices[mask]
        return replace(self, columns=columns, row_indices=rows, notes=[*self.notes, *filter(None, [note])])


def normalize_name(name: str) -> str:
    """Return a key under which names that differ in case, spacing or Unicode composition are equal."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def normalize_category(string: str) -> str:
    """Return a key under which spellings such as "Cat", "cat" and "cat." are equal."""
    return normalize_name(unicodedata.normalize("NFKC", string)).removesuffix(".") or string


def _stack_columns(columns: list[Any]) -> np.ndarray:
    """Copy numeric columns to a C-ordered matrix, in blocks of rows that fit the CPU cache."""
    import pyarrow as pa

    row_count = len(columns[0])
    arrays = [
        pa.Array.from_buffers(pa.float64(), row_count, [None, pa.py_buffer(column.astype(float))])
        if isinstance(column, np.ndarray)
        else column
        for column in columns
    ]
    is_float32 = all(array.type == pa.float32() for array in arrays)
    X = np.empty((row_count, len(arrays)), np.float32 if is_float32 else np.float64)
    table = pa.Table.from_arrays(arrays, names=[""] * len(arrays))
    block_size = max(1024, (1 << 18) // len(arrays))

    def copy_block(start: int) -> None:
        for batch in table.slice(start, block_size).to_batches():
            X[start : start + len(batch)] = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
            start += len(batch)

    starts = range(0, row_count, block_size)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list((pool.map if len(starts) > 1 else map)(copy_block, starts))
    return X
