from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from lcrc_dist.data import DataTable, SplitsTable, load_dataset, make_repeats
from lcrc_dist.data.splits.units import SplitUnits
from lcrc_dist.errors import InputError
from tests.support.research_data import require_data_file

Y = np.tile([5, 7, 6], 10)


def make_protocol(y=Y, splits=None, seed=0, **settings):
    table = DataTable.parse({"x": np.arange(2.0 * len(y)).reshape(-1, 2), "y": y, **settings}, "data")
    return make_repeats(load_dataset(table, Path()), table, SplitsTable.parse(splits or {}, "splits"), seed)


def list_rows(repeat):
    row_sets = [repeat.train, *repeat.tests.values(), *(rows for pair in repeat.splits for rows in pair)]
    return [rows.tolist() for rows in row_sets]


def count_per_class(y, rows):
    return np.bincount(y[rows], minlength=y.max() + 1)


@given(
    sizes=st.lists(st.integers(2, 15), min_size=2, max_size=8),
    splits=st.sampled_from([{}, {"validation_fraction": 0.2, "count": 2}, {"folds": 4}]),
    seed=st.integers(0, 99),
)
def test_validation_splits_are_stratified_and_train_on_every_class(sizes, splits, seed):
    y = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))
    [repeat] = make_protocol(y, splits, seed)
    fraction = splits.get("validation_fraction", 0.25 if "folds" in splits else 0.5)
    assert (repeat.tests, len(repeat.splits)) == ({}, splits.get("count", 4))
    for training, validation in repeat.splits:
        assert sorted([*training, *validation]) == list(range(len(y)))
        assert count_per_class(y, training).all()
        assert abs(len(validation) - fraction * len(y)) < 1
        assert (abs(count_per_class(y, validation) - np.array(sizes) * len(validation) / len(y)) < 2).all()
    if "folds" in splits:
        assert sorted(np.concatenate([validation for _, validation in repeat.splits])) == list(range(len(y)))


@given(nested=st.booleans(), splits=st.sampled_from([{}, {"folds": 3}]), seed=st.integers(0, 99))
def test_no_group_is_on_both_sides_of_a_split(nested, splits, seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(24), rng.integers(3, 7, size=24))
    y = groups % 3 if nested else rng.integers(3, size=len(groups))
    [repeat] = make_protocol(y, splits, seed, groups=groups, test_fraction=0.25)
    for training, held_out in [(repeat.train, repeat.tests["test"]), *repeat.splits]:
        assert set(groups[training]).isdisjoint(groups[held_out])
        assert count_per_class(y, training).all() and len(held_out)
    assert abs(len(repeat.tests["test"]) / len(y) - 0.25) < 0.1


def test_a_repeat_depends_only_on_the_seed_and_its_index():
    repeats = make_protocol(test_fraction=0.3, repeats=3)
    assert list(map(list_rows, make_protocol(test_fraction=0.3, repeats=2))) == list(
        map(list_rows, repeats[:2])
    )
    assert (
        list_rows(repeats[0])
        != list_rows(repeats[1])
        != list_rows(make_protocol(test_fraction=0.3, seed=1)[0])
    )
    assert list_rows(make_protocol(np.array(list("zyx"))[Y - 5], test_fraction=0.3)[0]) == list_rows(
        repeats[0]
    )


def test_splits_are_stable_across_releases():
    """A sweep that is resumed after an upgrade must get its original splits."""
    [repeat] = make_protocol(test_fraction=0.2, splits={"count": 1})
    assert repeat.tests["test"].tolist() == [2, 4, 6, 10, 11, 21]
    assert repeat.splits[0][1].tolist() == [3, 5, 7, 12, 13, 14, 19, 24, 26, 27, 28, 29]


def test_validation_does_not_depend_on_the_test_set():
    without_test_set = list_rows(make_protocol()[0])
    for test_y in ([5, 6], ["5", "new", "7"]):
        actual = list_rows(make_protocol(test_x=np.zeros((len(test_y), 2)), test_y=test_y)[0])
        assert actual.pop(1) == list(range(30, 30 + len(test_y)))
        assert actual == without_test_set


@pytest.mark.parametrize(
    ("settings", "train", "test"),
    [
        ({"test_fraction": 0.3}, 7, 3),
        ({"train_per_class": 4}, 4, 6),
        ({"train_per_class": 4, "test_per_class": 2}, 4, 2),
        ({"train_size": 9, "test_size": 12}, 3, 4),
        ({"train_positions": [1, 2, 3]}, 3, 7),
    ],
)
def test_protocols_give_the_requested_class_sizes(settings, train, test):
    for repeat in make_protocol(repeats=2, **settings):
        assert count_per_class(Y - 5, repeat.train).tolist() == [train] * 3
        assert count_per_class(Y - 5, repeat.tests["test"]).tolist() == [test] * 3
        assert set(repeat.train).isdisjoint(repeat.tests["test"])
        assert all(sorted([*a, *b]) == repeat.train.tolist() for a, b in repeat.splits)


def test_named_test_sets():
    tests = {
        "late": {"positions": [9, 10]},
        "given": {"x": np.ones((1, 2)), "y": [7]},
        "first": {"positions": 1},
    }
    [repeat] = make_protocol(tests=tests)
    actual = {name: rows.tolist() for name, rows in repeat.tests.items()}
    assert list(actual.items()) == [("late", list(range(24, 30))), ("given", [30]), ("first", [0, 1, 2])]
    assert repeat.train.tolist() == list(range(3, 24))
    assert make_protocol(tests=tests, train_positions=[2, 3])[0].train.tolist() == list(range(3, 9))


def test_min_per_class_drops_small_classes():
    [repeat] = make_protocol(np.r_[1, 2, 2, Y], min_per_class=10, train_per_class=5, test_per_class=5)
    assert (len(repeat.train), len(repeat.tests["test"])) == (15, 15)


def test_index_files(tmp_path):
    savemat(tmp_path / "2.mat", {"trainIdx": np.arange(1.0, 13), "testIdx": np.arange(13.0, 20)})
    np.savez(tmp_path / "10.npz", train=np.arange(9), test=np.arange(20, 30))
    np.savez(tmp_path / "11.npz", is_train=np.arange(30) >= 6, is_test=np.arange(30) < 6)
    actual = [list_rows(repeat)[:2] for repeat in make_protocol(index_files=tmp_path)]
    expected = [(range(12), range(12, 19)), (range(9), range(20, 30)), (range(6, 30), range(6))]
    assert actual == [[list(train), list(test)] for train, test in expected]
    assert len(make_protocol(index_files=tmp_path / "*.npz", repeats=1)) == 1
    for test, message in [([8, 9], "sample 8 twice"), ([31], "index 31")]:
        np.savez(tmp_path / "10.npz", train=np.arange(9), test=test)
        with pytest.raises(InputError, match=message):
            make_protocol(index_files=tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"y": np.r_[Y, 9]}, r"class 9 is too small to split.*row 31"),
        ({"train_per_class": 1}, "too small to split"),
        ({"train_per_class": 11}, "data.train_per_class.*class 5 has 10"),
        ({"train_per_class": 10}, "test set is empty"),
        ({"train_per_class": 8, "test_per_class": 3}, "needs 11 samples"),
        ({"train_size": 20, "test_size": 20}, "data.test_size must be at most 10"),
        ({"test_fraction": 0.9}, "data.test_fraction: cannot hold out"),
        ({"splits": {"validation_fraction": 0.95}}, "splits.validation_fraction: cannot hold out"),
        ({"splits": {"folds": 31}}, "training samples, 30; got 31"),
        ({"splits": {"folds": 3, "count": 2}}, "folds and count"),
        ({"groups": Y}, "class 5 .* one group"),
        ({"groups": np.arange(30) % 4, "train_positions": [1, 2, 3]}, "group 0 is in both"),
        ({"train_positions": [1, 2], "tests": {"a": {"positions": [2]}}}, "row 4 is in both"),
        ({"tests": {"a": {"positions": [11]}}}, "data.tests.a.positions"),
        ({"tests": {"a": {}}}, "data.tests.a: .*needs"),
        ({"test_fraction": 0.2, "train_per_class": 3}, "mutually exclusive"),
        ({"test_size": 3}, "test_size needs"),
    ],
)
def test_infeasible_protocols_raise_input_errors(settings, message):
    with pytest.raises(InputError, match=message):
        make_protocol(**settings)


def test_published_protocols():
    def load_first_repeat(path, **settings):
        table = DataTable.parse({"path": require_data_file(path), **settings})
        data = load_dataset(table, Path())
        return data.y, make_repeats(data, table, SplitsTable(), 0)[0]

    _, repeat = load_first_repeat(
        "faces/AR_42_30.mat", train_positions=[1, 14], tests={"sun": {"positions": [8, 21]}}
    )
    assert set(repeat.tests["sun"] % 26 + 1) == {8, 21} and len(repeat.train) == 200
    y, repeat = load_first_repeat(
        "faces/YaleB_32x32.mat", index_files=require_data_file("faces/splits/YaleB/10Train")
    )
    assert count_per_class(y - 1, repeat.train).tolist() == [10] * 38
    y, repeat = load_first_repeat("faces/PIE_pose27.mat", train_size=700, test_size=700)
    assert len(repeat.train) == len(repeat.tests["test"]) == 700
    assert set(count_per_class(y - 1, repeat.train)) == {10, 11}


@pytest.mark.parametrize(
    ("class_size", "repeat_count", "message"),
    [(10, 1000, "1,000,000 splits, and the limit is 100,000"), (2000, 100, "the limit is 500,000,000")],
)
def test_too_many_splits_are_rejected_before_any_is_drawn(class_size, repeat_count, message, monkeypatch):
    monkeypatch.setattr(SplitUnits, "sample_holdout", lambda *_: pytest.fail("a split was drawn"))
    with pytest.raises(InputError, match=message):
        make_protocol(np.tile([0, 1, 2], class_size), {"count": 1000}, repeats=repeat_count)
