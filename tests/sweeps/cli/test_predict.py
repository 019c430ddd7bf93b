"""`lcrc predict` and `SweepResult.model` on raw input."""

import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.datasets import dump_svmlight_file, load_digits, load_iris, make_regression

from sweeps.cli import main
from tests.support.sweep_helpers import make_small_sweep, run_inline
from tests.support.tables import make_mixed_table

CRC = {"kind": "kcrc", "lam": 0.01, "constant_feature": 2}


def invoke_predict(result, path, *options):
    return CliRunner().invoke(main, ["predict", str(result.folder), str(path), "--format", "csv", *options])


def read_predictions(result, path, *options):
    invocation = invoke_predict(result, path, *options)
    assert invocation.exit_code == 0, invocation.output
    return pd.read_csv(io.StringIO(invocation.stdout))


def run_sweep(directory, data, **steps):
    return run_inline(make_small_sweep(data={**data, "test_fraction": 0.25}, **steps), directory)


def test_columns_are_matched_by_name(tmp_path):
    frame, y = load_iris(return_X_y=True, as_frame=True)
    result = run_sweep(tmp_path, {"x": frame, "y": y}, model=CRC)
    expected = result.model().predict(frame.to_numpy())
    assert np.mean(expected == y) > 0.9
    assert result.model().predict(frame.iloc[:, ::-1]).tolist() == expected.tolist()
    frame.iloc[:, ::-1].to_csv(tmp_path / "reordered.csv", index=False)
    assert read_predictions(result, tmp_path / "reordered.csv")["label"].tolist() == expected.tolist()


def test_raw_rows_of_a_mixed_table_get_labels_and_probabilities(tmp_path):
    frame, y = make_mixed_table()
    frame.assign(label=y).to_csv(path := tmp_path / "table.csv", index=False)
    result = run_sweep(tmp_path, {"path": path}, preprocess={"kind": "encode"}, model=CRC)
    rows = result.arrays()["test.test.index"]
    predictions = read_predictions(result, path, "--probabilities").iloc[rows]
    assert np.mean(predictions["label"] == y[rows]) == pytest.approx(result.studies["test_score"][0])
    probabilities = predictions[["probability.berry", "probability.cherry", "probability.large"]]
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert (probabilities.idxmax(axis=1) == "probability." + predictions["label"]).all()
    frame[:3].assign(color="unseen").to_csv(tmp_path / "new.csv", index=False)
    assert len(read_predictions(result, tmp_path / "new.csv")) == 3


def test_zero_based_libsvm_without_the_first_feature_is_not_shifted(tmp_path):
    X, y = load_digits(return_X_y=True)
    X, y = X[:400, 1:], y[:400]
    rows = np.flatnonzero(X[:, 0] == 0)
    dump_svmlight_file(X, y, str(tmp_path / "train.svm"), zero_based=True)
    dump_svmlight_file(X[rows], y[rows], str(tmp_path / "new.svm"), zero_based=True)
    result = run_sweep(tmp_path, {"path": tmp_path / "train.svm"}, model=CRC)
    labels = read_predictions(result, tmp_path / "new.svm")["label"]
    assert labels.tolist() == result.model().predict(X[rows]).tolist()
    assert np.mean(labels == y[rows]) > 0.95


def test_input_far_outside_the_training_range_gets_a_warning(tmp_path):
    X, y = load_digits(return_X_y=True)
    X, y = 255 / 16 * X[:200], y[:200]
    result = run_sweep(tmp_path, {"x": X, "y": y}, model=CRC)
    for scale, is_warned in ((1, False), (1 / 255, True)):
        np.save(tmp_path / "new.npy", scale * X)
        assert ("Warning" in invoke_predict(result, tmp_path / "new.npy").stderr) == is_warned
    with pytest.warns(UserWarning, match="255"):
        result.model().predict(X / 255)


def test_a_regressor_predicts_values_and_no_probabilities(tmp_path):
    X, y = make_regression(80, 3, random_state=0)
    result = run_sweep(tmp_path, {"x": X, "y": y}, model={"kind": "sklearn.linear_model:LinearRegression"})
    np.save(path := tmp_path / "new.npy", X)
    np.testing.assert_allclose(read_predictions(result, path, "--trust")["prediction"], y)
    invocation = invoke_predict(result, path, "--trust", "--probabilities")
    assert invocation.exit_code == 2 and "requires a classifier" in invocation.stderr
