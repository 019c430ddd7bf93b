import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from lcrc_dist.errors import InputError
from tests.support.factories import add_refit, add_trial, create_sweep, make_study
from tests.tracking.mlflow_export import helpers
from tracking.output.array_tables import format_array_files
from tracking.report.export import export_sweep
from tracking.storage.schema import RefitEvent

STUDY = make_study(trial_count=1, space={})


def read_array_files(arrays, task_name="robust_pca"):
    files = format_array_files(task_name, RefitEvent("study", 0, 0, {}, {}, 0), arrays)
    return {name: pd.read_csv(io.StringIO(text), index_col=0) for name, text in files}


def create_refitted_sweep(directory, arrays, **fields):
    writer = create_sweep(directory, [STUDY], split_count=1, **fields)
    add_trial(writer, STUDY, 0, {}, [0.5])
    add_refit(writer, STUDY, {}, arrays=arrays)
    return writer


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_a_graph_has_named_edges_and_matrices():
    sparse = np.array([[4.0, 0, -1], [0, 2, 0], [-1, 0, 1]])
    arrays = {"sparse": sparse, "precision": sparse, "edges": np.array([[0, 2]]), "location": np.arange(3.0)}
    frames = read_array_files(arrays | {"names": np.array(["a", "b", "c"])}, "graphical_model")
    assert frames["edges.csv"].reset_index().to_numpy().tolist() == [["a", "c", 0.5]]
    assert frames["precision.csv"].loc["c", "a"] == -1
    assert frames["location.csv"].location.to_dict() == {"a": 0, "b": 1, "c": 2}


def test_a_matrix_keeps_its_ids_and_every_digit():
    matrix = np.random.default_rng(0).random((2, 3))
    ids = {"row_ids": np.array([70, 30]), "column_ids": np.array(["x", "y", "z"])}
    (frame,) = read_array_files({"low_rank": matrix, **ids}).values()
    assert (frame.index.tolist(), frame.columns.tolist()) == ([70, 30], ["x", "y", "z"])
    np.testing.assert_array_equal(frame, matrix)


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("error_count", [0, 2])
def test_factors_offsets_and_sparse_entries_keep_their_ids(rank, error_count):
    rng = np.random.default_rng(0)
    arrays = {
        "row_ids": np.array([70, 30]),
        "column_ids": np.array(["x", "y", "z"]),
        "left_vectors": rng.random((2, rank)),
        "right_vectors": rng.random((3, rank)),
        "row_offsets": np.array([0.5, -0.5]),
        "column_offsets": np.array([1.0, 2.0, 3.0]),
        "sparse_indices": np.array([[0, 2], [1, 0]])[:error_count],
        "sparse_values": np.array([4.0, -5.0])[:error_count],
    }
    frames = read_array_files(arrays)
    entries = frames.pop("sparse_entries.csv").reset_index()
    assert entries.columns.tolist() == ["row_id", "column_id", "value"]
    assert entries.to_numpy().tolist() == [[70, "z", 4], [30, "x", -5]][:error_count]
    assert {name: frame.index.tolist() for name, frame in frames.items()} == {
        "left_vectors.csv": [70, 30],
        "right_vectors.csv": ["x", "y", "z"],
        "row_offsets.csv": [70, 30],
        "column_offsets.csv": ["x", "y", "z"],
    }
    np.testing.assert_allclose(frames["right_vectors.csv"].to_numpy(float), arrays["right_vectors"])


def test_arrays_of_any_shape_are_exported():
    arrays = {"scalar": np.array(3.5), "../cube": np.arange(8).reshape(2, 2, 2), "empty": np.zeros((0, 2))}
    curves = {"history.a": np.array([1.0, 2.0]), "history.b": np.array([5.0])}
    history, scalar, cube, empty = (frames := read_array_files(arrays | curves, "function")).values()
    assert not any("/" in name for name in frames)
    assert (scalar.iloc[0, 0], cube.loc[1, "1.0"], empty.shape) == (3.5, 6, (0, 2))
    assert history.fillna(0).to_dict("list") == {"a": [1, 2], "b": [5, 0]}


def test_a_functions_arrays_are_not_taken_for_those_of_a_low_rank_task(tmp_path):
    arrays = {name: np.arange(3.0) for name in ("edges", "sparse", "precision", "names", "equations")}
    export_sweep(
        create_refitted_sweep(tmp_path / "sweep", arrays, task="function"), tmp_path / "out", "svg", [], {}
    )
    assert {path.stem for path in (tmp_path / "out" / "arrays" / STUDY.id).iterdir()} == arrays.keys()


def test_presenting_a_low_rank_task_does_not_import_its_solver():
    program = (
        "import sys, tracking.figures.study, tracking.output.array_tables\n"
        "from lcrc_dist.tasks.presentation import create_presenter\n"
        "create_presenter('robust_pca', {'sparse': None}); print(*sys.modules)"
    )
    modules = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "lcrc_dist.tasks.lowrank.presenters" in modules
    assert not modules & {"scipy", "sklearn", "pandas", "pydantic", "lcrc_dist.lowrank"}


def test_a_new_export_replaces_and_removes_only_its_own_files(tmp_path):
    writer, output_directory = (
        create_refitted_sweep(tmp_path / "sweep", {"old": np.ones(2)}),
        tmp_path / "out",
    )
    export_sweep(writer, output_directory, "svg", [], {})
    (output_directory / "arrays" / STUDY.id / "mine.csv").write_text("mine")
    add_refit(writer, STUDY, {"test": 0.25}, arrays={"new": np.ones(2)})
    export_sweep(writer, output_directory, "svg", [], {})
    assert {path.name for path in (output_directory / "arrays" / STUDY.id).iterdir()} == {
        "mine.csv",
        "new.csv",
    }
    assert "25.00" in (output_directory / "methods.tex").read_text()


@pytest.mark.parametrize("conflict", ["edited", "foreign", "another sweep"])
def test_a_conflict_leaves_the_directory_unchanged(tmp_path, conflict):
    writer, output_directory = create_refitted_sweep(tmp_path / "sweep", {}), tmp_path / "out"
    output_directory.mkdir()
    if conflict != "foreign":
        export_sweep(writer, output_directory, "svg", [], {})
    if conflict == "another sweep":
        writer = create_refitted_sweep(tmp_path / "other", {}, id="1" * 32)
    else:
        (output_directory / "methods.tex").write_text("mine")
    add_refit(writer, STUDY, {"test": 0.25})
    expected = read_files(output_directory)
    with pytest.raises(InputError, match="modified or not exported from this sweep"):
        export_sweep(writer, output_directory, "svg", [], {})
    assert read_files(output_directory) == expected


@pytest.mark.parametrize("shape", [(3,), (3, 2)])
def test_arrays_of_any_shape_may_have_the_names_of_the_weights(tmp_path, shape):
    arrays = {"weight": np.ones(shape), "index": np.ones(shape), "label": np.ones(7)}
    create_refitted_sweep(tmp_path / "sweep", arrays, task="function").close()
    assert read_array_files(arrays, "function")["label.csv"].shape == (7, 1)
    run = helpers.get_runs(helpers.export_sweep(tmp_path / "sweep"))[STUDY.id]
    assert ("weights.csv" in helpers.read_artifacts(run.info.artifact_uri)) == (len(shape) == 1)
