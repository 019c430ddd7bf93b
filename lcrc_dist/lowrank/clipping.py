"""Outlier clipping for the solvers of equation (3), so that the outliers' magnitude cannot dominate the gap.

Once an entry of S is nonzero, moving that entry of M further in the same direction changes only S. So the
problem is solved with the outliers clipped, and their excess is added back to S. If L turns out to fit a
clipped entry, the limit is increased.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from lcrc_dist.optimization.convergence import Iterate
from lcrc_dist.optimization.scaling import (
    compute_magnitude_quantile,
    compute_max_magnitude,
    compute_outlier_factor,
)

_CLIP_FACTOR = 1000  # the first limit relative to the median magnitude, and the growth of the limit


class _HasSparse(Protocol):
    @property
    def sparse(self) -> np.ndarray: ...


def compute_unabsorbed_outlier_factor(values: np.ndarray, lam: float) -> float:
    """Return the outlier factor of `values`, ignoring outliers at the first limit if S can absorb them."""
    return compute_outlier_factor(values, _CLIP_FACTOR / 10) if lam < 1 else compute_outlier_factor(values)


def solve_with_clipping[Solution: _HasSparse](
    solve: Callable[[np.ndarray, int], Iterate[Solution]], values: np.ndarray, lam: float, max_iter: int
) -> Iterate[Solution]:
    """Call `solve(clipped_values, remaining_iterations)` with increasing limits until clipping is valid."""
    max_magnitude, iterations = compute_max_magnitude(values), 0
    limit = _CLIP_FACTOR * compute_magnitude_quantile(values, 0.5) if lam < 1 else max_magnitude
    while max_magnitude > limit:
        clipped = np.clip(values, -limit, limit)
        final = solve(clipped, max_iter - iterations)
        iterations += final.iterations
        is_outlier = values != clipped
        excess = values[is_outlier] - clipped[is_outlier]
        is_valid = (final.solution.sparse[is_outlier] * np.sign(excess) > limit / 2).all()
        if is_valid or iterations >= max_iter:
            final.solution.sparse[is_outlier] += excess
            objective = final.objective + float(np.abs(lam * excess).sum())
            return Iterate(iterations, objective, final.gap if is_valid else 1.0, final.solution)
        limit *= _CLIP_FACTOR
    final = solve(values, max_iter - iterations)
    return final._replace(iterations=iterations + final.iterations)
