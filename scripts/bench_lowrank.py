"""Benchmarks of the low-rank + sparse solvers. A note gives the peer's objective relative to ours."""

import contextlib
import math
import time
import warnings
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from benchmarks.harness import (
    BenchmarkResult,
    compare_solvers,
    compare_with_peer,
    get_data_file,
    main,
    measure_peak_mb,
    measure_seconds,
    register_case,
)
from scipy import sparse

from lcrc_dist import lowrank
from lcrc_dist.lowrank import simulate
from lcrc_dist.lowrank.noisy.patterns import compute_product_entries
from lcrc_dist.optimization.proximal import threshold_singular_values


class PeerRun(NamedTuple):
    seconds: float
    iterations: int


def compare_pca(size: str, M: np.ndarray) -> BenchmarkResult:
    from pyrpca import rpca_pcp_ialm

    lam = max(M.shape) ** -0.5
    return compare_solvers(
        "robust_pca",
        size,
        "pyrpca",
        lambda: lowrank.robust_pca(M).low_rank,
        lambda: rpca_pcp_ialm(M, lam, verbose=False)[0],
        lambda L: np.linalg.norm(L, "nuc") + lam * np.abs(M - L).sum(),
    )


@register_case
def pca() -> Iterator[BenchmarkResult]:
    yield compare_pca("500×500, rank 25, 5% corrupt", simulate.corrupted_matrix(500, 500, 25)[0])
    yield compare_pca("5000×500, rank 15, 8% corrupt", simulate.corrupted_matrix(5000, 500, 15, 0.08)[0])
    yield compare_pca("1000×300, rank 10, noisy", simulate.corrupted_matrix(1000, 300, 10, noise=0.1)[0])


@register_case
def video() -> Iterator[BenchmarkResult]:
    frames = np.load(get_data_file("lowrank/escalator.npz"))["frames"]
    yield compare_pca("escalator, 20800×200", np.ascontiguousarray(frames.reshape(200, -1).T / 255))


@register_case
def tall() -> Iterator[BenchmarkResult]:
    M, _ = simulate.corrupted_matrix(200_000, 200, 5)
    start = time.perf_counter()
    peak = measure_peak_mb(lambda: lowrank.robust_pca(M))
    note = f"{1 + peak * 1e6 / M.nbytes:.1f}x the matrix's memory, the matrix included"
    yield BenchmarkResult(
        "robust_pca", "200,000×200, rank 5", "", time.perf_counter() - start, None, peak, note
    )


@register_case
def noisy() -> Iterator[BenchmarkResult]:
    """The peer gets the largest tolerance at which its error is at most ours, or else its best one."""
    from pyrpca import rpca_pcp_ialm

    M, L = simulate.corrupted_matrix(1000, 300, 10, noise=0.1)
    mu = 0.1 * L.std() * np.sqrt(M.shape).sum()

    def run_ours() -> np.ndarray:
        return lowrank.robust_pca(M, mu=mu).low_rank

    def run_peer(tol: float) -> np.ndarray:
        return rpca_pcp_ialm(M, 1000**-0.5, tol=tol, verbose=False)[0]

    def compute_error(estimate: np.ndarray) -> float:
        return float(np.linalg.norm(estimate - L) / np.linalg.norm(L))

    errors = {tol: compute_error(run_peer(tol)) for tol in (1e-2, 5e-3, 3e-3, 2e-3, 1.5e-3, 1e-3, 1e-4)}
    error = compute_error(run_ours())
    tol = max(tol for tol in errors if errors[tol] <= max(error, min(errors.values())))
    note = f"relative error {error:.3f}; the peer's is {errors[tol]:.3f}, stopped early at tol={tol:g}"
    size = "1000×300, rank 10, noisy"
    yield compare_with_peer("robust_pca with mu", size, "pyrpca", run_ours, partial(run_peer, tol), note)


def time_soft_impute(M: sparse.coo_array, mu: float, target_objective: float) -> PeerRun:
    """Time dense soft-impute to `target_objective`. The Gram matrix replaces its slower SVD."""
    start_time, L = time.perf_counter(), np.zeros(M.shape)
    iterations, objective = 0, math.inf
    while objective > target_objective:
        L[M.coords] = M.data
        L, singular_values = threshold_singular_values(L, mu)
        objective = singular_values.sum() + np.sum((M.data - L[M.coords]) ** 2) / (2 * mu)
        iterations += 1
    return PeerRun(time.perf_counter() - start_time, iterations)


@register_case
def completion() -> Iterator[BenchmarkResult]:
    users, items, ratings, _ = np.loadtxt(get_data_file("lowrank/u.data"), int).T
    M = sparse.coo_array((ratings - ratings.mean(), (users - 1, items - 1)))
    run_ours = partial(lowrank.complete_matrix, M, 15)
    seconds, result = measure_seconds(run_ours), run_ours()
    peer = time_soft_impute(M, 15, result.objective * (1 + 1e-4))
    note = f"rank {result.rank}; the peer stops 1e-4 above our objective, after {peer.iterations} iterations"
    size = "MovieLens 100K, centered, μ = 15"
    yield BenchmarkResult(
        "complete_matrix", size, "dense soft-impute", seconds, peer.seconds, measure_peak_mb(run_ours), note
    )


@register_case
def large_completion() -> Iterator[BenchmarkResult]:
    rng, shape, entry_count, noise = np.random.default_rng(0), (70_000, 10_000), 10_000_000, 0.5
    left, right = (rng.normal(size=(length, 10)) / 10**0.25 for length in shape)
    row_offsets, column_offsets = (rng.normal(size=length) for length in shape)

    def compute_entries(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return (
            compute_product_entries(left, right, rows, columns) + row_offsets[rows] + column_offsets[columns]
        )

    M = sparse.random_array(shape, density=entry_count / math.prod(shape), rng=rng)
    M.data = compute_entries(*M.coords) + noise * rng.normal(size=M.nnz)
    mu = 1.1 * noise * (M.nnz / math.prod(shape)) ** 0.5 * np.sqrt(shape).sum()
    results, start_time = [], time.perf_counter()
    peak = measure_peak_mb(lambda: results.append(lowrank.complete_matrix(M, mu, offsets=True)))
    seconds = time.perf_counter() - start_time
    indices = [rng.integers(length, size=100_000) for length in shape]
    rmse = np.sqrt(np.mean((results[0].predict(*indices) - compute_entries(*indices)) ** 2))
    note = f"rank {results[0].rank}, gap {results[0].gap:.0e}, RMSE {rmse:.2f} to the true matrix"
    yield BenchmarkResult(
        "complete_matrix", "70,000×10,000, 10 million entries, rank 10", "", seconds, None, peak, note
    )


def compare_regression(size: str, X: np.ndarray, Y: np.ndarray) -> BenchmarkResult:
    """Time the peer on up to 3 right-hand sides, extrapolate, and compare the objectives on those 3."""
    from sklearn.linear_model import lars_path

    def run_lars() -> np.ndarray:
        A = np.hstack([X, np.eye(len(X))])
        paths = (lars_path(A, y, method="lasso", max_iter=10**5, return_path=False) for y in Y.T[:3])
        return np.array([path[2][: X.shape[1]] for path in paths]).T

    row = compare_solvers(
        "robust_regression",
        size,
        "lars_path" + " in a loop, timed on 3" * (Y.shape[1] > 3),
        lambda: lowrank.robust_regression(X, Y, 1).coef[:, :3],
        run_lars,
        lambda b: np.abs(b).sum() + np.abs(Y[:, :3] - X @ b).sum(),
    )
    row.peer_seconds = (row.peer_seconds or 0) * max(Y.shape[1] / 3, 1)
    return row


@register_case
def regression() -> Iterator[BenchmarkResult]:
    for m, n, nonzeros, errors in (500, 2000, 30, 25), (1600, 6400, 90, 80):
        X, y, _ = simulate.corrupted_equations(m, n, nonzeros, errors)
        yield compare_regression(f"{m}×{n}, {nonzeros} nonzeros, {errors} errors", X, y[:, None])
    rng = np.random.default_rng(0)
    for m, n in (160, 640), (500, 2000):
        X, Y = rng.normal(size=(m, n)) / m**0.5, rng.normal(size=(m, 200))
        yield compare_regression(f"{m}×{n}, 200 dense right-hand sides", X, Y)


class _TargetReachedError(Exception):
    pass


def time_pyproximal(
    separated: bool, mask: np.ndarray, y: np.ndarray, lam: float, target_objective: float, step: float
) -> PeerRun:
    """Time pyproximal's primal-dual method to `target_objective`, excluding objective evaluations."""
    import pylops
    import pyproximal
    from pyproximal.optimization.primaldual import PrimalDual

    dims, size, frames = mask.shape, mask.size, len(mask)
    fourier = pylops.signalprocessing.FFT2D(dims, engine="scipy")
    A = pylops.Restriction(size, np.flatnonzero(mask), dtype=complex) @ fourier
    wavelets = pylops.signalprocessing.DWT2D(dims, wavelet="db4", level=3, dtype=complex)
    phi = pylops.signalprocessing.FFT(dims, axis=0, engine="scipy") @ wavelets
    weight, start = 1 / lam if separated else lam, (A.H @ y).ravel()

    class Nuclear(pyproximal.ProxOperator):
        """pyproximal.Nuclear supports only real matrices."""

        def __call__(self, x: np.ndarray) -> float:
            return 0.0

        def prox(self, x: np.ndarray, tau: float) -> np.ndarray:
            U, values, Vh = np.linalg.svd(x.reshape(frames, -1).T, full_matrices=False)
            return ((U * np.maximum(values - tau, 0)) @ Vh).T.ravel()

    l1, data = pyproximal.L1(sigma=weight), pyproximal.EuclideanBall(y, 1e-12)
    if separated:  # in L and ΦS
        f, g, K = pyproximal.VStack([Nuclear(), l1], nn=[size, size]), data, pylops.HStack([A, A @ phi.H])
        start = np.concatenate([start, 0 * start])
    else:
        f, g, K = Nuclear(), pyproximal.VStack([data, l1], nn=[len(y), size]), pylops.VStack([A, phi])
    iterations, evaluation_seconds = 0, 0.0

    def check_objective(x: np.ndarray) -> None:
        nonlocal iterations, evaluation_seconds
        iterations += 1
        if iterations % 5 == 0:
            start_time = time.perf_counter()
            S = (phi.H @ x[size:]).ravel() if separated else 0
            L = x[:size] - (A.H @ (A @ (x[:size] + S) - y)).ravel()
            l1_norm = np.abs(x[size:] if separated else phi @ L).sum()
            objective = np.linalg.norm(L.reshape(frames, -1).T, "nuc") + weight * l1_norm
            evaluation_seconds += time.perf_counter() - start_time
            if objective * (lam if separated else 1) <= target_objective:
                raise _TargetReachedError

    start_time = time.perf_counter()
    with contextlib.suppress(_TargetReachedError):
        PrimalDual(f, g, K, start, step, 0.5 / step, niter=150, callback=check_objective)
    return PeerRun(time.perf_counter() - start_time - evaluation_seconds, iterations)


def compare_recovery(sequence: np.ndarray) -> Iterator[BenchmarkResult]:
    mask = lowrank.sampling_mask(sequence.shape, 0.22)
    y = np.fft.fft2(sequence, norm="ortho")[mask]
    A, W, F = (
        lowrank.UndersampledFourier(mask),
        lowrank.Wavelets(sequence.shape[1:]),
        lowrank.fourier_in_time(len(sequence)),
    )
    for recover in lowrank.recover_joint, lowrank.recover_separated:
        run_ours = partial(recover, A, y, W=W, F=F)
        seconds, result = measure_seconds(run_ours), run_ours()
        separated = recover is lowrank.recover_separated
        with warnings.catch_warnings(action="ignore"):
            runs = [
                time_pyproximal(separated, mask, y, result.lam, result.objective, step)
                for step in (400.0, 1600.0)
            ]
        peer_seconds, iterations = min(runs)
        outcome = "reaches our objective in" if iterations < 150 else "is still above our objective after"
        size = "pincat, " + "×".join(map(str, sequence.shape))
        note = f"the peer, at the better of two steps, {outcome} {iterations} iterations"
        yield BenchmarkResult(
            recover.__name__, size, "pyproximal", seconds, peer_seconds, measure_peak_mb(run_ours), note
        )


@register_case
def recovery() -> Iterator[BenchmarkResult]:
    frames = np.load(get_data_file("lowrank/pincat.npz"))["frames"].astype(float)
    yield from compare_recovery(frames[::2].reshape(25, 32, 4, 32, 4)[:20].mean(axis=(2, 4)))
    yield from compare_recovery(frames.reshape(50, 64, 2, 64, 2).mean(axis=(2, 4)))


@register_case
def clique() -> Iterator[BenchmarkResult]:
    import cvxpy as cp

    def run_scs(adjacency: np.ndarray) -> np.ndarray:
        n = len(adjacency)
        # The fastest formulation, which is equivalent whenever the relaxation recovers the clique.
        X = cp.Variable((n, n), PSD=True)
        non_edges = ~adjacency & ~np.eye(n, dtype=bool)
        cp.Problem(cp.Minimize(cp.trace(X)), [X[non_edges] == 0, cp.sum(X) == n]).solve(cp.SCS)
        return X.value

    def run_ours(adjacency: np.ndarray) -> np.ndarray:
        return lowrank.planted_clique(adjacency).X

    for n, k in (64, 18), (200, 30):
        adjacency, _ = simulate.graph_with_clique(n, k)
        solvers = partial(run_ours, adjacency), partial(run_scs, adjacency)
        nuclear = partial(np.linalg.norm, ord="nuc")
        yield compare_solvers("planted_clique", f"n = {n}, k = {k}", "cvxpy with SCS", *solvers, nuclear)


if __name__ == "__main__":
    main()
