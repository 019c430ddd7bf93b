"""LCRC written directly from its definition, with Cholesky solves of M×M matrices: the benchmarks' peer.

Rows are samples. It needs only NumPy and SciPy, and has no Python loop over samples.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

KAPPA = 10.0


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(norms > 0, norms, 1)


def _compute_coding_matrix(X: np.ndarray, gram: np.ndarray, gamma: np.ndarray, lam: float) -> np.ndarray:
    """Return (XXᵀ + D)⁻¹X, which maps a query to its code."""
    matrix = gram.copy()
    matrix.flat[:: len(X) + 1] += lam * max(gram.mean(), 1 / len(X)) * (1 + KAPPA * gamma)
    return cho_solve(cho_factor(matrix.T, overwrite_a=True, check_finite=False), X, check_finite=False)


def fit(
    X: np.ndarray, y: np.ndarray, lam: float, theta2: float, max_iter: int = 50, tol: float = 1e-5
) -> np.ndarray:
    """Return the weights γ."""
    X = _normalize_rows(X)
    gram = X @ X.T
    is_other_class = (y[:, None] != y).astype(float)
    gamma = np.zeros(len(X))
    for step in range(1, max_iter + 1):
        codes = _compute_coding_matrix(X, gram, gamma, lam) @ X.T
        codes *= is_other_class
        negative = np.einsum("ki,ki->k", codes, codes)
        errors = X - codes.T @ X
        residuals = np.einsum("ij,ij->i", errors, errors)
        update = np.exp(-((step / 20) ** 2) - 2 * gamma) * (residuals + theta2 * negative**2)
        if update.max() < tol:
            break
        gamma += update
    return gamma


def predict(X: np.ndarray, y: np.ndarray, gamma: np.ndarray, lam: float, queries: np.ndarray) -> np.ndarray:
    X, queries = _normalize_rows(X), _normalize_rows(queries)
    codes = _compute_coding_matrix(X, X @ X.T, gamma, lam) @ queries.T
    classes = np.unique(y)
    scores = np.empty((len(classes), len(queries)))
    for index, label in enumerate(classes):
        is_in_class = y == label
        class_codes = codes[is_in_class]
        errors = class_codes.T @ X[is_in_class]
        errors -= queries
        with np.errstate(divide="ignore"):
            scores[index] = np.einsum("qj,qj->q", errors, errors) / np.einsum(
                "kq,kq->q", class_codes, class_codes
            )
    return classes[scores.argmin(axis=0)]
