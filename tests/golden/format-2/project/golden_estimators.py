import numpy as np
from golden_distances import compute_distances
from sklearn.base import BaseEstimator, ClassifierMixin


class ShrunkenCentroids(ClassifierMixin, BaseEstimator):
    def __init__(self, shrinkage=0.0):
        self.shrinkage = shrinkage

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.centroids_ = (1 - self.shrinkage) * np.array([X[y == c].mean(axis=0) for c in self.classes_])
        return self

    def predict(self, X):
        return self.classes_[compute_distances(X, self.centroids_).argmin(axis=1)]
