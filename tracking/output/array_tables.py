"""The arrays of a refit as CSV files, with the names and ids of their rows and columns."""

from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import Any

import numpy as np

from tracking.analysis.arrays import compute_partial_correlations, get_test_arrays
from tracking.output.tables import format_columns_as_csv, format_csv
from tracking.storage.files import to_directory_name
from tracking.storage.schema import RefitEvent

_WEIGHT_COLUMNS = ("index", "label", "source", "weight")
_AXIS_LABELS = ("names", "row_ids", "column_ids", "equations")  # they label the other arrays
_ARRAYS_BY_VARIABLE = ("coef", "location", "groups")
_MATRICES = ("low_rank", "sparse", "precision")
_ARRAYS_BY_ROW = ("left_vectors", "row_offsets")
_ARRAYS_BY_COLUMN = ("right_vectors", "column_offsets")
_LABELED_ARRAYS = (*_MATRICES, *_ARRAYS_BY_VARIABLE, *_ARRAYS_BY_ROW, *_ARRAYS_BY_COLUMN)


def format_array_files(refit: RefitEvent, arrays: Mapping[str, np.ndarray]) -> Iterator[tuple[str, str]]:
    """Yield the name and the content of each file. Every array is in one of them."""
    remaining = dict(arrays)
    if all(name in arrays and arrays[name].shape == arrays["index"].shape for name in ("index", "weight")):
        columns = {name: remaining.pop(name).tolist() for name in _WEIGHT_COLUMNS if name in arrays}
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
    is_graph = {"edges", "sparse", "precision", "names"} <= arrays.keys()
    if is_graph:
        sources, targets = arrays["names"][remaining.pop("edges")].T.tolist()
        correlations = compute_partial_correlations(arrays).tolist()
        columns = {"source": sources, "target": targets, "partial_correlation": correlations}
        yield "edges.csv", format_columns_as_csv(columns)
    if {"sparse_indices", "sparse_values", "row_ids", "column_ids"} <= arrays.keys():
        row_indices, column_indices = remaining.pop("sparse_indices").T
        columns = {
            "row_id": arrays["row_ids"][row_indices].tolist(),
            "column_id": arrays["column_ids"][column_indices].tolist(),
            "value": remaining.pop("sparse_values").tolist(),
        }
        yield "sparse_entries.csv", format_columns_as_csv(columns)
    has_labeled_array = any(name in remaining for name in _LABELED_ARRAYS)
    for name, array in remaining.items():
        if not (has_labeled_array and name in _AXIS_LABELS):
            yield _get_file_name(name), _format_array(name, array, *_get_axis_labels(name, arrays, is_graph))


def _get_file_name(name: str) -> str:
    return f"{to_directory_name(name)}.csv"


def _get_axis_labels(
    name: str, arrays: Mapping[str, np.ndarray], is_graph: bool
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return the labels of the rows and of the columns of the array `name`."""
    names = arrays.get("names")
    if name in _ARRAYS_BY_VARIABLE:
        return names, None
    if name in _ARRAYS_BY_ROW:
        return arrays.get("row_ids"), None
    if name in _ARRAYS_BY_COLUMN:
        return arrays.get("column_ids", names), None
    if name == "errors":
        return arrays.get("equations"), None
    if name in _MATRICES:
        return names if is_graph else arrays.get("row_ids"), arrays.get("column_ids", names)
    return None, None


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
