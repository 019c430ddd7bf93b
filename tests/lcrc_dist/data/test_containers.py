"""Mixed tables, sparse matrices and float32: their types, fingerprints, layouts and queries."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from lcrc_dist.data import build_layout, compute_dataset_fingerprint, convert_queries, read_queries
from lcrc_dist.errors import InputError
from lcrc_dist.tasks.base import compute_fingerprint
from tests.support.datasets import load_data, read_query_matrix

pytestmark = pytest.mark.usefixtures("change_to_tmp_path")

RNG = np.random.default_rng(0)
X = RNG.integers(1, 256, size=(12, 5)) * 1.0
Y = np.array([0, 1] * 6)
FRAME = pd.DataFrame(X + 0.5, columns=list("abcde"))
MIXED = pd.DataFrame(
    {
        "mass": [1.5, np.nan, *RNG.random(10).round(3)],
        "island": pd.Categorical(["Île", "Dream", None] * 4),
        "seen": pd.date_range("2024-01-05", periods=12, freq="5D").astype("datetime64[us]"),
    }
)


def test_mixed_table_has_the_same_types_in_every_format():
    frame = MIXED.assign(label=Y)
    frame.to_csv("iso.csv", index=False)
    frame.to_csv("german.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y", na_rep="NA")
    frame.to_csv("american.csv", index=False, date_format="%m/%d/%Y")
    frame.to_excel("d.xlsx", index=False)
    frame.to_parquet("d.parquet")
    reference = load_data(x=frame)
    layout = json.loads(json.dumps(build_layout(reference)))
    pd.testing.assert_frame_equal(reference.X, MIXED)
    pd.testing.assert_frame_equal(convert_queries(frame.iloc[:, ::-1], layout).X, MIXED)
    for path in ("iso.csv", "german.csv", "american.csv", "d.xlsx", "d.parquet"):
        data = load_data(path)
        pd.testing.assert_frame_equal(data.X, MIXED)
        pd.testing.assert_frame_equal(read_queries(path, layout).X, MIXED)
        assert compute_dataset_fingerprint(data) == compute_dataset_fingerprint(reference)


def test_ambiguous_dates_need_a_key_that_also_applies_to_queries():
    MIXED.assign(seen=["01/02/2024", "03/04/2024"] * 6, label=Y).to_csv("d.csv", index=False)
    with pytest.raises(InputError, match=r"data\.day_first"):
        load_data("d.csv")
    data = load_data("d.csv", day_first=True)
    assert data.X["seen"][0] == read_query_matrix("d.csv", data)["seen"][0] == pd.Timestamp("2024-02-01")


def test_column_types_and_sentinel_values():
    FRAME.assign(a=[-999, *X[1:, 0]], b=["01", "1"] * 6, label=Y).to_csv("d.csv", index=False)
    data = load_data("d.csv", column_types={"b": "category"}, missing_values=[-999])
    assert data.X["b"].tolist() == ["01", "1"] * 6
    assert data.X["a"].isna().tolist() == [True] + [False] * 11


def test_numbers_with_units_are_not_taken_for_names():
    FRAME.assign(a=[f"{value} kg" for value in FRAME["a"]], label=Y).to_csv("d.csv", index=False)
    with pytest.raises(InputError, match=r"column 'a' is .* kg'"):
        load_data("d.csv")


def test_missing_value_in_only_the_test_table():
    test = FRAME[:2].assign(a=[np.nan, 1.0])
    data = load_data(x=FRAME, y=Y, test_x=test, test_y=Y[:2])
    pd.testing.assert_frame_equal(data.X, pd.concat([FRAME, test], ignore_index=True))


def test_query_categories_are_unified_or_reported():
    layout = build_layout(load_data(x=MIXED, y=Y))
    queries = convert_queries(MIXED[:2].assign(island=["DREAM", "Biscoe"]), layout)
    assert queries.X["island"].tolist() == ["Dream", "Biscoe"]
    assert len(queries.warnings) == 1 and "'Biscoe'" in queries.warnings[0]


def test_queries_are_matched_by_name_or_else_by_position():
    layout = build_layout(load_data(x=FRAME, y=Y))
    for query in (FRAME.iloc[:, ::-1].assign(extra="x"), FRAME.to_numpy(), pd.DataFrame(FRAME.to_numpy())):
        assert convert_queries(query, layout).X.tolist() == FRAME.to_numpy().tolist()
    with pytest.raises(InputError, match="no column 'b'"):
        convert_queries(FRAME.drop(columns="b"), layout)


def test_missing_query_value_gets_the_mean_of_the_fitted_rows():
    layout = build_layout(load_data(x=FRAME, y=Y), np.arange(6))
    queries = convert_queries(FRAME[:1].assign(b=np.nan), layout)
    assert queries.X[0, 1] == pytest.approx(FRAME["b"][:6].mean())
    assert "'b'" in queries.warnings[0]


@pytest.mark.parametrize(("factor", "warning_count"), [(1, 0), (1.3, 0), (1 / 255, 1), (255, 1)])
def test_queries_on_another_scale_get_a_warning(factor, warning_count):
    assert len(convert_queries(X * factor, build_layout(load_data(x=X, y=Y))).warnings) == warning_count


def test_float32_and_sparse_input_keep_their_type_and_the_dense_fingerprint():
    single = X.astype(np.float32)
    pd.DataFrame({"embedding": list(single), "label": Y}).to_parquet("lists.parquet")
    sparse.save_npz("sparse.npz", sparse.csc_array(single))
    np.save("y.npy", Y)
    rows = np.arange(3)
    for keys, container in [
        ({"x": single, "y": Y}, np.ndarray),
        ({"path": "lists.parquet"}, np.ndarray),
        ({"x": sparse.coo_matrix(single), "y": Y}, sparse.csr_array),
        ({"path": "sparse.npz", "y_path": "y.npy"}, sparse.csr_array),
    ]:
        data = load_data(**keys)
        query = convert_queries(X, build_layout(data)).X
        assert (type(data.X), data.X.dtype) == (type(query), query.dtype) == (container, np.float32)
        assert compute_dataset_fingerprint(data, rows) == compute_fingerprint(X, Y, rows)


@pytest.mark.parametrize(
    ("cells", "format_1_labels"),
    [
        (["true", "false"], np.array([True, False]).astype(str)),
        (["01", "02"], np.array([1, 2])),
        (["0.50", "1.5"], np.array([0.5, 1.5]).astype(str)),
    ],
)
def test_label_spelling_does_not_change_the_fingerprint(cells, format_1_labels):
    FRAME.assign(label=cells * 6).to_csv("d.csv", index=False)
    assert compute_dataset_fingerprint(load_data("d.csv")) == compute_fingerprint(
        X + 0.5, np.tile(format_1_labels, 6)
    )


@pytest.mark.parametrize("zero_based", [True, False])
def test_libsvm_queries_with_an_empty_first_feature(zero_based):
    matrix = X * [0, 1, 1, 1, 1]
    dump_svmlight_file(matrix, Y, "queries", zero_based=zero_based)
    assert read_query_matrix("queries", load_data(x=matrix, y=Y)).tolist() == matrix.tolist()


def test_libsvm_queries_with_an_ambiguous_index_base():
    data = load_data(x=X, y=Y)
    Path("queries").write_text("0 1:7 4:9\n")
    with pytest.raises(InputError, match="0:0"):
        read_query_matrix("queries", data)
    Path("queries").write_text("0 0:0 1:7 4:9\n")
    assert read_query_matrix("queries", data).tolist() == [[0, 7, 0, 0, 9]]


def test_format_1_layouts():
    layout = {"n_features": 2, "image_shape": None, "image_order": "C"}
    Path("queries").write_text("0 1:7\n")
    assert read_queries("queries", layout | {"feature_names": ["0", "1"]}).X.tolist() == [[0, 7]]
    assert read_queries("queries", layout | {"feature_names": None}).X.tolist() == [[7, 0]]
    Path("d.csv").write_text("0.5,3,1.5\n2.5,4,3.5\n")
    names = ["column 1", "column 3"]
    assert read_queries("d.csv", layout | {"feature_names": names}).X.tolist() == [[0.5, 1.5], [2.5, 3.5]]
