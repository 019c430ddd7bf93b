"""For every task, a result depends neither on the cache, nor on the executor, nor on earlier runs."""

from unittest.mock import patch

import numpy as np
import pytest

import sweeps
from lcrc_dist.utils.cache import LRUCache
from tests.support.pipeline_parts import __name__ as parts
from tests.support.sweep_helpers import (
    close_idle_ray,
    make_blobs,
    make_function_sweep,
    make_small_sweep,
    read_deterministic_results,
)
from tests.support.tables import make_mixed_table

X, Y = make_blobs()
FRAME, LABELS = make_mixed_table()
RNG = np.random.default_rng(0)
SWEEPS = {
    "classification": make_small_sweep(
        data={"x": FRAME, "y": LABELS, "test_fraction": 0.25},
        preprocess={"kind": "encode"},
        features={"kind": "eigenfaces", "dim": {"choices": [3, 5]}},
        model=[{"kind": "lcrc", "max_iter": 5}, {"kind": "crc"}, {"kind": f"{parts}:make_voting"}],
    ),
    "classification.shared_distances": make_small_sweep(
        data={
            "x": np.random.default_rng(1).normal(size=(900, 500)),
            "y": np.arange(900) % 2,
            "test_fraction": 0.1,
        },
        model={"kind": "sklearn.svm:SVC", "C": {"low": 0.5, "high": 5.0}},
    ),
    "regression": make_small_sweep(
        data={"x": X[:, 1:], "y": X[:, 0], "test_fraction": 0.25, "sample_weight": 1.0 + Y},
        features={"kind": "sklearn.kernel_approximation:RBFSampler", "gamma": {"choices": [0.01, 0.1]}},
        model={"kind": "sklearn.ensemble:ExtraTreesRegressor", "n_estimators": {"low": 1, "high": 4}},
    ),
    "function": make_function_sweep("evaluate_ridge", {"metric": "mse"}, alpha={"low": 0.1, "high": 9.0})
    | {"data": {"x": X[:, 1:], "y": X[:, 0], "test_fraction": 0.25}},
    "graphical_model": make_small_sweep(data={"x": X}, model={"kind": "graphical_lasso"}),
    "robust_pca": make_small_sweep(
        data={"x": RNG.normal(size=(20, 2)) @ RNG.normal(size=(2, 20))},
        model={"kind": "robust_pca", "lam": {"low": 0.2, "high": 0.4}},
    ),
}


def run_sweep(name, directory, executor="inline"):
    result = sweeps.run(
        SWEEPS[name], directory, overrides={"search.trials": 4}, executor=executor, quiet=True
    )
    assert (result.status, result.storage.manifest.task) == ("finished", name.partition(".")[0])
    return read_deterministic_results(result.folder)


@pytest.mark.parametrize("name", SWEEPS)
def test_results_are_equal_without_the_cache_and_in_a_rerun(name, tmp_path):
    expected = run_sweep(name, tmp_path / "cached")
    assert run_sweep(name, tmp_path / "cached") == run_sweep(name, tmp_path / "again") == expected
    with patch.object(LRUCache, "get_or_compute", lambda self, key, compute: compute()):
        assert run_sweep(name, tmp_path / "uncached") == expected


def test_results_are_equal_on_ray(tmp_path):
    from sweeps.execution import executors

    options = executors.RunOptions
    try:
        with patch.object(executors, "RunOptions", lambda **fields: options(**fields, keep_alive=True)):
            actual = {name: run_sweep(name, tmp_path / name / "ray", "ray") for name in SWEEPS}
    finally:
        close_idle_ray()
    assert actual == {name: run_sweep(name, tmp_path / name / "inline") for name in SWEEPS}
