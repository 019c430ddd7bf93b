import sys

import pytest

import sweeps
from tests.tracking.mlflow_export.helpers import DIGITS


@pytest.fixture(scope="session")
def digits_sweep(tmp_path_factory):
    """The directory of a real sweep, next to its store."""
    output_directory = tmp_path_factory.mktemp("runs")
    sweeps.run(DIGITS, out=output_directory, executor="inline")
    return output_directory / "digits"


@pytest.fixture(autouse=True)
def restore_import_path(monkeypatch):
    """Loading a logged model adds its code to `sys.path`."""
    monkeypatch.setattr(sys, "path", list(sys.path))
