"""The sweep engine: whole runs beside stock stacks, throughput, and memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Iterator
from contextlib import redirect_stdout, suppress
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import psutil
import stand_in
from benchmarks.harness import BenchmarkResult, compare_with_peer, get_data_file, main, register_case
from scipy.io import loadmat, savemat
from sklearn.model_selection import StratifiedShuffleSplit

import sweeps
from lcrc_dist import CRC, Eigenfaces
from tracking.storage.schema import TrialEvent

LCRC = str(Path(sys.executable).with_name("lcrc"))
EXAMPLES = Path(sweeps.__file__).parent / "examples"
STOCK = {"optuna": "Optuna, one thread per core", "tune": "Ray Tune, reused actors"}
WARM_UP_TRIALS = 50


class Peer(NamedTuple):
    seconds: float
    stack: str  # an argument of stock_stacks.py

    @property
    def name(self) -> str:
        return STOCK[self.stack.removesuffix("-pruning")] + ", pruning" * self.stack.endswith("-pruning")


def time_process(command: list[Any], watch_memory: bool = False, **env: str) -> tuple[float, float, str]:
    """Run `command` in an empty directory. Return its seconds, its processes' peak MB and its stdout."""
    with (
        tempfile.TemporaryDirectory() as directory,
        tempfile.TemporaryFile("w+") as stdout,
        tempfile.TemporaryFile("w+") as stderr,
    ):
        started, peak = time.perf_counter(), 0.0
        process = psutil.Popen(
            list(map(str, command)), cwd=directory, stdout=stdout, stderr=stderr, env=os.environ | env
        )
        while watch_memory and process.poll() is None:
            with suppress(psutil.Error):
                peak = max(
                    peak, sum(each.memory_full_info().pss for each in [process, *process.children(True)])
                )
            time.sleep(0.5)
        status, seconds = process.wait(), time.perf_counter() - started
        stdout.seek(0), stderr.seek(0)
        if status:
            raise subprocess.SubprocessError(stderr.read())
        return seconds, peak / 1e6, stdout.read()


def get_run_command(example: str, *settings: str) -> list[Any]:
    return [LCRC, "run", EXAMPLES / example, *(part for setting in settings for part in ("--set", setting))]


def get_stock_command(stack: str, trials: int, *data: Path) -> list[Any]:
    return [sys.executable, Path(__file__).resolve().with_name("stock_stacks.py"), stack, trials, *data]


def _compare_ar_sweep(
    trials: int, stacks: list[str], *settings: str
) -> Generator[BenchmarkResult, None, Peer]:
    """Yield our run against each of `stacks`, and return the fastest of them."""
    data = get_data_file("faces/AR_DAT.mat")
    ours = [
        *get_run_command("ar.toml", f"data.path={data}", f"search.trials={trials}", *settings),
        "--format=json",
    ]
    # Interleaved, so that a drift in the machine's speed favors neither side.
    seconds, peak, output = time_process(ours, watch_memory=True)
    times, peers = [seconds], []
    for stack in stacks:
        peers.append(Peer(time_process(get_stock_command(stack, trials, data))[0], stack))
        times.append(time_process(ours)[0])
    test_rate = json.loads(output)["studies"][0]["test_score"]
    note = f"ours {min(times):.1f} to {max(times):.1f} s; test rate {test_rate:.2%}"
    for peer in peers:
        yield BenchmarkResult(
            "`lcrc run` on Ray" + ", racing" * bool(settings),
            f"AR, Eigenfaces 54, {trials:,} trials",
            peer.name,
            median(times),
            peer.seconds,
            peak,
            note,
        )
    return min(peers)


@register_case
def ar() -> Iterator[BenchmarkResult]:
    """At 1,000 trials, only the stacks that were faster at 300 run."""
    time_process(get_run_command("digits.toml", "search.trials=1"))  # builds the cache of MLflow's templates
    stacks, pruning_stacks = list(STOCK), [f"{stack}-pruning" for stack in STOCK]
    for trials in (300, 1000):
        peer = yield from _compare_ar_sweep(trials, stacks)
        pruning_peer = yield from _compare_ar_sweep(trials, pruning_stacks, "search.pruner=racing")
        stacks, pruning_stacks = [peer.stack], [pruning_peer.stack]


@register_case
def interfaces() -> Iterator[BenchmarkResult]:
    """Synthetic data of two sizes, against whichever stock stack is faster on it."""
    rng = np.random.default_rng(0)
    for samples, trials in ((140, 100), (1400, 20)):
        labels = np.arange(samples) % 20
        X = rng.normal(size=(20, 2580))[labels] + 6 * rng.normal(size=(samples, 2580))
        with tempfile.TemporaryDirectory() as directory:
            data = Path(directory) / "synthetic.mat"
            savemat(
                data,
                {
                    "NewTrain_DAT": X.T,
                    "trainlabels": labels,
                    "NewTest_DAT": X[:40].T,
                    "testlabels": labels[:40],
                },
            )
            peer_seconds, peer = min(
                (time_process(get_stock_command(stack, trials, data))[0], peer)
                for stack, peer in STOCK.items()
            )
            overrides = {"data.path": str(data), "search.trials": trials}
            file = str(EXAMPLES / "ar.toml")
            script = f"import sweeps; sweeps.run({file!r}, overrides={overrides}, executor='inline')"
            for feature, command in {
                "`lcrc run`": get_run_command(
                    "ar.toml", *(f"{key}={value}" for key, value in overrides.items())
                ),
                "`sweeps.run` in-process": [sys.executable, "-c", script],
            }.items():
                seconds, peak, _ = time_process(command, watch_memory=True)
                yield BenchmarkResult(
                    feature, f"{samples:,} samples, LCRC, {trials} trials", peer, seconds, peer_seconds, peak
                )


@register_case
def crc_grid() -> Iterator[BenchmarkResult]:
    stored = loadmat(get_data_file("faces/AR_DAT.mat"))
    X, y = stored["NewTrain_DAT"].T.astype(float), stored["trainlabels"].ravel()
    halves = list(StratifiedShuffleSplit(4, test_size=0.5, random_state=0).split(X, y))

    def run_sweep() -> None:
        tables = {
            "data": {"x": X, "y": y},
            "features": {"kind": "eigenfaces", "dim": 54},
            "model": {"kind": "crc"},
        }
        with tempfile.TemporaryDirectory() as output_directory:
            search = {"search": {"sampler": "grid", "trials": 100}, "tracking": {"mlflow": False}}
            sweeps.run(tables | search, output_directory, executor="inline", quiet=True)

    def run_loop() -> None:
        for train, validation in halves:
            projected = Eigenfaces(54).fit(X[train]).transform(X)
            for lam in np.geomspace(1e-5, 100, 100):
                CRC(lam).fit(projected[train], y[train]).score(projected[validation], y[validation])

    peer = "our estimators in a loop, projected once per split"
    yield compare_with_peer("`sweeps.run` in-process", "AR, CRC, a grid of 100 λ", peer, run_sweep, run_loop)


@register_case
def table_1() -> Iterator[BenchmarkResult]:
    command = get_run_command("ar_table1.toml", f"data.path={get_data_file('faces/AR_DAT.mat')}")
    seconds, peak, _ = time_process(command, watch_memory=True)
    yield BenchmarkResult(
        "`lcrc run` on Ray", "AR, the paper's Table 1: 133 studies of 20 trials", "", seconds, None, peak
    )
    without_export = time_process([*command, "--set", "tracking.mlflow=false"], watch_memory=True)[0]
    yield BenchmarkResult("The MLflow export", "The same sweep", "No export", seconds, without_export)


def _run_stand_in(model: dict[str, Any], **tables: Any) -> tuple[list[TrialEvent], float]:
    """Return the trials in order of completion, and the time when the run and its export ended."""
    with (
        tempfile.TemporaryDirectory() as output_directory,
        redirect_stdout(sys.stderr),
    ):  # Ray prints warnings
        storage = sweeps.run(stand_in.create_sweep(model, **tables), output_directory, quiet=True).storage
        trials = [trial for state in storage.states.values() for trial in state.trials.values()]
        return sorted(trials, key=lambda trial: trial.ended), time.time()


def _compute_seconds_per_trial(ended: list[float], done: float) -> float:
    return (done - ended[WARM_UP_TRIALS - 1]) / (len(ended) - WARM_UP_TRIALS)


@register_case
def throughput() -> Iterator[BenchmarkResult]:
    trials, done = _run_stand_in({"compute": 0.005}, search={"trials": 300})
    ours = _compute_seconds_per_trial([trial.ended for trial in trials], done)
    for stack, peer in STOCK.items():
        ended = json.loads(time_process(get_stock_command(stack, 300))[2].splitlines()[-1])
        peer_seconds = _compute_seconds_per_trial(ended, ended[-1])
        note = f"{1 / ours:.0f} against {1 / peer_seconds:.0f} trials/s"
        yield BenchmarkResult(
            "`sweeps.run`, per trial in steady state",
            "4 × 5 ms, TPE, all logged",
            peer,
            ours,
            peer_seconds,
            note=note,
        )


@register_case
def export_rate() -> Iterator[BenchmarkResult]:
    trials, done = _run_stand_in({}, search={"trials": 10_000, "sampler": "qmc"})
    seconds = _compute_seconds_per_trial([trial.ended for trial in trials], done)
    note = f"the run ends {done - trials[-1].ended:.1f} s after the last trial"
    description = "10,000 instant trials with weights, QMC, all logged"
    yield BenchmarkResult("Wall time per trial", description, "", seconds, None, note=note)


@register_case
def many_splits() -> Iterator[BenchmarkResult]:
    data = get_data_file("faces/AR_DAT.mat")
    command = get_run_command("ar.toml", f"data.path={data}", "splits.count=100", "search.trials=20")
    seconds, peak, _ = time_process(command, watch_memory=True)
    yield BenchmarkResult("`lcrc run`", "AR, 100 splits, 20 trials", "", seconds, None, peak)


if __name__ == "__main__":
    main()
