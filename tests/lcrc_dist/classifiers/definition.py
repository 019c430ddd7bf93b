"""The classifiers as they are defined: M×M matrices, samples as columns, loops over classes."""

import numpy as np


def normalize_rows(rows):
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(norms > 0, norms, 1)


def compute_codes(X, gamma, lam, targets, kappa=10, factors=1):
    """Solve for the ridge codes with the penalty as extra rows, which is more accurate than using XᵀX."""
    penalties = lam * max((X.T @ X).mean(), 1 / len(gamma)) * (1 + kappa * gamma) * factors
    stacked = np.vstack([X, np.diag(np.sqrt(penalties))])
    q, r = np.linalg.qr(stacked)
    return np.linalg.solve(r, q[: len(X)].T @ targets) * X.any(axis=0)[:, None]


def compute_statistics(X, y, gamma, lam, kappa=10, factors=1):
    B = compute_codes(X, gamma, lam, X, kappa, factors)
    between_class = B * (y[:, None] != y)
    return (
        ((B - between_class) ** 2).sum(axis=1),
        (between_class**2).sum(axis=1),
        ((X - X @ between_class) ** 2).sum(axis=0),
    )


def compute_wcrc_weights(rows, y, lam, factors=1):
    pos, neg, _ = compute_statistics(rows.T, y, np.zeros(len(y)), lam, factors=factors)
    return pos / np.where(pos + neg > 0, pos + neg, 1)


def compute_lcrc_weights(
    rows, y, lam, theta2=1, kappa=10, theta1=1, max_iter=50, tol=1e-5, use_residual=True, factors=1
):
    """Return γ, and ‖l‖, ‖neg‖ and max f at each step."""
    gamma, history = np.zeros(len(y)), []
    for n in range(1, max_iter + 1):
        _, neg, residuals = compute_statistics(rows.T, y, gamma, lam, kappa, factors)
        f = np.exp(-((n / 20) ** 2) - 2 * gamma) * (use_residual * residuals + theta2 * neg**2)
        if f.max() < tol:
            break
        gamma = theta1 * (gamma + f)
        history.append((np.linalg.norm(residuals), np.linalg.norm(neg), f.max()))
    return gamma, np.reshape(history, (-1, 3))


def compute_scores(rows, y, gamma, lam, queries, kappa=10, factors=1):
    """Return ‖q − X_c β_c‖ / ‖β_c‖, of shape (queries, classes)."""
    X, Q = rows.T, queries.T
    beta = compute_codes(X, gamma, lam, Q, kappa, factors)
    columns = []
    for label in np.unique(y):
        class_codes = beta[y == label]
        residual, code_norms = (
            np.linalg.norm(Q - X[:, y == label] @ class_codes, axis=0),
            np.linalg.norm(class_codes, axis=0),
        )
        columns.append(
            np.divide(residual, code_norms, out=np.full(len(code_norms), np.inf), where=code_norms > 0)
        )
    return np.column_stack(columns)


def compute_procrc_residuals(rows, y, lam, gamma, queries):
    """Return ‖Xβ − X_c β_c‖², of shape (queries, classes), with ProCRC's objective as one least squares."""
    X, classes = rows.T, np.unique(y)
    complements = [X * (y != label) for label in classes]
    penalty_rows = [np.sqrt(gamma / len(classes)) * complement for complement in complements]
    q, r = np.linalg.qr(np.vstack([X, np.sqrt(lam) * np.eye(len(y)), *penalty_rows]))
    beta = np.linalg.solve(r, q[: len(X)].T @ queries.T)
    return np.column_stack([((complement @ beta) ** 2).sum(axis=0) for complement in complements])
