"""The solver of equation (3).

Douglas-Rachford splitting with step size τ, on a single state matrix T:

    L = threshold_singular_values(T, τ)
    U = clip(M − 2L + T, λτ) on the observed entries, and 0 elsewhere
    T ← L + U

The dual is max ⟨Y, M⟩ subject to ‖Y‖∞ ≤ λ and ‖Y‖₂ ≤ 1. Y = U/τ satisfies the first constraint by
construction and is scaled to satisfy the second, which gives a lower bound on the optimum. A small τ makes L
converge faster, and a large τ makes Y converge faster. So τ is first proportional to the errors and singular
values, and later adapted to balance the primal and dual terms of the gap. The usual geometrically decreasing
τ can stall before L is optimal.
"""

import math
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from lcrc_dist.optimization.anderson import AndersonAccelerator
from lcrc_dist.optimization.convergence import Iterate
from lcrc_dist.optimization.proximal import (
    WarmStartedThreshold,
    compute_spectral_norm,
    threshold_singular_values,
)
from lcrc_dist.optimization.scaling import compute_median_magnitude

_BLOCK_SIZE = 40_000
_FIRST_BALANCING_ITERATION = 100
_MAX_ACCELERATED_SIZE = 1_000_000  # Anderson acceleration stores 20 copies of the state


def compute_default_lam(shape: tuple[int, ...], observed_count: int) -> float:
    """Return the penalty of Candès, Li, Ma and Wright, "Robust Principal Component Analysis?"."""
    return 1 / math.sqrt(observed_count / math.prod(shape) * max(shape))


class _ErrorTerms(NamedTuple):
    penalty: float  # λ‖S‖₁
    typical_penalty: float  # λ‖S‖₁ if every entry of S had the median magnitude
    primal_gap: float  # λ‖S‖₁ − ⟨Y, S⟩


class PCASplittingSolver:
    """The iteration for a tall matrix. It updates in place, in row blocks that fit in the CPU cache.

    The missing entries of `matrix` must be 0.
    """

    def __init__(self, matrix: np.ndarray, observed: np.ndarray, lam: float) -> None:
        self.observed = None if observed.all() else np.ascontiguousarray(observed)
        self.matrix = np.ascontiguousarray(matrix)
        self.lam, default_lam = lam, compute_default_lam(matrix.shape, int(observed.sum()))
        # A λ above the default keeps S smaller, which allows a proportionally larger τ.
        self.step_scale = max(lam / default_lam, 1)
        self.step = 3 * compute_median_magnitude(self.matrix) / default_lam
        self.state = np.clip(self.matrix, -lam * self.step, lam * self.step)
        self.low_rank, self.clipped = np.empty_like(self.state), np.empty_like(self.state)
        self.clipped_step = self.step
        self.threshold = WarmStartedThreshold(matrix.shape[1])
        block_height = max(_BLOCK_SIZE // matrix.shape[1], 32)
        self.blocks = [slice(start, start + block_height) for start in range(0, len(matrix), block_height)]

    def iterate(self, tol: float, max_iter: int) -> Iterator[Iterate[np.ndarray]]:
        target_step = self.step
        next_evaluation = 1
        next_balancing = _FIRST_BALANCING_ITERATION
        lower_bound = 0.0
        accelerator: AndersonAccelerator | None = None
        for iteration in count(1):
            if accelerator:
                previous_state = self.state.copy()
                singular_values = self._update_state(self.step, relaxation=1.0)
                self.state = accelerator.extrapolate(previous_state, self.state - previous_state)
            else:
                singular_values = self._update_state(
                    max(target_step, 0.8 * self.step), 1.0 if iteration < 20 else 1.7
                )
            if iteration < min(next_evaluation, max_iter):
                continue
            next_evaluation = iteration + min(2 + iteration // 10, 20)
            penalty, typical_penalty, primal_gap = self._compute_error_terms()
            objective = singular_values.sum() + penalty
            # Gross errors inflate the objective until any L has a small relative gap, so exclude them.
            scale = min(objective, singular_values.sum() + typical_penalty) or objective or 1.0
            if iteration < _FIRST_BALANCING_ITERATION:
                target_step = self._estimate_step(singular_values, typical_penalty)
            if primal_gap > tol * scale and iteration < min(next_balancing, max_iter) and not accelerator:
                # The primal term alone exceeds tol, so skip the dual bound and only report progress.
                yield Iterate(iteration, objective, primal_gap / scale, singular_values)
                continue

            basis = self.threshold.basis
            estimated_bound = self._compute_dual_bound(self.clipped, basis)
            gap = (objective - estimated_bound) / scale
            if iteration >= next_balancing:
                dual_gap = max(gap - primal_gap / scale, 0)
                balance = dual_gap / max(primal_gap / objective, 1e-100) * self.step_scale / 2
                target_step = self.step * np.clip(math.sqrt(balance), 0.5, 3)
                next_balancing = int(1.3 * iteration)
            # If the median error vanishes with the gap, recovery is exact: continue to high accuracy.
            # Slow convergence implies a larger error in L at the same gap, so it gets a smaller tolerance.
            recovery_tol = 1e-5 if iteration < 50 else 2e-7
            if (
                typical_penalty < 10 * gap * scale
                and recovery_tol < gap < 1e-2
                and iteration < min(1000, max_iter)
            ):
                if iteration >= 60 and gap < 1e-3 and self.state.size <= _MAX_ACCELERATED_SIZE:
                    accelerator = accelerator or AndersonAccelerator(self.state.size)
                continue
            accelerator = None
            if basis is None:
                lower_bound = max(lower_bound, estimated_bound)
                if primal_gap < tol * scale < objective - lower_bound < 4 * tol * scale:
                    lower_bound = max(lower_bound, self._compute_dual_bound(self._project_dual()))
            elif gap <= tol or iteration >= max_iter:
                lower_bound = max(lower_bound, self._compute_dual_bound(self.clipped))
                self.threshold.reset()
            yield Iterate(iteration, objective, max(objective - lower_bound, 0) / scale, singular_values)

    def _estimate_step(self, singular_values: np.ndarray, typical_penalty: float) -> float:
        """Return a τ proportional to the median error and singular value, or the current τ if within 25%."""
        spectral_term = (
            float(np.median(singular_values)) * len(singular_values) / self.matrix.shape[1]
            if len(singular_values)
            else 0
        )
        step = self.step_scale * (1.5 * typical_penalty / self.lam**2 / self.matrix.size + spectral_term)
        return step if abs(step / self.step - 1) > 0.25 else self.step

    def _update_state(self, next_step: float, relaxation: float) -> np.ndarray:
        left, right, singular_values = self.threshold.apply(self.state, self.step)
        limit, ratio = self.lam * self.step, next_step / self.step
        overrelaxation = (relaxation - 1) * min(ratio, 1)
        for rows in self.blocks:
            low_rank, clipped, state = self.low_rank[rows], self.clipped[rows], self.state[rows]
            np.matmul(left[rows], right, out=low_rank)
            state -= low_rank
            np.subtract(self.matrix[rows], low_rank, out=clipped)
            clipped += state
            np.clip(clipped, -limit, limit, out=clipped)
            if self.observed is not None:
                clipped *= self.observed[rows]
            if overrelaxation or ratio != 1:
                state *= -overrelaxation
                state += (ratio + overrelaxation) * clipped
                state += low_rank
            else:
                np.add(low_rank, clipped, out=state)
        self.clipped_step, self.step = self.step, next_step
        return singular_values

    def _compute_errors(self, rows: slice) -> np.ndarray:
        errors = self.matrix[rows] - self.low_rank[rows]
        return errors if self.observed is None else errors * self.observed[rows]

    def _compute_error_terms(self) -> _ErrorTerms:
        l1_norm = inner_product = 0.0
        for rows in self.blocks:
            errors = self._compute_errors(rows)
            inner_product += float(np.vdot(errors, self.clipped[rows]))
            l1_norm += float(np.abs(errors, out=errors).sum())
        median_norm = (
            compute_median_magnitude(self._compute_errors(slice(None, None, self.matrix.size // 5000 + 1)))
            * self.matrix.size
        )
        primal_gap = max(self.lam * l1_norm - inner_product / self.clipped_step, 0)
        return _ErrorTerms(self.lam * l1_norm, self.lam * median_norm, primal_gap)

    def _compute_dual_bound(self, clipped: np.ndarray, basis: np.ndarray | None = None) -> float:
        """Return the dual objective or, with `basis`, an estimate from the spectral norm on its span."""
        norm = compute_spectral_norm(clipped if basis is None else clipped @ basis)
        return float(np.vdot(clipped, self.matrix)) / max(norm, self.clipped_step)

    def _project_dual(self) -> np.ndarray:
        """Return U with its singular values clipped to τ, which gives a tighter bound than scaling U."""
        projected, _ = threshold_singular_values(self.clipped, self.clipped_step)
        np.subtract(self.clipped, projected, out=projected)
        if self.observed is not None:
            projected *= self.observed
        row_maxima = np.maximum(projected.max(axis=1), -projected.min(axis=1))
        projected /= np.maximum(row_maxima / (self.lam * self.clipped_step), 1)[:, None]
        return projected

    def extract_components(self) -> tuple[np.ndarray, np.ndarray]:
        """Return L and S. S overwrites the state, so the iteration cannot continue."""
        limit, zero_threshold = self.lam * self.clipped_step, 1e-6 * compute_median_magnitude(self.matrix)
        for rows in self.blocks:
            errors = self._compute_errors(rows)
            support = (np.abs(self.clipped[rows]) >= limit) & (np.abs(errors) > zero_threshold)
            self.state[rows] = np.where(support, errors, 0)
        return self.low_rank, self.state
