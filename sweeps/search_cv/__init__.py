"""A scikit-learn search estimator on the sweep engine."""

from sweeps.search_cv.estimator import SweepSearchCV

__all__ = ["SweepSearchCV"]
