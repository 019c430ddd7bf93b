"""The layout of a raw sample: what a saved model needs in order to read new samples."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from lcrc_dist.data.dataset import (
    ColumnType,
    Container,
    Dataset,
    Order,
    TargetType,
    are_numbered,
    get_column_types,
    get_container,
    take_rows,
)
from lcrc_dist.data.variables import convert_to_dense

_MAX_ZERO_FEATURES = 1000


@dataclass(frozen=True)
class Layout:
    """The field names are the keys of a model's `layout_`, so they are part of the model file format."""

    n_features: int
    image_shape: tuple[int, ...] | None = None  # (height, width), or (height, width, 3) for color
    image_order: Order = "C"
    feature_names: tuple[str, ...] | None = None
    container: Container = "dense"
    dtype: str = "float64"  # of a dense or sparse matrix
    column_types: tuple[ColumnType, ...] | None = None  # of a DataFrame
    column_numbers: tuple[int, ...] | None = None  # 1-based, if the table has no header
    list_columns: dict[str, int] = field(default_factory=dict)  # column name → list length
    index_base: int | None = None  # of a libsvm file
    transposed: bool = False  # whether the source has its samples along the last axis
    table_options: dict[str, Any] = field(default_factory=dict)  # keys of [data] that also apply to queries
    categories: dict[str, list[str]] = field(default_factory=dict)  # by feature name
    zero_features: tuple[int, ...] | None = None  # the first features that are zero in every sample
    min_sample_magnitude: float = 0.0  # the 5% quantile of the samples' largest absolute values
    value_range: tuple[float, float] | None = None  # over all numeric training values
    fill_values: tuple[float, ...] | None = None  # column means of a table without missing values
    target_type: TargetType = "classes"
    takes_image_files: bool = False  # whether the first step decodes the images itself

    def get_column_types(self) -> tuple[ColumnType, ...]:
        default: tuple[ColumnType, ...] = ("number",)
        return self.column_types or default * self.n_features

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Parse a stored layout of format 1 or 2. Unknown keys, such as "classes", are ignored."""
        values: dict[str, Any] = {
            key.name: tuple(value) if isinstance(value := stored[key.name], list) else value
            for key in fields(cls)
            if key.name in stored
        }
        # Format 1 encodes a missing header and zero-based libsvm indices in the feature names.
        if "container" not in stored and (names := values.get("feature_names")):
            if are_numbered(names):
                values["column_numbers"] = tuple(int(name.split()[1]) for name in names)
            elif names[0] == "0":
                values["index_base"] = 0
        return cls(**values)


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
