"""The commands that read sweeps, drawing figures, and saving and loading a model."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import skops.io
from benchmarks.harness import BenchmarkResult, compare_with_peer, main, measure_seconds, register_case
from benchmarks.synthetic_sweeps import write_synthetic_sweep
from sklearn.pipeline import make_pipeline

from lcrc_dist import LCRC, Eigenfaces, load_model
from lcrc_dist.saved_model import dump_model
from tracking.figures import render_study_figures
from tracking.storage.reader import SweepStorage

LCRC_COMMAND = Path(sys.executable).with_name("lcrc")
PANDAS_RESULTS = """
import sys, pandas as pd
trials = pd.read_json(sys.argv[1], lines=True).query("event == 'trial'")
trials["score"] = trials["values"].str[0]
best = trials.loc[trials.groupby("study").score.idxmax()]
print(best[["study", "score", "params"]].to_string())
"""


def measure_process(*command: str | Path, budget: float = 1.5) -> float:
    return measure_seconds(partial(subprocess.run, command, check=True, capture_output=True), budget)


@register_case
def commands() -> Iterator[BenchmarkResult]:
    note = f"importing click alone: {measure_process(sys.executable, '-c', 'import click') * 1e3:.0f} ms"
    yield BenchmarkResult(
        "lcrc --help", "whole process", "", measure_process(LCRC_COMMAND, "--help"), None, note=note
    )
    for trial_count in (20, 200):
        with tempfile.TemporaryDirectory() as directory:
            write_synthetic_sweep(Path(directory), 126, trial_count)
            size = f"126 studies × {trial_count} trials, whole process"
            peer_seconds = measure_process(
                sys.executable, "-c", PANDAS_RESULTS, Path(directory, "journal.jsonl")
            )
            seconds = measure_process(LCRC_COMMAND, "results", directory)
            yield BenchmarkResult("lcrc results", size, "a pandas script", seconds, peer_seconds)
            seconds = measure_process(LCRC_COMMAND, "results", directory, "--trials")
            yield BenchmarkResult("lcrc results --trials", size, "", seconds, None)
            seconds = measure_process(LCRC_COMMAND, "report", directory)
            note = f"a page of {Path(directory, 'report.html').stat().st_size / 1e6:.1f} MB"
            yield BenchmarkResult("lcrc report", size, "", seconds, None, note=note)


@register_case
def listing() -> Iterator[BenchmarkResult]:
    with tempfile.TemporaryDirectory() as directory:
        write_synthetic_sweep(Path(directory, "0"), 6, 30)
        for index in range(1, 200):
            shutil.copytree(Path(directory, "0"), Path(directory, str(index)))
        seconds = measure_process(LCRC_COMMAND, "list", "--out", directory, budget=3)
        yield BenchmarkResult(
            "lcrc list", "200 sweeps of 6 studies × 30 trials, whole process", "", seconds, None
        )


@register_case
def figures() -> Iterator[BenchmarkResult]:
    for trial_count in (50, 500):
        with tempfile.TemporaryDirectory() as directory:
            write_synthetic_sweep(Path(directory), 1, trial_count)
            storage = SweepStorage(directory)
            workload = partial(render_study_figures, storage, storage.manifest.studies[0])
            size = f"{len(workload()) - 1} SVG figures, {trial_count} trials"
            yield compare_with_peer(
                "A study's figures", size, "", workload, None, "after importing matplotlib"
            )


@register_case
def models() -> Iterator[BenchmarkResult]:
    rng = np.random.default_rng(0)
    for count, dim in ((700, 54), (7000, 300)):
        X, y = rng.random((count, 2580)), np.arange(count) % (count // 7)
        pipeline = make_pipeline(Eigenfaces(dim=dim), LCRC(max_iter=2)).fit(X, y)
        size = f"Eigenfaces {dim} + LCRC, {count:,} × 2,580"
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "model.npz")

            def round_trip(path: Path = path, pipeline: object = pipeline) -> None:
                path.write_bytes(dump_model(pipeline, {}))
                load_model(path)

            skops.io.dump(pipeline, path)
            trusted = skops.io.get_untrusted_types(file=path)

            def round_trip_skops(
                path: Path = path, pipeline: object = pipeline, trusted: list[str] = trusted
            ) -> None:
                skops.io.dump(pipeline, path)
                skops.io.load(path, trusted=trusted)

            yield compare_with_peer(
                "Save and load a model", size, "skops, imported", round_trip, round_trip_skops
            )


if __name__ == "__main__":
    main()
