"""Recognition of covariance and correlation matrices, and their repair after rounding."""

import numpy as np

from lcrc_dist.errors import InputError

_MAX_DECIMALS = 8


def is_covariance(matrix: np.ndarray) -> bool:
    """Return whether `matrix` is symmetric or triangular (with NaN), and bounded by its positive diagonal."""
    if matrix.ndim != 2 or not 1 < len(matrix) == matrix.shape[1] or not (np.diag(matrix) > 0).all():
        return False
    full = _fill_triangle(matrix)
    scale = np.sqrt(np.outer(np.diag(full), np.diag(full)))
    tolerance = 1e-6 * scale + np.minimum(3 * _estimate_rounding_error(full), 0.02 * scale)
    return bool((abs(full - full.T) <= tolerance).all() and (abs(full) <= 1.05 * scale).all())


def repair_covariance(matrix: np.ndarray, origin: str, notes: list[str]) -> np.ndarray:
    """Return a positive semidefinite matrix with the same diagonal, if rounding explains the difference."""
    full = _fill_triangle(matrix)
    covariance = (full + full.T) / 2
    scale = np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / scale)
    if eigenvalues[0] >= 0:
        return covariance
    # The Frobenius norm of the rounding errors bounds the change of each eigenvalue.
    if eigenvalues[0] < -np.linalg.norm(_estimate_rounding_error(full) / scale + 1e-6):
        raise InputError(
            f"{origin} is not positive semidefinite: as a correlation matrix it has the eigenvalue "
            f"{eigenvalues[0]:.3g}, which rounding cannot explain. Compute it from complete samples"
        )
    if eigenvalues[0] < -1e-10:
        notes.append(
            f"Set its negative eigenvalues (down to {eigenvalues[0]:.2g}), caused by rounding, to zero."
        )
    clipped = (eigenvectors * np.maximum(eigenvalues, 0)) @ eigenvectors.T
    return (clipped + clipped.T) / 2 / np.sqrt(np.outer(np.diag(clipped), np.diag(clipped))) * scale


def _fill_triangle(matrix: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(matrix), matrix.T, matrix)


def _estimate_rounding_error(matrix: np.ndarray) -> float:
    """Return half a unit of the last decimal place that the entries use, or 0 if they are not rounded."""
    for decimals in range(_MAX_DECIMALS + 1):
        if np.allclose(matrix, matrix.round(decimals), rtol=1e-12, atol=0):
            return 0.5 * 10.0**-decimals
    return 0.0
