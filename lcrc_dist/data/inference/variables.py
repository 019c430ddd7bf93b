"""Which variables of an array file are the samples and the labels, and along which axis the samples lie."""

import math
import re
from typing import Any

import numpy as np

from lcrc_dist.data.dataset import Layout
from lcrc_dist.data.errors import MissingLabelsError
from lcrc_dist.data.formats.images import detect_color
from lcrc_dist.data.labels import find_one_hot_axis, format_shape, is_integral
from lcrc_dist.data.samples import Samples
from lcrc_dist.data.variables import Variables, describe_variables, get_variable, is_sparse
from lcrc_dist.errors import InputError

type NamePair = tuple[str, str]  # the variables with the samples and with the labels

TRAINING_NAME = re.compile(r"train|(?<![a-z])[xy]?trn?(?![a-z])", re.IGNORECASE)
TEST_NAME = re.compile(r"(?<!la)test|(?<![a-z])[xy]?t(e|s|t|st)(?![a-z])", re.IGNORECASE)


def find_train_test_pairs(variables: Variables, origin: str) -> tuple[NamePair, NamePair] | None:
    """Return the training pair and the test pair, if the variables' names identify one of each."""
    pairs = _find_pairs(variables, None, None, origin)
    train = [pair for pair in pairs if TRAINING_NAME.search(pair[0]) and not TEST_NAME.search(pair[1])]
    test = _find_pairs(variables.select(TEST_NAME.search), None, None, origin)
    return (train[0], test[0]) if len(train) == len(test) == 1 and train[0] != test[0] else None


def choose_pair(variables: Variables, x: str | None, y: str | None, origin: str, prefix: str) -> NamePair:
    """Return the only pair whose shapes agree. `x` or `y` may be fixed."""
    pairs = _find_pairs(variables, x, y, origin)
    if len(pairs) > 1 and x and (role := next((r for r in (TRAINING_NAME, TEST_NAME) if r.search(x)), None)):
        pairs = [pair for pair in pairs if role.search(pair[1])] or pairs
    if len(pairs) == 1:
        return pairs[0]
    if not pairs:
        raise MissingLabelsError(
            f"{origin} has no matrix with a label vector of matching length. "
            f"It has {describe_variables(variables)}. "
            f"Set {prefix}x and {prefix}y, or {prefix}y_path if the labels are in another file"
        )
    settings = [
        f"{prefix}{key} to {' or '.join(map(repr, candidates))}"
        for key, names in zip("xy", zip(*pairs, strict=True), strict=True)
        if len(candidates := list(dict.fromkeys(names))) > 1
    ]
    raise InputError(
        f"{origin} is ambiguous. It has {describe_variables(variables)}. Set {', and '.join(settings)}"
    )


def choose_matrix(
    variables: Variables, sample_count: int | None, layout: Layout | None, origin: str, key: str
) -> str:
    """Return the only variable that can contain `sample_count` samples, or else samples in `layout`."""

    def is_compatible(array: Any) -> bool:
        if sample_count:
            return sample_count in _get_outer_lengths(array)
        return bool(layout and _find_sample_axes(array, layout))

    names = _find_matrices(variables) or [
        name for name, array in variables.items() if array.dtype.kind != "U"
    ]
    names = [name for name in names if is_compatible(variables[name])] or names
    return _require_single(names, variables, origin, f"Set {key} to the variable with the samples")


def choose_only_array(variables: Variables, origin: str, key: str) -> str:
    """Return the only numeric matrix or stack, or else the only numeric vector."""
    numeric = [name for name, array in variables.items() if array.dtype.kind != "U" and _count_axes(array)]
    names = [name for name in numeric if _count_axes(variables[name]) > 1] or numeric
    if len(names) != 1:
        cause = f"several numeric arrays: set {key} to one" if names else "no numeric array"
        raise InputError(f"{origin} has {cause}. It has {describe_variables(variables)}")
    return names[0]


def choose_labels(variables: Variables, origin: str, key: str) -> str:
    names = [name for name, array in variables.items() if len(variables) == 1 or _can_be_labels(array)]
    return _require_single(names, variables, origin, f"Set {key} to the variable with the labels")


def _require_single(names: list[str], variables: Variables, origin: str, hint: str) -> str:
    if len(names) != 1:
        raise InputError(f"{origin} has {describe_variables(variables)}. {hint}")
    return names[0]


def orient_samples(
    values: Any, origin: str, sample_count: int | None, orientation: str | None, layout: Layout | None
) -> Samples:
    """Move the sample axis to the front: it has length `sample_count` and is compatible with `layout`."""
    array = _convert_to_numeric(values, origin)
    shape = format_shape(array.shape)
    if array.ndim > 2:
        array = array.squeeze(tuple(axis for axis in range(1, array.ndim) if array.shape[axis] == 1))
    if array.dtype.kind == "c" or not 1 <= array.ndim <= 4:
        raise InputError(f"{origin} ({shape}) is neither a real matrix nor a stack of images")
    if array.ndim == 1:
        array = array[:, None]
    if layout and array.shape == layout.image_shape and sample_count in (None, 1):
        array = array[None]

    axes = [axis for axis in (0, -1) if sample_count in (None, array.shape[axis])]
    if not axes:
        raise InputError(f"{origin} is {shape}, which does not match the {sample_count} labels")
    if layout:
        compatible = [axis for axis in _find_sample_axes(array, layout) if axis in axes]
        if not compatible and sample_count is None:
            raise InputError(f"{origin} is {shape}, but a training sample has {layout.n_features} features")
        axes = compatible or axes
    if orientation and (given_axis := 0 if orientation == "rows" else -1) in axes:
        axes = [given_axis]
    elif orientation and not layout:
        raise InputError(f"{origin} is {shape}, so its {orientation} do not match the {sample_count} labels")
    if len(axes) > 1 and math.prod(array.shape) > 1:
        hint = (
            'Set data.samples to "rows" or "columns"'
            if sample_count
            else "Save it as CSV, one sample per row"
        )
        raise InputError(
            f"{origin} is {shape}, so samples could lie along its first axis or its last. {hint}"
        )

    if axes[0] == -1:
        array = array.T if array.ndim == 2 else np.moveaxis(array, -1, 0)
    if array.ndim == 4:
        if (channel_axis := next((axis for axis in (3, 1) if array.shape[axis] in (3, 4)), None)) is None:
            raise InputError(f"{origin} is {shape}, which is not a stack of grayscale or color images")
        array = np.moveaxis(array, channel_axis, -1)[..., :3]
    if array.ndim == 2:
        arrangement = "one per column" if axes[0] else "one per row"
    else:
        arrangement = f"images of {format_shape(array.shape[1:])}"
    note = f"{origin} ({shape}) has {array.shape[0]} samples: {arrangement}."
    has_color = array.ndim == 4 and array.size > 0 and detect_color(array)
    return Samples(array, origin, transposed=axes[0] == -1, notes=[note], has_color=has_color)


def _convert_to_numeric(values: Any, origin: str) -> Any:
    if is_sparse(values):
        return values
    try:
        array = np.asarray(values)
        return array if array.dtype.kind in "biufc" else array.astype(float)
    except TypeError, ValueError:
        raise InputError(f"{origin} is not an array of numbers. Pass mixed types as a DataFrame") from None


def _find_pairs(variables: Variables, x: str | None, y: str | None, origin: str) -> list[NamePair]:
    arrays = {name: get_variable(variables, name, origin) for name in (x, y) if name} | variables
    if x and y:
        return [(x, y)]
    counts = {name: _count_labels(arrays[name]) for name in ([y] if y else arrays)}
    pairs = [
        (matrix, name)
        for matrix in ([x] if x else _find_matrices(variables))
        for name, count in counts.items()
        if name != matrix and count in _get_outer_lengths(arrays[matrix])
    ]
    # A continuous target, serial numbers or file names are the labels only if nothing else can be.
    pairs = [pair for pair in pairs if _can_be_labels(arrays[pair[1]])] or pairs
    return [pair for pair in pairs if len(np.unique(arrays[pair[1]])) != counts[pair[1]]] or pairs


def _can_be_labels(array: Any) -> bool:
    if _count_axes(array) != 1:
        return find_one_hot_axis(array) is not None
    return array.dtype.kind == "U" or is_integral(array[~np.isnan(array)])


def _count_labels(array: Any) -> int | None:
    if (axis := find_one_hot_axis(array)) is not None:
        return array.shape[1 - axis]
    return array.size if _count_axes(array) == 1 else None


def _count_axes(array: Any) -> int:
    """Return the number of axes that are longer than 1."""
    return sum(length > 1 for length in array.shape)


def _find_sample_axes(array: Any, layout: Layout) -> list[int]:
    values_per_feature = (1, 3) if array.ndim == 4 else (1,)
    return [
        axis
        for axis in ((0, -1) if array.ndim else ())
        if math.prod(array.shape) / max(array.shape[axis], 1) / layout.n_features in values_per_feature
    ]


def _find_matrices(variables: Variables) -> list[str]:
    names = [name for name, array in variables.items() if array.ndim > 1 and array.dtype.kind != "U"]
    names = [name for name in names if _count_axes(variables[name]) > 1] or names
    return [name for name in names if find_one_hot_axis(variables[name]) is None] or names


def _get_outer_lengths(array: Any) -> tuple[int, ...]:
    return array.shape[:1] + array.shape[-1:]
