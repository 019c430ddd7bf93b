"""Benchmarks of the graphical models. A note gives the peer's objective relative to ours.

The peer gglasso needs Numba, which does not support the latest NumPy. So `make bench` runs this script, and
both sides of it, in an environment with the NumPy that Numba requires.
"""

import contextlib
import io
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from benchmarks.harness import BenchmarkResult, compare_solvers, main, register_case

from lcrc_dist import lowrank
from lcrc_dist.lowrank import simulate


def compare_graphical(
    size: str, X: np.ndarray, lam: float, trace_penalty: float | None = None
) -> Iterator[BenchmarkResult]:
    from gglasso.solver.single_admm_solver import ADMM_SGL
    from sklearn.covariance import graphical_lasso

    C = np.corrcoef(X.T)

    def compute_objective(components: tuple[np.ndarray, Any]) -> float:
        S, L = components[0], components[1] + 0 * C
        penalty = lam * (np.abs(S).sum() - np.trace(S)) + (trace_penalty or 0) * np.trace(L)
        return np.vdot(C, S - L) - np.linalg.slogdet(S - L)[1] + penalty

    def run_gglasso(covariance: np.ndarray = C) -> tuple[np.ndarray, Any]:
        with contextlib.redirect_stdout(io.StringIO()):
            result, _ = ADMM_SGL(
                covariance, lam, np.eye(len(covariance)), latent=bool(trace_penalty), mu1=trace_penalty
            )
        return result["Theta"], result.get("L", 0)

    def run_ours() -> tuple[np.ndarray, Any]:
        if not trace_penalty:
            return lowrank.GraphicalLasso(lam).fit_covariance(C).precision_, 0
        model = lowrank.LatentGraphicalLasso(trace_penalty, lam / trace_penalty).fit_covariance(C)
        return model.sparse_, model.low_rank_

    run_gglasso(np.eye(3))  # triggers JIT compilation
    if trace_penalty:
        yield compare_solvers(
            "LatentGraphicalLasso", size, "gglasso", run_ours, run_gglasso, compute_objective
        )
        return
    peers = {"gglasso": run_gglasso, "scikit-learn": lambda: (graphical_lasso(C, lam, max_iter=20)[1], 0)}
    with warnings.catch_warnings(action="ignore"):
        rows = [
            compare_solvers("GraphicalLasso", size, name, run_ours, peer, compute_objective)
            for name, peer in peers.items()
        ]
    yield min(rows, key=lambda row: row.peer_seconds or 0)


@register_case
def graphs() -> Iterator[BenchmarkResult]:
    for p, n, lam in (200, 400, 0.03), (200, 400, 0.1), (640, 1300, 0.05):
        yield from compare_graphical(f"p = {p}, n = {n}, λ = {lam}", simulate.graphical_model(n, p)[0], lam)
    for p, n, lam, mu in (200, 400, 0.1, 1.0), (200, 2000, 0.04, 0.3), (640, 2500, 0.05, 1.0):
        X, _ = simulate.graphical_model(n, p, hidden=5)
        yield from compare_graphical(f"p = {p}, n = {n}, 5 hidden", X, lam, mu)


if __name__ == "__main__":
    main()
