"""A user-defined classifier for faces_comparison.toml: each class is a ridge regression onto its samples."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin


class NearestSubspace(ClassifierMixin, BaseEstimator):
    def __init__(self, ridge: float = 0.01) -> None:
        self.ridge = ridge

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.classes_ = np.unique(y)
        unit_samples = X / np.linalg.norm(X, axis=1, keepdims=True)
        projectors = []
        for label in self.classes_:
            samples = unit_samples[y == label]
            gram = samples @ samples.T + self.ridge * np.eye(len(samples))
            projectors.append(samples.T @ np.linalg.solve(gram, samples))
        self.projectors_ = np.array(projectors)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        residuals = [np.linalg.norm(X - X @ projector, axis=1) for projector in self.projectors_]
        return np.asarray(self.classes_[np.argmin(residuals, axis=0)])
