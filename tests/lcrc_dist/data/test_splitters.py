import numpy as np
import pytest
from sklearn import model_selection
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

from lcrc_dist.data import DataTable, SplitsTable, load_dataset, make_repeats
from lcrc_dist.data.splits.diagnostics import list_split_warnings
from lcrc_dist.errors import InputError

X = np.random.default_rng(0).normal(size=(60, 2))
Y = np.tile([0, 1, 2], 20)
GROUPS = np.repeat(np.arange(12), 5)
SEED = 7


class FixedSplitter:
    def __init__(self, pairs, split_count=1):
        self.pairs, self.split_count = pairs, split_count

    def get_n_splits(self, X, y, groups):
        return self.split_count

    def split(self, X, y, groups):
        return iter(self.pairs)


def load(**settings):
    table = DataTable.parse({"x": X, "y": Y, **settings}, "data")
    return load_dataset(table, "."), table


def make_protocol(splits, **settings):
    return make_repeats(*load(**settings), SplitsTable.parse(splits, "splits"), SEED)


def configure_splitter(name, **arguments):
    return {"kind": f"sklearn.model_selection:{name}", **arguments}


def list_pairs(pairs):
    return [(fit.tolist(), validation.tolist()) for fit, validation in pairs]


@pytest.mark.parametrize("is_object", [False, True])
@pytest.mark.parametrize(
    ("name", "arguments", "is_seeded"),
    [
        ("TimeSeriesSplit", {"n_splits": 3, "gap": 2, "max_train_size": 15}, False),
        ("KFold", {}, False),
        ("KFold", {"shuffle": True, "random_state": 1}, False),
        ("StratifiedKFold", {"shuffle": True}, True),
        ("RepeatedStratifiedKFold", {"n_splits": 2, "n_repeats": 2}, True),
        ("ShuffleSplit", {"train_size": 0.5, "test_size": 0.2}, True),
        ("LeaveOneOut", {}, False),
        ("GroupShuffleSplit", {}, True),
        ("LeaveOneGroupOut", {}, False),
    ],
)
def test_splits_equal_those_of_the_splitter(name, arguments, is_seeded, is_object):
    splitter_class, groups = getattr(model_selection, name), GROUPS if "Group" in name else None
    splits = {"kind": splitter_class(**arguments)} if is_object else configure_splitter(name, **arguments)
    [repeat] = make_protocol(splits, groups=groups, test_fraction=0.25)
    rows = repeat.train
    splitter = splitter_class(**arguments | ({"random_state": SEED} if is_seeded else {}))
    expected = splitter.split(X[rows], Y[rows], None if groups is None else groups[rows])
    assert list_pairs(repeat.splits) == list_pairs((rows[fit], rows[held_out]) for fit, held_out in expected)
    assert repeat.has_validation_data


def test_each_repeat_has_its_own_seed_and_the_object_is_unchanged():
    splitter = ShuffleSplit(2)
    two, three = (
        [list_pairs(repeat.splits) for repeat in make_protocol({"kind": splitter}, repeats=count)]
        for count in (2, 3)
    )
    assert two == three[:2] and three[0] != three[1] != three[2]
    assert splitter.random_state is None


def test_the_rows_of_an_index_file_are_split_in_file_order(tmp_path):
    np.savez(tmp_path / "split.npz", train=np.arange(40)[::-1], test=np.arange(40, 60))
    [repeat] = make_protocol({"kind": TimeSeriesSplit()}, index_files=tmp_path / "split.npz")
    assert list_pairs(repeat.splits) == list_pairs(TimeSeriesSplit().split(X[:40]))


def test_a_test_set_without_groups_does_not_change_the_splits():
    [repeat] = make_protocol({"kind": GroupKFold()}, groups=GROUPS, test_x=X + 1, test_y=Y)
    assert list_pairs(repeat.splits) == list_pairs(GroupKFold().split(X, Y, GROUPS))


def test_a_users_splitter_may_repeat_rows(tmp_path, monkeypatch):
    (tmp_path / "bootstrap_splitter.py").write_text(
        "class Bootstrap:\n"
        "    def __init__(self, copies): self.copies = copies\n"
        "    def get_n_splits(self, X, y, groups): return 1\n"
        "    def split(self, X, y, groups): yield [0, 1, 2] * self.copies, [3, 4]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    [repeat] = make_protocol({"kind": "bootstrap_splitter:Bootstrap", "copies": 20})
    assert list_pairs(repeat.splits) == [([0, 1, 2] * 20, [3, 4])]
    assert repeat.has_validation_data


def test_a_class_that_a_split_does_not_fit_causes_a_warning():
    dataset, table = load(y=np.repeat(["a", "b", "a", "c"], 15))
    repeats = make_repeats(dataset, table, SplitsTable(kind=KFold(2)), SEED)
    [warning] = list_split_warnings(dataset, repeats, None)
    assert warning.startswith("30 of 60 validation samples") and warning.endswith("'b', 'c'.")


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize(
    ("splits", "settings", "message"),
    [
        (configure_splitter("KFold", count=4), {}, "kind and count are mutually exclusive"),
        (configure_splitter("KFold", folds=3), {}, "kind and folds are mutually exclusive"),
        (configure_splitter("KFold", validation_fraction=0.2), {}, "mutually exclusive"),
        ({"n_splits": 3}, {}, "unknown key 'n_splits'"),
        ({"kind": "KFold"}, {}, "splits.kind: should be an import path"),
        ({"kind": 5}, {}, "5 is not a splitter"),
        ({"kind": "sklearn.svm:SVC"}, {}, "is not a splitter"),
        (configure_splitter("Absent"), {}, "Absent failed: AttributeError"),
        (configure_splitter("KFold", n_split=3), {}, "Did you mean 'n_splits'"),
        (configure_splitter("KFold", n_splits=1), {}, "n_splits=2 or more"),
        (configure_splitter("KFold", n_splits=61), {}, "greater than the number of samples"),
        (configure_splitter("LeavePOut"), {}, "argument: 'p'"),
        ({"kind": KFold(), "n_splits": 3}, {}, "splits.n_splits: kind is a splitter object"),
        (configure_splitter("GroupKFold"), {}, "Set data.groups"),
        (configure_splitter("LeaveOneGroupOut"), {}, "Set data.groups"),
        (configure_splitter("KFold"), {"groups": GROUPS}, "has group 2 on both sides"),
        (configure_splitter("LeavePOut", p=10), {}, "makes 75,394,027,566 splits"),
        ({"kind": FixedSplitter([([0, 1], [])])}, {}, "no samples to validate on"),
        ({"kind": FixedSplitter([([], [0, 1])])}, {}, "no samples to fit"),
        ({"kind": FixedSplitter([([0, 1], [1, 2])])}, {}, "has row 2 on both sides"),
        ({"kind": FixedSplitter([([0, 1], [60])])}, {}, "out of bounds"),
        ({"kind": FixedSplitter([([0], [1])], 2)}, {}, "does not yield the 2 splits"),
        (
            configure_splitter("LeaveOneOut"),
            {"index_files": "*.npz"},
            "30 splits in the first repeat, but 40",
        ),
        (configure_splitter("KFold"), {"sample_weight": np.arange(60) > 20}, "have the weight 0"),
    ],
)
def test_invalid_splitters_are_rejected(splits, settings, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for row_count in (30, 40):
        np.savez(f"{row_count}.npz", train=np.arange(row_count), test=np.arange(row_count, 60))
    with pytest.raises(InputError, match=message):
        make_protocol(splits, **settings)
