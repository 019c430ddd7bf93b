"""Stable principal component pursuit by accelerated proximal gradient steps on a factored L.

    primal   min ‖L‖_* + λ‖S‖₁ + (‖N‖² + α‖a‖² + α‖b‖²)/2μ   where M = L + S + N + c + a1ᵀ + 1bᵀ is observed
    dual     max (⟨R, M⟩ − ½‖R‖² − (‖R1‖² + ‖Rᵀ1‖²)/2α)/μ    over ‖R‖₂ ≤ μ, ‖R‖∞ ≤ λμ, ΣR = 0

Eliminating S leaves the Huber loss of the residual, whose negative gradient R is the residual clipped to λμ.
A gradient step is then a low-rank matrix plus a multiple of R, which is only multiplied by thin matrices: one
warm-started subspace iteration replaces its SVD. R, scaled to be feasible, also gives the duality gap.
"""

import math
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.sparse.linalg import LinearOperator, eigsh

from lcrc_dist.lowrank.clipping import compute_unabsorbed_outlier_factor, solve_with_clipping
from lcrc_dist.lowrank.noisy.patterns import ObservationPattern
from lcrc_dist.optimization.convergence import Iterate, find_final_iterate, tighten_tolerance
from lcrc_dist.optimization.proximal import (
    compute_right_singular_pairs,
    compute_spectral_norm,
    orthonormalize,
)
from lcrc_dist.optimization.scaling import compute_max_magnitude, compute_median_magnitude, compute_normalizer
from lcrc_dist.utils.threads import limit_blas_threads

_CONTINUATION_RATE = 0.7
_MIN_SPARE_VECTORS = 8
_MAX_GRAM_ORDER = 400  # above it, Lanczos iteration computes the spectral norm faster than the Gram matrix


class Penalties(NamedTuple):
    lam: float
    mu: float
    offset: float | None  # α, or None for a model without offsets


class NoisySolution(NamedTuple):
    """L = left diag(singular_values) rightᵀ, the offsets, and S in the layout of the observed values."""

    left: np.ndarray
    singular_values: np.ndarray
    right: np.ndarray
    intercept: float
    row_offsets: np.ndarray
    column_offsets: np.ndarray
    sparse: np.ndarray
    outlier_factor: float


class _LowRankPoint(NamedTuple):
    """The matrix `left @ right.T`, with its observed entries."""

    left: np.ndarray
    right: np.ndarray
    entries: np.ndarray


def solve_noisy(
    pattern: ObservationPattern,
    values: np.ndarray,
    penalties: Penalties,
    name: str,
    tol: float,
    max_iter: int,
) -> Iterate[NoisySolution]:
    """Solve for the observed `values`, which are in the layout of `pattern`."""
    center = 0.0
    if penalties.offset is not None:
        # The intercept is not penalized, so centering changes nothing but the scale of the outlier limits.
        is_observed = pattern.sample_outer_sum(np.ones(pattern.shape[0]), np.zeros(pattern.shape[1])) > 0
        center = float(np.median(values[is_observed]))
        values = values - center * is_observed

    def solve(clipped: np.ndarray, remaining_iterations: int) -> Iterate[NoisySolution]:
        normalizer = compute_normalizer(compute_max_magnitude(clipped))
        outlier_factor = compute_unabsorbed_outlier_factor(clipped, penalties.lam)
        solver = _ProximalGradientSolver(
            pattern,
            clipped if normalizer == 1 else clipped / normalizer,
            penalties._replace(mu=penalties.mu / normalizer),
        )
        solver_tol = tighten_tolerance(tol, outlier_factor)
        iterates = solver.iterate(solver_tol, remaining_iterations)
        final = find_final_iterate(iterates, name, solver_tol, remaining_iterations)
        solution = NoisySolution(
            left=solver.point.left / solver.singular_values,
            singular_values=solver.singular_values * normalizer,
            right=solver.point.right,
            intercept=solver.intercept * normalizer + center,
            row_offsets=solver.row_offsets * normalizer,
            column_offsets=solver.column_offsets * normalizer,
            sparse=solver.compute_sparse() * normalizer,
            outlier_factor=outlier_factor,
        )
        return Iterate(final.iterations, final.objective * normalizer, final.gap, solution)

    return solve_with_clipping(solve, values, penalties.lam, max_iter)


class _ProximalGradientSolver:
    def __init__(self, pattern: ObservationPattern, values: np.ndarray, penalties: Penalties) -> None:
        self._pattern, self._values, self._penalties = pattern, values, penalties
        row_count, column_count = pattern.shape
        self._observed_count = int(pattern.row_counts.sum())
        self._rng = np.random.default_rng(0)
        self.point = _LowRankPoint(
            np.empty((row_count, 0)), np.empty((column_count, 0)), np.zeros_like(values)
        )
        self.singular_values = np.empty(0)
        self.intercept, self.row_offsets, self.column_offsets = (
            0.0,
            np.zeros(row_count),
            np.zeros(column_count),
        )
        self._targets = values  # the values minus the offsets
        self._basis = self._extend_basis(self.point.right, 2 * _MIN_SPARE_VECTORS)
        self._step = 1.0
        # Continuation: μ decreases from about the spectral norm of noise as large as the data.
        initial_mu = (
            3 * compute_median_magnitude(values) * math.sqrt(self._observed_count / min(pattern.shape))
        )
        self._mu = max(initial_mu, penalties.mu)

    def iterate(self, tol: float, max_iter: int) -> Iterator[Iterate[None]]:
        previous, momentum_age, next_evaluation, next_exact_evaluation = self.point, 0, 1, 1
        for iteration in count(1):
            if self._mu > self._penalties.mu:
                self._mu, momentum_age = (
                    max(_CONTINUATION_RATE * self._mu, self._penalties.mu),
                    min(momentum_age, 2),
                )
            origin = _extrapolate(self.point, previous, momentum_age / (momentum_age + 3))
            self._update_offsets(origin.entries)
            previous = self.point
            self._take_step(origin)
            # Restart the momentum when it points against the proximal gradient step.
            is_uphill = _compute_difference_product(origin, self.point, self.point, previous) > 0
            momentum_age = 0 if is_uphill else momentum_age + 1
            is_last = iteration >= max_iter
            if not is_last and (self._mu > self._penalties.mu or iteration < next_evaluation):
                continue
            self._mu, next_evaluation = self._penalties.mu, iteration + min(3 + iteration // 20, 10)
            self._update_offsets(self.point.entries)
            self._optimize_intercept()
            residual = self._targets - self.point.entries
            dual = self._clip(residual)
            # The norm on the basis is a cheap lower bound, so the resulting gap only reports progress.
            norm = compute_spectral_norm(self._pattern.create_matrix(dual) @ self._basis)
            estimate = self._evaluate_gap(iteration, residual, dual, norm)
            if estimate.gap > tol and not is_last:
                yield estimate
            elif iteration >= next_exact_evaluation or is_last:
                exact_norm, vector = self._compute_spectral_norm(dual, tol)
                yield self._evaluate_gap(iteration, residual, dual, max(norm, exact_norm))
                next_exact_evaluation = int(1.15 * iteration)
                if vector is not None and self._basis.shape[1] < min(self._pattern.shape):
                    self._basis = orthonormalize(np.column_stack([self._basis, vector]))

    def compute_sparse(self) -> np.ndarray:
        residual = self._targets - self.point.entries
        return residual - self._clip(residual)

    def _clip(self, residual: np.ndarray) -> np.ndarray:
        limit = self._penalties.lam * self._mu
        return residual if limit == math.inf else np.clip(residual, -limit, limit)

    def _take_step(self, origin: _LowRankPoint) -> None:
        """Set `point` to the thresholded gradient step from `origin`, with a backtracking step size."""
        gradient = self._pattern.create_matrix(self._clip(self._targets - origin.entries))
        origin_product, gradient_product = (
            origin.left @ (origin.right.T @ self._basis),
            gradient @ self._basis,
        )
        while True:
            threshold = self._step * self._mu
            left_basis = orthonormalize(origin_product + self._step * gradient_product)
            projected = origin.right @ (origin.left.T @ left_basis) + self._step * (gradient.T @ left_basis)
            values, rotation = compute_right_singular_pairs(projected, threshold)
            rank, vectors = int(np.count_nonzero(values > threshold)), projected @ rotation
            self.singular_values = values[:rank] - threshold
            left, right = (
                left_basis @ (rotation[:, :rank] * self.singular_values),
                vectors[:, :rank] / values[:rank],
            )
            self.point = _LowRankPoint(left, right, self._pattern.sample_product(left, right))
            if self._observed_count == math.prod(self._pattern.shape):
                break
            # The curvature along the step is at most the fraction of its squared norm that is observed.
            # A step size of 1 is therefore always valid.
            change = self.point.entries - origin.entries
            squared_norm = _compute_difference_product(self.point, origin, self.point, origin)
            max_step = max(squared_norm / (float(np.vdot(change, change)) or math.inf), 1.0)
            is_valid = self._step <= max_step
            self._step = max(min(1.5 * self._step if is_valid else 0.7 * self._step, 0.8 * max_step), 1.0)
            if is_valid:
                break
        spare_count = max(_MIN_SPARE_VECTORS, rank // (2 if rank == len(values) else 6))
        self._basis = self._extend_basis(vectors, rank + spare_count)

    def _extend_basis(self, vectors: np.ndarray, dimension: int) -> np.ndarray:
        dimension = min(dimension, *self._pattern.shape)
        random_vectors = self._rng.standard_normal((len(vectors), max(dimension - vectors.shape[1], 0)))
        return orthonormalize(np.hstack([vectors[:, :dimension], random_vectors]))

    def _update_offsets(self, entries: np.ndarray) -> None:
        """Run one pass of block coordinate descent on the row offsets and the column offsets."""
        if (penalty := self._penalties.offset) is None:
            return
        pattern = self._pattern
        for offsets, counts, axis in (
            (self.row_offsets, pattern.row_counts, 1),
            (self.column_offsets, pattern.column_counts, 0),
        ):
            sums = pattern.create_matrix(self._clip(self._targets - entries)).sum(axis=axis)
            # A joint Newton step with the intercept, under which the optimal offsets sum to 0.
            weights = 1 / (counts + penalty)
            totals = (sums + counts * offsets) * weights
            shift = totals.sum() / (counts @ weights)
            offsets[:] = totals - shift * counts * weights
            self.intercept += shift
            self._update_targets()

    def _optimize_intercept(self) -> None:
        """Minimize exactly over the intercept, which makes R sum to 0 as the dual requires."""
        if self._penalties.offset is None:
            return
        pattern = self._pattern
        is_observed = pattern.sample_outer_sum(np.ones(pattern.shape[0]), np.zeros(pattern.shape[1])) > 0
        residual = (self._targets - self.point.entries)[is_observed]
        if self._penalties.lam == math.inf or not np.ptp(residual):
            self.intercept += residual.mean()
        else:
            self.intercept += brentq(
                lambda shift: self._clip(residual - shift).sum(),
                residual.min(),
                residual.max(),
                xtol=1e-13 * min(self._penalties.lam * self._mu, np.ptp(residual)),
                maxiter=2000,
            )
        self._update_targets()

    def _update_targets(self) -> None:
        offsets = self._pattern.sample_outer_sum(self.row_offsets + self.intercept, self.column_offsets)
        self._targets = np.subtract(self._values, offsets, out=offsets)

    def _evaluate_gap(
        self, iteration: int, residual: np.ndarray, dual: np.ndarray, norm: float
    ) -> Iterate[None]:
        """Return the gap for R = `dual` of spectral norm `norm`, relative to the objective without S."""
        mu, scaling = self._mu, self._mu / max(norm, self._mu)
        squared_norm = float(np.vdot(dual, dual))
        sparse_term = float(np.vdot(dual, residual - dual))  # λμ‖S‖₁
        nuclear_term = mu * float(self.singular_values.sum())
        smooth_terms = nuclear_term + squared_norm / 2
        # Each term of the gap is nonnegative, so no large values cancel.
        gap = nuclear_term - scaling * float(np.vdot(dual, self.point.entries))
        gap += (1 - scaling) * sparse_term + (1 - scaling) ** 2 * squared_norm / 2
        if (penalty := self._penalties.offset) is not None:
            matrix = self._pattern.create_matrix(dual)
            for offsets, axis in (self.row_offsets, 1), (self.column_offsets, 0):
                smooth_terms += penalty / 2 * float(offsets @ offsets)
                gap += float(np.square(penalty * offsets - scaling * matrix.sum(axis=axis)).sum()) / (
                    2 * penalty
                )
        relative_gap = max(gap, 0) / smooth_terms if smooth_terms else 0.0
        return Iterate(iteration, (smooth_terms + sparse_term) / mu, relative_gap, None)

    def _compute_spectral_norm(self, values: np.ndarray, tol: float) -> tuple[float, np.ndarray | None]:
        """Return the largest singular value and its right vector, which is None for a zero matrix."""
        matrix = self._pattern.create_matrix(values)
        is_tall = matrix.shape[0] >= matrix.shape[1]
        tall = matrix if is_tall else matrix.T
        order = tall.shape[1]
        if not values.any():
            return 0.0, None
        if order <= _MAX_GRAM_ORDER:
            gram = tall.T @ tall
            eigenvalues, vectors = np.linalg.eigh(gram if isinstance(gram, np.ndarray) else gram.toarray())
            eigenvalue = eigenvalues[-1]
        else:
            operator = LinearOperator((order, order), lambda vector: tall.T @ (tall @ vector), dtype=float)
            accuracy = tol / 10
            initial_vector = self._rng.standard_normal(order)
            with limit_blas_threads(1):  # Lanczos alternates between short NumPy and SciPy calls
                eigenvalues, vectors = eigsh(operator, 1, which="LA", ncv=60, tol=accuracy, v0=initial_vector)
            eigenvalue = eigenvalues[-1] * (1 + accuracy)
        return math.sqrt(eigenvalue), vectors[:, -1] if is_tall else tall @ vectors[:, -1]


def _extrapolate(point: _LowRankPoint, previous: _LowRankPoint, momentum: float) -> _LowRankPoint:
    """Return point + momentum × (point − previous)."""
    if not momentum:
        return point
    entries = point.entries - previous.entries
    entries *= momentum
    entries += point.entries
    left = np.hstack([(1 + momentum) * point.left, -momentum * previous.left])
    return _LowRankPoint(left, np.hstack([point.right, previous.right]), entries)


def _compute_difference_product(
    first: _LowRankPoint, second: _LowRankPoint, third: _LowRankPoint, fourth: _LowRankPoint
) -> float:
    """Return the inner product ⟨first − second, third − fourth⟩ of the full matrices."""

    def multiply(one: _LowRankPoint, other: _LowRankPoint) -> float:
        return float(np.vdot(one.left.T @ other.left, one.right.T @ other.right))

    return (
        multiply(first, third) - multiply(first, fourth) - multiply(second, third) + multiply(second, fourth)
    )
