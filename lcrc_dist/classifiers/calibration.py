"""Probabilities for classifiers without `predict_proba`, from scikit-learn's calibration.

A calibration is a slope and an intercept that map decision scores to logits: temperature scaling for three
or more classes, and Platt's sigmoid for two, whose intercept corrects for imbalance.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin

from lcrc_dist.utils.typing import Array

_PROBE_SCORE = 1e-3  # small enough that the largest slope, e¹⁰, does not saturate a probability


def compute_decision_scores(
    model: Any, call_method: Callable[[str], np.ndarray], classes: np.ndarray
) -> Array:
    """Return `model`'s decision scores, or its one-hot predictions if it has none, in the order of `classes`.

    `call_method` returns the result of the model's method of that name.
    """
    if not hasattr(model, "decision_function"):
        one_hot = (np.reshape(call_method("predict"), (-1, 1)) == classes).astype(np.float64)
        return one_hot[:, 1] - one_hot[:, 0] if len(classes) == 2 else one_hot
    scores = np.asarray(call_method("decision_function"), dtype=np.float64)
    if scores.shape[1:] != (() if len(classes) == 2 else (len(classes),)):
        raise ValueError(f"decision_function returned shape {scores.shape} for {len(classes)} classes")
    return scores


def fit_calibration(
    scores: Array, y: np.ndarray, classes: np.ndarray, sample_weight: Array | None = None
) -> tuple[float, float]:
    """Return the slope and the intercept for the decision `scores` of held-out samples with labels `y`."""
    from sklearn.calibration import CalibratedClassifierCV

    is_binary, scale = len(classes) == 2, float(scores.std()) or 1.0
    scores, codes = scores.reshape(len(y), -1) / scale, np.searchsorted(classes, y)
    # scikit-learn needs a sample of every class. Those that are added for it have no weight.
    weights = np.r_[np.ones(len(y)) if sample_weight is None else sample_weight, np.zeros(len(classes))]
    scores = np.vstack([scores, np.zeros((len(classes), scores.shape[1]))])
    rows = np.arange(len(scores))
    calibrated = CalibratedClassifierCV(
        _IdentityClassifier(), method="sigmoid" if is_binary else "temperature", cv=[(rows, rows)]
    ).fit(scores, np.r_[codes, np.arange(len(classes))], sample_weight=weights)
    # The fitted calibrators are private, so two predictions recover the affine map.
    probes = np.zeros((2, scores.shape[1]))
    probes[1, -1] = _PROBE_SCORE
    probabilities = calibrated.predict_proba(probes)
    logits = np.log(probabilities[:, -1] / probabilities[:, 0])
    return float((logits[1] - logits[0]) / (_PROBE_SCORE * scale)), float(logits[0])


def apply_calibration(scores: Array, slope: float, intercept: float) -> Array:
    """Return the class probabilities for decision `scores`, one column per class."""
    logits = slope * scores + intercept
    return np.column_stack([expit(-logits), expit(logits)]) if scores.ndim == 1 else softmax(logits, axis=1)


class _IdentityClassifier(ClassifierMixin, BaseEstimator):
    """Returns its input as decision scores."""

    def fit(self, X: Array, y: np.ndarray, sample_weight: Array | None = None) -> Self:
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X: Array) -> Array:
        return X[:, 0] if X.shape[1] == 1 else X
