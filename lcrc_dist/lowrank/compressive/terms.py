"""The two linear maps of equations (5) and (6), and their operations in the primal-dual method."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from lcrc_dist.errors import InputError
from lcrc_dist.lowrank.compressive.operators import TotalVariation
from lcrc_dist.optimization.proximal import clip_magnitude, soft_threshold
from lcrc_dist.optimization.scaling import (
    compute_median_magnitude,
    compute_normalizer,
    compute_outlier_factor,
)
from lcrc_dist.utils.validation import validate_array

_MAX_DECOMPOSED_MEASUREMENTS = 1500


def validate_operator(name: str, value: Any) -> LinearOperator:
    return aslinearoperator(
        value
        if hasattr(value, "matvec") or hasattr(value, "nnz")
        else validate_array(name, value, real=False)
    )


def _draw_test_vector(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    real, imaginary = np.random.default_rng(0).standard_normal((2, *shape))
    return real + 1j * imaginary if dtype.kind == "c" else real


def _normalize_operator(operator: LinearOperator) -> tuple[LinearOperator, float]:
    """Return `operator` divided by its normalizer, and that normalizer."""
    product = operator.matvec(_draw_test_vector(operator.shape[1:], np.dtype(float)))
    normalizer = compute_normalizer(float(np.abs(product).max()))
    return operator if normalizer == 1 else operator * (1 / normalizer), normalizer


def _bound_largest_eigenvalue(
    apply_operator: Callable[[np.ndarray], np.ndarray], vector: np.ndarray
) -> tuple[float, bool]:
    """Bound the largest eigenvalue of a positive semidefinite operator by power iteration.

    Also return whether the operator is a multiple of the identity.
    """
    for iteration in range(30):
        product = apply_operator(vector := vector / np.linalg.norm(vector))
        value = float(np.linalg.norm(product))
        if not 0 < value < np.inf:
            raise InputError("A, W or F returns only zeros, or values that are not finite")
        if not iteration and np.linalg.norm(product - value * vector) < 1e-9 * value:
            return value, True
        vector = product
    return 1.1 * value, False


class SparsifyingTransform:
    """Φ: X ↦ WXF / normalizer. Either factor may be None, for the identity."""

    def __init__(self, W: Any, F: Any, shape: tuple[int, int], dtype: np.dtype) -> None:
        self._W, self._F, self.normalizer = None, None, 1.0
        self._group_size = W.group_size if isinstance(W, TotalVariation) else 1
        if W is not None:
            self._W, self.normalizer = _normalize_operator(validate_operator("W", W))
        if F is not None:
            F, normalizer = _normalize_operator(validate_operator("F", F))
            # A dense F costs no more than the Gram matrix that each iteration forms anyway.
            self._F, self.normalizer = F @ np.eye(F.shape[1]), self.normalizer * normalizer
        if self._W is not None and self._W.shape[1] != shape[0]:
            raise InputError(f"W has {self._W.shape[1]} columns but X has {shape[0]} rows")
        if self._F is not None and len(self._F) != shape[1]:
            raise InputError(f"F has {len(self._F)} rows but X has {shape[1]} columns")
        self._is_real = dtype.kind != "c"
        vector = _draw_test_vector(shape, dtype)
        self.squared_norm, _ = _bound_largest_eigenvalue(lambda X: self.apply_adjoint(self.apply(X)), vector)
        # If thresholding stays within the range of Φ, the proximal operator of ‖ΦX‖₁ has a closed form.
        thresholded = soft_threshold(self.apply(vector), self.squared_norm**0.5 / 2)
        self.is_basis = self._group_size == 1 and np.allclose(
            self.apply(self.apply_adjoint(thresholded)) / self.squared_norm,
            thresholded,
            0,
            1e-8 * abs(thresholded).max(),
        )

    def compute_norm(self, coefficients: np.ndarray) -> float:
        """Return the ℓ₁ norm or, for total variation, the sum of the Euclidean norms of the groups."""
        return float(self._compute_group_norms(coefficients).sum())

    def project_dual(self, coefficients: np.ndarray, radius: float) -> np.ndarray:
        """Project onto the ball of the dual norm of `compute_norm`."""
        if self._group_size == 1:
            return clip_magnitude(coefficients, radius)
        scaling = radius / np.maximum(self._compute_group_norms(coefficients), radius)
        return (coefficients.reshape(self._group_size, *scaling.shape) * scaling).reshape(coefficients.shape)

    def _compute_group_norms(self, coefficients: np.ndarray) -> np.ndarray:
        magnitudes = np.abs(coefficients)
        if self._group_size == 1:
            return magnitudes
        return np.sqrt(np.square(magnitudes).reshape(self._group_size, -1, magnitudes.shape[1]).sum(axis=0))

    def apply(self, X: np.ndarray) -> np.ndarray:
        X = X if self._W is None else self._W.matmat(X)
        return X if self._F is None else X @ _match_precision(X, self._F)

    def apply_adjoint(self, coefficients: np.ndarray) -> np.ndarray:
        X = (
            coefficients
            if self._F is None
            else coefficients @ _match_precision(coefficients, self._F).conj().T
        )
        X = X if self._W is None else self._W.rmatmat(X)
        return X.real if self._is_real else X


def _match_precision(reference: np.ndarray, array: np.ndarray) -> np.ndarray:
    min_dtype = np.complex64 if np.iscomplexobj(array) else np.float32
    return array.astype(np.result_type(reference.real, min_dtype), copy=False)


class MeasurementConstraint:
    """The constraint ‖A(X) − y‖ ≤ ε.

    Dual steps use the metric AAᴴ where that is a multiple of the identity or small enough to decompose.
    Each step is then an exact projection, independent of the condition number of A. Otherwise the metric
    is ‖A‖²I. A, y and ε are normalized: multiplying a solution by `solution_scale` restores its units.
    """

    def __init__(self, A: LinearOperator, y: np.ndarray, eps: float, shape: tuple[int, int]) -> None:
        self.outlier_factor = compute_outlier_factor(y)
        self._data_scale = compute_median_magnitude(y) * self.outlier_factor
        A, normalizer = _normalize_operator(A)
        self.A, self.y, self.eps, self.shape = A, y / self._data_scale, eps / self._data_scale, shape
        self.solution_scale = self._data_scale / normalizer
        self.dtype = np.result_type(A.dtype, y)
        self._basis: np.ndarray | None = None
        self._metric: float | np.ndarray
        try:
            self._metric, is_orthogonal = _bound_largest_eigenvalue(
                lambda v: A @ A.rmatvec(v), _draw_test_vector(y.shape, self.dtype)
            )
        except NotImplementedError:
            raise InputError("A has no adjoint: define rmatvec on the LinearOperator") from None
        if not is_orthogonal and len(y) <= _MAX_DECOMPOSED_MEASUREMENTS:
            self._decompose_metric()

    def _decompose_metric(self) -> None:
        identity = np.eye(len(self.y))
        chunks = np.array_split(identity, 1 + self.A.shape[1] * len(identity) // 4_000_000, axis=1)
        gram = np.hstack([self.A @ self.A.rmatmat(chunk) for chunk in chunks if chunk.size])
        # Equality constraints are invariant to row scaling. Without it, one large row makes the eigenvalues
        # of the others numerically zero.
        row_norms = np.sqrt(gram.diagonal().real)
        weights = np.ones(len(gram)) if self.eps else 1 / np.where(row_norms, row_norms, row_norms.max())
        values, vectors = np.linalg.eigh(gram * weights * weights[:, None])
        y = self.y * weights
        self.outlier_factor = compute_outlier_factor(y)
        is_nonzero = values > 1e-14 * len(values) * values[-1]
        unreachable = vectors[:, ~is_nonzero] @ (vectors[:, ~is_nonzero].conj().T @ y)
        min_residual_norm = float(np.linalg.norm(unreachable))
        if min_residual_norm > self.eps + max(1e-6 / self.outlier_factor, 1e-13) * np.linalg.norm(y):
            raise InputError(
                f"no X matches y to within eps={self.eps * self._data_scale:g} at the numerical rank of A: "
                f"the minimum residual is {np.linalg.norm(unreachable / weights) * self._data_scale:.6g}"
            )
        self._metric, self._basis = values[is_nonzero], vectors[:, is_nonzero] * weights[:, None]
        self.eps = max(self.eps**2 - min_residual_norm**2, 0) ** 0.5

    def compute_residual(self, X: np.ndarray) -> np.ndarray:
        """Return A(X) − y, in the coordinates of the metric."""
        residual = self.A.matvec(X.ravel())
        residual = residual - _match_precision(residual, self.y)
        return residual if self._basis is None else (residual.conj() @ self._basis).conj()

    def apply_adjoint(self, dual: np.ndarray) -> np.ndarray:
        """Return Aᴴν, for ν in the coordinates of the metric."""
        return self.A.rmatvec(dual if self._basis is None else self._basis @ dual).reshape(self.shape)

    def update_dual(self, dual: np.ndarray | float, residual: np.ndarray, step: float) -> np.ndarray:
        """Return argmax Re⟨ν, residual⟩ − ε‖ν‖ − ‖ν − dual‖²/2·step, with the last norm in the metric."""
        metric = self._metric / step
        linear_term = residual + metric * dual
        if not self.eps:
            return linear_term / metric
        excess = float(np.linalg.norm(linear_term)) / self.eps - 1
        if excess <= 0:
            return np.zeros_like(linear_term)
        if isinstance(metric, float):
            return linear_term / (metric + metric / excess)
        # ν = linear_term / (metric + t) with t‖ν‖ = ε. The extreme eigenvalues give a bracket for t.
        bracket = np.log([metric[0] / excess / 2, 2 * metric[-1] / excess])
        log_t = brentq(lambda u: np.linalg.norm(linear_term / (1 + metric / np.exp(u))) - self.eps, *bracket)
        return linear_term / (metric + np.exp(log_t))

    def compute_correction(self, X: np.ndarray) -> np.ndarray:
        """Return X minus its projection onto the constraint; with the metric ‖A‖²I, one gradient step."""
        return self.apply_adjoint(self.update_dual(0.0, self.compute_residual(X), 1.0))
