"""The named arrays of a MATLAB, NumPy, HDF5 or IDX file."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lcrc_dist.data.labels import format_shape
from lcrc_dist.data.limits import MAX_SPARSE_DIMENSION, check_allocation, check_size
from lcrc_dist.errors import InputError, suggest_name

_MAX_LISTED_VARIABLES = 40


class Variables(dict[str, Any]):
    """NumPy or SciPy sparse arrays by name. `unusable` describes the file's other variables."""

    def __init__(self, arrays: Mapping[str, Any] | None = None) -> None:
        super().__init__(arrays or {})
        self.unusable: dict[str, str] = {}
        self.finite_names: set[str] = set()  # the arrays that the reader has found free of NaN and infinity

    def add(self, name: str, value: Any) -> None:
        """Add the numeric and text arrays in `value`. Field `b` of a struct `a` is named "a.b"."""
        if isinstance(value, np.ndarray) and value.dtype.names:
            value = {field: value[field] for field in value.dtype.names}
        if isinstance(value, Mapping):
            for key, item in value.items():
                self.add(f"{name}.{key}", item)
        elif is_sparse(value):
            self[name] = _validate_sparse(value, name)
        elif (array := _convert_to_array(value)) is None:
            self.unusable[name] = "an object or a ragged array"
        else:
            self[name] = array

    def select(self, predicate: Callable[[str], Any]) -> Variables:
        """Return the variables whose names satisfy `predicate`."""
        selected = Variables({name: array for name, array in self.items() if predicate(name)})
        selected.unusable, selected.finite_names = self.unusable, self.finite_names
        return selected


def is_sparse(value: Any) -> bool:
    return hasattr(value, "toarray")


def convert_to_dense(array: Any, origin: str) -> np.ndarray:
    if not is_sparse(array):
        return array
    check_allocation(f"{origin} as a dense matrix", math.prod(array.shape))
    return array.toarray()


def get_variable(variables: Mapping[str, Any], name: str | int, origin: str) -> Any:
    if name in variables:
        return variables[str(name)]
    if reason := getattr(variables, "unusable", {}).get(name):
        raise InputError(f"{name!r} in {origin} is {reason}. Save it as an array of numbers or characters")
    hint = suggest_name(str(name), variables, list_known=False)
    raise InputError(
        f"{origin} has no variable {name!r}. {hint} It has {describe_variables(variables)}".replace("  ", " ")
    )


def describe_variables(variables: Mapping[str, Any]) -> str:
    """List every variable with its shape, or with the reason why it is unusable."""
    items = [f"{name!r} ({format_shape(array.shape)})" for name, array in variables.items()]
    items += [f"{name!r} (unusable: {reason})" for name, reason in getattr(variables, "unusable", {}).items()]
    if len(items) > _MAX_LISTED_VARIABLES:
        items[_MAX_LISTED_VARIABLES:] = [f"and {len(items) - _MAX_LISTED_VARIABLES} more"]
    return ", ".join(items) or "no variables"


def _validate_sparse(matrix: Any, name: str) -> Any:
    check_size(repr(name), max(matrix.shape), MAX_SPARSE_DIMENSION, "rows or columns")
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)  # SciPy's kernels do not check the bounds of indices
    # Label vectors and one-hot matrices are sometimes stored sparse.
    is_one_hot = matrix.nnz in matrix.shape and min(matrix.shape) <= 1000 and (matrix.data == 1).all()
    return convert_to_dense(matrix, repr(name)) if min(matrix.shape) == 1 or is_one_hot else matrix


def _convert_to_array(value: Any) -> np.ndarray | None:
    try:
        array = np.asarray(value.tolist() if getattr(value, "dtype", None) == np.object_ else value)
    except ValueError:
        return None
    if array.dtype.kind == "S":
        return np.strings.decode(array, errors="replace")
    return array if array.dtype.kind in "biufcU" else None
