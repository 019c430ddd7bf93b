"""Samples as one source provides them, and their conversion to a feature matrix."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lcrc_dist.data.dataset import Layout, Order, get_column_types, get_container
from lcrc_dist.data.formats.images import resize_image
from lcrc_dist.data.limits import check_allocation
from lcrc_dist.data.table import Table
from lcrc_dist.data.variables import convert_to_dense
from lcrc_dist.errors import InputError
from lcrc_dist.utils.image_decoding import LUMA_WEIGHTS, ImageFile

_MIN_PARALLEL_SIZE = 1 << 22


@dataclass
class Samples:
    values: Any  # a feature matrix, or an array of shape (n_samples, height, width[, 3])
    origin: str  # the name of the source in messages
    y: np.ndarray | None = None
    groups: np.ndarray | None = None
    sample_weight: np.ndarray | None = None
    sources: list[str] | None = None  # the names of the samples
    feature_names: tuple[str, ...] | None = None
    order: Order = "C"
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    table: Table | None = None  # the source, if it is a table
    feature_indices: list[int] = field(default_factory=list)  # in `table`, if it has one sample per row
    index_base: int | None = None  # of a libsvm file
    image_files: list[ImageFile] | None = None  # if `values` is a matrix, it holds their hashes
    file_names: list[str] | None = None  # `sources` without page numbers, for an image directory
    has_color: bool = False
    is_finite: bool = False  # whether the reader has already checked `values` for NaN and infinity
    # A test set inherits these: the label and weight columns, and whether samples lie along the last axis.
    label_column: str | int | None = None
    weight_column: str | int | None = None
    transposed: bool = False

    def __len__(self) -> int:
        return self.values.shape[0]

    def check_lengths(self) -> None:
        for name, values in (("labels", self.y), ("groups", self.groups), ("weights", self.sample_weight)):
            if values is not None and len(values) != len(self):
                raise InputError(f"{self.origin} has {len(self)} samples, but {len(values)} {name}")

    def get_source_names(self) -> np.ndarray:
        if self.sources is not None:
            return np.array(self.sources)
        indices = self.table.row_indices if self.table and self.feature_indices else None
        numbers = np.arange(1, len(self) + 1) if indices is None else indices + 1
        prefix = "column " if self.transposed and self.values.ndim == 2 else "row "
        return _format_numbers(prefix, numbers)


def infer_layout(
    samples: Samples, image_shape: tuple[int, ...] | None, image_order: Order | None, color: bool | None
) -> Layout:
    """Return the layout of the training samples, which test sets must match."""
    order, values, table = image_order or samples.order, samples.values, samples.table
    if values.ndim >= 3:
        shape = (*(image_shape or values.shape[1:3]), *(values.shape[3:] if color else ()))
        if samples.has_color and color is None:
            samples.notes.append(
                "Converted the images to grayscale. To keep their color, set data.color = true."
            )
        return Layout(math.prod(shape), shape, order)
    if samples.image_files:
        return Layout(values.shape[1], takes_image_files=True)
    if image_shape and color and 3 * math.prod(image_shape) == values.shape[1]:
        image_shape = (*image_shape, 3)
    if image_shape and math.prod(image_shape) != values.shape[1]:
        raise InputError(
            f"data.image_shape: {image_shape[0]}×{image_shape[1]} is {math.prod(image_shape)} pixels, "
            f"but the samples of {samples.origin} have {values.shape[1]} features"
        )
    is_headerless = table and samples.feature_indices and not table.has_header
    return Layout(
        values.shape[1],
        image_shape,
        order,
        samples.feature_names,
        column_types=tuple(get_column_types(values)) if get_container(values) == "frame" else None,
        column_numbers=tuple(index + 1 for index in samples.feature_indices) if is_headerless else None,
        list_columns=table.list_columns if table else {},
        index_base=samples.index_base,
    )


def build_feature_matrix(samples: Samples, layout: Layout) -> Any:
    """Return one row per sample in `layout`. A table with missing values becomes a DataFrame."""
    values = samples.values
    if 0 in values.shape:
        raise InputError(f"{samples.origin} has no samples or no features")
    if layout.takes_image_files and not samples.image_files:
        raise InputError(f"{samples.origin} must be image files, as the training data is")
    if values.ndim == 4 and len(layout.image_shape or ()) != 3:
        check_allocation(samples.origin, values.size, 11)  # a float64 copy, and the gray levels
        values = values @ LUMA_WEIGHTS
    is_frame = get_container(values) == "frame"
    dtype = np.float32 if not is_frame and values.dtype in (np.float16, np.float32) else np.float64
    if values.ndim >= 3:
        values = _flatten_images(values, samples, layout, dtype)
    if values.shape[1] != layout.n_features:
        raise InputError(
            f"{samples.origin} has {values.shape[1]} features per sample; "
            f"the training data has {layout.n_features}"
        )
    if layout.image_shape:
        values = convert_to_dense(values, samples.origin)
    match get_container(values):
        case "frame":
            return values
        case "sparse":
            return _convert_to_csr(samples, dtype)
    if values.dtype != dtype or not values.flags.c_contiguous:
        check_allocation(samples.origin, values.size, np.dtype(dtype).itemsize)
    # Transposing is cheaper before the values are widened.
    X: np.ndarray = np.ascontiguousarray(values).astype(dtype, copy=False)
    if values.dtype.kind != "f" or (samples.is_finite and not layout.image_shape) or _is_finite(X):
        return X
    allows_missing = samples.table is not None and not layout.image_shape
    if len(invalid := np.argwhere(np.isinf(X) if allows_missing else ~np.isfinite(X))):
        raise _describe_invalid_value(samples, X, invalid)
    return convert_to_frame(X, samples.feature_names)


def convert_to_frame(X: Any, feature_names: tuple[str, ...] | None) -> Any:
    import pandas as pd

    if get_container(X) == "frame":
        return X
    return pd.DataFrame(convert_to_dense(X, "the data"), columns=feature_names, copy=False)


def _flatten_images(images: np.ndarray, samples: Samples, layout: Layout, dtype: type) -> np.ndarray:
    if (shape := layout.image_shape) and images.ndim == len(shape):  # grayscale images in a color layout
        images = np.broadcast_to(images[..., None], (*images.shape, 3))
    if shape and images.shape[1:] != shape:
        origin = f"{samples.origin}, resized to data.image_shape = {list(shape[:2])},"
        check_allocation(origin, len(images) * math.prod(shape), 16 if layout.image_order == "F" else 8)
        samples.notes.append(f"Resized the images of {samples.origin} to {shape[0]}×{shape[1]}.")
        originals, images = images, np.empty((len(images), *shape), dtype)
        for index, image in enumerate(originals):
            images[index] = resize_image(image, shape[:2])
    return (images.swapaxes(1, -1) if layout.image_order == "F" else images).reshape(len(images), -1)


def _convert_to_csr(samples: Samples, dtype: type) -> Any:
    from scipy.sparse import csr_array

    X = csr_array(samples.values, dtype=dtype)
    if not X.has_canonical_format:
        X = X.copy()  # the caller may own the arrays
        X.sum_duplicates()
    if not _is_finite(X.data):
        raise _describe_invalid_value(samples, X, np.column_stack(X.tocoo().coords)[~np.isfinite(X.data)])
    if max(X.nnz, *X.shape) < 2**31:  # several of scikit-learn's estimators reject 64-bit indices
        X.indices, X.indptr = X.indices.astype(np.int32, copy=False), X.indptr.astype(np.int32, copy=False)
    return X


def _format_numbers(prefix: str, numbers: np.ndarray) -> np.ndarray:
    """Return f"{prefix}{number}" for ascending positive `numbers`, several times faster than astype(str)."""
    max_digit_count = len(str(numbers[-1]))
    names = np.full(len(numbers), prefix, dtype=f"U{len(prefix) + max_digit_count}")
    code_points = names.view(np.uint32).reshape(len(names), -1)[:, len(prefix) :]
    for digit_count in range(1, max_digit_count + 1):
        rows = slice(*np.searchsorted(numbers, [10 ** (digit_count - 1), 10**digit_count]))
        quotients = numbers[rows].astype(np.uint32)
        for position in reversed(range(digit_count)):
            quotients, digits = np.divmod(quotients, 10)
            code_points[rows, position] = digits + ord("0")
    return names


def _is_finite(values: np.ndarray) -> bool:
    if values.size < _MIN_PARALLEL_SIZE:
        return _is_block_finite(values)
    with ThreadPoolExecutor(4) as pool:
        return all(pool.map(_is_block_finite, np.array_split(values, 4)))


def _is_block_finite(values: np.ndarray) -> bool:
    with np.errstate(all="ignore"):  # the dot product is faster, but it can overflow
        return bool(np.isfinite(np.vdot(values, values)) or np.isfinite(values).all())


def _describe_invalid_value(samples: Samples, X: Any, coordinates: np.ndarray) -> InputError:
    row, column = map(int, coordinates[0])
    if samples.table and samples.feature_indices:
        feature = f"column {samples.table.get_reference(samples.feature_indices[column])!r}"
    else:
        feature = f"{'row' if samples.transposed else 'column'} {column + 1}"
    value = "NaN or an empty cell" if np.isnan(X[row, column]) else "an infinite value"
    total = f" ({len(coordinates)} such values in all)" if len(coordinates) > 1 else ""
    return InputError(f"{samples.origin} has {value} at {samples.get_source_names()[row]}, {feature}{total}")
