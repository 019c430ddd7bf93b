"""Run the sweeps of format-N/project, and archive their output: `python -m tests.golden.project`.

The archive has the synthetic data, the output directory with its MLflow store, and what the release read from
them. It represents users' files, so it is never overwritten.
"""

import contextlib
import os
import shutil
import sys
import tarfile
import tempfile
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import mlflow
import numpy as np
import pandas as pd

import sweeps
from tests.support.sweep_helpers import make_blobs
from tracking.mlflow_export import database
from tracking.output.terminal import print_results
from tracking.storage.reader import SweepStorage
from tracking.storage.schema import FORMAT_VERSION

SWEEP_FILE_NAMES = ("table", "function", "estimator")


def write_data():
    X, y = make_blobs(classes=3, features=5)
    np.savez("blobs.npz", X=X, y=y)
    cities = np.array(["Bern", "Graz", "Lyon"])[np.where(np.arange(len(y)) % 4, y, 0)]
    columns = {"age": X[:, 0].round(2), "usage": X[:, 1].round(2), "city": cities}
    plans = np.array(["basic", "family", "premium"])[y]
    pd.DataFrame(columns | {"plan": plans}).to_csv("customers.csv", index=False)


def write_expected_results():
    for name in (*SWEEP_FILE_NAMES, "search"):
        for level in ("studies", "trials"):
            with Path(f"{name}.{level}.json").open("w") as file, contextlib.redirect_stdout(file):
                print_results(SweepStorage(f"lcrc-runs/{name}"), "json", trials=level == "trials")
    table, samples = sweeps.load("lcrc-runs/table"), pd.read_csv("customers.csv").drop(columns="plan")
    predictions = {study: table.model(study, trust=True).predict(samples) for study in table.studies.id}
    model = sweeps.load("lcrc-runs/estimator").model(trust=True)
    predictions["estimator"] = model.predict(np.load("blobs.npz")["X"])
    np.savez("predictions.npz", **{name: labels.astype(str) for name, labels in predictions.items()})


def register_model(output_directory):
    mlflow.set_tracking_uri(database.get_database_uri(output_directory))
    runs = mlflow.search_runs(experiment_names=["table"], filter_string="run_name = 'lcrc-encode'")
    mlflow.register_model(f"runs:/{runs.run_id[0]}/model", "golden")
    with contextlib.closing(database.connect_database(output_directory)) as connection:
        database._relocate_artifact_uris(connection, database.get_artifact_root(Path("/project/lcrc-runs")))
        connection.execute("VACUUM")  # free pages keep the temporary path


def anonymize_member(member):
    is_temporary = member.name.endswith((".lock", "__pycache__"))
    return None if is_temporary else member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    golden = Path(__file__).absolute().parent / f"format-{FORMAT_VERSION}"
    os.environ["LOGNAME"] = "user"
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.chdir(shutil.copytree(golden / "project", Path(directory, "project"))),
        patch("socket.gethostname", lambda: "host"),
        patch("sys.path", [*sys.path, str(Path.cwd())]),
    ):
        source_paths = set(Path().iterdir())
        write_data()
        for name in SWEEP_FILE_NAMES:
            sweeps.run(f"{name}.toml", executor="inline")
        import_module("golden_search").fit_search(Path(), trial_count=5)
        write_expected_results()
        register_model(Path("lcrc-runs").absolute())
        with tarfile.open(golden / "project-output.tar.xz", "x:xz") as archive:
            for path in sorted(set(Path().iterdir()) - source_paths):
                archive.add(path, filter=anonymize_member)


if __name__ == "__main__":
    main()
