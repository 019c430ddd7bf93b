"""Basis pursuit, min ‖x‖₁ subject to Ax = y, and the selection of its method.

| Problem                                     | Method                          |
|---------------------------------------------|---------------------------------|
| tol of 1e-3 or more                         | splitting                       |
| a sparse solution                           | homotopy                        |
| dense solutions, for a batch and a wide X   | splitting, followed by simplex  |
| any right-hand side that is still unsolved  | interior point                  |
"""

from collections.abc import Iterator

import numpy as np

from lcrc_dist.optimization.basis_pursuit.dictionary import BatchSolution, Dictionary, PursuitSolution
from lcrc_dist.optimization.basis_pursuit.homotopy import solve_by_homotopy
from lcrc_dist.optimization.basis_pursuit.interior import solve_by_interior_point
from lcrc_dist.optimization.basis_pursuit.simplex import solve_by_simplex
from lcrc_dist.optimization.basis_pursuit.splitting import AffineProjector, PursuitSplittingSolver
from lcrc_dist.utils.progress import ProgressCallback

_MIN_SPLITTING_TOL = 1e-3
_MIN_SIMPLEX_BATCH_SIZE = 4
_MAX_BATCH_SIZE = 256


class BasisPursuitSolver:
    """Solves one basis pursuit problem per row of `y`."""

    def __init__(
        self, A: Dictionary, y: np.ndarray, tol: float, max_iter: int, report_progress: ProgressCallback
    ) -> None:
        self._A, self._y, self._tol, self._max_iter = A, y, tol, max_iter
        self._report_progress = report_progress
        self._x, self._gaps = np.zeros((len(y), A.atom_count)), y.any(axis=1).astype(float)
        self._iterations = 0

    def solve(self) -> BatchSolution:
        """Return the solutions, their gaps, and the maximum iteration count of any method on any row."""
        A, y = self._A, self._y
        if self._tol >= _MIN_SPLITTING_TOL:
            self._run_splitting()
        else:
            max_steps = min(min(A.X.shape) // 2 + 5, self._max_iter)
            self._store_until_most_fail(
                (row, solve_by_homotopy(A, y[row], max_steps)) for row in self._get_unsolved_rows()
            )
            if not A.is_tall and len(self._get_unsolved_rows()) >= _MIN_SIMPLEX_BATCH_SIZE:
                self._store_until_most_fail(self._run_simplex())
        # The batch size keeps the vectors in the CPU cache and the Cholesky factors within 80 MB.
        for rows in self._split_batches(min(20_000 // A.atom_count, 10_000_000 // min(A.X.shape) ** 2)):
            self._store_solution(rows, solve_by_interior_point(A, y[rows], self._tol, self._max_iter))
        self._remove_rounding_errors()
        return BatchSolution(self._x, self._gaps, self._iterations)

    def _remove_rounding_errors(self) -> None:
        """Zero the entries of x that are negligible in both ‖x‖₁ and Ax, and add their sum to the gaps."""
        magnitudes = np.abs(self._x)
        objectives = magnitudes.sum(axis=1)
        is_negligible = magnitudes < 1e-10 * objectives[:, None]
        atom_magnitudes = np.full(self._A.atom_count, self._A.error_weight)
        columns = np.flatnonzero((is_negligible & (magnitudes > 0)).any(axis=0)[: self._A.X.shape[1]])
        atom_magnitudes[columns] = np.abs(self._A.X[:, columns]).max(axis=0)
        is_negligible &= magnitudes * atom_magnitudes < 1e-8 * np.abs(self._y).sum(axis=1, keepdims=True)
        self._x[is_negligible] = 0
        removed = np.vecdot(magnitudes, is_negligible) / np.maximum(objectives, np.finfo(float).tiny)
        self._gaps = np.maximum(self._gaps, removed)

    def _run_splitting(self) -> None:
        projector = AffineProjector(self._A)
        for rows in self._split_batches(_MAX_BATCH_SIZE):

            def report_batch_progress(fraction: float, rows: np.ndarray = rows) -> None:
                self._report_progress((rows[0] + fraction * len(rows)) / len(self._y), "")

            solver = PursuitSplittingSolver(projector, self._y[rows])
            self._store_solution(
                rows, solver.solve(self._tol, min(self._max_iter, 2000), report_batch_progress)
            )

    def _run_simplex(self) -> Iterator[tuple[int, PursuitSolution]]:
        projector, max_pivots = AffineProjector(self._A), min(self._y.shape[1] + 20, self._max_iter)
        for rows in self._split_batches(_MAX_BATCH_SIZE):
            scores = PursuitSplittingSolver(projector, self._y[rows]).compute_support_scores(140)
            for row, row_scores in zip(rows, scores, strict=True):
                yield row, solve_by_simplex(self._A, self._y[row], row_scores, max_pivots)

    def _store_until_most_fail(self, solutions_by_row: Iterator[tuple[int, PursuitSolution]]) -> None:
        """Store the solutions of one method, and stop it once more than half of them exceed `tol`."""
        failure_count = 0
        for attempt_count, (row, solution) in enumerate(solutions_by_row, 1):
            self._store_solution(row, solution)
            failure_count += self._gaps[row] > self._tol
            if failure_count > 1 + attempt_count / 2:
                return

    def _get_unsolved_rows(self) -> np.ndarray:
        return np.flatnonzero(self._gaps > min(self._tol, 0.5))

    def _split_batches(self, batch_size: int) -> list[np.ndarray]:
        rows = self._get_unsolved_rows()
        return np.array_split(rows, -(-len(rows) // max(batch_size, 1))) if len(rows) else []

    def _store_solution(self, rows: int | np.ndarray, solution: PursuitSolution | BatchSolution) -> None:
        self._x[rows], self._gaps[rows], iterations = solution
        self._iterations = max(self._iterations, iterations)
        self._report_progress(float(np.mean(self._gaps <= self._tol)), "")
