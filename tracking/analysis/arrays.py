"""Values derived from the arrays of a refit."""

from collections.abc import Mapping

import numpy as np


def get_test_arrays(arrays: Mapping[str, np.ndarray], test_set: str) -> dict[str, np.ndarray]:
    """Return the per-sample arrays of one test set, such as "index" and "predicted", without their prefix."""
    return {
        name.rpartition(".")[2]: array
        for name, array in arrays.items()
        if name.rpartition(".")[0] == f"test.{test_set}"
    }


def get_training_curves(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the non-empty numeric vectors named history.NAME, by NAME."""
    return {
        name.removeprefix("history."): array
        for name, array in arrays.items()
        if name.startswith("history.") and array.ndim == 1 and array.size and array.dtype.kind in "fiu"
    }


def get_weight_arrays(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the columns of the sample weights, if any. A swept function may reuse their names."""
    weights = arrays.get("weight")
    if weights is None or weights.ndim != 1 or weights.dtype.kind not in "fiu":
        return {}
    names = ("index", "label", "source", "weight")
    return {name: arrays[name] for name in names if name in arrays and arrays[name].shape == weights.shape}
