"""Sweeps of the noise term, of lam = inf and of total variation."""

import math
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge

import sweeps
from lcrc_dist import lowrank
from lcrc_dist.errors import InputError
from lcrc_dist.lowrank import simulate
from lcrc_dist.tasks.base import TaskConfig
from lcrc_dist.tasks.lowrank.decomposition import RobustPCA
from lcrc_dist.tasks.lowrank.recovery import CompressiveRecovery
from lcrc_dist.tasks.lowrank.regression import RobustRegression
from lcrc_dist.utils.cache import NullCache
from tests.support.research_data import require_data_file

EXAMPLES = Path(sweeps.__file__).parent / "examples"


def build_task(task_class, metrics=(), **data):
    return task_class(TaskConfig(data, {}, list(metrics), 0, Path()))


def make_params(kind="robust_pca", **arguments):
    return {f"model.{key}": value for key, value in {"kind": kind, **arguments}.items()}


def make_ratings():
    M = simulate.corrupted_matrix(40, 30, 2, 0.02, 0.4, noise=0.2).M + np.linspace(0, 0.1, 30)
    return M, pd.DataFrame(M).stack().dropna().rename_axis(["user", "item"]).rename("rating").reset_index()


@pytest.mark.parametrize(
    "arguments", [{"lam": math.inf, "mu": 0.2, "offsets": True}, {"mu": 0.1}, {"lam": 0.3}]
)
def test_triples_and_the_dense_matrix_give_the_same_scores(arguments):
    M, triples = make_ratings()
    tasks = [build_task(RobustPCA, ["rmse"], x=data) for data in (M, triples)]
    expected, actual = (task.evaluate(make_params(**arguments), 0, 0, NullCache()).metrics for task in tasks)
    for name in "rmse", "median_error", "rank", "sparsity":
        assert actual[name] == pytest.approx(expected[name], rel=1e-3)


def test_stored_factors_reproduce_the_test_rmse():
    M, triples = make_ratings()
    task = build_task(RobustPCA, x=triples, test_fraction=0.2)
    refit = task.refit(make_params(lam=0.5, mu=0.2, offsets=True), 0, NullCache())
    arrays = refit.arrays
    fitted = arrays["left_vectors"] * arrays["singular_values"] @ arrays["right_vectors"].T
    fitted += arrays["intercept"] + arrays["row_offsets"][:, None] + arrays["column_offsets"]
    errors = (fitted - M)[~np.isnan(M)][task.test]
    assert refit.tests["test"]["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert len(arrays["sparse_values"]) == len(arrays["sparse_indices"]) > 0


def test_task_on_triples_does_not_allocate_the_dense_matrix():
    rng = np.random.default_rng(0)
    triples = pd.DataFrame(
        {"user": np.arange(40_000) // 4, "item": np.arange(40_000) % 9973, "rating": rng.random(40_000)}
    )
    tracemalloc.start()
    task = build_task(RobustPCA, x=triples)
    task.refit(make_params(lam=math.inf, mu=3, offsets=True), 0, NullCache())
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 10_000 * 9973  # one byte per entry


@pytest.mark.parametrize(("task_class", "metric"), [(RobustPCA, "sparsity"), (RobustRegression, "errors")])
def test_infinite_lam_allows_no_errors(task_class, metric):
    simulation = {"corrupt": 0} if task_class is RobustPCA else {"errors": 0}
    task, params = (
        build_task(task_class, builtin="simulated", simulation=simulation),
        make_params(task_class.name, lam=math.inf),
    )
    assert task.check(params, NullCache()) > 0
    metrics = task.evaluate(params, 0, 0, NullCache()).metrics
    assert metrics[metric] == 0
    assert metrics["true_error"] < 1e-4


@pytest.mark.parametrize(
    ("task_class", "params", "message"),
    [
        (RobustPCA, make_params(offsets=True), "requires a positive model.mu"),
        (RobustPCA, make_params(mu=math.inf), "model.mu must be"),
        (CompressiveRecovery, make_params("recover_joint", lam=math.inf), "model.lam must be"),
    ],
)
def test_invalid_parameters_are_rejected_before_the_search(task_class, params, message):
    with pytest.raises(InputError, match=message):
        build_task(task_class, builtin="simulated").check(params, NullCache())


def test_total_variation_task_solves_the_total_variation_problem():
    frames = simulate.beating_phantom(4, 12)
    task = build_task(CompressiveRecovery, x=frames, total_variation=True)
    arrays = task.refit(make_params("recover_joint", lam=0.05, tol=1e-3), 0, NullCache()).arrays
    A, y = lowrank.UndersampledFourier(arrays["mask"]), np.fft.fft2(frames, norm="ortho")[arrays["mask"]]
    expected = lowrank.recover_joint(A, y, lam=0.05, W=lowrank.TotalVariation((12, 12)), tol=1e-3).X
    np.testing.assert_allclose(arrays["X"], expected, atol=1e-5)
    with pytest.raises(InputError, match="replaces the wavelets"):
        build_task(CompressiveRecovery, x=frames, total_variation=True, wavelet="haar")


def test_movielens_sweep_beats_offsets_alone(tmp_path):
    path = require_data_file("lowrank/u.data")
    overrides = {"data.path": str(path), "model.mu": [15, 25], "search.trials": 2, "tracking.mlflow": False}
    result = sweeps.run(
        EXAMPLES / "ratings.toml", tmp_path, executor="inline", overrides=overrides, quiet=True
    )

    test = build_task(RobustPCA, path=str(path), triples=[1, 2, 3], test_fraction=0.1).test
    table = np.loadtxt(path, int)
    users, items, ratings, _ = table[np.lexsort((table[:, 1], table[:, 0]))].T
    indicators = sparse.hstack(
        [sparse.eye_array(ids.max(), format="csr")[ids - 1] for ids in (users, items)], "csr"
    )
    train = np.setdiff1d(np.arange(len(ratings)), test)
    models = (Ridge(alpha).fit(indicators[train], ratings[train]) for alpha in (1, 2, 5, 10))
    baseline = min(
        np.sqrt(np.mean((model.predict(indicators[test]) - ratings[test]) ** 2)) for model in models
    )
    assert result.studies.test_score[0] <= baseline - 0.02
