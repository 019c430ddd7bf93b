"""Held-out data affects neither a fit nor the search."""

from dataclasses import replace

import numpy as np
import pytest

from lcrc_dist.utils.cache import NULL_CACHE
from sweeps.config.loading import load_sweep_config
from sweeps.execution.plan import make_plan
from tests.support.sweep_helpers import make_blobs, make_small_sweep, read_deterministic_results, run_inline

FEATURES = {"kind": ["eigenfaces", "lda", "innlp"], "dim": 4}


def test_trials_do_not_depend_on_the_test_set(tmp_path):
    (X, y), (other_x, _) = make_blobs(), make_blobs(seed=1)
    trials, scores = [], []
    for index, (test_x, test_y) in enumerate([(X + 0.1, y), (other_x[:50] * 9, y[:50]), (X + 0.1, y[::-1])]):
        data = {"x": X, "y": y, "test_x": test_x, "test_y": test_y}
        result = run_inline(
            make_small_sweep(data=data, features=FEATURES), tmp_path / str(index), search__trials=13
        )
        trials.append(
            [search_trials for search_trials, _ in read_deterministic_results(result.folder).values()]
        )
        scores.append(result.studies.test_score[0])
    assert trials[0] == trials[1] == trials[2]
    assert scores[0] > max(scores[1:])


def test_a_fit_does_not_depend_on_its_validation_samples():
    plan = make_plan(
        *load_sweep_config(make_small_sweep(features=FEATURES, model={"kind": ["lcrc", "klcrc"]}), {})
    )
    task, original = plan.task, plan.task.data
    _, validation = task.protocol[0].splits[0]
    X, y = original.X.copy(), original.y.copy()
    X[validation] = np.random.default_rng(0).normal(5, 3, X[validation].shape)
    y[validation] = y[validation][::-1]
    for study in plan.studies:
        results = []
        for task.data in (original, replace(original, X=X, y=y)):
            results.append(task.evaluate(study.fixed, 0, 0, NULL_CACHE))
        np.testing.assert_array_equal(results[0].weights["weight"], results[1].weights["weight"])
        assert results[0].metrics["rate"] != results[1].metrics["rate"]


@pytest.mark.parametrize("kind", ["lda", "innlp"])
def test_shuffled_labels_give_chance_rates(tmp_path, kind):
    # With more features than samples, a projection fitted on a leaked label would classify its sample.
    X, y = make_blobs(classes=10, each=30, features=400)
    data = {"x": X, "y": np.random.default_rng(0).permutation(y), "test_fraction": 0.4}
    sweep = make_small_sweep(data=data, features={"kind": kind, "dim": 9}, search={"trials": 4})
    (study,) = run_inline(sweep, tmp_path).studies.itertuples()
    assert study.validation_score < 0.18
    assert study.test_score < 0.18
