"""Basis pursuit along the lasso path. It is exact, and costs about one product with A per nonzero."""

import numpy as np
from scipy.linalg import lapack

from lcrc_dist.optimization.basis_pursuit.dictionary import Dictionary, PursuitSolution, compute_gaps


def solve_by_homotopy(A: Dictionary, y: np.ndarray, max_steps: int) -> PursuitSolution:
    """Solve for one right-hand side. The gap is 1 if the path does not end within `max_steps`.

    The path minimizes ½‖y − Ax‖² + penalty·‖x‖₁ as the penalty decreases to 0. It is linear between the
    breakpoints at which an atom enters or leaves the active set.
    """
    x, correlations = np.zeros(A.atom_count), A.apply_adjoint(y)
    entering = int(np.abs(correlations).argmax())
    penalty = initial_penalty = abs(correlations[entering])
    active: list[int] = []
    atoms, factor = np.empty((max_steps, len(y))), np.empty((0, 0), order="F")
    for step in range(1, max_steps + 1):
        if entering >= 0:
            active.append(entering)
            atoms[len(active) - 1] = A.get_atoms(np.array([entering]))[0]
            extended = _extend_cholesky(factor, atoms[: len(active)] @ atoms[len(active) - 1])
            if extended is None:
                break
            factor = extended
        else:
            factor, failed = lapack.dpotrf(atoms[: len(active)] @ atoms[: len(active)].T, lower=True)
            if failed:
                break
        indices = np.array(active)
        direction = lapack.dpotrs(factor, np.sign(correlations[indices]), lower=True)[0]
        dual = direction @ atoms[: len(active)]
        slopes = A.apply_adjoint(dual)

        # A rate is the reciprocal of the distance to a breakpoint, so the next breakpoint has the largest.
        min_denominator = 1e-15 * initial_penalty
        entry_rates = np.maximum(
            (1 - slopes) / np.maximum(penalty - correlations, min_denominator),
            (1 + slopes) / np.maximum(penalty + correlations, min_denominator),
        )
        entry_rates[indices] = 0
        exit_rates = -direction / np.where(x[indices], x[indices], np.inf)
        entering, leaving = int(entry_rates.argmax()), int(exit_rates.argmax())
        distance = 1 / max(entry_rates[entering], exit_rates[leaving], 1 / penalty)
        if penalty - distance < 1e-11 * initial_penalty:
            x[indices] += penalty * direction
            x = A.restore_feasibility(x, y)
            return PursuitSolution(x, float(compute_gaps(x, y @ dual, slopes)), step)
        x[indices] += distance * direction
        correlations -= distance * slopes
        penalty -= distance
        if exit_rates[leaving] > entry_rates[entering]:
            x[active[leaving]], entering = 0, -1
            active[leaving], atoms[leaving] = active[-1], atoms[len(active) - 1]
            active.pop()
    return PursuitSolution(x, 1.0, step)


def _extend_cholesky(factor: np.ndarray, inner_products: np.ndarray) -> np.ndarray | None:
    """Return the Cholesky factor with one more atom, or None if the atom is linearly dependent."""
    order = len(factor)
    extended = np.empty((order + 1, order + 1), order="F")
    extended[:order, :order] = factor
    extended[order, :order] = row = (
        lapack.dtrtrs(factor, inner_products[:-1], lower=True)[0] if order else inner_products[:0]
    )
    squared_pivot = inner_products[-1] - row @ row
    extended[order, order] = np.sqrt(max(squared_pivot, 0))
    return None if squared_pivot <= 1e-12 * inner_products[-1] else extended
