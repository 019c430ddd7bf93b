"""A loaded data set and its layout. Workers unpickle these, so this module imports NumPy only."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

if TYPE_CHECKING:
    import pandas as pd
    from scipy.sparse import csr_array

type Order = Literal["C", "F"]
type TargetType = Literal["classes", "continuous"]
type LabelSource = Literal["array", "table", "text"]
type Container = Literal["dense", "sparse", "frame"]
type ColumnType = Literal["number", "category", "date"]
type FeatureMatrix = np.ndarray | csr_array | pd.DataFrame


@dataclass(frozen=True)
class Layout:
    """How a raw sample is read. The field names are the keys of `layout_` in a model file."""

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
    source_dtypes: tuple[str, ...] | None = None  # of a caller's own DataFrame; empty for its array

    def get_column_types(self) -> tuple[ColumnType, ...]:
        """Return the type of each feature. All features of a matrix are numbers."""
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
            if all(name.startswith("column ") and name[7:].isdigit() for name in names):
                values["column_numbers"] = tuple(int(name.split()[1]) for name in names)
            elif names[0] == "0":
                values["index_base"] = 0
        return cls(**values)


@dataclass(frozen=True, eq=False)
class Dataset:
    """All samples of a sweep: those of the training file, then those of each test file.

    Attributes
    ----------
    X : ndarray, scipy.sparse.csr_array or pandas.DataFrame of shape (n_samples, n_features)
        The features. An array is finite and C-contiguous; it is float32 if the input is, and otherwise
        float64. Sparse input stays sparse. `X` is a DataFrame only if a table has categorical, date or
        missing values; each column is then a float, ``category`` (of strings) or ``datetime64[us]``.
    y : ndarray of shape (n_samples,)
        Class labels (integers, booleans or strings), or float64 values of a continuous target.
    groups : ndarray of shape (n_samples,) or None
        The group of each sample.
    sources : ndarray of shape (n_samples,)
        The name of each sample, such as a file name or ``"row 12"``.
    image_shape : (int, int), (int, int, 3) or None
        The height and width of a sample, and its channels if it is in color, if the samples are images.
    image_order : {"C", "F"}
        ``X[i].reshape(image_shape, order=image_order)`` is image `i`.
    feature_names : tuple of str or None
        The column names, if the source is a table.
    notes : tuple of str
        How the input was interpreted.
    warnings : tuple of str
        Caveats that are shown with every score.
    target_type : {"classes", "continuous"}
        The meaning of `y`.
    given_tests : dict of str to ndarray
        The row indices of each test set that has its own variables or files.
    given_splits : tuple of (ndarray, ndarray)
        The training and test row indices of each index file.
    source_layout : Layout or None
        How the training source was parsed. `build_layout` completes it for a saved model.
    label_source : {"array", "table", "text"}
        Whether `y` was read from an array, from a typed table, or from a text table or spreadsheet.
    image_files : ndarray of shape (n_samples,) or None
        The file and page of each sample, if all samples come from image files.
    has_color : bool
        Whether the training images have color, also if `X` holds them in grayscale.
    sample_weight : ndarray of shape (n_samples,) or None
        The float64 weight of each sample. It is 1 in a test source that has no weights.
    """

    X: Any  # a FeatureMatrix
    y: np.ndarray
    groups: np.ndarray | None
    sources: np.ndarray
    image_shape: tuple[int, ...] | None = None
    image_order: Order = "C"
    feature_names: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    target_type: TargetType = "classes"
    given_tests: dict[str, np.ndarray] = field(default_factory=dict)
    given_splits: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    source_layout: Layout | None = None
    label_source: LabelSource = "array"
    image_files: np.ndarray | None = None
    has_color: bool = False
    sample_weight: np.ndarray | None = None

    @property
    def has_features(self) -> bool:
        """False if image files were not decoded, so that `X` only identifies them."""
        return not (self.source_layout and self.source_layout.takes_image_files)

    @property
    def n_training(self) -> int:
        """The number of rows that come from the training file."""
        return len(self.y) - sum(map(len, self.given_tests.values()))


def get_container(X: FeatureMatrix) -> Container:
    """Return the container type of `X` without importing SciPy or pandas."""
    return "dense" if isinstance(X, np.ndarray) else "frame" if hasattr(X, "iloc") else "sparse"


def get_column_types(frame: pd.DataFrame) -> list[ColumnType]:
    """Return the type of each column of a `Dataset.X` that is a DataFrame."""
    types: dict[str, ColumnType] = {"f": "number", "M": "date"}
    return [types.get(dtype.kind, "category") for dtype in frame.dtypes]


def take_rows(X: Any, rows: np.ndarray | slice) -> Any:
    """Select rows of a feature matrix by position, keeping its container type."""
    return X.iloc[rows] if hasattr(X, "iloc") else X[rows]


def count_bytes(X: Any) -> int:
    """Return the memory that a feature matrix occupies."""
    match get_container(X):
        case "dense":
            return X.nbytes
        case "sparse":
            return X.data.nbytes + X.indices.nbytes + X.indptr.nbytes
        case "frame":
            return int(X.memory_usage(deep=True).sum())
