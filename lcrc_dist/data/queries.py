"""New samples for prediction, converted to the layout of a model's training data."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lcrc_dist.data.config import DataTable
from lcrc_dist.data.dataset import Layout, get_container
from lcrc_dist.data.formats.registry import detect_format
from lcrc_dist.data.image_sources import ImageReader
from lcrc_dist.data.layout import get_numeric_values
from lcrc_dist.data.limits import translate_memory_errors
from lcrc_dist.data.reader import is_frame
from lcrc_dist.data.samples import build_feature_matrix, convert_to_frame
from lcrc_dist.data.sources import SampleReader
from lcrc_dist.data.variables import convert_to_dense, is_sparse
from lcrc_dist.errors import InputError


@dataclass(frozen=True, eq=False)
class Queries:
    X: Any  # a FeatureMatrix with the container and columns of the training data
    sources: np.ndarray  # the name of each sample
    notes: tuple[str, ...] = ()  # how the input was interpreted
    warnings: tuple[str, ...] = ()  # such as values far outside the training range


def read_queries(path: Path | str, layout: Mapping[str, Any], x: str | None = None) -> Queries:
    """Read unlabeled samples from `path`. `layout` is a model's `layout_`; `x` names a variable or sheet."""
    if layout.get("takes_image_files"):
        return _list_image_files(Path(path).expanduser())
    if "n_features" not in layout:
        raise InputError(
            "this model takes Python objects, and not the rows of a file. Use load_model in Python"
        )
    with translate_memory_errors(path):
        return _read_source({"path": path, "x": x}, Layout.from_dict(layout), "--")


def convert_queries(X: Any, layout: Mapping[str, Any]) -> Queries:
    """Convert an array, a sparse matrix or a DataFrame to `layout`. Columns are matched by name."""
    parsed = replace(Layout.from_dict(layout), transposed=False)
    if parsed.takes_image_files:
        return Queries(X, np.arange(1, len(X) + 1).astype(str))
    if parsed.container == "frame" and not is_frame(X) and not is_sparse(X):
        import pandas as pd

        X = pd.DataFrame(X).infer_objects()
    return _read_source({"x": X}, parsed, "")


def _list_image_files(path: Path) -> Queries:
    if detect_format(path).content != "images":
        raise InputError(f"{path} is not an image file or a directory of images, which this model requires")
    files, names, notes = ImageReader(DataTable.parse({"path": path})).list_query_files(path)
    return Queries(np.array(files, dtype=object), np.array(names), tuple(notes))


def _read_source(source: dict[str, Any], layout: Layout, prefix: str) -> Queries:
    options = dict(layout.table_options)
    # The queries may be saved in another dialect than the training file.
    default_decimal, header = options.pop("decimal", None), options.pop("header", None) or None
    config = DataTable.parse(source | options | {"header": header, "pages": "all"})
    reader = SampleReader(config, Path(), is_labeled=False)
    reader.layout, reader.options = layout, replace(reader.options, default_decimal=default_decimal)
    reader.features.categories = dict(layout.categories)
    samples = reader.read_samples(config, prefix)
    X = build_feature_matrix(samples, layout)
    warnings = [*_check_range(X, layout, samples.origin), *_check_categories(X, layout)]
    X = _convert_container(X, layout, samples.origin, warnings)
    return Queries(X, samples.get_source_names(), tuple(samples.notes), tuple(warnings))


def _convert_container(X: Any, layout: Layout, origin: str, warnings: list[str]) -> Any:
    if layout.container == "frame":
        if get_container(X) != "frame" and set(layout.column_types or ()) - {"number"}:
            raise InputError(
                f"{origin} is a numeric array, but the model needs a table with categories or dates"
            )
        frame = convert_to_frame(X, layout.feature_names)
        for name, dtype in zip(frame.columns, layout.source_dtypes or (), strict=False):
            frame[name] = _restore_dtype(frame[name], dtype)
        return frame
    if get_container(X) == "frame":
        X = _fill_missing(X.to_numpy(), layout, origin, warnings)
    if layout.container == "dense":
        return convert_to_dense(X, origin).astype(layout.dtype, copy=False)
    from scipy.sparse import csr_array

    return csr_array(X, dtype=layout.dtype)


def _restore_dtype(column: Any, dtype: str) -> Any:
    """Return `column` with the `dtype` that a caller's estimator was fitted to, if no value changes."""
    if dtype in ("bool", "boolean"):
        column = column.astype(object).map(
            lambda text: {"true": True, "false": False}.get(str(text).lower(), text)
        )
    with suppress(TypeError, ValueError):
        converted = column.astype(dtype)
        if dtype.startswith("float") or ((converted == column) | column.isna() & converted.isna()).all():
            return converted
    return column


def _fill_missing(X: np.ndarray, layout: Layout, origin: str, warnings: list[str]) -> np.ndarray:
    """Impute for a model without an imputer, because its training data had no missing values."""
    rows, columns = np.nonzero(is_missing := np.isnan(X))
    name = layout.feature_names[columns[0]] if layout.feature_names else int(columns[0]) + 1
    description = (
        f"{origin} has {len(rows)} missing values, the first in sample {rows[0] + 1}, feature {name!r}"
    )
    if layout.fill_values is None:
        raise InputError(f"{description}, and the model was trained without any")
    warnings.append(f"{description}. The training data had none, so they were replaced with its means.")
    return np.where(is_missing, layout.fill_values, X)


def _check_range(X: Any, layout: Layout, origin: str) -> Iterator[str]:
    if layout.value_range is None or not (values := get_numeric_values(X)).shape[1]:
        return
    low, high = layout.value_range
    query_low, query_high = float(values.min()), float(values.max())
    is_too_large = max(query_high - high, low - query_low) > 3 * (high - low)
    is_too_small = 0 < max(-query_low, query_high) < layout.min_sample_magnitude / 10
    if is_too_large or is_too_small:
        yield (
            f"The values of {origin} range from {query_low:g} to {query_high:g}, but those of the training "
            f"data from {low:g} to {high:g}. Check their scale and units."
        )


def _check_categories(X: Any, layout: Layout) -> Iterator[str]:
    for name, known in layout.categories.items() if get_container(X) == "frame" else ():
        if unseen := sorted(set(X[name].dropna()) - set(known)):
            yield f"Feature {name!r} has {len(unseen)} categories unseen in training, such as {unseen[0]!r}."
