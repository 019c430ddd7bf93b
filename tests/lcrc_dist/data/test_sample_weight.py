import numpy as np
import pandas as pd
import pytest

from lcrc_dist.data import DataTable, load_dataset
from lcrc_dist.data.layout import build_layout
from lcrc_dist.data.queries import read_queries
from lcrc_dist.errors import InputError

X = np.random.default_rng(0).normal(size=(12, 2)).round(3)
Y = np.tile([0, 1], 6)
WEIGHTS = np.tile([1, 0, 3], 4)
FRAME = pd.DataFrame({"a": X[:, 0], "w": WEIGHTS, "b": X[:, 1], "label": Y})


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(**settings):
    return load_dataset(DataTable.parse(settings, "data"), ".")


@pytest.mark.parametrize(
    "settings",
    [
        {"path": "train.csv", "sample_weight": "w"},
        {"path": "train.csv", "sample_weight": 2},
        {"path": "train.parquet", "sample_weight": "w"},
        {"path": "train.npz", "sample_weight": "w"},
        {"x": FRAME, "sample_weight": "w"},
        {"x": X, "y": Y, "sample_weight": WEIGHTS.tolist()},
        {"x": X, "y": Y, "sample_weight": FRAME["w"]},
    ],
)
def test_weights_are_loaded_and_are_not_a_feature(settings):
    FRAME.to_csv("train.csv", index=False)
    FRAME.to_parquet("train.parquet")
    np.savez("train.npz", X=X, y=Y, w=WEIGHTS)
    dataset = load(**settings)
    np.testing.assert_array_equal(dataset.sample_weight, WEIGHTS.astype(float), strict=True)
    np.testing.assert_array_equal(dataset.X, X)
    np.testing.assert_array_equal(dataset.y, Y)


def test_weights_follow_the_rows_that_are_kept():
    frame = FRAME.assign(label=["rare", "", *"ababababab"], w=[5, None, *range(10)])
    frame.to_csv("train.csv", index=False)
    assert load(path="train.csv", sample_weight="w", min_per_class=2).sample_weight.tolist() == [*range(10)]


def test_a_test_table_has_its_own_weights_or_ones():
    FRAME.to_csv("train.csv", index=False)
    FRAME[["label", "b", "a", "w"]].assign(w=0.5).to_csv("weighted.csv", index=False)
    FRAME.drop(columns="w").to_csv("plain.csv", index=False)
    tests = {"weighted": {"path": "weighted.csv"}, "plain": {"path": "plain.csv"}}
    dataset = load(path="train.csv", sample_weight=2, tests=tests)
    assert dataset.sample_weight.tolist() == [*WEIGHTS, *[0.5] * 12, *[1] * 12]
    np.testing.assert_array_equal(dataset.X, np.tile(X, (3, 1)))
    [note] = [note for note in dataset.notes if "weight 1" in note]
    assert "'plain'" in note


def test_a_weight_variable_applies_to_the_samples_of_its_own_file():
    np.savez("both.npz", x_train=X, y_train=Y, x_test=X + 1, y_test=Y, w=WEIGHTS)
    assert load(path="both.npz", sample_weight="w").sample_weight.tolist() == [*WEIGHTS, *[1] * 12]
    np.savez("train.npz", X=X, y=Y, w=WEIGHTS)
    np.savez("test.npz", X=X[:4], y=Y[:4], w=[2, 2, 4, 4])
    dataset = load(path="train.npz", test_path="test.npz", sample_weight="w")
    assert dataset.sample_weight.tolist() == [*WEIGHTS, 2, 2, 4, 4]


@pytest.mark.parametrize("queries", [FRAME[["a", "b"]], FRAME.assign(w=-1), FRAME.assign(w="unknown")])
def test_queries_need_no_weights(queries):
    FRAME.to_csv("train.csv", index=False)
    queries.to_csv("new.csv", index=False)
    layout = build_layout(load(path="train.csv", sample_weight="w"))
    np.testing.assert_array_equal(read_queries("new.csv", layout).X, X)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("-2", "row 3, column 'w' has the weight -2"),
        ("inf", "row 3, column 'w' has the weight inf"),
        ("", "row 3, column 'w' has no weight"),
        ("999", "row 3, column 'w' has no weight"),
        ("heavy", "row 3, column 'w' is 'heavy', which is not a number"),
        ("0", "all samples of train.csv have the weight 0"),
    ],
)
def test_invalid_cells_are_rejected(cell, message):
    FRAME.assign(w=["0", "0", cell, *"0" * 9]).to_csv("train.csv", index=False)
    with pytest.raises(InputError, match=message):
        load(path="train.csv", sample_weight="w", missing_values=[999])


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 2], "12 samples, but 2 weights"),
        ([1, None] * 6, "data.sample_weight: row 2 has no weight"),
        (["a"] * 12, "data.sample_weight must be numbers"),
        (np.ones((12, 2)), "must be a vector"),
        ("w", "has no column or variable 'w'"),
        (True, "data.sample_weight: should name a column"),
    ],
)
def test_invalid_arrays_are_rejected(weights, message):
    with pytest.raises(InputError, match=message):
        load(x=X, y=Y, sample_weight=weights)
