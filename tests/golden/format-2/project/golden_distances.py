import numpy as np


def compute_distances(X, centroids):
    return np.linalg.norm(X[:, None] - centroids, axis=2)
