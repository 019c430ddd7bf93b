"""Graphical models of a correlation matrix, and their scores."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lcrc_dist.errors import InputError
from lcrc_dist.lowrank.graphical.solver import DualAscentSolver, compute_log_det
from lcrc_dist.optimization.convergence import Certificate, run_solver
from lcrc_dist.utils.validation import validate_positive

_MIN_BLOCK_SIZE = 48


@dataclass(frozen=True, kw_only=True)
class Graph(Certificate):
    """The components S and L of the precision matrix of the standardized variables."""

    sparse: np.ndarray
    factor: np.ndarray  # L = factor factorᵀ, with orthogonal columns

    @property
    def low_rank(self) -> np.ndarray:
        return self.factor @ self.factor.T

    @property
    def precision(self) -> np.ndarray:
        return self.sparse - self.low_rank

    @property
    def eigenvalues(self) -> np.ndarray:
        """The nonzero eigenvalues of L in descending order."""
        return np.sort(np.square(self.factor).sum(axis=0))[::-1]

    @property
    def partial_correlations(self) -> np.ndarray:
        """The correlation of each pair given all other variables, including the latent ones."""
        scale = np.sqrt(self.sparse.diagonal())
        correlations = 0.0 - self.sparse / np.outer(scale, scale)
        np.fill_diagonal(correlations, 1)
        return correlations

    @property
    def edges(self) -> np.ndarray:
        """The index pairs i < j with a nonzero entry in S, with shape (n_edges, 2)."""
        return np.argwhere(np.triu(self.sparse, 1))


class Moments(NamedTuple):
    """The column means, standard deviations and correlation matrix of a sample."""

    mean: np.ndarray
    scale: np.ndarray
    correlation: np.ndarray


def compute_moments(samples: np.ndarray, names: Sequence[str] | None = None) -> Moments:
    """Compute the moments of `samples`. `names` identifies the columns in error messages."""
    if len(samples) < 2:
        raise InputError("a graphical model needs at least 2 samples (rows); got 1 sample")
    value_range = np.ptp(samples, axis=0)
    if (constant_columns := np.flatnonzero(value_range <= 1e-14 * np.abs(samples).max(axis=0))).size:
        name = repr(names[int(constant_columns[0])]) if names else constant_columns[0]
        raise InputError(f"column {name} is constant, so its correlations are undefined: remove it")
    mean = samples.mean(axis=0)
    centered = (samples - mean) / value_range  # prevents overflow and underflow of the squares
    _, scale, correlation = _standardize_covariance(centered.T @ centered / len(samples))
    return Moments(mean, scale * value_range, correlation)


def validate_covariance(covariance: np.ndarray) -> Moments:
    """Validate a user's covariance matrix, and return its moments with a mean of 0."""
    if covariance.shape[0] != covariance.shape[1]:
        raise InputError(f"the covariance matrix must be square; got shape {covariance.shape}")
    if (invalid_columns := np.flatnonzero(covariance.diagonal() <= 0)).size:
        raise InputError(
            f"column {invalid_columns[0]} has a variance of {covariance.diagonal()[invalid_columns[0]]:g}"
        )
    mean, scale, correlation = _standardize_covariance(covariance)
    if np.abs(correlation - correlation.T).max() > 1e-6:
        raise InputError("the covariance matrix is not symmetric")
    correlation = (correlation + correlation.T) / 2
    if compute_log_det(correlation + 1e-7 * len(scale) * np.eye(len(scale))) == -math.inf:
        min_eigenvalue = np.linalg.eigvalsh(correlation)[0]
        raise InputError(
            f"the covariance matrix is indefinite: standardized, it has the eigenvalue {min_eigenvalue:.3g}"
        )
    return Moments(mean, scale, correlation)


def _standardize_covariance(covariance: np.ndarray) -> Moments:
    scale = np.sqrt(covariance.diagonal())
    return Moments(np.zeros(len(scale)), scale, covariance / np.outer(scale, scale))


def fit_graph(
    correlation: np.ndarray,
    sparse_penalty: float,
    trace_penalty: float,
    *,
    penalize_diagonal: bool,
    tol: float,
    max_iter: int,
) -> Graph:
    """Solve (2) with penalties λγ and λ, or (1) if `trace_penalty` is infinite."""
    p = len(correlation)
    penalties = np.full((p, p), validate_positive("lam", sparse_penalty, or_zero=True))
    np.fill_diagonal(penalties, sparse_penalty * penalize_diagonal)
    if sparse_penalty < 1e-8 and compute_log_det(correlation - 1e-8 * np.eye(p)) == -math.inf:
        raise InputError(
            f"The covariance matrix is singular, so the penalty on S (lam, or lam × gamma) must be at least "
            f"1e-8; got {sparse_penalty:g}."
        )
    is_latent = trace_penalty < math.inf
    name = "LatentGraphicalLasso" if is_latent else "GraphicalLasso"
    sparse, certificates = np.zeros((p, p)), []
    # L couples all variables, so only (1) separates into blocks.
    for block in [np.s_[:, :]] if is_latent else _find_blocks(np.abs(correlation) > sparse_penalty):
        solver = DualAscentSolver(correlation[block], penalties[block], trace_penalty)
        (sparse[block], factor), certificate = run_solver(solver.iterate(tol, max_iter), name, tol, max_iter)
        certificates.append(certificate)
    return Graph(
        sparse=sparse,
        factor=factor if is_latent else np.empty((p, 0)),
        objective=sum(certificate.objective for certificate in certificates),
        iterations=max(certificate.iterations for certificate in certificates),
        gap=max(certificate.gap for certificate in certificates),
        converged=all(certificate.converged for certificate in certificates),
    )


def _find_blocks(adjacency: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield the connected components, over which (1) separates. Small ones are merged to save overhead."""
    unvisited, block = np.ones(len(adjacency), bool), np.zeros(len(adjacency), bool)
    while unvisited.any():
        frontier = np.arange(len(adjacency)) == unvisited.argmax()
        while frontier.any():
            block |= frontier
            unvisited &= ~frontier
            frontier = adjacency[frontier].any(axis=0) & unvisited
        if block.sum() >= _MIN_BLOCK_SIZE or not unvisited.any():
            yield np.ix_(block, block)
            block[:] = False


def compute_log_likelihood(precision: np.ndarray, scatter: np.ndarray) -> float:
    """Return the mean Gaussian log-density of samples whose mean outer product is `scatter`."""
    return (
        compute_log_det(precision) - float(np.vdot(precision, scatter)) - len(scatter) * math.log(2 * math.pi)
    ) / 2


def compute_ebic(graph: Graph, correlation: np.ndarray, sample_count: int) -> float:
    """Return Foygel and Drton's extended BIC with γ = ½. L of rank r has pr − r(r − 1)/2 parameters."""
    p, rank = graph.factor.shape
    if 2 * rank > sample_count:
        # At such a rank the likelihood gained by fitting noise exceeds the parameter penalty.
        return math.inf
    edge_count = len(graph.edges)
    deviance = -2 * sample_count * compute_log_likelihood(graph.precision, correlation)
    return (
        deviance
        + (edge_count + p * rank - rank * (rank - 1) / 2) * math.log(sample_count)
        + 2 * edge_count * math.log(p)
    )
