"""Benchmark helpers: timing against a peer in the same run, peak memory, and the results table.

A benchmark script registers generators of results with `@register_case` and ends with `main()`.
`python scripts/bench_NAME.py [CASE ...]` runs the named cases, or all of them.
"""

import os
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import scipy.linalg  # noqa: F401  # threadpoolctl only limits a BLAS library that is loaded
from threadpoolctl import threadpool_limits

DATA_DIRECTORY = Path(os.environ.get("LCRC_DATA", Path(__file__).resolve().parents[3] / "shared" / "data"))
HEADER = "| Feature | Input | Peer | Ours | Peer's | Ratio | Peak MB | Note |\n" + "|---" * 8 + "|"

type Workload = Callable[[], object]


@dataclass
class BenchmarkResult:
    """One row of the results table."""

    feature: str
    input: str
    peer: str
    seconds: float
    peer_seconds: float | None
    peak_mb: float | None = None
    note: str = ""

    def __str__(self) -> str:
        cells = [
            self.feature,
            self.input,
            self.peer,
            _format_duration(self.seconds),
            _format_duration(self.peer_seconds) if self.peer_seconds else "",
            f"{self.peer_seconds / self.seconds:.1f}x" if self.peer_seconds else "",
            f"{self.peak_mb:.0f}" if self.peak_mb is not None else "",
            self.note,
        ]
        return f"| {' | '.join(cells)} |"


def _format_duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{float(f'{seconds:.3g}'):,g} s"


def measure_seconds(workload: Workload, budget: float = 1.0) -> float:
    """Run `workload` at least once and until `budget` seconds have passed. Return the minimum wall time."""
    durations: list[float] = []
    while sum(durations) < budget:
        start = time.perf_counter()
        workload()
        durations.append(time.perf_counter() - start)
    return min(durations)


def measure_interleaved(workload: Workload, peer_workload: Workload) -> tuple[float, float]:
    """Return the minimum wall time of each workload. They alternate, so that drift affects both equally."""
    rounds: list[tuple[float, float]] = []
    start = time.perf_counter()
    while time.perf_counter() - start < (3 if len(rounds) >= 3 else 6):
        rounds.append((measure_seconds(workload, 0.15), measure_seconds(peer_workload, 0.15)))
    return min(pair[0] for pair in rounds), min(pair[1] for pair in rounds)


def measure_peak_mb(workload: Workload) -> float:
    """Return the peak memory that Python and NumPy allocate during `workload`, excluding its inputs."""
    tracemalloc.start()
    try:
        workload()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def compare_with_peer(
    feature: str, input: str, peer: str, workload: Workload, peer_workload: Workload | None, note: str = ""
) -> BenchmarkResult:
    seconds, peer_seconds = (
        measure_interleaved(workload, peer_workload) if peer_workload else (measure_seconds(workload), None)
    )
    return BenchmarkResult(feature, input, peer, seconds, peer_seconds, measure_peak_mb(workload), note)


def compare_solvers(
    feature: str,
    size: str,
    peer: str,
    run_ours: Callable[[], Any],
    run_peer: Callable[[], Any],
    compute_objective: Callable[[Any], float],
) -> BenchmarkResult:
    """Time both solvers, and evaluate both results with `compute_objective`."""
    result: dict[str, Any] = {}
    row = compare_with_peer(
        feature,
        size,
        peer,
        lambda: result.update({"ours": run_ours()}),
        lambda: result.update({"theirs": run_peer()}),
    )
    ratio = compute_objective(result["theirs"]) / compute_objective(result["ours"])
    row.note = f"the peer's objective {ratio - 1:+.0e}"
    return row


class MissingDataError(Exception):
    """A case needs a data file that is absent, and is skipped."""


def get_data_file(name: str) -> Path:
    if not (DATA_DIRECTORY / name).exists():
        raise MissingDataError(f"needs {name}: set LCRC_DATA to the directory that contains it")
    return DATA_DIRECTORY / name


type Case = Callable[[], Iterator[BenchmarkResult]]
_CASES: dict[str, Case] = {}


def register_case(case: Case) -> Case:
    _CASES[case.__name__] = case
    return case


def main() -> None:
    names = sys.argv[1:] or list(_CASES)
    if unknown_names := set(names) - set(_CASES):
        sys.exit(f"Unknown case: {', '.join(unknown_names)}. Known: {', '.join(_CASES)}.")
    print(HEADER)
    with threadpool_limits(1):
        for name in names:
            try:
                for result in _CASES[name]():
                    print(result, flush=True)
            except MissingDataError as error:
                print(f"skipped {name}: {error}", file=sys.stderr)
