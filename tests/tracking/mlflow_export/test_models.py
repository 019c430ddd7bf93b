"""Logged models, through MLflow's loaders."""

import json
import os
import subprocess
import sys
import sysconfig
from importlib.metadata import version
from pathlib import Path
from urllib.request import Request, urlopen

import mlflow
import numpy as np
import pandas as pd
import pytest
from hypothesis.errors import Frozen
from mlflow.exceptions import MlflowException
from mlflow.pyfunc.scoring_server import invocations
from scipy.sparse import csr_array
from sklearn.datasets import dump_svmlight_file, load_digits
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import sweeps
from lcrc_dist import InputError
from tests.support.sweep_helpers import make_blobs
from tests.tracking.mlflow_export import helpers
from tests.tracking.mlflow_export.helpers import create_client, create_model_file, get_runs
from tracking.mlflow_export import database
from tracking.mlflow_export.artifacts import write_files
from tracking.mlflow_export.model import build_model_files

STUDY = "lcrc-eigenfaces-20"
PREDICT_SCRIPT = """
import sys, mlflow, numpy as np
model = mlflow.pyfunc.load_model(sys.argv[1])
np.save("labels.npy", model.predict(np.load("samples.npy")))
print(sys.modules["lcrc_dist"].__file__)
"""


@pytest.fixture
def test_set(digits_sweep):
    """The study's model URI, its test samples and their labels, and the test score of the sweep."""
    result = sweeps.load(digits_sweep)
    X, y = load_digits(return_X_y=True)
    rows = result.arrays(STUDY)["test.test.index"]
    run = get_runs(create_client(digits_sweep.parent), "digits")[STUDY]
    return (
        f"runs:/{run.info.run_id}/model",
        X[rows],
        y[rows],
        result.studies.set_index("id").test_score[STUDY],
    )


def run_and_log(output_directory, data, model, **tables):
    """Return the saved pipeline and the directory of the logged model."""
    sweep = {"name": "s", "data": data, "model": model, "search": {"trials": 1}, "splits": {"count": 2}}
    sweep |= {"tracking": {"mlflow": False}} | tables
    result = sweeps.run(sweep, output_directory, executor="inline", quiet=True)
    client = helpers.export_sweep(output_directory / "s")
    [logged] = client.search_logged_models([client.get_experiment_by_name("s").experiment_id])
    return result.model(trust=True), helpers.to_path(logged.artifact_location)


def write_model_directory(tmp_path, pipeline):
    (tmp_path / "saved.npz").write_bytes(create_model_file(pipeline))
    write_files(tmp_path / "model", build_model_files(tmp_path / "saved.npz"))
    return tmp_path / "model"


def test_the_model_predicts_where_our_package_is_not_installed(digits_sweep, test_set, tmp_path):
    uri, X, y, expected_score = test_set
    np.save(tmp_path / "samples.npy", X)
    # Without `site`, an editable install is not on the path.
    environment = os.environ | {
        "MLFLOW_TRACKING_URI": database.get_database_uri(digits_sweep.parent),
        "PYTHONPATH": sysconfig.get_path("purelib"),
    }
    command = [sys.executable, "-S", "-c", PREDICT_SCRIPT, uri]
    assert "lcrc-model-" in subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert np.mean(np.load(tmp_path / "labels.npy") == y) == expected_score


def test_the_model_is_served(digits_sweep, test_set, tmp_path):
    uri, X, y, expected_score = test_set
    port = helpers.find_free_port()
    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", uri, "-p", str(port)]
    environment = os.environ | {
        "MLFLOW_TRACKING_URI": database.get_database_uri(digits_sweep.parent),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    address = f"http://127.0.0.1:{port}"

    def invoke(**body):
        headers = {"Content-Type": "application/json"}
        with urlopen(Request(f"{address}/invocations", json.dumps(body).encode(), headers)) as response:
            return json.load(response)["predictions"]

    with helpers.run_server(
        [*command, "--env-manager", "local"],
        lambda: helpers.is_responding(f"{address}/ping"),
        cwd=tmp_path,
        env=environment,
    ):
        labels = invoke(inputs=X.astype(int).tolist())
        probabilities = invoke(inputs=X[:20].tolist(), params={"predict_method": "predict_proba"})
    assert np.mean(np.array(labels) == y) == expected_score
    assert [int(max(row, key=row.get)) for row in probabilities] == labels[:20]


def test_a_table_with_categories_is_matched_by_column_name(tmp_path):
    X, y = make_blobs(features=2)
    table = pd.DataFrame(X, columns=["a", "b"]).assign(color=np.where(y % 2, "red", "blue"), label=y)
    table.loc[3, "a"] = np.nan
    table.to_csv(tmp_path / "data.csv", index=False)
    saved, directory = run_and_log(
        tmp_path, {"path": str(tmp_path / "data.csv")}, {"kind": "crc"}, preprocess={"kind": "encode"}
    )
    model, samples = mlflow.pyfunc.load_model(directory), table[["color", "b", "a"]]
    for queries in (samples, samples.to_dict("list"), samples.to_dict("records")):
        assert np.array_equal(model.predict(queries), saved.predict(table[["a", "b", "color"]]))
    probabilities = model.predict(samples, params={"predict_method": "predict_proba"})
    assert np.array_equal(probabilities, saved.predict_proba(samples))
    assert list(probabilities.columns) == sorted(set(y))
    with pytest.raises(InputError, match="'a'"):
        model.predict(samples[["color", "b"]])


def test_a_model_of_zero_based_libsvm_takes_dense_and_sparse_input(tmp_path):
    X, y = make_blobs()
    dump_svmlight_file(X, y, str(tmp_path / "data.libsvm"), zero_based=True)
    saved, directory = run_and_log(tmp_path, {"path": str(tmp_path / "data.libsvm")}, {"kind": "crc"})
    model, expected = mlflow.pyfunc.load_model(directory), saved.predict(X)
    assert np.mean(expected == y) > 0.6
    for queries in (X, csr_array(X), X.tolist()):
        assert np.array_equal(model.predict(queries), expected)


def test_a_model_of_a_parquet_list_column_takes_that_column(tmp_path):
    X, y = make_blobs()
    table = pd.DataFrame({"embedding": X.tolist(), "label": y})
    table.to_parquet(tmp_path / "data.parquet")
    saved, directory = run_and_log(tmp_path, {"path": str(tmp_path / "data.parquet")}, {"kind": "crc"})
    model = mlflow.pyfunc.load_model(directory)
    for queries in (table[["embedding"]], X):
        assert np.array_equal(model.predict(queries), saved.predict(X))


def test_a_regressor_predicts_values_and_no_probabilities(tmp_path):
    X, _ = make_blobs()
    y = X @ np.arange(12.0)
    _, directory = run_and_log(
        tmp_path, {"x": X, "y": y}, {"kind": "sklearn.linear_model:Ridge", "alpha": 1e-6}
    )
    model = mlflow.pyfunc.load_model(directory, model_config={"trust": True})
    assert model.predict(X) == pytest.approx(y, abs=1e-3)
    with pytest.raises(ValueError, match=r"one of \['predict'\]"):
        model.predict(X, params={"predict_method": "predict_proba"})


def test_foreign_types_load_only_with_trust(tmp_path):
    X, y = helpers.load_small_digits()
    directory = write_model_directory(tmp_path, make_pipeline(KNeighborsClassifier(1)))
    with pytest.raises(InputError, match="KNeighborsClassifier"):
        mlflow.pyfunc.load_model(directory)
    assert np.array_equal(mlflow.pyfunc.load_model(directory, model_config={"trust": True}).predict(X), y)


def test_the_requirements_include_the_libraries_of_foreign_types(tmp_path):
    classifier = KNeighborsClassifier(1)
    classifier.foreign_type = Frozen
    directory = write_model_directory(tmp_path, make_pipeline(classifier))
    requirements = (directory / "requirements.txt").read_text().split()
    assert {f"{name}=={version(name)}" for name in ("hypothesis", "scikit-image", "mlflow")} <= set(
        requirements
    )
    assert not any(requirement.startswith("ray=") for requirement in requirements)


def test_models_share_one_copy_of_the_code(digits_sweep):
    archives = list(digits_sweep.parent.rglob("code/*.zip"))
    assert (len(archives), len({path.stat().st_ino for path in archives})) == (2, 1)


def test_the_code_is_copied_where_hard_links_fail(tmp_path, monkeypatch):
    def reject_link(source, target):
        raise OSError("hard links are not supported")

    monkeypatch.setattr("os.link", reject_link)
    helpers.export_sweep(helpers.create_finished_sweep(tmp_path / "s", model=create_model_file()))
    [archive], [shared] = tmp_path.rglob("code/*.zip"), tmp_path.rglob("shared/*.zip")
    assert archive.read_bytes() == shared.read_bytes()


@pytest.mark.integration
def test_the_model_predicts_in_an_environment_of_its_own_requirements(tmp_path):
    X, y = (array[:60] for array in load_digits(return_X_y=True))
    data = {"x": X, "y": y, "image_shape": (8, 8)}
    preprocess = {"kind": "align", "motion": "translation"}
    saved, directory = run_and_log(tmp_path, data, {"kind": "crc"}, preprocess=preprocess)
    python = tmp_path / "environment" / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    install = ["-m", "pip", "install", "--quiet", "--no-compile", "-r", directory / "requirements.txt"]
    subprocess.run([python, *install], check=True)
    np.save(tmp_path / "samples.npy", X)
    output = subprocess.check_output([python, "-I", "-c", PREDICT_SCRIPT, directory], cwd=tmp_path, text=True)
    assert "lcrc-model-" in output
    assert np.array_equal(np.load(tmp_path / "labels.npy"), saved.predict(X))


def invoke_with_csv(model, text):
    """Call the request handler of `mlflow models serve`."""
    response = invocations(text.encode(), "text/csv", model, model.metadata.get_input_schema())
    return json.loads(response.response)["predictions"]


def log_model_of_categories(directory, categories):
    """Return a logged model that predicts "class N" for the category with index N."""
    rows = [
        f"{index % 5},{category},class {categories.index(category)}"
        for index, category in enumerate(categories * 8)
    ]
    (directory / "data.csv").write_text("\n".join(["size,code,label", *rows]))
    data = {"path": str(directory / "data.csv"), "y": "label", "column_types": {"code": "category"}}
    _, model_directory = run_and_log(
        directory, data, {"kind": "crc", "lam": 0.01}, preprocess={"kind": "encode"}
    )
    return mlflow.pyfunc.load_model(model_directory)


def test_a_served_model_keeps_the_spelling_of_categories_in_csv(tmp_path):
    categories = ["01234", "00501", "98765", "1.10", "+49", "2E5", "TRUE", "AB1", "012345678901234567"]
    model = log_model_of_categories(tmp_path, categories)
    for index, category in enumerate(categories):
        assert invoke_with_csv(model, f"Code,size\n{category},2\n") == [f"class {index}"]
    assert invoke_with_csv(model, "size,code\n2,00501\n2,01234\n2,\n")[:2] == ["class 1", "class 0"]
    assert list(model.predict(np.array([[2, "00501"]], dtype=object))) == ["class 1"]
    for unseen in (77, "1234"):
        with pytest.warns(UserWarning, match=f"unseen in training, such as '{unseen}'"):
            model.predict(pd.DataFrame({"size": [2], "code": [unseen]}))


def test_a_number_that_two_categories_spell_is_rejected(tmp_path):
    model = log_model_of_categories(tmp_path, ["01234", "1234", "7"])
    assert invoke_with_csv(model, "size,code\n2,7\n") == ["class 2"]
    with pytest.raises(MlflowException, match="InputError"):
        invoke_with_csv(model, "size,code\n2,01234\n")
    assert list(model.predict({"size": [2, 2], "code": ["01234", "1234"]})) == ["class 0", "class 1"]
