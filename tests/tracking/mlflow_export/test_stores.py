"""The SQLite writer and the client writer, read back through MLflow's client."""

import itertools
import json
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlflow.entities import ViewType

from tests.tracking.mlflow_export import helpers
from tests.tracking.mlflow_export.helpers import (
    STUDY,
    add_refits,
    add_trials,
    create_client,
    create_finished_sweep,
    create_model_file,
    describe_experiment,
    export_sweep,
    get_current_models,
    get_runs,
    get_statuses,
    get_trial_numbers,
    open_with_client,
    open_with_sqlite,
    open_writer,
    read_artifacts,
)
from tracking.mlflow_export.ledger import Ledger
from tracking.storage.schema import Objective, SweepStatus

both_stores = pytest.mark.parametrize("open_synchronizer", [open_with_sqlite, open_with_client])


def get_view_state(client, view):
    tags = client.get_experiment_by_name(helpers.SWEEP_NAME).tags
    return json.loads(json.loads(tags[f"mlflow.sharedViewState.{view}"])["state"])


def list_view_rows(client, view):
    """Return the run names as the UI would request them."""
    state = get_view_state(client, view)
    order = f"{state['orderByKey']} {'ASC' if state['orderByAsc'] else 'DESC'}"
    experiment_id = client.get_experiment_by_name(helpers.SWEEP_NAME).experiment_id
    runs = client.search_runs([experiment_id], state["searchFilter"], order_by=[order])
    return [run.info.run_name for run in runs]


def find_tagged_runs(client, key):
    return {name for name, run in get_runs(client).items() if run.data.tags.get(key) == "true"}


def test_runs_contain_the_results_of_the_sweep(tmp_path):
    writer = open_writer(tmp_path / "s", 4)
    add_trials(writer, range(4), failed=[1])
    add_refits(writer)
    client = export_sweep(writer.directory)

    runs = get_runs(client)
    study, trial, failed = runs[STUDY], runs[f"{STUDY} #2"], runs[f"{STUDY} #1"]
    assert len(runs) == 5
    assert trial.data.tags["mlflow.parentRunId"] == study.info.run_id
    assert trial.data.params["model.lam"] == "0.01"
    assert trial.data.metrics == pytest.approx(
        {
            "validation_score": 0.5002,
            "validation_std": np.std([0.4902, 0.5102], ddof=1),
            "split_score.0": 0.4902,
            "split_score.1": 0.5102,
            "fit_seconds": 0.25,
            "log10.model.lam": -2,
            "log10.model.theta2": np.log10(1.5),
        }
    )
    with np.load(client.download_artifacts(trial.info.run_id, "weights.npz", str(tmp_path))) as weights:
        assert weights["weight"].tolist() == [2, 2, 2]
    preview = read_artifacts(trial.info.artifact_uri)["weights-extremes.csv"].decode()
    assert preview.split() == ["split,index,weight", "0,0,2", "0,1,2", "0,2,2"]
    assert (failed.info.status, failed.data.tags["error"]) == ("FAILED", "ValueError: no")

    assert (study.info.status, study.data.tags["best.model.lam"]) == ("FINISHED", "0.001")
    assert study.data.metrics["test_score"] == pytest.approx(0.4003)
    curve = client.get_metric_history(study.info.run_id, "search/best_so_far")
    assert [(point.step, point.value) for point in curve] == [(0, 0.5), (2, 0.5002), (3, 0.5003)]
    assert len(client.get_metric_history(study.info.run_id, "training/residual")) == 50
    files = read_artifacts(study.info.artifact_uri)
    assert json.loads(files["provenance.json"])["versions"] == {"lcrc-dist": "0.1.0"}
    assert b"=1+1" in files["weights.csv"]
    assert b",=1+1" not in files["weights.csv"]


@pytest.mark.parametrize("repeat_count", [1, 2])
def test_both_writers_produce_the_same_runs(tmp_path, repeat_count):
    """A sweep is followed, killed, resumed and extended, with a small budget for weights."""
    directory = tmp_path / "s"
    stores = {open_with_sqlite: tmp_path / "sqlite", open_with_client: tmp_path / "client"}
    settings = {
        "repeat_count": repeat_count,
        "kinds": ["a/b's <i>%"],
        "weights_budget_bytes": 2000 * repeat_count,
    }

    def sync_runs(synchronizers, is_stopped):
        for synchronizer in synchronizers:
            assert synchronizer.sync_runs(is_stopped)
            assert synchronizer.store.errors == []

    def read_both():
        expected, actual = (describe_experiment(create_client(each)) for each in stores.values())
        assert actual == expected
        return actual

    writer = open_writer(directory, 3, **settings)
    study_id = writer.manifest.studies[0].id
    synchronizers = [open_store(directory, each) for open_store, each in stores.items()]
    add_trials(writer, [1])
    sync_runs(synchronizers, is_stopped=False)
    add_trials(writer, [0], failed=[0])
    sync_runs(synchronizers, is_stopped=True)
    assert read_both()[study_id]["info"][0] == "KILLED"

    for trial_count, numbers in ((3, [2]), (5, [4, 3])):
        writer = open_writer(directory, trial_count, **settings)
        synchronizers = [open_store(directory, each) for open_store, each in stores.items()]
        sync_runs(synchronizers, is_stopped=False)
        assert {get_statuses(create_client(each))[study_id] for each in stores.values()} == {"RUNNING"}
        add_trials(writer, numbers)
        sync_runs(synchronizers, is_stopped=False)
        metrics = {"gap": math.nan, "bound": math.inf}
        add_refits(writer, create_model_file(), tests=["../x", "a[1]=@"], metrics=metrics)
        sync_runs(synchronizers, is_stopped=True)
    runs = read_both()
    assert runs[study_id]["metrics"]["validation_score"] == 0.5004
    [(_, model_metrics, _, _)] = runs[study_id]["models"]
    assert dict(model_metrics) == pytest.approx({"validation_score": 0.5004, "test_score": 0.4004})
    client = create_client(stores[open_with_sqlite])
    assert len(client.get_metric_history(get_runs(client)[study_id].info.run_id, "training/residual")) == 50
    assert sum("weights.npz" in run["files"] for run in runs.values()) == 2 * repeat_count


def test_a_write_that_fails_at_any_request_is_completed_once(tmp_path):
    directory = create_finished_sweep(tmp_path / "s", trial_count=1, model=create_model_file())
    expected = describe_experiment(export_sweep(directory, open_with_client, tmp_path / "expected"))

    class LossyClient:
        """One call takes effect, but its response is lost."""

        def __init__(self, client, call_number):
            self.client, self.call_number, self.counter = client, call_number, itertools.count(1)

        def __getattr__(self, name):
            def call(*args, **kwargs):
                result = getattr(self.client, name)(*args, **kwargs)
                if next(self.counter) == self.call_number:
                    raise ConnectionResetError
                return result

            return call

    for call_number in itertools.count(1):
        output_directory = tmp_path / str(call_number)
        synchronizer = open_with_client(directory, output_directory)
        synchronizer.store._client = LossyClient(synchronizer.store._client, call_number)
        synchronizer.sync_all_runs()
        if not synchronizer.store.errors:
            break
        actual = describe_experiment(export_sweep(directory, open_with_client, output_directory))
        assert actual == expected, call_number
    assert call_number > 15


def test_a_backlog_is_exported_in_batches_with_the_best_trial_first(tmp_path):
    writer = open_writer(tmp_path / "s", 9)
    add_trials(writer, range(7))
    synchronizer = open_with_sqlite(writer.directory)
    synchronizer.store.batch_size = 2
    assert not synchronizer.sync_runs(is_stopped=False)
    client = create_client(tmp_path)
    assert get_trial_numbers(client) == [0, 1, 6]
    assert not list(tmp_path.rglob("weights.npz"))
    synchronizer.sync_all_runs()
    assert get_trial_numbers(client) == list(range(7))
    assert len(list(tmp_path.rglob("weights.npz"))) == 7


def test_a_duplicate_from_a_late_request_is_deleted(tmp_path):
    directory = create_finished_sweep(tmp_path / "s", trial_count=1)
    client = export_sweep(directory, open_with_client)
    original = get_runs(client)[f"{STUDY} #0"]
    tags = {"mlflow.lcrc.key": original.data.tags["mlflow.lcrc.key"]}
    client.create_run(original.info.experiment_id, tags=tags, run_name=original.info.run_name)
    export_sweep(directory, open_with_client)
    assert get_runs(client)[f"{STUDY} #0"].info.run_id == original.info.run_id


@both_stores
def test_keep_exports_the_best_trials_and_follows_changes(tmp_path, open_synchronizer):
    directory = create_finished_sweep(tmp_path / "s", keep=2)
    client = export_sweep(directory, open_synchronizer)
    assert get_trial_numbers(client) == [2, 3]
    assert len(client.get_metric_history(get_runs(client)[STUDY].info.run_id, "search/trial_score")) == 4

    writer = open_writer(directory, 5, keep=2)
    add_trials(writer, [4])
    add_refits(writer)
    export_sweep(directory, open_synchronizer)
    assert get_trial_numbers(client) == [3, 4]

    open_writer(directory, 5, keep=None)
    export_sweep(directory, open_synchronizer)
    assert get_trial_numbers(client) == [0, 1, 2, 3, 4]
    assert len(get_runs(client, view=ViewType.ALL)) == 6


@pytest.mark.parametrize(
    ("failed", "is_refitted", "sweep_status", "expected"),
    [
        ([0, 1, 2], False, SweepStatus.FAILED, ("FAILED", "failed")),
        ([], True, SweepStatus.TIMEOUT, ("KILLED", "unfinished")),
        ([], False, SweepStatus.RUNNING, ("KILLED", "unfinished")),
    ],
)
def test_the_status_of_a_stopped_study(tmp_path, failed, is_refitted, sweep_status, expected):
    writer = open_writer(tmp_path / "s", 3)
    add_trials(writer, failed or [0], failed)
    if is_refitted:
        add_refits(writer)
    writer.set_status(sweep_status)
    study = get_runs(export_sweep(writer.directory))[STUDY]
    assert (study.info.status, study.data.tags["state"]) == expected
    assert ("test_score" in study.data.metrics) == is_refitted


@pytest.mark.parametrize(("model", "reason"), [(None, "TypeError: a lambda"), (b"another format", None)])
def test_a_model_that_cannot_be_logged_leaves_the_scores(tmp_path, model, reason):
    writer = open_writer(tmp_path / "s", 1)
    add_trials(writer, [0])
    add_refits(writer, model, export_error=reason)
    study = get_runs(export_sweep(writer.directory))[STUDY]
    assert (study.info.status, study.data.metrics["test_score"]) == ("FINISHED", 0.4)
    assert (reason or "model.npz") in study.data.tags["export_error"]


@pytest.mark.parametrize("maximize", [True, False])
def test_views_list_the_best_of_tied_runs_first(tmp_path, maximize):
    writer = open_writer(tmp_path / "s", 6, kinds=["a", "b", "c"], maximize=maximize)
    add_trials(writer, [0], score=-0.7 if maximize else 0.9)
    add_trials(writer, [1, 2, 3], score=0.7)
    add_trials(writer, [4, 5], failed=[4], pruned=[5], score=0.7)
    add_refits(writer)
    client = export_sweep(writer.directory)

    best_trials = [f"{study} #{state.best_trial.number}" for (study, _), state in writer.states.items()]
    assert find_tagged_runs(client, "best") == {"a-eigenfaces-30", *best_trials}
    assert list_view_rows(client, "studies")[0] == "a-eigenfaces-30"
    rows = list_view_rows(client, "trials")
    assert (rows[0], set(rows[:3])) == (best_trials[0], set(best_trials))
    assert [row[-1] for row in rows[9:12]] == ["0"] * 3
    assert not any("#" in row for row in list_view_rows(client, "nested")[:3])


def test_each_contour_chart_has_the_trials_of_one_study(tmp_path):
    client = export_sweep(create_finished_sweep(tmp_path / "s", kinds=["a", "b"]))
    tags = client.get_experiment_by_name(helpers.SWEEP_NAME).tags
    views = [key.rpartition(".")[2] for key in tags if key.startswith("mlflow.sharedViewState.")]
    charted_studies = [
        {row.split()[0] for row in list_view_rows(client, view)}
        for view in views
        if any(
            chart["type"] == "CONTOUR" for chart in get_view_state(client, view).get("compareRunCharts", [])
        )
    ]
    assert sorted(map(list, charted_studies)) == [["a-eigenfaces-30"], ["b-eigenfaces-30"]]


@both_stores
def test_a_running_study_has_its_current_score(tmp_path, open_synchronizer):
    writer = open_writer(tmp_path / "s", 5)
    synchronizer = open_synchronizer(writer.directory)
    for number in range(3):
        add_trials(writer, [number])
        synchronizer.sync_runs(is_stopped=False)
        client = create_client(tmp_path)
        metrics = get_runs(client)[STUDY].data.metrics
        assert (metrics["validation_score"], metrics["trials_completed"]) == (
            0.5 + number / 10_000,
            number + 1,
        )
        assert find_tagged_runs(client, "best") == {STUDY, f"{STUDY} #{number}"}


@both_stores
def test_an_interrupted_extension_has_no_results_of_the_earlier_refit(tmp_path, open_synchronizer):
    directory = create_finished_sweep(tmp_path / "s", trial_count=2, model=create_model_file())
    client = export_sweep(directory, open_synchronizer)
    [earlier_model] = get_current_models(client, get_runs(client)[STUDY])
    client.create_registered_model("mine")
    client.create_model_version("mine", earlier_model.artifact_location)
    writer = open_writer(directory, 9)
    add_trials(writer, [2])
    export_sweep(directory, open_synchronizer)

    study = get_runs(client)[STUDY]
    assert (study.info.status, study.data.tags["best_trial"]) == ("KILLED", "2")
    assert math.isnan(study.data.metrics.get("test_score", math.nan))
    assert read_artifacts(study.info.artifact_uri).keys() == {"provenance.json", "sweep.toml"}
    assert get_current_models(client, study) == []
    if open_synchronizer is open_with_sqlite:
        assert not {"test_score", "training/residual"} & study.data.metrics.keys()
        assert client.get_logged_model(earlier_model.model_id).name == "superseded"
        assert study.outputs.model_outputs == []
    X, y = helpers.load_small_digits()
    assert np.mean(helpers.load_logged_model(tmp_path, "models:/mine/1").predict(X) == y) > 0.9


@both_stores
@pytest.mark.parametrize("revision", [0, 1])
def test_a_retried_trial_replaces_its_failed_run(tmp_path, open_synchronizer, revision):
    writer = open_writer(tmp_path / "s", 1)
    add_trials(writer, [0], failed=[0], error="Error: a NUL \0 and a surrogate \udcff")
    client = export_sweep(writer.directory, open_synchronizer)
    assert get_runs(client)[STUDY].data.tags["error"] == "Error: a NUL ␀ and a surrogate ?"

    writer = open_writer(writer.directory, 1, revision=revision)
    synchronizer = open_synchronizer(writer.directory)
    add_trials(writer, [0])
    add_refits(writer)
    synchronizer.sync_all_runs()
    assert get_statuses(client) == {STUDY: "FINISHED", f"{STUDY} #0": "FINISHED"}
    assert not any("error" in run.data.tags for run in get_runs(client).values())


@both_stores
def test_a_restarted_study_replaces_its_runs(tmp_path, open_synchronizer):
    writer = open_writer(tmp_path / "s", 2, kinds=["lcrc", "removed"])
    add_trials(writer, [0, 1])
    synchronizer = open_synchronizer(writer.directory)
    synchronizer.sync_runs(is_stopped=False)
    studies = [replace(writer.manifest.studies[0], first_revision=1)]
    writer = open_writer(writer.directory, 2, studies=studies, revision=1)
    add_trials(writer, [0], score=0.1)
    synchronizer.sync_all_runs()
    runs = get_runs(create_client(tmp_path))
    scores = {name: run.data.metrics["validation_score"] for name, run in runs.items()}
    assert scores == {STUDY: 0.1, f"{STUDY} #0": 0.1}


def test_pruned_and_pareto_optimal_trials_are_tagged(tmp_path):
    objectives = [Objective("rate", True), Objective("fit_seconds", False)]
    writer = open_writer(tmp_path / "s", 4, objectives=objectives)
    add_trials(writer, [0])
    synchronizer = open_with_sqlite(writer.directory)
    synchronizer.sync_runs(is_stopped=False)
    client = create_client(tmp_path)
    assert find_tagged_runs(client, "pareto") == {f"{STUDY} #0"}
    add_trials(writer, [1, 2, 3], pruned=[3])
    synchronizer.sync_all_runs()
    assert find_tagged_runs(client, "pareto") == {f"{STUDY} #1", f"{STUDY} #2"}
    assert find_tagged_runs(client, "pruned") == {f"{STUDY} #3"}
    pruned = get_runs(client)[f"{STUDY} #3"]
    assert (pruned.info.status, "split_score.0" in pruned.data.metrics) == ("KILLED", True)
    assert not {"validation_score", "split_score.1"} & pruned.data.metrics.keys()


def test_each_data_set_has_a_best_study(tmp_path):
    manifest = open_writer(tmp_path / "template", 1, kinds=["a", "b"]).manifest
    datasets = [replace(manifest.datasets[0], name=name, fingerprint=name) for name in ("x", "y")]
    studies = [replace(each, dataset_index=index, label="L") for index, each in enumerate(manifest.studies)]
    client = export_sweep(create_finished_sweep(tmp_path / "s", 1, studies=studies, datasets=datasets))
    tags = [get_runs(client)[study.id].data.tags for study in studies]
    assert [[each[key] for key in ("best", "dataset", "fingerprint", "label")] for each in tags] == [
        ["true", "x", "x", "L"],
        ["true", "y", "y", "L"],
    ]


@given(st.lists(st.tuples(st.from_regex(r"s/(a|0|00|1/0)(/[0-9]{1,3})?", fullmatch=True), st.booleans())))
def test_the_ledger_behaves_like_a_set(updates):
    expected, tags = set(), {}
    for key, is_exported in updates:
        ledger = Ledger(tags)
        ledger.set_exported(key, is_exported)
        tags |= ledger.pop_changed_tags()
        (expected.add if is_exported else expected.discard)(key)
    assert {key for key, _ in updates if key in Ledger(tags)} == expected
