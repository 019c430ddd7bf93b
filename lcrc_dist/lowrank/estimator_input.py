"""Input validation for the scikit-learn estimators of this package."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from lcrc_dist.utils.validation import validate_array


def validate_samples(estimator: BaseEstimator, X: ArrayLike, *, reset: bool) -> np.ndarray:
    """Return `X` as a dense array with NaN for masked entries, and record or check its feature names."""
    tags = estimator.__sklearn_tags__().input_tags
    samples = validate_data(
        estimator, X, reset=reset, accept_sparse=tags.sparse, dtype=np.float64, ensure_all_finite=False
    )
    # validate_data discards the mask of a masked array.
    return validate_array("X", X if np.ma.isMaskedArray(X) else samples, missing=tags.allow_nan)
