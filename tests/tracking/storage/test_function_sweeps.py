"""What a swept function returns, or does to the sweep directory, during a real run."""

import numpy as np
import pytest

import sweeps
from tests.support.sweep_helpers import make_small_sweep, run_inline

MODULE = """
import os, shutil
import numpy as np

def return_arrays(params, split):
    return {"value": params["x"], **{name: np.arange(6.0).reshape(2, 3) for name in params["names"].split()}}

def remove_files(params, split):
    path = params["path"]
    if split.index == 1 and os.path.exists(path):
        if params["action"] == "replace":
            os.replace(shutil.copy(path, f"{path}.copy"), path)
        else:
            shutil.rmtree(path) if os.path.isdir(path) else os.remove(path)
    return {"value": params["x"]} | ({"curve": np.ones(3)} if params["has_arrays"] else {})
"""


@pytest.fixture
def make_sweep(tmp_path, monkeypatch):
    (tmp_path / "storage_functions.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)

    def make_sweep(function, **params):
        model = {"kind": f"storage_functions:{function}", "x": {"low": 0.0, "high": 1.0}, **params}
        return make_small_sweep(model=model, search={"trials": 2, "direction": "minimize"})

    return make_sweep


def test_arrays_may_have_the_names_of_savez_parameters(tmp_path, make_sweep):
    names = ["file", "allow_pickle", "args", "kwds"]
    result = run_inline(make_sweep("return_arrays", names=" ".join(names)), tmp_path)
    assert list(result.arrays()) == names
    for name in names:
        assert np.array_equal(result.arrays()[name], np.arange(6.0).reshape(2, 3))
        assert np.array_equal(result.arrays(trial=0)[f"{name}.0"], result.arrays()[name])


@pytest.mark.parametrize(
    ("name", "action", "has_arrays"),
    [
        ("", "remove", False),
        ("", "remove", True),
        ("journal.jsonl", "remove", False),
        ("journal.jsonl", "replace", False),
    ],
)
def test_a_run_fails_if_its_directory_is_removed(tmp_path, make_sweep, name, action, has_arrays):
    path = tmp_path / "small" / name
    sweep = make_sweep("remove_files", path=str(path), action=action, has_arrays=has_arrays)
    with pytest.raises(sweeps.SweepError, match="was removed, moved or replaced while the sweep ran"):
        run_inline(sweep, tmp_path)
    assert path.exists() == (action == "replace")
