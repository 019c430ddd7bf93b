"""The planted clique, by the relaxation of Ames and Vavasis.

Minimize ‖X‖_* subject to ΣX = n and X = 0 on non-edges. A clique of k vertices gives the feasible block
n/k² · 11ᵀ with objective n/k, so a lower bound on the optimum is an upper bound on the size of every clique.
"""

import math
import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import count

import numpy as np
from numpy.typing import ArrayLike

from lcrc_dist.errors import InputError
from lcrc_dist.optimization.anderson import AndersonAccelerator
from lcrc_dist.optimization.convergence import Certificate, Iterate, compute_relative_gap, run_solver
from lcrc_dist.optimization.proximal import compute_spectral_norm, threshold_singular_values
from lcrc_dist.utils.validation import check_count, validate_array


@dataclass(frozen=True, kw_only=True)
class Clique(Certificate):
    """The result of `planted_clique`.

    Attributes
    ----------
    vertices : ndarray of int
        The sorted vertex indices of a clique.
    X : ndarray of shape (n_vertices, n_vertices)
        The solution of the relaxation, before rounding.
    size_limit : int
        An upper bound on the size of every clique in the graph.
    objective : float
        Nuclear norm of `X`.
    iterations : int
        Number of iterations run.
    gap : float
        Relative duality gap.
    converged : bool
        Whether `gap` is at most `tol`.
    """

    vertices: np.ndarray
    X: np.ndarray
    size_limit: int

    @property
    def is_maximum(self) -> bool:
        """Whether the clique is proved to be a maximum clique."""
        return len(self.vertices) == self.size_limit


def planted_clique(
    adjacency: ArrayLike, size: int | None = None, *, tol: float = 1e-5, max_iter: int = 5000
) -> Clique:
    """Find a large clique. In a random graph of n vertices, this recovers a planted clique of 1.4√n or more.

    Parameters
    ----------
    adjacency : array-like or sparse matrix of shape (n_vertices, n_vertices)
        Symmetric adjacency matrix, in which a positive entry is an edge. The diagonal is ignored.
    size : int, default=None
        Number of vertices to return. If only a smaller clique is found, it is returned with a warning.
    tol : float, default=1e-5
        Relative duality gap at which to stop.
    max_iter : int, default=5000
        Maximum number of iterations.

    Returns
    -------
    Clique
        The clique, an upper bound on the clique number, and the convergence status.
    """
    is_adjacent = _validate_adjacency(adjacency)
    if size is not None:
        check_count("size", size)
        if size > len(is_adjacent):
            raise InputError(f"size is {size}, but the graph has {len(is_adjacent)} vertices")
    X, certificate = run_solver(
        _iterate_douglas_rachford(is_adjacent, max_iter), "planted_clique", tol, max_iter
    )
    vertices = _round_to_clique(X, is_adjacent)[:size]
    lower_bound = certificate.objective * (1 - certificate.gap)
    size_limit = int(len(is_adjacent) / max(lower_bound, 1) + 1e-6)
    if size is not None and len(vertices) < size:
        conclusion = "no such clique exists" if size > size_limit else "one may still exist"
        warnings.warn(
            f"found a clique of {len(vertices)} vertices but none of size={size}: {conclusion}", stacklevel=2
        )
    return Clique(vertices=np.sort(vertices), X=X, size_limit=size_limit, **asdict(certificate))


def _validate_adjacency(adjacency: ArrayLike) -> np.ndarray:
    """Return the boolean adjacency matrix with a self-loop at every vertex."""
    matrix = validate_array("adjacency", adjacency)
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"adjacency must be square; got shape {matrix.shape}")
    if (matrix < 0).any():
        raise InputError("adjacency has negative entries: use 0 for a non-edge")
    is_adjacent = (matrix != 0) | np.eye(len(matrix), dtype=bool)
    if (is_adjacent != is_adjacent.T).any():
        raise InputError("adjacency must be symmetric: a clique needs an undirected graph")
    return is_adjacent


def _iterate_douglas_rachford(is_adjacent: np.ndarray, max_iter: int) -> Iterator[Iterate[np.ndarray]]:
    vertex_count, support = len(is_adjacent), is_adjacent.astype(float)
    support_size = support.sum()
    step_size = math.sqrt(vertex_count) / 40
    state = support * (vertex_count / support_size)
    accelerator = AndersonAccelerator(state.size)
    for iteration in count(1):
        low_rank, _ = threshold_singular_values(state, step_size)
        reflected = 2 * low_rank - state
        shift = (vertex_count - np.vdot(reflected, support)) / support_size
        feasible = (reflected + shift) * support
        state = accelerator.extrapolate(state, feasible - low_rank)
        if iteration % 10 == 0 or iteration >= max_iter:
            # feasible - reflected is constant on the support, which dual feasibility requires.
            lower_bound = vertex_count * shift / (compute_spectral_norm(feasible - reflected) or 1)
            X = (feasible + feasible.T) / 2
            objective = np.abs(np.linalg.eigvalsh(X)).sum()
            yield Iterate(iteration, objective, compute_relative_gap(objective, lower_bound), X)


def _round_to_clique(X: np.ndarray, is_adjacent: np.ndarray) -> np.ndarray:
    """Grow a clique greedily: add the common neighbor with the largest sum of X over the clique."""
    clique = [int(X.sum(axis=1).argmax())]
    while True:
        candidates = np.logical_and.reduce(is_adjacent[clique])
        candidates[clique] = False
        if not candidates.any():
            return np.array(clique)
        clique.append(int(np.where(candidates, X[clique].sum(axis=0), -np.inf).argmax()))
