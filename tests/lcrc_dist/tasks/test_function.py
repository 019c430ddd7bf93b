"""What a function that is swept as a model receives, and how its result is read."""

import numpy as np
import pytest

from tests.support.sweep_helpers import make_function_sweep, run_inline

RNG = np.random.default_rng(0)
NOISE = {"x": RNG.normal(size=(400, 2)), "y": RNG.integers(2, size=400), "test_fraction": 0.25}


def run_selection(directory, scores_test, data=NOISE, **tables):
    sweep = make_function_sweep("evaluate_selection", {"direction": "maximize"}, scores_test=scores_test)
    return run_inline(sweep | {"data": data, "splits": {"count": 1}} | tables, directory)


def test_the_refit_validates_on_a_part_of_the_training_data(tmp_path):
    result = run_selection(tmp_path, True)
    parts = [result.arrays()[name] for name in ("train", "validation", "test")]
    assert list(map(len, parts)) == [240, 60, 100]
    assert sorted(np.concatenate(parts)) == sorted(NOISE["x"][:, 0])
    assert result.studies.test_score[0] < 0.6 < result.studies.validation_score[0] + 0.02


def test_with_a_splitter_the_refit_uses_its_last_split(tmp_path):
    data = NOISE | {"x": np.arange(400.0)[:, None]}
    arrays = run_selection(
        tmp_path, True, data, splits={"kind": "sklearn.model_selection:TimeSeriesSplit"}
    ).arrays()
    assert arrays["train"].max() < arrays["validation"].min()
    assert len(arrays["train"]) + len(arrays["validation"]) == 300


def test_without_a_returned_test_score_it_is_blank(tmp_path, capsys):
    result = run_selection(tmp_path, False)
    assert result.studies.test_score.isna().all()
    assert "return a dict with the result as 'test_value'" in capsys.readouterr().err


def test_overlap_with_the_test_set_is_reported(tmp_path, capsys):
    data = {"x": NOISE["x"], "y": NOISE["y"], "test_x": NOISE["x"][:50], "test_y": NOISE["y"][:50]}
    run_inline(make_function_sweep("evaluate_ridge", {"metric": "mse"}, alpha=1.0) | {"data": data}, tmp_path)
    assert "50 of 50 samples in test set 'test' are identical to a training sample" in capsys.readouterr().err


def test_a_masked_value_is_not_a_score(tmp_path):
    result = run_inline(
        make_function_sweep("evaluate_masked", {"sampler": "grid"}, x={"choices": [0, 2]}), tmp_path
    )
    assert list(result.trials.state) == ["failed", "complete"]
    assert result.studies.validation_score[0] == 2
    np.testing.assert_array_equal(result.arrays(trial=1)["losses.0"], [2, np.nan])


@pytest.mark.parametrize(("metric", "expected"), [("value", 200), ("val:loss", 600)])
def test_a_function_gets_the_weights_and_may_name_its_metric_freely(tmp_path, metric, expected):
    data = {"x": NOISE["x"], "y": NOISE["y"], "sample_weight": np.full(400, 2.0)}
    sweep = make_function_sweep("evaluate_weights", {"metric": metric}) | {"data": data}
    assert (
        run_inline(sweep, tmp_path, splits__validation_fraction=0.25).studies.validation_score[0] == expected
    )
