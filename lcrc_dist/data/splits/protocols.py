"""Training, test and validation indices for a data set and its test protocol."""

from dataclasses import dataclass

import numpy as np

from lcrc_dist.data.config import DataTable, SplitsTable
from lcrc_dist.data.dataset import Dataset
from lcrc_dist.data.limits import check_allocation, check_size
from lcrc_dist.data.splits.duplicates import find_duplicates, get_split_keys
from lcrc_dist.data.splits.sampling import encode_by_appearance, rank_within_class, sample_stratified
from lcrc_dist.data.splits.splitter import RepeatSplitter
from lcrc_dist.data.splits.units import MIN_UNITS_PER_CLASS, SplitUnits, encode_strata, make_split_units
from lcrc_dist.data.weights import check_total_weight
from lcrc_dist.errors import InputError

_PER_CLASS_KEYS = ("train_per_class", "test_per_class", "train_positions")
_MAX_TOTAL_SPLITS = 100_000  # over all repeats


@dataclass(frozen=True, eq=False)
class Repeat:
    """One partition of a data set into training and test data, with its validation splits.

    All arrays hold row indices of `Dataset.X`.

    Attributes
    ----------
    train : ndarray of int
        The training rows.
    tests : dict of str to ndarray of int
        The rows of each test set, by name. Empty if there is no test set.
    splits : list of tuple of (ndarray of int, ndarray of int)
        The rows to fit and the rows to score in each validation split. Each pair partitions `train`,
        except that a splitter of ``splits.kind`` may omit or repeat rows.
    """

    train: np.ndarray
    tests: dict[str, np.ndarray]
    splits: list[tuple[np.ndarray, np.ndarray]]

    @property
    def has_validation_data(self) -> bool:
        """False if each class has one training sample. The only split then fits and scores `train`."""
        return not np.array_equal(*self.splits[0])

    def list_row_sets(self) -> list[np.ndarray]:
        """Return the rows of the training set, each test set, and both parts of each split."""
        return [self.train, *self.tests.values(), *(rows for split in self.splits for rows in split)]


def make_repeats(dataset: Dataset, table: DataTable, splits: SplitsTable, seed: int) -> list[Repeat]:
    """Partition a data set into training, test and validation rows.

    Random splits keep samples with identical features on the same side. Those of ``splits.kind`` need not.

    Parameters
    ----------
    dataset : Dataset
        The result of `load_dataset` for `table`.
    table : DataTable
        The `[data]` table, which defines the test protocol and the number of repeats.
    splits : SplitsTable
        The `[splits]` table, which defines the validation splits of the training data.
    seed : int
        The random seed. Each repeat has its own random stream, so adding repeats does not change the
        earlier ones.

    Returns
    -------
    list of Repeat
        One element per repeat.

    Raises
    ------
    InputError
        If the data has too few samples or groups for the protocol, if a row or a group is on both sides of
        a split, or if there are too many splits.
    """
    return partition_dataset(dataset, table, splits, seed, get_split_keys(find_duplicates(dataset)))


def partition_dataset(
    dataset: Dataset,
    table: DataTable,
    splits: SplitsTable,
    seed: int,
    split_keys: np.ndarray | None,
    *,
    allow_singleton_classes: bool = False,
) -> list[Repeat]:
    """Return the repeats of `make_repeats`, keeping rows with equal `split_keys` on the same side.

    With `allow_singleton_classes` and a test set, a class with one training sample is fitted in every split.
    """
    _check_keys_apply(dataset, table)
    repeats: list[Repeat] = []
    repeat_count = table.repeats or len(dataset.given_splits) or 1
    for repeat_index in range(repeat_count):
        rng = np.random.default_rng([seed, repeat_index])
        if dataset.given_splits:
            train, test = dataset.given_splits[repeat_index]
            tests = {"test": test}
        else:
            train, tests = _split_train_test(dataset, table, rng, split_keys)
        _check_disjoint(dataset, train, tests)
        _check_class_count(dataset, train)
        splitter = None if splits.kind is None else RepeatSplitter(dataset, train, splits, seed, repeat_index)
        split_count = splitter.split_count if splitter else splits.folds or splits.count
        if not repeats:
            _check_total_size(repeat_count, split_count, len(train))
        elif splitter and split_count != len(repeats[0].splits):
            raise InputError(
                f"splits.kind makes {len(repeats[0].splits)} splits in the first repeat, but {split_count} "
                "in a later one. Use a splitter with a fixed number of splits, or one repeat"
            )
        if splitter:
            pairs = splitter.make_splits()
        else:
            pairs = _make_validation_splits(
                dataset, train, splits, rng, split_keys, allow_singleton_classes and bool(tests)
            )
        repeats.append(Repeat(train, tests, pairs))
        for rows in repeats[-1].list_row_sets():
            check_total_weight(dataset.sample_weight, "a training, validation or test part", rows)
    return repeats


def _check_total_size(repeat_count: int, split_count: int, row_count: int) -> None:
    name = f"data.repeats × splits ({repeat_count:,} × {split_count:,})"
    check_size(name, repeat_count * split_count, _MAX_TOTAL_SPLITS, "splits")
    check_allocation(f"the row index array of {name}", repeat_count * split_count * row_count)


def _split_train_test(
    dataset: Dataset, table: DataTable, rng: np.random.Generator, split_keys: np.ndarray | None
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    y = dataset.y[: dataset.n_training]
    named_tests = {
        name: _select_positions(y, test.positions, f"data.tests.{name}.positions")
        for name, test in table.test_sets.items()
        if test.positions
    }
    candidates = np.delete(np.arange(len(y)), [row for rows in named_tests.values() for row in rows])
    named_tests |= dataset.given_tests
    tests = {name: named_tests[name] for name in table.test_sets or named_tests}
    if not len(candidates):
        raise InputError(
            "data.tests: the positions of the test sets cover all samples, so none is for training"
        )

    train = _select_training_rows(dataset, table, candidates, rng, split_keys)
    test = candidates[~np.isin(candidates, train)]
    if tests or not any(
        (table.test_fraction, table.train_per_class, table.train_size, table.train_positions)
    ):
        return train, tests
    if split_keys is not None and (table.train_per_class or table.train_size):
        # These keys fix the size of the training set, so duplicates of its rows are not used.
        test = test[~np.isin(split_keys[test], split_keys[train])]
    if table.test_per_class:
        min_class_size = int(np.bincount(encode_by_appearance(y)[train]).max()) + table.test_per_class
        _check_class_sizes(y, min_class_size, "data.test_per_class")
        test = test[rank_within_class(encode_by_appearance(y[test]), rng) < table.test_per_class]
    elif table.test_size:
        if table.test_size > len(test):
            raise InputError(
                f"data.test_size must be at most {len(test)}, the number of samples outside the training "
                f"data; got {table.test_size}"
            )
        classes = encode_strata(dataset, test)
        test = test[sample_stratified(classes, table.test_size, rng, min_remaining=0, key="data.test_size")]
    if not len(test):
        raise InputError("data: the test set is empty, because every distinct sample is in the training data")
    return train, {"test": test}


def _select_training_rows(
    dataset: Dataset,
    table: DataTable,
    candidates: np.ndarray,
    rng: np.random.Generator,
    split_keys: np.ndarray | None,
) -> np.ndarray:
    y = dataset.y[candidates]
    if table.train_positions:
        return _select_positions(
            dataset.y[: dataset.n_training], table.train_positions, "data.train_positions"
        )
    if table.train_per_class:
        _check_class_sizes(y, table.train_per_class, "data.train_per_class")
        return candidates[rank_within_class(encode_by_appearance(y), rng) < table.train_per_class]
    if not (table.train_size or table.test_fraction):
        return candidates
    _check_class_count(dataset, candidates)
    units = _make_checked_units(dataset, candidates, None if table.train_size else split_keys)
    if table.train_size:
        if table.train_size > len(y):
            raise InputError(
                f"data.train_size must be at most the number of samples, {len(y)}; got {table.train_size}"
            )
        test_count, key = len(y) - table.train_size, "data.train_size"
    else:
        test_count, key = max(1, round(len(units) * (table.test_fraction or 0))), "data.test_fraction"
    return candidates[~units.sample_holdout(test_count, rng, MIN_UNITS_PER_CLASS, key)]


def _select_positions(y: np.ndarray, positions: list[int], key: str) -> np.ndarray:
    """Return the rows at the one-based `positions` within each class."""
    _check_class_sizes(y, max(positions), key)
    return np.flatnonzero(np.isin(rank_within_class(encode_by_appearance(y)) + 1, positions))


def _check_class_sizes(y: np.ndarray, min_size: int, key: str) -> None:
    labels, sizes = np.unique(y, return_counts=True)
    if sizes.min() < min_size:
        raise InputError(
            f"{key}: each class needs {min_size} samples, but class {labels.item(sizes.argmin())!r} has "
            f"{sizes.min()}. Set data.min_per_class to drop small classes"
        )


def _check_disjoint(dataset: Dataset, train: np.ndarray, tests: dict[str, np.ndarray]) -> None:
    for name, test in tests.items():
        if len(common_rows := test[np.isin(test, train)]):
            raise InputError(
                f"data: {dataset.sources[common_rows[0]]} is in both the training data and test set {name!r}"
            )
        if dataset.groups is None:
            continue
        if len(common_groups := np.intersect1d(dataset.groups[train], dataset.groups[test])):
            raise InputError(
                f"data.groups: group {common_groups.item(0)!r} is in both the training data and "
                f"test set {name!r}"
            )


def _check_keys_apply(dataset: Dataset, table: DataTable) -> None:
    keys = [key for key in _PER_CLASS_KEYS if getattr(table, key)]
    keys += [f"tests.{name}.positions" for name, test in table.test_sets.items() if test.positions]
    if keys and dataset.target_type == "continuous":
        raise InputError(
            f"data.{keys[0]} requires classes, but the target is continuous. "
            "Use data.test_fraction or data.train_size"
        )


def _check_class_count(dataset: Dataset, rows: np.ndarray) -> None:
    y = dataset.y[rows]
    if (y == y[0]).all():
        noun = "class" if dataset.target_type == "classes" else "target value"
        raise InputError(f"data: the training data has one {noun}, {y.item(0)!r}; at least 2 are required")


def _make_checked_units(dataset: Dataset, rows: np.ndarray, split_keys: np.ndarray | None) -> SplitUnits:
    """Return the units of `rows`. Raises InputError if a class is too small to split."""
    units = make_split_units(dataset, rows, split_keys)
    small_classes = np.flatnonzero(units.count_per_class() < MIN_UNITS_PER_CLASS)
    if not len(small_classes):
        return units
    if dataset.target_type == "continuous":
        raise InputError("data.groups: the training samples are all in one group; at least 2 are required")
    row = rows[np.argmax(encode_strata(dataset, rows) == small_classes[0])]
    others = f" (as are {len(small_classes) - 1} more)" if len(small_classes) > 1 else ""
    cause = (
        f"it has one training sample ({dataset.sources[row]}), and a search needs 2. "
        "Set data.min_per_class to drop small classes, or use a given test set and fixed parameters. "
        'If the target is a measurement, use a regressor and data.target_type = "continuous"'
        if units.groups is None
        else "its training samples are all in one group, and it needs 2 groups"
    )
    raise InputError(f"data: class {dataset.y.item(row)!r} is too small to split{others}: {cause}")


def _make_validation_splits(
    dataset: Dataset,
    train: np.ndarray,
    splits: SplitsTable,
    rng: np.random.Generator,
    split_keys: np.ndarray | None,
    allow_singleton_classes: bool,
) -> list[tuple[np.ndarray, np.ndarray]]:
    candidates = train
    if allow_singleton_classes:
        classes = encode_strata(dataset, train)
        candidates = train[np.bincount(classes)[classes] > 1]
        if not len(candidates):
            return [(train, train)]
    units = _make_checked_units(dataset, candidates, split_keys)
    if splits.folds is None:
        validation_count = max(1, int(len(units) * splits.validation_fraction + 1e-9))
        key = "splits.validation_fraction"
        masks = [units.sample_holdout(validation_count, rng, 1, key) for _ in range(splits.count)]
    else:
        masks = units.make_fold_masks(splits.folds, rng)
        for mask in masks if dataset.target_type == "classes" else ():
            if len(missing_labels := np.setdiff1d(dataset.y[candidates], dataset.y[candidates[~mask]])):
                raise InputError(
                    f"splits.folds: all groups of class {missing_labels.item(0)!r} are in the same fold"
                )
    if len(candidates) < len(train):
        masks = [np.isin(train, candidates[mask]) for mask in masks]
    return [(train[~mask], train[mask]) for mask in masks]
