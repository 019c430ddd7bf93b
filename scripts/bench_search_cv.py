"""SweepSearchCV against scikit-learn's and Optuna's searches, with the same settings and splits.

Each search runs in a new process on two cores. Its time includes its imports and starting its workers.
"""

import gzip
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from benchmarks.harness import BenchmarkResult, get_data_file, main, register_case

WORKER_COUNT = 2
SEARCH_FLAG = "--search"
SCORE_TOLERANCE = 1e-3
MNIST_FILES = ("images/t10k-images-idx3-ubyte.gz", "images/t10k-labels-idx1-ubyte.gz")


def load_mnist(sample_count: int) -> tuple[np.ndarray, np.ndarray]:
    images, labels = (gzip.decompress(get_data_file(name).read_bytes()) for name in MNIST_FILES)
    X = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784)
    return X[:sample_count] / 255, np.frombuffer(labels, np.uint8, offset=8)[:sample_count]


def create_problem(name: str) -> tuple[Any, dict[str, list[Any]], np.ndarray, np.ndarray]:
    from sklearn.datasets import load_digits, make_classification
    from sklearn.decomposition import PCA
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVC

    if name == "short":
        return SVC(), {"C": [0.1, 1.0, 10.0], "gamma": [1e-4, 1e-3]}, *load_digits(return_X_y=True)
    if name == "mnist_svc":
        return SVC(), {"C": [0.1, 1, 10, 100], "gamma": ["scale", 0.001, 0.01]}, *load_mnist(5000)
    if name == "mnist_neighbors":
        from sklearn.neighbors import KNeighborsClassifier

        settings = {"n_neighbors": [1, 3, 5, 7, 9, 11, 15], "weights": ["uniform", "distance"]}
        return KNeighborsClassifier(), settings, *load_mnist(10_000)
    sample_count, feature_count = (2000, 1500) if name == "pipeline" else (5000, 60)
    X, y = make_classification(sample_count, feature_count, n_informative=30, n_classes=4, random_state=0)
    if name == "forest":
        from sklearn.ensemble import RandomForestClassifier

        settings = {"max_depth": [5, 10, None], "min_samples_leaf": [1, 3, 10]}
        return RandomForestClassifier(random_state=0), settings, X, y
    grid = {"C": np.logspace(-1, 2, 4).tolist(), "gamma": np.logspace(-4, -2, 5).tolist()}
    if name == "svc":
        return SVC(), grid, X, y
    pipeline = make_pipeline(StandardScaler(), PCA(random_state=0), SVC())
    return (
        pipeline,
        {"pca__n_components": [30, 60]} | {f"svc__{key}": each for key, each in grid.items()},
        X,
        y,
    )


def create_search(name: str, estimator: Any, grid: dict[str, list[Any]]) -> Any:
    from sklearn.model_selection import GridSearchCV, ParameterGrid

    point_count = len(ParameterGrid(grid))
    if name == "SweepSearchCV":
        from sweeps import SweepSearchCV

        return SweepSearchCV(estimator, grid, n_jobs=WORKER_COUNT)
    if name.endswith("memory"):
        estimator.set_params(memory="cache")
    if name.startswith("GridSearchCV"):
        return GridSearchCV(estimator, grid, n_jobs=WORKER_COUNT)
    import optuna
    from optuna_integration import OptunaSearchCV

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.GridSampler(grid, seed=0))
    distributions = {
        key: optuna.distributions.CategoricalDistribution(values) for key, values in grid.items()
    }
    return OptunaSearchCV(estimator, distributions, n_trials=point_count, n_jobs=WORKER_COUNT, study=study)


def run_search(problem: str, search_name: str) -> None:
    estimator, grid, X, y = create_problem(problem)
    started = time.perf_counter()
    search = create_search(search_name, estimator, grid).fit(X, y)
    print(json.dumps([time.perf_counter() - started, search.best_score_, get_mean_scores(search)]))


def get_mean_scores(search: Any) -> dict[str, float]:
    if hasattr(search, "study_"):
        pairs = [(trial.params, trial.value) for trial in search.study_.trials]
    else:
        pairs = list(zip(search.cv_results_["params"], search.cv_results_["mean_test_score"], strict=True))
    return {json.dumps(params, sort_keys=True): score for params, score in pairs}


def time_search(problem: str, search_name: str) -> tuple[float, float, dict[str, float]]:
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, __file__, SEARCH_FLAG, problem, search_name]
        output = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True).stdout
    seconds, best_score, mean_scores = json.loads(output.splitlines()[-1])
    return seconds, best_score, mean_scores


def compare_searches(problem: str, description: str, peers: list[str]) -> BenchmarkResult:
    before, best_score, scores = time_search(problem, "SweepSearchCV")
    peer_seconds, max_difference = {}, 0.0
    for peer in peers:
        peer_seconds[peer], peer_score, peer_scores = time_search(problem, peer)
        assert np.isclose(peer_score, best_score), (peer, peer_score, best_score)
        for setting, score in peer_scores.items():
            assert abs(score - scores[setting]) <= SCORE_TOLERANCE, (peer, setting, score, scores[setting])
            max_difference = max(max_difference, abs(score - scores[setting]))
    seconds = (before + time_search(problem, "SweepSearchCV")[0]) / 2
    fastest = min(peer_seconds, key=peer_seconds.__getitem__)
    notes = [
        f"{peer_seconds['GridSearchCV'] / seconds:.2f}x against GridSearchCV",
        *(f"{peer} {each:.1f} s" for peer, each in peer_seconds.items() if peer != fastest),
        f"mean scores differ by up to {max_difference:.1g}",
    ]
    note = "; ".join(notes)
    return BenchmarkResult("`SweepSearchCV`", description, fastest, seconds, peer_seconds[fastest], note=note)


PEERS = ["GridSearchCV", "OptunaSearchCV"]  # over a whole grid, RandomizedSearchCV is GridSearchCV


@register_case
def shared_steps() -> Iterator[BenchmarkResult]:
    peers = [*PEERS, "GridSearchCV with memory"]
    yield compare_searches("pipeline", "2,000×1,500, scaler, PCA and SVC, 40 settings × 5 folds", peers)


@register_case
def shared_distances() -> Iterator[BenchmarkResult]:
    yield compare_searches("svc", "5,000×60, SVC, 20 settings × 5 folds", PEERS)


@register_case
def mnist_svc() -> Iterator[BenchmarkResult]:
    load_mnist(0)  # skips the case if a file is missing
    yield compare_searches("mnist_svc", "MNIST 5,000×784, SVC, 12 settings × 5 folds", PEERS)


@register_case
def mnist_neighbors() -> Iterator[BenchmarkResult]:
    load_mnist(0)
    yield compare_searches("mnist_neighbors", "MNIST 10,000×784, k-NN, 14 settings × 5 folds", PEERS)


@register_case
def nothing_shared() -> Iterator[BenchmarkResult]:
    yield compare_searches("forest", "5,000×60, random forest, 9 settings × 5 folds", PEERS)


@register_case
def short_search() -> Iterator[BenchmarkResult]:
    yield compare_searches("short", "digits, SVC, 6 settings × 5 folds", PEERS)


if __name__ == "__main__":
    if sys.argv[1:2] == [SEARCH_FLAG]:
        run_search(*sys.argv[2:])
    else:
        main()
