"""The layout to store with a model: what it needs in order to read and check new samples."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from lcrc_dist.data.dataset import Dataset, Layout, get_column_types, get_container, take_rows
from lcrc_dist.data.variables import convert_to_dense

_MAX_ZERO_FEATURES = 1000


def build_layout(dataset: Dataset, rows: np.ndarray | None = None) -> dict[str, Any]:
    """Return the JSON-like layout to store with a model that is fitted to `rows` (default: all rows)."""
    X = dataset.X if rows is None else take_rows(dataset.X, rows)
    container = get_container(X)
    layout = replace(
        dataset.source_layout or Layout(X.shape[1]),
        image_shape=dataset.image_shape,
        image_order=dataset.image_order,
        feature_names=dataset.feature_names,
        container=container,
        target_type=dataset.target_type,
    )
    if container == "frame":
        categories = {name: sorted(set(X[name].dropna())) for name in X.select_dtypes("category")}
        layout = replace(layout, column_types=tuple(get_column_types(X)), categories=categories)
    else:
        is_table = container == "dense" and dataset.feature_names is not None
        layout = replace(
            layout, dtype=X.dtype.name, fill_values=tuple(X.mean(axis=0).tolist()) if is_table else None
        )
    if (values := get_numeric_values(X)).shape[1]:
        low, high = (convert_to_dense(extremes, "X") for extremes in (values.min(axis=1), values.max(axis=1)))
        is_used = values.any(axis=0) if container != "sparse" else values.count_nonzero(axis=0) > 0
        layout = replace(
            layout,
            value_range=(float(low.min()), float(high.max())),
            min_sample_magnitude=float(np.quantile(np.maximum(-low, high), 0.05)),
            zero_features=tuple(np.flatnonzero(~is_used)[:_MAX_ZERO_FEATURES].tolist()),
        )
    return asdict(layout)


def get_numeric_values(X: Any) -> Any:
    """Return a feature matrix without the categories and dates of a DataFrame, and with 0 for NaN."""
    return X.select_dtypes("number").fillna(0).to_numpy() if get_container(X) == "frame" else X
