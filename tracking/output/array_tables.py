"""The arrays of a refit as CSV files, with the names and ids of their rows and columns."""

from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import Any

import numpy as np

from lcrc_dist.tasks.presentation import create_presenter
from tracking.analysis.arrays import get_test_arrays, get_weight_arrays
from tracking.output.tables import format_columns_as_csv, format_csv
from tracking.storage.files import to_directory_name
from tracking.storage.schema import RefitEvent


def format_array_files(
    task_name: str, refit: RefitEvent, arrays: Mapping[str, np.ndarray]
) -> Iterator[tuple[str, str]]:
    """Yield the name and the content of each file. Every array is in one of them."""
    remaining = dict(arrays)
    if "index" in (weight_arrays := get_weight_arrays(arrays)):
        columns = {name: remaining.pop(name).tolist() for name in weight_arrays}
        yield "weights.csv", format_columns_as_csv(columns)
    for test_set in refit.tests:
        test_arrays = get_test_arrays(arrays, test_set)
        if "index" in test_arrays and len({array.shape for array in test_arrays.values()}) == 1:
            columns = {name: remaining.pop(f"test.{test_set}.{name}").tolist() for name in test_arrays}
            yield _get_file_name(f"predictions-{test_set}"), format_columns_as_csv(columns)
    if curves := [name for name in arrays if name.startswith("history.") and arrays[name].ndim == 1]:
        rows = enumerate(zip_longest(*(remaining.pop(name).tolist() for name in curves)), 1)
        header = ["step", *(name.removeprefix("history.") for name in curves)]
        yield "history.csv", format_csv(header, ([step, *row] for step, row in rows))
    presenter = create_presenter(task_name, arrays)
    for name, table in presenter.pop_tables(remaining).items():
        yield _get_file_name(name), format_columns_as_csv({key: table[key].tolist() for key in table})
    axis_labels = presenter.get_axis_labels()
    label_names = {label for name in remaining for label in axis_labels.get(name, ())}
    for name, array in remaining.items():
        if name not in label_names:
            labels = (arrays.get(label) if label else None for label in axis_labels.get(name, (None, None)))
            yield _get_file_name(name), _format_array(name, array, *labels)


def _get_file_name(name: str) -> str:
    return f"{to_directory_name(name)}.csv"


def _format_array(
    name: str, array: np.ndarray, row_labels: np.ndarray | None, column_labels: np.ndarray | None
) -> str:
    """Format one row per index of the first axis. Further axes are flattened, with headers such as "2.5"."""
    array = np.atleast_1d(array)
    header: list[Any] = [".".join(map(str, index)) for index in np.ndindex(array.shape[1:])]
    if array.ndim == 1:
        header = [name]
    elif column_labels is not None and column_labels.shape == array.shape[1:]:
        header = column_labels.tolist()
    if row_labels is not None and len(row_labels) == len(array):
        id_title, ids = "id", row_labels.tolist()
    else:
        id_title, ids = "index", list(range(len(array)))
    rows = array.reshape(len(array), len(header))
    return format_csv(
        [id_title, *header], ([each, *row.tolist()] for each, row in zip(ids, rows, strict=True))
    )
