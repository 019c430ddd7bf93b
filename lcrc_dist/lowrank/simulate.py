"""Synthetic problems with a known solution."""

from typing import NamedTuple

import numpy as np


class SimulatedSamples(NamedTuple):
    """The result of `graphical_model`.

    Attributes
    ----------
    X : ndarray of shape (samples, variables)
        The samples.
    edges : ndarray of shape (n_edges, 2)
        The column index pairs i < j of the true graph.
    """

    X: np.ndarray
    edges: np.ndarray


class SimulatedMatrix(NamedTuple):
    """The result of `corrupted_matrix`.

    Attributes
    ----------
    M : ndarray of shape (rows, columns)
        The corrupted matrix, with NaN for missing entries.
    low_rank : ndarray of shape (rows, columns)
        The true low-rank component.
    """

    M: np.ndarray
    low_rank: np.ndarray


class SimulatedEquations(NamedTuple):
    """The result of `corrupted_equations`.

    Attributes
    ----------
    X : ndarray of shape (equations, unknowns)
        The design matrix.
    y : ndarray of shape (equations,)
        The corrupted right-hand side.
    coef : ndarray of shape (unknowns,)
        The true coefficients.
    """

    X: np.ndarray
    y: np.ndarray
    coef: np.ndarray


class SimulatedGraph(NamedTuple):
    """The result of `graph_with_clique`.

    Attributes
    ----------
    adjacency : ndarray of shape (vertices, vertices)
        The boolean adjacency matrix.
    clique : ndarray of shape (size,)
        The sorted vertex indices of the planted clique.
    """

    adjacency: np.ndarray
    clique: np.ndarray


def graphical_model(
    samples: int = 1000, variables: int = 40, hidden: int = 0, seed: int = 0
) -> SimulatedSamples:
    """Draw Gaussian samples whose graph is a cycle with one chord per two vertices.

    Parameters
    ----------
    samples : int, default=1000
        Number of samples.
    variables : int, default=40
        Number of observed variables.
    hidden : int, default=0
        Number of latent variables. Each affects all observed variables.
    seed : int, default=0
        Random seed.

    Returns
    -------
    SimulatedSamples
        The named tuple (X, edges).
    """
    rng = np.random.default_rng(seed)
    cycle, chords = rng.permutation(variables), rng.permutation(variables)[: variables // 2 * 2]
    pairs = np.vstack([np.column_stack([cycle, np.roll(cycle, 1)]), chords.reshape(-1, 2)])
    edges = np.unique(np.sort(pairs, axis=1), axis=0)
    precision = np.eye(variables)
    precision[tuple(edges.T)] = precision[tuple(edges.T[::-1])] = rng.choice([-0.25, 0.25], len(edges))
    conditional_samples = rng.standard_normal((samples, variables)) @ np.linalg.inv(
        np.linalg.cholesky(precision)
    )
    loadings = 0.5 * rng.standard_normal((hidden, variables))
    return SimulatedSamples(conditional_samples + rng.standard_normal((samples, hidden)) @ loadings, edges)


def corrupted_matrix(
    rows: int = 100,
    columns: int = 100,
    rank: int = 5,
    corrupt: float = 0.05,
    missing: float = 0.0,
    noise: float = 0.0,
    seed: int = 0,
) -> SimulatedMatrix:
    """Draw a corrupted matrix, as in Candès, Li, Ma and Wright, "Robust Principal Component Analysis?".

    Parameters
    ----------
    rows, columns : int, default=100
        Shape of the matrix.
    rank : int, default=5
        Rank of L, whose Gaussian factors have variance 1/rows.
    corrupt : float, default=0.05
        Fraction of entries to which ±1 is added.
    missing : float, default=0.0
        Fraction of entries set to NaN.
    noise : float, default=0.0
        Standard deviation of dense Gaussian noise, relative to the root mean square of L.
    seed : int, default=0
        Random seed.

    Returns
    -------
    SimulatedMatrix
        The named tuple (M, low_rank).
    """
    rng = np.random.default_rng(seed)
    low_rank = rng.standard_normal((rows, rank)) @ rng.standard_normal((rank, columns)) / rows
    matrix = low_rank + noise * np.sqrt(np.mean(low_rank**2)) * rng.standard_normal(low_rank.shape)
    is_corrupted = rng.random(matrix.shape) < corrupt
    matrix[is_corrupted] += rng.choice([-1.0, 1.0], is_corrupted.sum())
    matrix[rng.random(matrix.shape) < missing] = np.nan
    return SimulatedMatrix(matrix, low_rank)


def corrupted_equations(
    equations: int = 150,
    unknowns: int = 300,
    nonzeros: int = 10,
    errors: int = 10,
    noise: float = 0.0,
    seed: int = 0,
) -> SimulatedEquations:
    """Draw a linear system y = Xb + e with sparse b and e. The columns of X have approximately unit norm.

    Parameters
    ----------
    equations : int, default=150
        Number of rows of X.
    unknowns : int, default=300
        Number of columns of X.
    nonzeros : int, default=10
        Number of nonzero entries of b.
    errors : int, default=10
        Number of nonzero entries of e.
    noise : float, default=0.0
        Standard deviation of dense Gaussian noise, relative to the root mean square of Xb.
    seed : int, default=0
        Random seed.

    Returns
    -------
    SimulatedEquations
        The named tuple (X, y, coef).
    """
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((equations, unknowns)) / np.sqrt(equations)
    coef = rng.standard_normal(unknowns) * (rng.permutation(unknowns) < nonzeros)
    y = X @ coef
    y += noise * np.sqrt(np.mean(y**2)) * rng.standard_normal(equations)
    y += rng.standard_normal(equations) * (rng.permutation(equations) < errors)
    return SimulatedEquations(X, y, coef)


def beating_phantom(frames: int = 16, size: int = 32) -> np.ndarray:
    """Render a cardiac phantom: a static body, a heart that beats twice, and a vessel that brightens.

    Parameters
    ----------
    frames : int, default=16
        Number of frames.
    size : int, default=32
        Height and width of a frame in pixels.

    Returns
    -------
    ndarray of shape (frames, size, size)
        The frames.
    """
    time = np.linspace(0, 1, frames, endpoint=False)[:, None, None]
    y, x = np.meshgrid(*[np.linspace(-1, 1, size)] * 2, indexing="ij")

    def draw_disk(center_y: float, center_x: float, radius: float | np.ndarray) -> np.ndarray:
        return 0.5 + 0.5 * np.tanh((radius - np.hypot(y - center_y, x - center_x)) * size / 3)

    heart = draw_disk(-0.1, -0.2, 0.3 + 0.06 * np.sin(4 * np.pi * time))
    return 0.4 * draw_disk(0, 0, 0.85) + 0.5 * heart + 0.6 * time * draw_disk(0.4, 0.35, 0.15)


def graph_with_clique(vertices: int, size: int, seed: int = 0) -> SimulatedGraph:
    """Draw a random graph with edge probability ½, and plant a clique in it.

    Parameters
    ----------
    vertices : int
        Number of vertices of the graph.
    size : int
        Number of vertices of the clique.
    seed : int, default=0
        Random seed.

    Returns
    -------
    SimulatedGraph
        The named tuple (adjacency, clique).
    """
    rng = np.random.default_rng(seed)
    adjacency = rng.random((vertices, vertices)) < 0.5
    clique = np.sort(rng.permutation(vertices)[:size])
    adjacency[np.ix_(clique, clique)] = True
    upper = np.triu(adjacency, 1)
    return SimulatedGraph(upper | upper.T, clique)
