"""The graphical lasso, with or without latent variables, solved through its dual.

    primal   min −log det(S − L) + tr Σ(S − L) + ‖Λ∘S‖₁ + μ tr L   over S − L ≻ 0, L ⪰ 0
    dual     max log det(Σ + Z) + p                                 over |Z| ≤ Λ, Z + μI ⪰ 0

Equation (1) is the case μ = ∞. Projected gradient steps with Barzilai-Borwein step sizes enforce the box
constraint, and cost one Cholesky inverse each. The second constraint is enforced by an augmented Lagrangian
with weight ρ and multiplier L. It adds ‖L⁺‖²/2ρ to the minimized function, where L⁺ = (L − ρ(Z + μI))₊. The
negative gradient is then (Σ + Z)⁻¹ + L⁺, which equals S at the optimum.
"""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from lcrc_dist.lowrank.graphical.positive_part import WarmStartedPositivePart
from lcrc_dist.optimization.convergence import Iterate
from lcrc_dist.optimization.proximal import soft_threshold
from lcrc_dist.utils.linalg import NotPositiveDefiniteError, invert_with_log_det


class GraphSolution(NamedTuple):
    sparse: np.ndarray
    factor: np.ndarray  # L = factor factorᵀ


class _DualPoint(NamedTuple):
    dual: np.ndarray
    log_det: float
    inverse: np.ndarray
    factor: np.ndarray
    low_rank: np.ndarray
    sparse: np.ndarray
    value: float


def compute_log_det(matrix: np.ndarray) -> float:
    """Return log det of a symmetric matrix, or −∞ if it is not positive definite."""
    factor, failed = lapack.dpotrf(matrix.T, lower=True, clean=False)
    return -math.inf if failed else 2 * float(np.log(factor.diagonal()).sum())


class DualAscentSolver:
    def __init__(self, correlation: np.ndarray, penalties: np.ndarray, trace_penalty: float) -> None:
        self.correlation, self.penalties, self.trace_penalty = correlation, penalties, trace_penalty
        self._lower_bounds = -penalties
        self.has_latent = trace_penalty < math.inf
        self.multiplier, self.weight = np.zeros_like(correlation), 1.0
        self.positive_part = WarmStartedPositivePart()

    def iterate(self, tol: float, max_iter: int) -> Iterator[Iterate[GraphSolution]]:
        point = self._create_initial_point()
        step = len(point.dual) / float(np.vdot(point.inverse, point.inverse))
        recent_values = deque([point.value], maxlen=10)
        next_evaluation = consecutive_updates = last_exact_iteration = 0
        for iteration in count():
            if iteration >= min(next_evaluation, max_iter):
                yield (iterate := self._evaluate_gap(iteration, point))
                next_evaluation = iteration + (2 if iterate.gap < 30 * tol else 5) + min(iteration // 30, 10)
            previous, point = point, self._search_line(point, step, max(recent_values))
            if point is previous:
                yield self._evaluate_gap(iteration, point)
                return
            recent_values.append(point.value)
            dual_change = point.dual - previous.dual
            gradient_change = (previous.sparse - point.sparse) * (dual_change != 0)
            if (curvature := float(np.vdot(dual_change, gradient_change))) > 0:
                step = curvature / float(np.vdot(gradient_change, gradient_change))
            if not self.has_latent:
                continue

            # Update the multiplier once the projected gradient is small relative to that update.
            # Consecutive updates indicate that ρ is too small.
            projected_gradient_norm = np.linalg.norm(point.sparse * ~self._find_active_constraints(point))
            consecutive_updates = (
                consecutive_updates + 1
                if projected_gradient_norm < 0.6 * np.linalg.norm(point.low_rank - self.multiplier)
                else 0
            )
            if consecutive_updates:
                self.multiplier = point.low_rank
                self.weight *= 2 if consecutive_updates % 3 == 0 else 1
                if consecutive_updates % 3 == 0 or iteration > last_exact_iteration + 12:
                    self.positive_part.reset()
                    last_exact_iteration = iteration
                margin = max(recent_values) - point.value
                point = self._create_point(point.dual, point.log_det, point.inverse)
                recent_values = deque([point.value + margin], maxlen=10)

    def _create_initial_point(self) -> _DualPoint:
        """Start from the best of Σ shrunk uniformly (always positive definite), entrywise, or their mean."""
        off_diagonal = self.correlation - np.diag(self.correlation.diagonal())
        uniform = -off_diagonal * min(1, self.penalties.max() / (np.abs(off_diagonal).max() or 1))
        entrywise = soft_threshold(off_diagonal, self.penalties) - off_diagonal
        diagonal = np.diag(self.penalties.diagonal())
        candidates = (diagonal + candidate for candidate in (uniform, (uniform + entrywise) / 2, entrywise))
        dual = max(candidates, key=lambda candidate: compute_log_det(self.correlation + candidate))
        inverse, log_det = invert_with_log_det(self.correlation + dual)
        self.weight = 1.3 * float(np.mean(inverse.diagonal())) ** 2
        return self._create_point(dual, log_det, inverse)

    def _create_point(self, dual: np.ndarray, log_det: float, inverse: np.ndarray) -> _DualPoint:
        if not self.has_latent:
            return _DualPoint(dual, log_det, inverse, dual[:, :0], self.multiplier, inverse, -log_det)
        shifted = self.multiplier - self.weight * dual
        shifted.flat[:: len(dual) + 1] -= self.weight * self.trace_penalty
        factor = self.positive_part.compute_factor(shifted)
        low_rank = factor @ factor.T
        value = float(np.vdot(low_rank, low_rank)) / (2 * self.weight) - log_det
        return _DualPoint(dual, log_det, inverse, factor, low_rank, inverse + low_rank, value)

    def _search_line(self, point: _DualPoint, step: float, max_value: float) -> _DualPoint:
        """Backtrack to a point with a value of at most `max_value`. Return `point` if there is none."""
        max_value += 1e-13 * len(point.dual)
        origin = point
        for attempt in range(40):
            if attempt == 2 and self.has_latent:
                # The warm-started L⁺ may be inaccurate, so recompute it exactly.
                self.positive_part.reset()
                origin = self._create_point(point.dual, point.log_det, point.inverse)
                max_value = max(max_value, origin.value)
            dual = step * origin.sparse
            dual += origin.dual
            np.maximum(np.minimum(dual, self.penalties, out=dual), self._lower_bounds, out=dual)
            with suppress(NotPositiveDefiniteError):
                inverse, log_det = invert_with_log_det(self.correlation + dual)
                if (
                    -log_det <= max_value
                    and (trial := self._create_point(dual, log_det, inverse)).value <= max_value
                ):
                    return trial
            step *= 0.3
        return point

    def _find_active_constraints(self, point: _DualPoint) -> np.ndarray:
        """Return the mask of the active box constraints, which is the support of S."""
        return (np.abs(point.dual) >= self.penalties) & (point.dual * point.sparse >= 0)

    def _evaluate_gap(self, iteration: int, point: _DualPoint) -> Iterate[GraphSolution]:
        for sparse in (point.sparse * self._find_active_constraints(point), point.sparse):
            precision = sparse - point.low_rank
            if (log_det := compute_log_det(precision)) > -math.inf:
                break
        objective = np.vdot(self.correlation, precision) - log_det + np.vdot(self.penalties, np.abs(sparse))
        lower_bound = point.log_det
        if self.has_latent:
            objective += self.trace_penalty * np.trace(point.low_rank)
            lower_bound = compute_log_det(
                self.correlation + point.dual / (1 + self._bound_violation(point) / self.trace_penalty)
            )
        gap = max(objective - lower_bound - len(sparse), 0) / max(abs(objective), 1)
        return Iterate(iteration, objective, gap, GraphSolution(sparse, point.factor))

    def _bound_violation(self, point: _DualPoint) -> float:
        """Return an e with Z + (μ + e)I ⪰ 0. If L⁺ is accurate, the norm of the multiplier update is one."""
        update_norm = float(np.linalg.norm(point.low_rank - self.multiplier)) / self.weight
        for violation in 0.3 * update_norm, update_norm:
            if (
                compute_log_det(point.dual + np.eye(len(point.dual)) * (self.trace_penalty + violation))
                > -math.inf
            ):
                return violation
        return max(-np.linalg.eigvalsh(point.dual)[0] - self.trace_penalty, 0)
