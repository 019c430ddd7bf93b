"""A rerun reuses stored scores only if they are still what the code would compute."""

import importlib
import site
import sys
import threading
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RidgeClassifier
from sklearn.neighbors import KNeighborsTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import sweeps
from sweeps import InputError, SweepSearchCV
from tests.support.sweep_helpers import close_idle_ray, make_blobs, make_small_sweep, run_inline

X, Y = make_blobs()
FINGERPRINT_ERROR = "has changed \\(was .*restart"
REPLAY_ERROR = "now gives .* instead of .*restart"


@pytest.fixture(autouse=True)
def isolate_imports(tmp_path, monkeypatch, without_mlflow):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    unload_modules(tmp_path)


def unload_modules(directory):
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(directory)):
            del sys.modules[name]


def write_files(**sources):
    for name, source in sources.items():
        path = Path(name.replace("__", "/") + ".py")
        path.parent.mkdir(exist_ok=True)
        path.write_text(source)
    importlib.invalidate_caches()


def run_function(restart=False, **model):
    sweep = {
        "model": {"kind": "objective:evaluate", **model},
        "search": {"direction": "maximize", "sampler": "grid"},
        "tracking": {"mlflow": False},
    }
    return run_inline(sweep, "runs", restart=restart)


def fit_search(step, grid=None, **options):
    grid = grid or {"ridgeclassifier__alpha": [1, 2]}
    options = {"out": "runs", "cv": 2, "executor": "inline"} | options
    return SweepSearchCV(make_pipeline(step, RidgeClassifier()), grid, **options).fit(X, Y)


def test_swapping_two_column_names_changes_the_data():
    frame = pd.DataFrame(X[:, :3], columns=["a", "b", "c"])
    run_inline(make_small_sweep(data={"x": frame, "y": Y}), "runs", search__trials=2)
    with pytest.raises(InputError, match="column names"):
        run_inline(make_small_sweep(data={"x": frame.set_axis(["b", "a", "c"], axis=1), "y": Y}), "runs")


IMPORTS = {
    "sys.path": ("import sys; sys.path.insert(0, 'lib'); import offsets", "offsets", "lib__offsets"),
    "constant name": ("from importlib import import_module", "import_module('offsets')", "offsets"),
    "computed name": (
        "import importlib; MODULE = importlib.import_module('off' + str('sets'))",
        "MODULE",
        "offsets",
    ),
    "computed in a job": ("import importlib", "importlib.import_module(params['name'])", "offsets"),
}


@pytest.mark.parametrize("is_new_process", [False, True])
@pytest.mark.parametrize("case", IMPORTS)
def test_editing_a_module_that_is_imported_indirectly(case, is_new_process, tmp_path):
    header, module, path = IMPORTS[case]
    source = f"{header}\ndef evaluate(params, split):\n    return {module}.OFFSET"
    write_files(objective=source, **{path: "OFFSET = 1"})
    run_function(name="offsets")
    assert run_function(name="offsets").storage.manifest.revision == 0
    write_files(**{path: "OFFSET = 2"})
    if is_new_process:
        unload_modules(tmp_path)
    with pytest.raises(InputError, match=REPLAY_ERROR if case == "computed in a job" else FINGERPRINT_ERROR):
        run_function(name="offsets")
    assert run_function(name="offsets", restart=True).studies.validation_score[0] == 2


def test_a_choice_that_was_edited_while_it_was_removed():
    write_files(objective="def evaluate(params, split): return params['f']()")
    write_files(first="def f(): return 9", second="def f(): return 1")
    both = {"choices": [{"import": "first:f"}, {"import": "second:f"}]}
    run_function(f=both)
    run_function(f={"choices": both["choices"][:1]})
    write_files(second="def f(): return 10")
    with pytest.raises(InputError, match=f"second {FINGERPRINT_ERROR}"):
        run_function(f=both)


class Projector:
    def __init__(self, count):
        self.count = count

    def project(self, X):
        return X[:, : self.count]


def make_closure(count):
    def project(X, count=count):
        return X[:, :count]

    return project


def make_frozen(count):
    return FrozenEstimator(PCA(3).fit(X[:: count + 1]))


LIVE_STEPS = {
    "bound method": lambda count: FunctionTransformer(Projector(count).project),
    "closure default": lambda count: FunctionTransformer(make_closure(count)),
    "frozen": make_frozen,
}


@pytest.mark.parametrize("case", LIVE_STEPS)
def test_the_state_of_a_step_is_fingerprinted(case):
    first, again = (fit_search(LIVE_STEPS[case](2)).cv_results_ for _ in range(2))
    np.testing.assert_array_equal(again["mean_fit_time"], first["mean_fit_time"])
    with pytest.raises(InputError, match=FINGERPRINT_ERROR):
        fit_search(LIVE_STEPS[case](5))
    expected = fit_search(LIVE_STEPS[case](5), out=None).best_score_
    assert fit_search(LIVE_STEPS[case](5), restart=True).best_score_ == expected


def test_fitting_the_estimator_between_searches_is_no_change():
    search = fit_search(PCA(2))
    expected = search.cv_results_["mean_fit_time"]
    search.estimator.fit(X, Y)
    np.testing.assert_array_equal(search.fit(X, Y).cv_results_["mean_fit_time"], expected)


def run_cell(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace


def test_using_a_frozen_step_does_not_change_its_fingerprint():
    neighbors = FrozenEstimator(KNeighborsTransformer(algorithm="kd_tree").fit(X))
    assert fit_search(neighbors).best_score_ == fit_search(neighbors).best_score_
    documents = [f"the word{label}" for label in Y]
    vectorizer = CountVectorizer(stop_words="english").fit(documents)
    for address in (1, 2):  # as in two processes
        vectorizer._stop_words_id = address
        pipeline = make_pipeline(FrozenEstimator(vectorizer), RidgeClassifier())
        search = SweepSearchCV(pipeline, {"ridgeclassifier__alpha": [1]}, out="runs", name="text")
        assert search.fit(documents, Y).best_score_ == 1


def test_a_script_may_move_and_a_changed_variable_is_named():
    cell = "def project(X): return X[:, :COUNT] if HERE else None"

    def fit_script(directory, count):
        variables = f"__file__ = '{directory}/run.py'; HERE = '{directory}/data'; COUNT = {count}"
        return fit_search(FunctionTransformer(run_cell(f"{variables}\n{cell}")["project"]))

    assert fit_script("/first", 2).best_score_ == fit_script("/second", 2).best_score_
    with pytest.raises(InputError, match="the variable COUNT has changed"):
        fit_script("/second", 3)


def test_editing_a_bound_method_in_a_notebook():
    cell = "class Projector:\n    def project(self, X):\n        return X[:, :2]"
    fit_search(FunctionTransformer(run_cell(cell)["Projector"]().project))
    fit_search(FunctionTransformer(run_cell(f"\n# moved\n{cell}")["Projector"]().project))
    with pytest.raises(InputError, match=FINGERPRINT_ERROR):
        fit_search(FunctionTransformer(run_cell(cell.replace("2", "5"))["Projector"]().project))


def test_a_refitted_frozen_choice_is_not_the_stored_one():
    fit_search(PCA(), {"pca": [make_frozen(2)]})
    with pytest.raises(InputError, match=FINGERPRINT_ERROR):
        fit_search(PCA(), {"pca": [make_frozen(5)]})


def test_what_cannot_be_fingerprinted_counts_as_changed():
    projector = Projector(2)
    projector.lock = threading.Lock()
    step = FunctionTransformer(lambda X: projector.project(X))
    fit_search(step)
    with pytest.raises(InputError, match=r"cannot pickle.*restart"):
        fit_search(step)


def test_a_notebook_is_fingerprinted_by_the_code_that_it_loaded(tmp_path):
    sys.path.insert(0, str(tmp_path))
    write_files(projections="def project(X): return X[:, :2]")
    module = importlib.import_module("projections")
    write_files(projections="def project(X): return X[:, :5]")
    try:
        stale_score = fit_search(FunctionTransformer(module.project)).best_score_
        assert (
            fit_search(FunctionTransformer(module.project), out=None, executor="ray").best_score_
            == stale_score
        )
    finally:
        close_idle_ray()
    with pytest.raises(InputError, match=FINGERPRINT_ERROR):
        fit_search(FunctionTransformer(importlib.reload(module).project))


def test_refitting_a_frozen_step_that_a_factory_loads():
    write_files(factories="import joblib\ndef load_step(): return joblib.load('step.joblib')")
    sweep = make_small_sweep(features={"kind": "factories:load_step"}, search={"trials": 2})
    joblib.dump(make_frozen(2), "step.joblib")
    run_inline(sweep, "runs")
    joblib.dump(make_frozen(20), "step.joblib")
    with pytest.raises(InputError, match=REPLAY_ERROR):
        run_inline(sweep, "runs")


def test_upgrading_a_library(tmp_path, monkeypatch):
    directory = tmp_path / "site-packages"
    (directory / "boosting-1.dist-info").mkdir(parents=True)
    (directory / "boosting.py").write_text("SCORE = 1")
    roots = [*site.getsitepackages(), str(directory)]
    monkeypatch.setattr(site, "getsitepackages", lambda: roots)
    sys.path.append(str(directory))
    write_files(objective="def evaluate(params, split):\n    import boosting\n    return boosting.SCORE")
    (directory / "boosting-1.dist-info" / "METADATA").write_text("Name: boosting\nVersion: 1.0")
    run_function()
    (directory / "boosting-1.dist-info" / "METADATA").write_text("Name: boosting\nVersion: 2.0")
    with pytest.raises(InputError, match=r"boosting has changed \(was 1\.0, now 2\.0\)"):
        run_function()


@pytest.mark.parametrize("expression", ["os.environ['LCRC_TEST_OFFSET']", "open('offset.txt').read()"])
def test_a_file_or_a_variable_that_the_code_reads(expression, monkeypatch):
    def set_offset(offset):
        monkeypatch.setenv("LCRC_TEST_OFFSET", offset)
        Path("offset.txt").write_text(offset)

    write_files(objective=f"import os\ndef evaluate(params, split): return params['x'] + int({expression})")
    set_offset("1")
    run_function(x=[0, 10])
    journal = Path("runs/sweep/journal.jsonl").read_bytes()
    set_offset("2")
    with pytest.raises(InputError, match="now gives value 2 instead of value 1"):
        run_function(x=[0, 10])
    assert Path("runs/sweep/journal.jsonl").read_bytes() == journal
    assert list(run_function(x=[0, 10], restart=True).studies.validation_score) == [2, 12]


COUNTING = """
import pathlib, random
def evaluate(params, split):
    with open("calls.txt", "a") as file:
        file.write("x")
    return {"value": SCORE, "fit_seconds": params.get("seconds", 0)}
"""


@pytest.mark.parametrize(("seconds", "replay_count"), [(1, 1), (61, 0)])
def test_one_quick_job_per_model_is_replayed(seconds, replay_count):
    write_files(objective=COUNTING.replace("SCORE", "params['x']"))
    for _ in range(2):
        run_function(x=[1, 2, 3], seconds=seconds)
    assert len(Path("calls.txt").read_text()) == 3 + replay_count


def test_a_random_model_continues_with_one_warning(capsys):
    write_files(objective=COUNTING.replace("SCORE", "split.cache.get_or_compute('draw', random.random)"))
    first, second = (list(run_function(x=[1, 2]).studies.validation_score) for _ in range(2))
    assert first == second
    assert capsys.readouterr().err.count("is not deterministic") == 1


EDITING = """
import os, pathlib, signal
def evaluate(params, split):
    if params["x"] == 1 and not os.path.exists("edited"):
        pathlib.Path("edited").touch()
        for name in ("objective.py", "offsets.py"):
            pathlib.Path(name).write_text(pathlib.Path(name).read_text().replace("10" + "0", "500"))
        if "LCRC_TEST_KILL" in os.environ:
            os.kill(os.getpid(), signal.SIGKILL)
    import offsets
    return params["x"] + 100 + offsets.OFFSET
"""


@pytest.mark.parametrize("executor", ["inline", "ray"])
def test_a_module_that_is_edited_during_a_run_keeps_its_version(executor, monkeypatch):
    write_files(objective=EDITING, offsets="OFFSET = 100")
    if executor == "ray":
        monkeypatch.setenv("LCRC_TEST_KILL", "1")
    sweep = {
        "model": {"kind": "objective:evaluate", "x": {"choices": [1, 2, 3]}},
        "search": {"direction": "maximize", "sampler": "grid"},
        "tracking": {"mlflow": False},
        "resources": {"max_workers": 1},
    }
    assert list(sweeps.run(sweep, "runs", executor=executor, quiet=True).trials.validation_score) == [
        201,
        202,
        203,
    ]
