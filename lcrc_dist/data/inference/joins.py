"""The join of a separate label table to the samples, on file names or ids."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np

from lcrc_dist.data.inference.columns import get_row_names
from lcrc_dist.data.samples import Samples
from lcrc_dist.data.table import ID_NAME, Table
from lcrc_dist.errors import InputError

# From the strictest comparison to the loosest: the path, the file name, and the name without its suffix.
_KEY_FUNCTIONS: tuple[Callable[[str], str], ...] = (
    lambda name: name,
    lambda name: PurePosixPath(name).name,
    lambda name: PurePosixPath(name).stem,
)


@dataclass(frozen=True)
class Join:
    key_index: int  # the column of the label table that names the samples
    rows: np.ndarray  # the row of the label table for each sample


def join_labels(samples: Samples, table: Table) -> Join | None:
    """Match each sample to a row of `table`. Return None if the two have no names to match on."""
    for names, index in _list_key_candidates(samples, table):
        cells = table.get_text(index).decode().tolist()
        if (rows := _match_names(names, cells)) is None:
            continue
        if unmatched := [name for name, row in zip(names, rows, strict=True) if row is None]:
            raise InputError(
                f"{len(unmatched)} of {len(names)} samples of {samples.origin}, such as {unmatched[0]!r}, "
                f"are missing or repeated in column {table.get_reference(index)!r} of {table.origin}"
            )
        return Join(index, np.array(rows))
    if samples.sources and len(table.names) > 1 and (row_names := get_row_names(table)):
        raise InputError(
            f"no name in {table.origin} (such as {row_names[0]!r}) matches a "
            f"sample of {samples.origin} (such as {samples.sources[0]!r}). To match them by position, "
            "remove that column"
        )
    return None


def count_matches(names: list[str], table: Table) -> int:
    """Return how many of `names` occur in the best-matching text column of `table`."""
    columns = filter(table.is_text, table.indices)
    return max((int(np.isin(names, table.columns[index].strings).sum()) for index in columns), default=0)


def _list_key_candidates(samples: Samples, table: Table) -> Iterator[tuple[list[str], int]]:
    """Yield names of the samples, each with a column of `table` that may contain them."""
    if len(table.names) < 2:
        return
    id_indices = [index for index in table.indices if ID_NAME.fullmatch(table.names[index])]
    if (source := samples.table) and samples.feature_indices and table.has_header:
        for index in table.indices:
            is_key = index in id_indices or table.count_distinct(index) == table.row_count
            if is_key and (shared_index := source.get_index(table.header[index])) is not None:
                yield source.get_text(shared_index).decode().tolist(), index
    if samples.sources:
        for index in table.indices:
            is_key = table.is_text(index) or index in id_indices or index == 0
            if is_key and table.count_distinct(index) > table.row_count / 2:
                yield samples.sources, index


def _match_names(names: list[str], cells: list[str]) -> list[int | None] | None:
    """Return the row of each name under the comparison with the most matches, or None if none matches."""
    names, cells = (
        [unicodedata.normalize("NFC", s).replace("\\", "/") for s in side] for side in (names, cells)
    )
    best: list[int | None] = [None]
    best_count = 0
    for get_key in _KEY_FUNCTIONS:
        keys, name_keys = list(map(get_key, cells)), list(map(get_key, names))
        if len(set(name_keys)) < len(set(names)):
            break
        counts = Counter(keys)
        row_by_key = {key: row for row, key in enumerate(keys) if counts[key] == 1}
        rows = list(map(row_by_key.get, name_keys))
        if (count := len(rows) - rows.count(None)) > best_count:
            best, best_count = rows, count
        if count == len(names):
            break
    return best if best_count else None
