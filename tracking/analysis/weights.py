"""The weights γ of a refitted model, one row per training sample."""

from typing import Any

import numpy as np

from lcrc_dist.errors import InputError
from tracking.analysis.arrays import get_weight_arrays
from tracking.storage.reader import SweepStorage
from tracking.storage.schema import RefitEvent


def read_weight_columns(
    storage: SweepStorage, refit: RefitEvent, sort_order: str | None = None
) -> dict[str, list[Any]]:
    """Return the columns "index", "label", "source" and "weight". Raises InputError without weights.

    `sort_order` is "ascending" or "descending" by weight. Ties keep the order of the training samples.
    """
    arrays = get_weight_arrays(storage.read_arrays(refit))
    if not arrays:
        cause = f", because its refit failed: {refit.error}" if refit.error else ""
        raise InputError(f"study {refit.study!r} has no sample weights{cause}")
    sort_keys = -arrays["weight"] if sort_order == "descending" else arrays["weight"]
    indices = np.argsort(sort_keys, kind="stable") if sort_order else slice(None)
    return {name: array[indices].tolist() for name, array in arrays.items()}
