"""A sweep of a linear model on a large sparse libsvm file, beside scikit-learn's grid search."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from benchmarks.harness import BenchmarkResult, main, register_case
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

FEATURE_COUNT = 50_000
NONZEROS_PER_ROW = 50

SWEEP = """
import sweeps
sweep = {{
    "name": "sparse",
    "data": {{"path": "data.svm", "test_fraction": 0.25}},
    "model": {{"kind": "{module}:{name}", **{fixed}, "{parameter}": {{"choices": {values}}}}},
    "search": {{"sampler": "grid"}},
    "tracking": {{"mlflow": False}},
}}
print(sweeps.run(sweep, executor="inline", quiet=True).studies["test_score"][0])
"""
GRID_SEARCH = """
from sklearn.datasets import load_svmlight_file
from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit, train_test_split
from {module} import {name}
X, y = load_svmlight_file("data.svm")
X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=0)
splits = StratifiedShuffleSplit(4, test_size=0.5, random_state=0)
print(GridSearchCV({name}(**{fixed}), {{"{parameter}": {values}}}, cv=splits).fit(X, y).score(X_test, y_test))
"""
# ru_maxrss would include the memory of the parent process.
PRINT_PEAK_MEMORY = 'print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])'


def write_libsvm(path: Path, row_count: int) -> None:
    """Write samples with Zipf-like feature frequencies, as in text, and labels from a linear rule."""
    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(row_count, dtype=np.int32), NONZEROS_PER_ROW)
    columns = (FEATURE_COUNT ** rng.random(len(rows))).astype(np.int32)
    values = rng.uniform(0.1, 1, len(rows)).round(3)
    X = sparse.csr_array((values, (rows, columns)), shape=(row_count, FEATURE_COUNT))
    X.data = np.minimum(X.data, 1)
    margins = X @ rng.normal(size=FEATURE_COUNT)
    dump_svmlight_file(X, margins > np.median(margins), str(path), zero_based=True)


def run_program(code: str, directory: str) -> tuple[float, float, float]:
    """Return the wall time, the peak resident memory in MB and the printed score of a Python program."""
    started = time.perf_counter()
    score, peak_kib = subprocess.check_output(
        [sys.executable, "-c", code + PRINT_PEAK_MEMORY],
        cwd=directory,
        env=os.environ | {"OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"},  # few epochs warn
    ).split()
    return time.perf_counter() - started, int(peak_kib) * 1024 / 1e6, float(score)


def compare_sweeps(
    module: str, name: str, fixed: dict[str, float], parameter: str, values: list[float]
) -> Iterator[BenchmarkResult]:
    """Search `values` of one parameter of the estimator `module.name`, at two row counts."""
    fields = {"module": module, "name": name, "fixed": fixed, "parameter": parameter, "values": values}
    for row_count in (20_000, 200_000):
        with tempfile.TemporaryDirectory() as directory:
            write_libsvm(Path(directory, "data.svm"), row_count)
            seconds, peak_mb, score = run_program(SWEEP.format_map(fields), directory)
            peer_seconds, peer_mb, peer_score = run_program(GRID_SEARCH.format_map(fields), directory)
        yield BenchmarkResult(
            "sweeps.run in-process",
            f"sparse libsvm, {row_count:,} × {FEATURE_COUNT:,}, {name}, {len(values)} trials",
            "GridSearchCV",
            seconds,
            peer_seconds,
            peak_mb,
            f"accuracy {score:.3f}; the peer {peer_score:.3f}, in {peer_mb:.0f} MB",
        )


@register_case
def linear_model() -> Iterator[BenchmarkResult]:
    yield from compare_sweeps("sklearn.svm", "LinearSVC", {}, "C", [0.001, 0.01, 0.1, 1.0])


@register_case
def fixed_epochs() -> Iterator[BenchmarkResult]:
    """Unlike LinearSVC's, this model's cost is linear in the rows, so the sweep's own scaling shows."""
    fixed = {"max_iter": 5, "n_iter_no_change": 5, "random_state": 0}  # too few epochs to stop early
    yield from compare_sweeps(
        "sklearn.linear_model", "SGDClassifier", fixed, "alpha", [1e-6, 1e-5, 1e-4, 1e-3]
    )


if __name__ == "__main__":
    main()
