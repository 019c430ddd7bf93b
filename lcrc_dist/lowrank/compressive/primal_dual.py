"""The relaxed Chambolle-Pock method for min ‖L‖_* + weight·‖ΦS‖₁ subject to ‖A(X) − y‖ ≤ ε.

With the metric AAᴴ for the dual step it equals Douglas-Rachford splitting, but it also supports operators
without a cheap projection. An iteration applies A, Φ and their adjoints once each.
"""

import math
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from lcrc_dist.lowrank.compressive.terms import MeasurementConstraint, SparsifyingTransform
from lcrc_dist.optimization.convergence import Iterate
from lcrc_dist.optimization.proximal import (
    compute_singular_values,
    soft_threshold,
    threshold_singular_values,
)
from lcrc_dist.optimization.scaling import compute_median_magnitude

_RELAXATION = 1.7


class _PrimalDualState(NamedTuple):
    components: np.ndarray  # [L, S] for (6), and [X] for (5)
    gradient_terms: np.ndarray  # the gradient of the Lagrangian's dual terms for each component
    dual: np.ndarray  # of the measurements
    sparse_dual: np.ndarray  # of ‖ΦS‖₁; empty if S is thresholded directly


class _Evaluation(NamedTuple):
    objective: float
    stationarity: float  # relative residual of the stationarity condition
    slack: float  # relative residual of feasibility and complementary slackness


class PrimalDualSolver:
    def __init__(
        self,
        constraint: MeasurementConstraint,
        transform: SparsifyingTransform,
        weight: float,
        separated: bool,
    ) -> None:
        self.constraint = constraint
        self.transform = transform
        self.weight = weight
        self.separated = separated
        self.thresholds_directly = separated and transform.is_basis
        self.singular_values = np.empty(0)

    def iterate(self, tol: float, max_iter: int) -> Iterator[Iterate[np.ndarray]]:
        state = self._create_initial_state(single_precision=tol >= 1e-4)
        step = self._estimate_step(state)
        if not state.components.any():
            yield Iterate(0, 0.0, 0.0, state.components)
        next_evaluation = next_balancing = 5
        for iteration in count(1):
            next_state = self._compute_next_state(state, step)
            if iteration >= min(next_evaluation, max_iter):
                objective, stationarity, slack = self._evaluate_optimality(state, next_state, step)
                yield Iterate(iteration, objective, max(stationarity, slack), next_state.components)
                next_evaluation = iteration + min(5 + iteration // 20, 25)
                if iteration >= next_balancing:
                    # A larger step speeds up the dual variables, and a smaller step the primal variables.
                    step *= float(np.clip(math.sqrt(stationarity / max(slack, 1e-30)), 0.4, 2.5))
                    next_balancing = int(1.4 * iteration)
            for current, target in zip(state, next_state, strict=True):
                target *= _RELAXATION
                current *= 1 - _RELAXATION
                current += target

    def _create_initial_state(self, single_precision: bool) -> _PrimalDualState:
        """Assign the minimum-norm feasible matrix to the component in which its penalty is smaller."""
        constraint, transform = self.constraint, self.transform
        X = -constraint.compute_correction(np.zeros(constraint.shape, constraint.dtype))
        if single_precision:
            X = X.astype(np.complex64 if np.iscomplexobj(X) else np.float32)
        coefficients = transform.apply(X)
        components = [X]
        if self.separated:
            is_sparse = self.weight * transform.compute_norm(coefficients) < compute_singular_values(X).sum()
            components.insert(0 if is_sparse else 1, np.zeros_like(X))
        sparse_dual = np.empty(0) if self.thresholds_directly else np.zeros_like(coefficients)
        return _PrimalDualState(
            np.array(components), 0 * np.array(components), 0 * constraint.compute_residual(X), sparse_dual
        )

    def _estimate_step(self, state: _PrimalDualState) -> float:
        constraint, transform = self.constraint, self.transform
        gradient_norm = self.weight * transform.squared_norm + math.sqrt(
            transform.squared_norm / max(constraint.shape)
        )
        return 2 * compute_median_magnitude(transform.apply(state.components.sum(axis=0))) / gradient_norm

    def _compute_next_state(self, state: _PrimalDualState, step: float) -> _PrimalDualState:
        constraint, transform = self.constraint, self.transform
        components = state.gradient_terms * -step
        components += state.components
        components[0], self.singular_values = threshold_singular_values(components[0], step)
        if self.thresholds_directly:
            thresholded = soft_threshold(
                transform.apply(components[1]), step * self.weight * transform.squared_norm
            )
            np.multiply(transform.apply_adjoint(thresholded), 1 / transform.squared_norm, out=components[1])
        extrapolated = components - state.components
        extrapolated += components
        # Convergence requires the dual step sizes of all components and terms to sum to at most 1/step.
        dual_step_size = 1 / step if self.thresholds_directly else 0.5 / step
        component_sum = extrapolated[0] + extrapolated[1] if self.separated else extrapolated[0]
        dual = constraint.update_dual(
            state.dual, constraint.compute_residual(component_sum), dual_step_size / len(components)
        )
        gradient_terms = np.empty_like(components)
        gradient_terms[:] = constraint.apply_adjoint(dual)
        if self.thresholds_directly:
            return _PrimalDualState(components, gradient_terms, dual, np.empty(0))
        sparse_dual = transform.project_dual(
            state.sparse_dual + dual_step_size / transform.squared_norm * transform.apply(extrapolated[-1]),
            self.weight,
        )
        gradient_terms[-1] += transform.apply_adjoint(sparse_dual)
        return _PrimalDualState(components, gradient_terms, dual, sparse_dual)

    def _evaluate_optimality(
        self, state: _PrimalDualState, next_state: _PrimalDualState, step: float
    ) -> _Evaluation:
        subgradient = (state.components - next_state.components) * (1 / step) - state.gradient_terms
        gradient_norm = max(float(norm(subgradient)), float(norm(next_state.gradient_terms)), 1e-30)
        stationarity = norm(subgradient + next_state.gradient_terms) / gradient_norm
        coefficients = self.transform.apply(next_state.components[-1])
        residual = self.constraint.compute_residual(next_state.components.sum(axis=0))
        penalty = self.weight * self.transform.compute_norm(coefficients)
        objective = float(self.singular_values.sum()) + penalty
        slack = abs(self.constraint.eps * norm(next_state.dual) - np.vdot(next_state.dual, residual).real)
        slack += max(norm(residual) - self.constraint.eps, 0) * norm(next_state.dual)
        if not self.thresholds_directly:
            slack += max(penalty - (next_state.sparse_dual.conj() * coefficients).real.sum(), 0)
        return _Evaluation(objective, float(stationarity), float(slack) / (objective or 1e-30))

    def extract_components(self, components: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Return L, S and the objective in double precision, with L corrected so that L + S is feasible."""
        components = components.astype(self.constraint.dtype)
        components[0] -= self.constraint.compute_correction(components.sum(axis=0))
        objective = compute_singular_values(components[0]).sum() + self.weight * self.transform.compute_norm(
            self.transform.apply(components[-1])
        )
        sparse = components[1] if self.separated else np.zeros_like(components[0])
        return components[0], sparse, float(objective)
