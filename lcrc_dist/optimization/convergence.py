"""The iteration protocol and stopping rule of every solver.

A solver is a generator that yields an `Iterate` whenever it has evaluated its optimality gap. `run_solver`
consumes the generator, reports progress, applies the stopping rule, and warns if the gap exceeds `tol`.
"""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from lcrc_dist.utils.progress import progress_bar
from lcrc_dist.utils.threads import adapt_blas_threads
from lcrc_dist.utils.validation import check_count, check_positive

_MIN_TOL = 1e-12  # rounding errors dominate smaller relative gaps


class NotConvergedWarning(UserWarning):
    """A solver stopped before its gap reached the tolerance."""


@dataclass(frozen=True, kw_only=True)
class Certificate:
    """The convergence status of a solver.

    Attributes
    ----------
    objective : float
        Objective value of the returned solution.
    iterations : int
        Number of iterations run.
    gap : float
        Relative optimality gap: the optimum is within `gap` × `objective` of `objective`.
    converged : bool
        Whether `gap` is at most the tolerance.
    """

    objective: float
    iterations: int
    gap: float
    converged: bool


class Iterate[Solution](NamedTuple):
    """An intermediate solution, with its objective value and relative optimality gap."""

    iterations: int
    objective: float
    gap: float
    solution: Solution


class SolverResult[Solution](NamedTuple):
    """A final solution and its convergence status."""

    solution: Solution
    certificate: Certificate


def compute_relative_gap(objective: float, lower_bound: float) -> float:
    """Return (objective − lower_bound) / objective for a nonnegative `objective`."""
    return max(float(1 - lower_bound / objective), 0.0) if objective else 0.0


def tighten_tolerance(tol: float, outlier_factor: float) -> float:
    """Return `tol / outlier_factor`, or `tol` if rounding errors make the smaller gap unattainable."""
    return tol / outlier_factor if tol / outlier_factor >= _MIN_TOL else tol


def run_solver[Solution](
    iterates: Iterator[Iterate[Solution]], name: str, tol: float, max_iter: int
) -> SolverResult[Solution]:
    """Return the final solution of `iterates` with its certificate."""
    final = find_final_iterate(iterates, name, tol, max_iter)
    return SolverResult(final.solution, create_certificate(final, name, tol, stacklevel=4))


def find_final_iterate[Solution](
    iterates: Iterator[Iterate[Solution]], name: str, tol: float, max_iter: int
) -> Iterate[Solution]:
    """Consume `iterates` until the gap is at most `tol` or the iteration count reaches `max_iter`."""
    check_positive("tol", tol)
    check_count("max_iter", max_iter)
    with progress_bar(name) as report_progress, adapt_blas_threads() as update_thread_count:
        for iterate in iterates:
            if iterate.gap <= tol or iterate.iterations >= max_iter:
                break
            update_thread_count()
            if tol < iterate.gap < 1:
                report_progress(math.log(iterate.gap) / math.log(tol), f"gap {iterate.gap:.1e}")
    return iterate


def create_certificate[Solution](
    final: Iterate[Solution], name: str, tol: float, outlier_factor: float = 1.0, *, stacklevel: int = 3
) -> Certificate:
    """Return the certificate of the `final` iterate, and warn if its gap exceeds `tol`.

    `outlier_factor` is the factor by which outliers inflate the objective. It multiplies the gap.
    """
    gap = max(final.gap, _MIN_TOL) * outlier_factor if outlier_factor > 1 else final.gap
    converged = bool(gap <= tol)
    if not converged:
        hint = (
            f"A few very large values, which the model must fit, inflate the objective {outlier_factor:.1e} "
            "times. Remove or rescale them."
            if outlier_factor > 10
            else "Increase max_iter or tol."
        )
        warnings.warn(
            f"{name} stopped after {final.iterations} iterations with a gap of {gap:.1e}, "
            f"above tol={tol:g}. {hint}",
            NotConvergedWarning,
            stacklevel=stacklevel,
        )
    return Certificate(
        objective=float(final.objective),
        iterations=final.iterations,
        gap=float(gap),
        converged=converged,
    )
