"""LCRC's steps with the coding statistics evaluated at about 10 of them, and extrapolated at the others.

Let the scale of a sample be 1/κ + γ, to which its penalty is proportional. √l and √neg × scale are smooth
functions of the progress t, the logarithm of the mean factor by which the scales have grown. Between
evaluations, steps take them from the cubic in t through the last four. The next evaluation shows how far off
that was. As in a predictor-corrector method, this both corrects γ and sets the length of the next interval.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy, ddot, idamax

from lcrc_dist.classifiers.sample_weights import (
    CodingStatistics,
    Stage,
    StatisticsFunction,
    StepRule,
    compute_damping,
)
from lcrc_dist.utils.typing import Array

MAX_KAPPA = 100  # beyond it, a late step can be unstable, and magnify any earlier error

_NODE_COUNT = 4
_INITIAL_DISTANCE, _MAX_GROWTH, _MAX_RETRY_FRACTION, _SAFETY_FACTOR = 0.05, 2.0, 0.7, 0.9
# The limit on one correction, relative to the tolerance. About a tenth of it remains as error. Without l,
# later steps can magnify that, because neg rises in some samples as it falls in others.
_MAX_CORRECTION, _MAX_CORRECTION_WITHOUT_RESIDUAL = 1.0, 0.25
# The error grows as the fifth power of an interval, so this fraction of one needs no check.
_UNCHECKED_FRACTION = 0.5
_MIN_KAPPA = 1e-3  # keeps t increasing where the penalties are constant
_MIN_NODE_DISTANCE, _MAX_SMOOTH_STEP = 1e-12, 1.0
_MAX_SKIPPED_STEPS = 50  # bounds the memory of the stages that await their correction


class _Node(NamedTuple):
    scales: Array
    roots: Array  # √l and √neg × scales, concatenated


class _Interval(NamedTuple):
    """Extrapolated steps, and the evaluation after them. There is none if they ended the iteration."""

    stages: list[Stage]
    scales: Array
    statistics: CodingStatistics | None


class _Cubic:
    """The Lagrange polynomial through four nodes, of which the last is at t = 0."""

    def __init__(self, nodes: Sequence[_Node]) -> None:
        self._mean_factors = (1 / len(nodes[-1].scales)) / nodes[-1].scales
        self.times = [math.log(ddot(self._mean_factors, node.scales)) for node in nodes]
        self.is_valid = all(later - earlier > _MIN_NODE_DISTANCE for earlier, later in pairwise(self.times))
        if self.is_valid:
            factors = [[1 / math.prod([t - other for other in self.times if other != t])] for t in self.times]
            self._table = np.multiply([node.roots for node in nodes], factors)
        self._terms, self._roots = np.empty(_NODE_COUNT), np.empty_like(nodes[-1].roots)
        self.residuals, self.negative = self._roots.reshape(2, -1)

    def predict_statistics(self, scales: Array) -> tuple[float, float]:
        """Set `residuals` and `negative`. Return t, and a factor to which their error is proportional."""
        t, (a, b, c, d) = math.log(ddot(self._mean_factors, scales)), self.times
        a, b, c, d = t - a, t - b, t - c, t - d
        self._terms[:] = b * c * d, a * c * d, a * b * d, a * b * c
        self._terms.dot(self._table, self._roots)
        self.negative /= scales
        self._roots *= self._roots
        return t, a * b * c * d


class Extrapolator:
    """Yields what `iter_exact_steps` does, to within `tolerance`. θ₁ must be 1, so that t only increases."""

    def __init__(
        self, compute_statistics: StatisticsFunction, rule: StepRule, kappa: float, tolerance: float
    ) -> None:
        self._compute_statistics, self._rule = compute_statistics, rule
        self._offset = np.array(1 / max(kappa, _MIN_KAPPA))  # NumPy would convert a float at each step
        fraction = _MAX_CORRECTION if rule.use_residual else _MAX_CORRECTION_WITHOUT_RESIDUAL
        # Above the default κ, the penalties are that much more sensitive to γ.
        self._max_correction = fraction * tolerance / max(kappa / 10, 1)
        self._nodes = deque[_Node](maxlen=_NODE_COUNT)
        self._max_distance, self._unchecked_distance = _INITIAL_DISTANCE, 0.0

    def iter_steps(self, row_count: int) -> Iterator[Stage]:
        step, previous = 1, Stage(np.zeros(row_count), 0.0, 0.0, math.inf)
        interval = _Interval([], previous.weights + self._offset, self._compute_statistics(None))
        while interval.statistics:
            _, negative, residuals = interval.statistics
            if not (stage := self._rule.take_step(step, previous.weights, negative, residuals)):
                return
            yield stage
            if step == self._rule.max_iter:
                return
            # Rounding can make a zero negative.
            roots = np.sqrt(np.abs(np.concatenate((residuals, negative))))
            roots[row_count:] *= interval.scales
            self._nodes.append(_Node(interval.scales, roots))
            # The path is not smooth across a jump, and growing steps magnify any error.
            if stage.step_size > min(previous.step_size, _MAX_SMOOTH_STEP):
                self._nodes.clear()
                self._unchecked_distance = 0.0
            interval = self._advance(step + 1, stage.weights)
            yield from interval.stages
            step, previous = step + 1 + len(interval.stages), [stage, *interval.stages][-1]

    def _advance(self, step: int, weights: Array) -> _Interval:
        if len(self._nodes) < _NODE_COUNT or not (cubic := _Cubic(self._nodes)).is_valid:
            return _Interval([], weights + self._offset, self._compute_statistics(weights))
        self._max_distance = min(self._max_distance, -_MAX_GROWTH * cubic.times[-2])
        while not (interval := self._try_interval(cubic, step, weights)):
            pass
        return interval

    def _try_interval(self, cubic: _Cubic, step: int, weights: Array) -> _Interval | None:
        """Extrapolate from `step`, and evaluate where that ends. Return None if it must be retried."""
        rule, negative, residuals = self._rule, cubic.negative, cubic.residuals
        stages: list[Stage] = []
        error_sums, last_progress = [0.0], 0.0
        while True:
            progress, error_factor = cubic.predict_statistics(scales := weights + self._offset)
            if progress >= self._max_distance or len(stages) == _MAX_SKIPPED_STEPS:
                break
            if not (stage := rule.take_step(step, weights, negative, residuals)):
                if progress < self._unchecked_distance:
                    return _Interval(stages, scales, None)
                break
            stages.append(stage)
            error_sums.append(error_sums[-1] + compute_damping(step) * error_factor)
            step, weights, last_progress = step + 1, stage.weights, progress

        statistics = self._compute_statistics(weights)
        difference = rule.compute_update(0, weights, statistics.negative, statistics.residuals)
        difference -= rule.compute_update(0, weights, negative, residuals)
        difference /= error_factor or 1.0
        # Without skipped steps, the next interval follows from the cubic's mean error over this distance.
        error_sum = error_sums[-1] if stages else compute_damping(step) * error_factor / 5
        excess = max(abs(float(difference[idamax(difference)]) * error_sum) / self._max_correction, 1e-10)
        growth = _SAFETY_FACTOR * excess ** (-1 / 5)
        if stages and excess > 1:
            fraction = min(growth, _MAX_RETRY_FRACTION)
            self._max_distance = last_progress * fraction if last_progress > 0 else -math.inf
            self._unchecked_distance = 0.0
            return None
        self._max_distance = progress * min(growth, _MAX_GROWTH)
        self._unchecked_distance = _UNCHECKED_FRACTION * min(progress, self._max_distance) if stages else 0.0
        for stage, stage_error_sum in zip(stages, error_sums[1:], strict=True):
            daxpy(difference, stage.weights, len(weights), stage_error_sum)  # in place
        return _Interval(stages, scales, statistics)
