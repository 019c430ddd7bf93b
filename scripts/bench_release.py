"""This checkout against the last release, which is extracted from the git history. The two alternate."""

import compileall
import io
import json
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from bench_classifiers import LAM, load_ar, make_clusters
from bench_sweeps import get_run_command, time_process
from benchmarks.harness import (
    DATA_DIRECTORY,
    BenchmarkResult,
    MissingDataError,
    get_data_file,
    main,
    measure_seconds,
    register_case,
)
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from lcrc_dist import LCRC

PEER, COMMIT = "release 0.2.0", "74c3fb7"
ROOT = Path(__file__).resolve().parents[1]
FIT_FLAG = "--time-fits"


@contextmanager
def extract_release() -> Iterator[str]:
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode:
        raise MissingDataError(f"needs commit {COMMIT} in the git history")
    with (
        tempfile.TemporaryDirectory() as directory,
        tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files,
    ):
        files.extractall(directory, filter="data")
        compileall.compile_dir(directory, quiet=1)
        yield directory


def iterate_fits() -> Iterator[tuple[str, dict[str, Any], Any, Any]]:
    for dim in (5, 54):
        samples, labels, _ = load_ar(dim)
        X, _, y, _ = train_test_split(samples, labels, test_size=0.5, stratify=labels, random_state=0)
        yield f"AR, M = 350, N = {dim}", {}, X, y
    for dim in (5, 54, 99, 120, 300):
        yield f"AR, M = 700, N = {dim}", {}, *load_ar(dim)[:2]
    shapes = [(100, 2, 54), (100, 20, 54), (100, 100, 54), (100, 1000, 54), (100, 200, 384)]
    for count, size, dim in [
        *shapes,
        (2, 100, 54),
        (2, 1000, 54),
        (40, 5, 1000),
        (40, 5, 10_000),
        (5, 10_000, 2),
    ]:
        yield f"{count} classes, M = {count * size:,}, N = {dim:,}", {}, *make_clusters([size] * count, dim)
    for count in (500, 5000):
        X, y = make_clusters([1 + count // (2 * rank) for rank in range(1, count + 1)], 54)
        yield f"{count:,} unequal classes, M = {len(X):,}, N = 54", {}, X, y
    yield "Kernel, M = 70", {"kernel": "gaussian"}, *make_clusters([7] * 10, 54)
    yield "Kernel, AR, M = 700", {"kernel": "gaussian"}, *load_ar(54)[:2]
    for size in (50, 500):
        params = {"kernel": "gaussian", "landmarks": 100}
        yield f"Nyström, M = {100 * size:,}, 100 landmarks", params, *make_clusters([size] * 100, 54)


def time_fits() -> dict[str, float]:
    with threadpool_limits(1):
        return {
            name: measure_seconds(partial(LCRC(LAM, **params).fit, X, y), 0.5)
            for name, params, X, y in iterate_fits()
        }


@register_case
def fits() -> Iterator[BenchmarkResult]:
    get_data_file("faces/AR_DAT.mat")
    command = [sys.executable, Path(__file__).resolve(), FIT_FLAG]
    with extract_release() as release:
        runs = [
            json.loads(time_process(command, PYTHONPATH=path, LCRC_DATA=str(DATA_DIRECTORY.resolve()))[2])
            for path in [str(ROOT), release] * 2
        ]
    for name in runs[0]:
        ours, theirs = (min(run[name] for run in runs[start::2]) for start in (0, 1))
        yield BenchmarkResult("LCRC.fit", name, PEER, ours, theirs)


def compare_commands(description: str, command: list[Any], run_count: int) -> BenchmarkResult:
    with extract_release() as release:
        for path in (str(ROOT), release):  # builds the caches of MLflow's templates
            time_process(get_run_command("digits.toml", "search.trials=1"), PYTHONPATH=path)
        seconds = [time_process(command, PYTHONPATH=path)[0] for path in [str(ROOT), release] * run_count]
    return BenchmarkResult("`lcrc run`", description, PEER, median(seconds[::2]), median(seconds[1::2]))


@register_case
def short_sweep() -> Iterator[BenchmarkResult]:
    command = get_run_command("ar.toml", f"data.path={get_data_file('faces/AR_DAT.mat')}", "search.trials=3")
    yield compare_commands("AR, 3 trials", command, 5)
    yield compare_commands("AR, 3 trials, `--executor ray`", [*command, "--executor", "ray"], 5)


@register_case
def table_1() -> Iterator[BenchmarkResult]:
    command = get_run_command("ar_table1.toml", f"data.path={get_data_file('faces/AR_DAT.mat')}")
    yield compare_commands("AR, the paper's Table 1", command, 1)


if __name__ == "__main__":
    if sys.argv[1:] == [FIT_FLAG]:
        print(json.dumps(time_fits()))
    else:
        main()
