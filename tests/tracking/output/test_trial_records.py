"""A trial's details reach every output."""

import csv
import io
import json
from contextlib import closing

import pytest

import sweeps
from tests.support.factories import add_refit, add_trial, create_sweep, make_study
from tests.tracking.mlflow_export import helpers
from tests.tracking.storage.test_migrations import invoke_cli
from tracking.storage import packing

WARNING = "ConvergenceWarning: max_iter"


@pytest.mark.parametrize("is_packed", [False, True])
def test_warnings_reach_the_results_and_mlflow(tmp_path, monkeypatch, is_packed):
    if is_packed:
        monkeypatch.setattr(packing, "MAX_UNPACKED_TRIALS", 0)
    directory, study = tmp_path / "sweep", make_study(trial_count=2, space={})
    with closing(create_sweep(directory, [study], split_count=1)) as writer:
        add_trial(writer, study, 0, {}, [0.4], warning=WARNING)
        add_trial(writer, study, 1, {}, [0.5])
        add_refit(writer, study, {}, warning="in the refit")

    def print_trials(output_format):
        return invoke_cli("results", directory, "--trials", "--format", output_format)

    assert [trial["warning"] for trial in json.loads(print_trials("json"))["trials"]] == [WARNING, None]
    assert [row["warning"] for row in csv.DictReader(io.StringIO(print_trials("csv")))] == [WARNING, ""]
    assert print_trials("table").count(WARNING) == 1
    result = sweeps.load(directory)
    assert (result.trials.warning[0], result.studies.refit_warning[0]) == (WARNING, "in the refit")
    monkeypatch.setattr("tracking.mlflow_export.study_runs.render_study_figures", lambda *_: {})
    runs = helpers.get_runs(helpers.export_sweep(directory))
    assert [runs[f"{study.id} #{number}"].data.tags.get("warning") for number in (0, 1)] == [WARNING, None]
    assert runs[study.id].data.tags["refit_warning"] == "in the refit"
