"""Whether the feature indices of a libsvm file start at 0 or at 1."""

from typing import Any

import numpy as np

from lcrc_dist.data.dataset import Layout
from lcrc_dist.data.samples import Samples
from lcrc_dist.errors import InputError


def align_libsvm_features(X: Any, origin: str, index_base: int | None, layout: Layout | None) -> Samples:
    """Convert a CSR array with index k of the file in column k to the features of `layout`."""
    uses_zero = bool(X.data[X.indices == 0].any())
    if index_base is None:
        index_base = _infer_index_base(X, origin, layout) if layout else int(not uses_zero)
    if index_base and uses_zero:
        raise InputError(
            f"{origin} has the feature index 0, but the training data was read with indices from 1. "
            "Set data.index_base = 0"
        )
    notes = [f"{origin} is libsvm text with {X.shape[0]} samples; its feature indices start at {index_base}."]
    X = X[:, index_base:] if index_base else X.copy()
    if layout:
        # The format omits zeros, so a file may end before the last feature or go beyond it.
        if X.shape[1] > layout.n_features:
            notes.append(f"Ignored its features beyond the {layout.n_features} of the training data.")
        X.resize((X.shape[0], layout.n_features))
    return Samples(X, origin, notes=notes, index_base=index_base)


def _infer_index_base(X: Any, origin: str, layout: Layout) -> int:
    if layout.index_base is not None:
        return layout.index_base
    if (X.indices == 0).any():
        return 0
    if X.shape[1] > layout.n_features or layout.zero_features is None:  # format 1 has no zero_features
        return 1
    # Choose the base under which no value falls on a feature that is always zero in the training data.
    used = np.unique(X.indices[X.data != 0])
    bases = [base for base in (0, 1) if not np.isin(used - base, layout.zero_features).any()]
    if len(bases) != 1:
        raise InputError(
            f"{origin} uses neither index 0 nor index {layout.n_features}, so its indices could start at 0 "
            f"or 1. In its first row, add 0:0 before the first pair or {layout.n_features}:0 after the last"
        )
    return bases[0]
