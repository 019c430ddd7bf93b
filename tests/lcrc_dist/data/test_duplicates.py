"""Splits of data with duplicates, continuous targets and classes of one sample."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from lcrc_dist.data import Dataset, DataTable, SplitsTable, make_repeats
from lcrc_dist.data.splits.diagnostics import describe_duplicates, list_split_warnings
from lcrc_dist.data.splits.duplicates import find_duplicates
from lcrc_dist.errors import InputError


def make_dataset(X, y, groups=None, **fields):
    return Dataset(X, np.asarray(y), groups, np.arange(len(y)).astype(str), **fields)


def partition(dataset, splits=None, seed=0, **settings):
    table = DataTable.parse({"path": Path("unused"), **settings})
    return make_repeats(dataset, table, SplitsTable.parse(splits or {}), seed)[0]


def get_warnings(dataset, repeat):
    return list_split_warnings(dataset, [repeat], find_duplicates(dataset))


@given(
    seed=st.integers(0, 99),
    convert=st.sampled_from(
        [np.asarray, np.float32, csr_array, lambda X: pd.DataFrame(X).replace(1, np.nan)]
    ),
)
def test_duplicates_equal_a_pairwise_comparison(seed, convert):
    X = np.random.default_rng(seed).choice([0.0, -0.0, 1.0, -1.0], size=(30, 3))
    expected = (X[:, None] == X).all(axis=2).argmax(axis=1)
    assert (
        find_duplicates(make_dataset(convert(X), np.arange(30) % 2)).first_rows.tolist() == expected.tolist()
    )


@given(
    seed=st.integers(0, 99),
    splits=st.sampled_from([{}, {"folds": 3}]),
    settings=st.sampled_from([{"test_fraction": 0.25}, {"train_per_class": 20}, {"train_size": 60}]),
    has_groups=st.booleans(),
)
def test_duplicates_stay_on_one_side(seed, splits, settings, has_groups):
    rng = np.random.default_rng(seed)
    originals = rng.permutation(np.r_[np.arange(120), rng.integers(120, size=30)])
    groups = np.arange(150) // 2 if has_groups and "test_fraction" in settings else None
    dataset = make_dataset(rng.normal(size=(120, 4))[originals], originals % 3, groups)
    repeat = partition(dataset, splits, seed, **settings)
    for fitted, held_out in [(repeat.train, repeat.tests["test"]), *repeat.splits]:
        assert set(originals[fitted]).isdisjoint(originals[held_out])
        assert groups is None or set(groups[fitted]).isdisjoint(groups[held_out])
        assert set(dataset.y[fitted]) == {0, 1, 2} and len(held_out)
    assert all(sorted([*fitted, *held_out]) == repeat.train.tolist() for fitted, held_out in repeat.splits)
    assert len(repeat.train) == (150 - len(repeat.tests["test"]) if "test_fraction" in settings else 60)
    assert not get_warnings(dataset, repeat)


def test_duplicates_in_a_few_discrete_columns_are_only_counted():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=200)
    discrete = make_dataset(rng.integers(3, size=(200, 3)).astype(float), y)
    repeat = partition(discrete, test_fraction=0.25)
    expected = partition(make_dataset(rng.normal(size=(200, 3)), y), test_fraction=0.25)
    assert repeat.train.tolist() == expected.train.tolist()
    assert not get_warnings(discrete, repeat)
    assert "173 of 200 samples" in describe_duplicates(discrete, find_duplicates(discrete))[0]


def test_a_class_of_identical_samples_is_split_with_a_warning():
    X = np.random.default_rng(0).normal(size=(22, 3))
    X[21] = X[20]
    dataset = make_dataset(X, [0, 1] * 10 + [2, 2])
    (warning,) = get_warnings(dataset, partition(dataset))
    assert warning.startswith("4 of 44 validation samples")


@pytest.mark.parametrize("is_discrete", [False, True])
def test_a_copy_of_the_training_set_is_reported(is_discrete):
    X = np.random.default_rng(0).random((60, 2)).round(0 if is_discrete else 9)
    dataset = make_dataset(np.vstack([X, X]), np.arange(120) % 2, given_tests={"test": np.arange(60, 120)})
    (warning,) = get_warnings(dataset, partition(dataset))
    assert warning.startswith("60 of 60 samples in test set 'test' are identical to a training sample")


def test_unseen_test_classes_are_reported():
    X, y = np.random.default_rng(0).normal(size=(24, 2)), ["a", "b"] * 10 + ["a", "c", "c", "d"]
    dataset = make_dataset(X, y, given_tests={"late": np.arange(20, 24)})
    (warning,) = get_warnings(dataset, partition(dataset))
    assert warning.startswith("3 of 4 samples in test set 'late'") and warning.endswith("'c', 'd'.")


@pytest.mark.parametrize("splits", [{}, {"folds": 2}])
def test_a_continuous_target_is_split_without_classes(splits):
    rng = np.random.default_rng(0)
    dataset = make_dataset(rng.normal(size=(40, 2)), rng.normal(size=40), target_type="continuous")
    repeat = partition(dataset, splits, test_fraction=0.25)
    assert len(repeat.tests["test"]) == 10
    assert {tuple(map(len, split)) for split in repeat.splits} == {(15, 15)}
    with pytest.raises(InputError, match="train_per_class requires classes"):
        partition(dataset, train_per_class=2)
