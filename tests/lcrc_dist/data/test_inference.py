"""Which columns are labels, ids and features, and what the labels mean."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from lcrc_dist.data import DataTable, MissingLabelsError, load_dataset
from lcrc_dist.errors import InputError
from tests.support.datasets import load_data, read_query_matrix

pytestmark = pytest.mark.usefixtures("change_to_tmp_path")

RNG = np.random.default_rng(0)
FEATURES = pd.DataFrame(RNG.normal(size=(24, 3)).round(3), columns=["a", "b", "c"])
BINARY, TERNARY = [0, 1] * 12, [1, 2, 3] * 8
TREES = np.array(["ash", "elm", "oak"] * 8)


def load_frame_as_csv(frame, header=True, **keys):
    frame.to_csv("d.csv", index=False, header=header)
    return load_data("d.csv", **keys)


@pytest.mark.parametrize(
    "columns",
    [
        {"sex": ["m", "f"] * 12, "outcome": TERNARY},
        {"sex": ["m", "f"] * 12, "relapse": TERNARY},
        {"outcome": BINARY, "site": TREES},
        {"class": TERNARY, "survived": BINARY},
        {"category": TREES, "sold": BINARY},
        {"rooms": TERNARY, "price": RNG.random(24)},
    ],
    ids="-".join,
)
def test_two_plausible_label_columns_need_a_key(columns):
    first, second = columns
    with pytest.raises(MissingLabelsError, match=f"'{first}', '{second}'. Set data.y"):
        load_frame_as_csv(FEATURES.assign(**columns))
    data = load_data("d.csv", y=second)
    np.testing.assert_array_equal(data.y, columns[second])
    assert data.feature_names == ("a", "b", "c", first)


@pytest.mark.parametrize("name", ["notes", "extra"])
def test_an_empty_column_is_not_a_label_candidate(name):
    data = load_frame_as_csv(FEATURES.assign(tree=TREES, **{name: np.nan}))
    assert (data.y.tolist(), data.feature_names) == (TREES.tolist(), ("a", "b", "c"))


def test_only_text_column_among_integer_features_is_the_label():
    frame = pd.DataFrame(RNG.integers(4, size=(24, 6)), columns=list("uvwxzq"))
    frame.insert(0, "letter", TREES)
    assert load_frame_as_csv(frame).y.tolist() == TREES.tolist()


def test_label_column_with_one_sample_per_class():
    names = [f"person {index}" for index in range(24)]
    assert load_frame_as_csv(FEATURES.assign(label=names)).y.tolist() == names


@pytest.mark.parametrize("column_index", [1, 3])
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.1", "1.10", "07", "7"], ["1.1", "1.10", "07", "7"]),
        (["007", "012"], ["007", "012"]),
        (
            [f"9876543210987654321{digit}" for digit in "12"],
            [f"9876543210987654321{digit}" for digit in "12"],
        ),
        ([str(2**64 - 1), str(2**64 - 2)], [2**64 - 1, 2**64 - 2]),
        ([str(2**53), str(2**53 + 1)], [2**53, 2**53 + 1]),
        (["1.0", "1", "-2", "3.00"], [1, 1, -2, 3]),
        (["1.0e+00", "2.0e+00"], [1, 2]),
        (["TRUE", "false"], [True, False]),
    ],
)
def test_labels_and_groups_keep_their_value(cells, expected, column_index):
    frame, repeat_count = FEATURES.copy(), 24 // len(cells)
    frame.insert(column_index, "code", cells * repeat_count)
    labels = load_frame_as_csv(frame, y="code", target_type="classes").y.tolist()
    groups = load_frame_as_csv(frame.assign(label=TREES), groups="code").groups.tolist()
    assert repr(labels) == repr(groups) == repr(expected * repeat_count)


@pytest.mark.parametrize(
    "labels",
    [np.array([True, False] * 12), np.array([2**64 - 1, 2**64 - 2, 1] * 8, np.uint64)],
    ids=["bool", "uint64"],
)
def test_typed_labels_keep_their_dtype(labels):
    frame = FEATURES.assign(label=labels)
    frame.to_parquet("d.parquet")
    np.savez("d.npz", x=FEATURES, y=labels)
    for keys in (
        {"x": frame, "y": "label"},
        {"x": FEATURES, "y": labels.tolist()},
        {"path": "d.parquet"},
        {"path": "d.npz"},
    ):
        np.testing.assert_array_equal(load_data(**keys).y, labels, strict=True)


def test_large_labels_survive_a_test_set_with_small_ones():
    labels = np.array([2**64 - 1, 2**64 - 2, 1] * 8, np.uint64)
    data = load_data(x=FEATURES, y=labels, test_x=FEATURES[:1], test_y=[1])
    assert data.y.tolist() == [*labels.tolist(), 1]


@pytest.mark.parametrize(("labels", "marker"), [(TREES, ""), (TREES, "n/a"), (TREES, "?"), (TERNARY, "NA")])
def test_rows_without_a_label_are_dropped_and_counted(labels, marker):
    data = load_frame_as_csv(FEATURES.assign(label=[marker, marker, *labels[2:]]))
    assert (data.X.tolist(), data.y.tolist()) == (FEATURES[2:].to_numpy().tolist(), list(labels[2:]))
    assert data.sources[0] == "row 3"
    assert any("Dropped 2 of 24 rows" in note for note in data.notes)


def test_na_among_text_labels_needs_a_key():
    with pytest.raises(InputError, match=r"'NA' .*data.missing_values"):
        load_frame_as_csv(FEATURES.assign(label=["EU", "NA", "AS"] * 8))
    assert set(load_data("d.csv", missing_values=["NA"]).y) == {"EU", "AS"}
    assert set(load_data("d.csv", missing_values=[]).y) == {"EU", "NA", "AS"}


def test_id_without_a_header_needs_a_key():
    frame = FEATURES.assign(label=TREES)
    frame.insert(0, "id", RNG.choice(900_000, 24, replace=False) + 100_000)
    with pytest.raises(InputError, match=r"column 1 may be an id.*data.ignore = \[1\]"):
        load_frame_as_csv(frame, header=False)
    assert load_data("d.csv", ignore=[1]).X.tolist() == FEATURES.to_numpy().tolist()
    assert load_frame_as_csv(frame).feature_names == ("a", "b", "c")


def test_repeated_text_id_needs_a_key():
    with pytest.raises(InputError, match="'patient_id' may be an id"):
        load_frame_as_csv(FEATURES.assign(patient_id=["p1", "p2", "p3", "p4"] * 6, label=TREES))


@pytest.mark.parametrize(
    "index", [RNG.permutation(24) * 7, [5, 9] * 12, pd.date_range("2024-01-01", periods=24)]
)
def test_parquet_index_is_not_a_feature(index):
    FEATURES.assign(label=BINARY).set_axis(pd.Index(index, name="patient")).to_parquet("d.parquet")
    assert load_data("d.parquet").feature_names == ("a", "b", "c")
    assert len(set(load_data("d.parquet", groups="patient").groups)) == len(set(index))


@pytest.mark.parametrize(
    ("y", "default", "expected"),
    [
        (RNG.random(120), None, "continuous"),
        (RNG.random(120), "classes", "continuous"),
        (RNG.integers(10_000, size=120), None, "continuous"),
        (RNG.integers(3, 9, size=120), None, "classes"),
        (RNG.integers(10_000, size=120), "classes", "continuous"),
        (np.arange(120) // 3, None, "classes"),
        (np.arange(120), None, "classes"),
        (RNG.integers(18, 60, size=120), None, None),
        (RNG.integers(18, 60, size=120), "classes", "classes"),
        (RNG.integers(1, 6, size=120) / 2, None, None),
        (np.repeat(["a", "b"], 60), "continuous", "classes"),
    ],
)
def test_target_type(y, default, expected):
    np.savez("d.npz", x=RNG.random((120, 2)), y=y)
    if expected is None:
        with pytest.raises(InputError, match=r"data\.target_type"):
            load_data("d.npz")
        assert load_data("d.npz", target_type="continuous").y.tolist() == y.tolist()
    else:
        data = load_dataset(DataTable(path="d.npz"), Path(), default)
        assert (data.target_type, data.y.tolist()) == (expected, y.tolist())
        assert (data.y.dtype.kind == "f") == (expected == "continuous")


def test_invalid_cell_does_not_turn_a_continuous_target_into_classes():
    with pytest.raises(InputError, match="row 2, column 'price' is 'about 3'"):
        load_frame_as_csv(FEATURES.assign(price=[0.5, "about 3", *RNG.random(22)]), y="price")


@pytest.mark.parametrize("pattern", ["{}.png", "{}", "photos\\{}.png"])
def test_labels_are_joined_on_file_names(pattern):
    Path("images").mkdir()
    for index in range(24):
        Image.new("L", (2, 2), index).save(f"images/img{index}.png")
    labels = pd.DataFrame({"file": [pattern.format(f"img{index}") for index in range(24)], "tree": TREES})
    labels.sample(frac=1, random_state=0).to_csv("labels.csv", index=False)
    data = load_data("images", y_path="labels.csv")
    assert data.y.tolist() == TREES[data.X[:, 0].astype(int)].tolist()
    labels.replace(pattern.format("img3"), "other").to_csv("labels.csv", index=False)
    with pytest.raises(InputError, match=r"'img3\.png'"):
        load_data("images", y_path="labels.csv")


def test_labels_are_joined_on_a_shared_id_column():
    ids = RNG.permutation(24) + 100
    pd.DataFrame({"id": ids, "label": TREES}).sort_values("id").to_csv("labels.csv", index=False)
    data = load_frame_as_csv(FEATURES.assign(id=ids), y_path="labels.csv")
    assert (data.y.tolist(), data.X.shape) == (TREES.tolist(), (24, 3))


@pytest.mark.parametrize("gene_count", [5, 24, 40])
def test_gene_table_is_transposed_and_joined_on_its_header(gene_count):
    names, genes = [f"S{index}" for index in range(24)], [f"gene{index}" for index in range(gene_count)]
    frame = pd.DataFrame(RNG.random((gene_count, 24)), pd.Index(genes, name="gene"), names)
    frame.to_csv("genes.tsv", sep="\t")
    pd.DataFrame({"sample": names, "tissue": TREES})[::-1].to_csv("labels.csv", index=False)
    data = load_data("genes.tsv", y_path="labels.csv")
    assert (data.X.tolist(), data.y.tolist()) == (frame.T.to_numpy().tolist(), TREES.tolist())
    assert (data.feature_names, data.sources.tolist()) == (tuple(genes), names)
    frame.iloc[::-1, :3].to_csv("columns.csv")
    frame.T[:3].to_csv("rows.csv")
    for path in ("columns.csv", "rows.csv"):
        assert read_query_matrix(path, data).tolist() == data.X[:3].tolist()


def test_samples_in_columns_with_a_label_row():
    FEATURES.assign(label=TREES).set_axis([f"S{index}" for index in range(24)]).T.to_csv("d.csv")
    data = load_data("d.csv", samples="columns")
    assert (data.X.tolist(), data.y.tolist()) == (FEATURES.to_numpy().tolist(), TREES.tolist())
    assert read_query_matrix("d.csv", data).tolist() == data.X.tolist()


@pytest.mark.parametrize("footer", ["Total,{},{},", "Mean,0.1,0.2,", "{},{},{},", "Source: survey,,,"])
def test_summary_row_is_skipped(footer):
    sums = FEATURES.sum().tolist()[-footer.count("{}") :]
    Path("d.csv").write_text(FEATURES.assign(label=TREES).to_csv(index=False) + footer.format(*sums))
    data = load_data("d.csv")
    assert data.X.tolist() == read_query_matrix("d.csv", data).tolist() == FEATURES.to_numpy().tolist()


def test_class_named_like_a_summary_is_kept():
    frame = FEATURES.copy()
    frame.insert(0, "label", ["good", "average"] * 12)
    assert len(load_frame_as_csv(frame).y) == 24


def test_identical_samples_get_a_warning():
    X = np.ones((24, 3))
    assert "identical" in load_data(x=X, y=BINARY).warnings[0]
    X[-1, 0] = 2
    assert not load_data(x=X, y=BINARY).warnings
