from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from lcrc_dist.data.config import MatrixSourceConfig
from lcrc_dist.data.matrices import MatrixReader
from lcrc_dist.errors import InputError
from lcrc_dist.tasks.base import TaskConfig
from lcrc_dist.tasks.lowrank.decomposition import RobustPCA
from lcrc_dist.tasks.lowrank.graphical import GraphicalModel
from lcrc_dist.tasks.lowrank.regression import RobustRegression
from lcrc_dist.utils.cache import NullCache

NAMES = ["raf", "Mek", "PKA", "erk"]
TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 4)).round(4), columns=NAMES)
ADJACENCY = pd.DataFrame([[0, 1, 0, 1], [1, 0, 0, 0], [0, 0, 0, 1], [1, 0, 1, 0]], NAMES, NAMES)
SORTED = ADJACENCY.sort_index().sort_index(axis=1)

pytestmark = pytest.mark.usefixtures("change_to_tmp_path")


def read_input(allow_missing=False, **data):
    reader = MatrixReader(MatrixSourceConfig.parse(data), Path())
    return *reader.read_matrix(allow_missing=allow_missing), reader.notes


def build_task(task, **data):
    return task(TaskConfig(data, {}, [], 0, Path()))


def test_only_matrix_is_selected_and_two_need_a_name():
    tensor = np.arange(24).reshape(2, 3, 4) * (1 + 2j)
    savemat("d.mat", {"s": {"t": tensor}, "rank": 3, "names": NAMES})
    assert read_input(path="d.mat")[0].tolist() == tensor.tolist()
    np.savez("two.npz", a=TABLE, b=TABLE.T)
    with pytest.raises(InputError, match=r"several .*'a' \(20×4\), 'b' \(4×20\)"):
        read_input(path="two.npz")
    assert read_input(path="two.npz", x="b")[0].shape == (4, 20)


def test_missing_values_are_kept_if_allowed_and_otherwise_located():
    Path("p.csv").write_text("date,a,b\n2024-01-01,1.5,\n,,\n2024-01-02,NaN,NaN\n2024-01-03,2,3\n")
    matrix, names, notes = read_input(path="p.csv", allow_missing=True)
    np.testing.assert_array_equal(matrix, [[1.5, np.nan], [np.nan, np.nan], [2, 3]])
    assert names == ["a", "b"]
    assert "'date'" in notes[-1] and "empty rows of p.csv (1)" in notes[-2]
    with pytest.raises(InputError, match=r"p\.csv: row 1, column 'b' is NaN or empty"):
        read_input(path="p.csv")


@pytest.mark.parametrize(
    ("table", "question", "answer"),
    [
        (TABLE.assign(run=range(20)), "may be an id", {"ignore": "run"}),
        (TABLE.assign(shop=list("ns") * 10), "'shop' is 'n'", {"x": NAMES}),
    ],
)
def test_ambiguous_column_needs_a_key(table, question, answer):
    table.to_csv("t.csv", index=False)
    with pytest.raises(InputError, match=question):
        read_input(path="t.csv")
    assert read_input(path="t.csv", **answer)[0].tolist() == TABLE.to_numpy().tolist()


def test_years_as_headings_need_the_header_key():
    pd.DataFrame(np.tile(TABLE, 2), columns=range(2001, 2009)).to_csv("t.csv", index=False)
    with pytest.raises(InputError, match="equal steps to 2008"):
        read_input(path="t.csv")
    assert [len(read_input(path="t.csv", header=header)[0]) for header in (True, False)] == [20, 21]


@pytest.mark.parametrize("y", ["ERK", -1, 4, ["erk"]])
def test_the_right_hand_side_is_a_column_by_name_or_number(y):
    TABLE.to_csv("t.csv", index=False)
    for source in {"path": "t.csv"}, {"x": TABLE}:
        task = build_task(RobustRegression, y=y, intercept=True, **source)
        assert task.y.tolist() == TABLE["erk"].tolist()
        assert task.X.tolist() == TABLE.assign(erk=1).to_numpy().tolist()
        assert task.names == [*NAMES[:3], "intercept"]


@pytest.mark.parametrize(
    "text",
    [
        "raf,Mek\nerk,raf\nPKA,erk\n",
        "RAF,mek\nerk,raf\nPKA,erk\n",
        "Known edges,\n,\nCause,Effect\nraf,Mek\nerk,raf\nPKA,erk\n",
        "from;to;\nraf;Mek;\nerk;raf;\nPKA;erk;\n",
        ",from,kind,to,weight\n0,raf,up,Mek,0.5\n1,erk,up,raf,1\n2,PKA,down,erk,2\n",
        "from,to\n0,1\n3,0\n2,3\n",
        ADJACENCY.to_csv(index=False, header=False),
        SORTED.to_csv(),
        SORTED.to_csv(index=False),
        SORTED.to_csv(header=False),
        ADJACENCY.sort_index().to_csv(),
    ],
)
def test_known_edges_in_every_file_layout(text):
    Path("edges.csv").write_text(text)
    np.testing.assert_array_equal(
        build_task(GraphicalModel, x=TABLE, edges_path="edges.csv").known_edges, ADJACENCY
    )


@pytest.mark.parametrize("edges", [SORTED, pd.DataFrame(ADJACENCY.to_numpy()), [[0, 1], [0, 3], [2, 3]]])
def test_known_edges_from_python(edges):
    np.testing.assert_array_equal(build_task(GraphicalModel, x=TABLE, edges=edges).known_edges, ADJACENCY)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("raf,Mek\nerk,rafs\n", "edges.csv names 'rafs'.*Did you mean 'raf'"),
        ("a,b\nc,d\ne,f\n", "two columns of variable names"),
        ("from,to\n1,2\n3,4\n", "range from 0 to 3"),
        (SORTED.rename(columns={"raf": "ras"}).to_csv(), "names 'ras'"),
    ],
)
def test_invalid_edges_are_rejected(text, message):
    Path("edges.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        build_task(GraphicalModel, x=TABLE, edges_path="edges.csv")


@pytest.mark.parametrize("name", ["Total", "all stores"])
def test_total_row_is_not_a_sample(name):
    table = TABLE.set_axis([f"store {index}" for index in range(20)])
    pd.concat([table, table.sum().to_frame(name).T]).to_csv("t.csv")
    task = build_task(GraphicalModel, path="t.csv")
    assert task.X.tolist() == TABLE.to_numpy().tolist()
    assert any("Skipped the" in note for note in task.notes)


def test_samples_in_columns():
    TABLE.add_prefix("sample ", axis=0).T.to_csv("t.csv")
    task = build_task(GraphicalModel, path="t.csv", samples="columns")
    assert (task.X.tolist(), task.names) == (TABLE.to_numpy().tolist(), NAMES)


@pytest.mark.parametrize(
    "matrix",
    [TABLE.cov(ddof=0), TABLE.corr(), TABLE.corr().where(np.tri(4, dtype=bool))],
    ids=["covariance", "correlation", "lower triangle"],
)
def test_covariance_matrix_gives_the_fit_of_its_samples(matrix):
    matrix.to_csv("c.csv")
    with pytest.raises(InputError, match=r"4×4 .* matrix. Set data.sample_count"):
        build_task(GraphicalModel, path="c.csv")
    task = build_task(GraphicalModel, path="c.csv", sample_count=20)
    reference = GraphicalModel(TaskConfig({"x": TABLE}, {}, ["ebic"], 0, Path()))
    params = {"model.kind": "graphical_lasso", "model.lam": 0.05}
    actual, expected = (
        each.evaluate(params, 0, 0, NullCache()).metrics["ebic"] for each in (task, reference)
    )
    assert (task.metric, task.names) == ("ebic", NAMES)
    assert actual == pytest.approx(expected)


def test_rounded_correlation_matrix_is_repaired_but_an_indefinite_one_is_rejected():
    rounded = np.corrcoef(np.random.default_rng(0).normal(size=(12, 6))).round(2)
    assert np.linalg.eigvalsh(rounded)[0] < -1e-3
    repaired = build_task(GraphicalModel, x=rounded, sample_count=6).given_moments.correlation
    assert np.linalg.eigvalsh(repaired)[0] > -1e-12
    np.testing.assert_allclose(repaired, rounded, atol=0.02)
    with pytest.raises(InputError, match="not positive semidefinite"):
        build_task(GraphicalModel, x=[[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]], sample_count=6)


def test_triples_become_a_matrix_with_its_ids():
    expected = (
        TABLE.set_axis(range(100, 300, 10)).set_axis([3, 5, 8, 13], axis=1).mask(np.eye(20, 4, dtype=bool))
    )
    triples = expected.stack().dropna().rename_axis(["user", "item"]).rename("rating").reset_index()
    triples = triples.sample(frac=1, random_state=0)
    triples.to_csv("named.csv", index=False)
    triples.assign(time=7).to_csv("bare.data", sep="\t", index=False, header=False)
    with pytest.raises(InputError, match=r"data.triples = \[1, 2, 3\]"):
        build_task(RobustPCA, path="bare.data")
    for keys in {"path": "named.csv"}, {"path": "bare.data", "triples": [1, 2, 3]}:
        reader = MatrixReader(MatrixSourceConfig(path=keys["path"]), Path())
        np.testing.assert_array_equal(reader.read_triples(keys.get("triples")).build_dense_matrix(), expected)
        task = build_task(RobustPCA, **keys)
        arrays = task.refit({"model.kind": "robust_pca", "model.lam": 0.5}, 0, NullCache()).arrays
        assert task.sample_counts.train == 76
        assert (arrays["row_ids"].tolist(), arrays["column_ids"].tolist()) == (
            list(expected.index),
            [3, 5, 8, 13],
        )
    assert build_task(RobustPCA, path="named.csv", triples=False).sample_counts.train == 76 * 3
    with pytest.raises(InputError, match="second value for the entry"):
        build_task(RobustPCA, x=pd.concat([triples, triples[:1]]))


def test_variable_named_total_stays_in_a_covariance_matrix():
    TABLE.assign(total=TABLE.sum(axis=1)).cov().round(6).to_csv("c.csv")
    assert read_input(path="c.csv")[0].shape == (5, 5)
