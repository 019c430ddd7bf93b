"""The work of an export is linear in the number of studies."""

import sys
from collections import Counter
from contextlib import closing

import pytest

from tests.support import factories
from tests.tracking.mlflow_export import helpers
from tracking.mlflow_export import database


def create_listed_sweep(directory, study_count, error=None, model=None):
    studies = [factories.make_study(dim=dim, trial_count=1) for dim in range(study_count)]
    config = {"features": {"dim": [f"{dim:0300}" for dim in range(study_count)]}}
    with closing(factories.create_sweep(directory, studies, config=config)) as writer:
        for study in studies:
            factories.add_trial(writer, study, 0, {}, [] if error else [0.5] * 4, error=error)
            if not error:
                factories.add_refit(writer, study, {}, model=model)
    return directory


@pytest.fixture
def count_operations(tmp_path, monkeypatch):
    """Return a function that exports a sweep, and counts Python's calls and SQLite's instructions."""
    counts, connect_database = Counter(), database.connect_database

    def connect_with_counter(output_directory):
        connection = connect_database(output_directory)
        connection.set_progress_handler(lambda: counts.update(["instructions"]), 100)
        return connection

    def count_call(frame, event, argument):
        counts["calls"] += 1

    def count_operations(study_count, **options):
        directory = create_listed_sweep(tmp_path / str(study_count) / "s", study_count, **options)
        counts.clear()
        sys.setprofile(count_call)
        try:
            synchronizer = helpers.open_with_sqlite(directory)
            with closing(synchronizer.store):
                synchronizer.sync_all_runs()
        finally:
            sys.setprofile(None)
        assert synchronizer.store.errors == []
        return dict(counts)

    monkeypatch.setattr(database, "connect_database", connect_with_counter)
    monkeypatch.setattr("tracking.mlflow_export.study_runs.render_study_figures", lambda *_: {})
    return count_operations


@pytest.mark.parametrize("has_failed", [False, True])
def test_the_operations_per_study_do_not_grow(count_operations, has_failed):
    options = {"error": "ValueError: no"} if has_failed else {"model": helpers.create_model_file()}
    count_operations(1, **options)  # fills the caches
    few, many = (count_operations(study_count, **options) for study_count in (20, 80))
    assert many["calls"] <= 4.1 * few["calls"]
    assert many["instructions"] <= 4.1 * few["instructions"]


def test_only_the_best_study_has_a_long_sweep_file(tmp_path, count_operations):
    count_operations(20)
    runs = helpers.get_runs(helpers.create_client(tmp_path / "20"))
    files = {name: helpers.read_artifacts(run.info.artifact_uri) for name, run in runs.items()}
    assert [name for name in runs if "sweep.toml" in files[name]] == ["lcrc-eigenfaces-0"]
    assert sum("provenance.json" in each for each in files.values()) == 20
