"""Sweeps that earlier releases wrote open unchanged, and continue."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import sweeps
from sweeps.cli import main
from tests.golden.make import make_golden_sweep
from tests.support.sweep_helpers import read_deterministic_results, run_inline
from tracking.storage.reader import SweepStorage

GOLDEN = Path(__file__).parents[2] / "golden"


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(GOLDEN / "format-1" / "resumable", tmp_path / "resumable")


def invoke_cli(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def snapshot_files(directory):
    return {
        path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in directory.rglob("*")
    }


def assert_contains(actual, expected):
    """A later release may add fields."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_contains(*pair)
    else:
        assert actual == (pytest.approx(expected, rel=1e-12) if isinstance(expected, float) else expected)


def assert_results_unchanged(directory, name):
    for level, options in (("studies", []), ("trials", ["--trials"])):
        expected = json.loads((directory / f"{name}.{level}.json").read_text())
        actual = json.loads(invoke_cli("results", directory / name, "--format", "json", *options))
        assert_contains(actual, expected)


def read_trial_weights(directory):
    storage = SweepStorage(directory)
    return {
        (*key, number): storage.read_weights_file(trial)
        for key, state in storage.states.items()
        for number, trial in state.trials.items()
    }


def test_read_only_commands_write_nothing(directory, tmp_path):
    before = snapshot_files(directory)
    for name in ("classifiers", "low_rank"):
        assert_results_unchanged(directory, name)
        invoke_cli("report", directory / name, "--out", tmp_path / "report.html")
    invoke_cli("weights", directory / "classifiers", "--study", "lcrc")
    invoke_cli("predict", directory / "classifiers", directory / "blobs.npz", "--study", "lcrc", "--x", "X")
    assert snapshot_files(directory) == before


@pytest.mark.parametrize("name", ["classifiers", "low_rank"])
def test_a_migration_keeps_every_result_and_file(directory, name):
    journal, weights = (directory / name / "journal.jsonl").read_bytes(), read_trial_weights(directory / name)
    result = run_inline(directory / f"{name}.toml", directory)
    assert (
        result.storage.stored_format == json.loads((result.folder / "sweep.json").read_text())["format"] == 2
    )
    assert_results_unchanged(directory, name)
    assert read_trial_weights(directory / name) == weights
    assert (result.folder / "archive" / "format-1" / "journal.jsonl").read_bytes() == journal
    assert result.storage.revisions[0].versions["lcrc-dist"] == "0.1.0"


def test_an_interrupted_sweep_continues_to_the_scores_that_its_release_got(directory):
    expected = SweepStorage(directory / "classifiers").states["lcrc", 1]
    journal = directory / "classifiers" / "journal.jsonl"
    journal.write_bytes(journal.read_bytes()[:3000])
    assert len(SweepStorage(journal.parent).states["lcrc", 1].trials) < 4
    actual = run_inline(directory / "classifiers.toml", directory).storage.states["lcrc", 1]
    for number, trial in expected.trials.items():
        assert (actual.trials[number].params, actual.trials[number].values) == (trial.params, trial.values)
    assert (actual.refit.number, actual.refit.tests) == (expected.refit.number, expected.refit.tests)


def test_a_crash_between_the_journal_and_the_manifest_loses_nothing(directory):
    manifest_path = directory / "classifiers" / "sweep.json"
    old_manifest = manifest_path.read_bytes()
    expected = read_deterministic_results(run_inline(directory / "classifiers.toml", directory).folder)
    manifest_path.write_bytes(old_manifest)
    assert read_deterministic_results(manifest_path.parent) == expected


def test_a_changed_digit_in_a_format_1_score_is_detected(directory):
    journal = directory / "classifiers" / "journal.jsonl"
    journal.write_bytes(journal.read_bytes().replace(b'"score": 0.', b'"score": 8.', 1))
    result = sweeps.load(journal.parent)
    assert len(result.trials) == 15
    assert result.trials.validation_score.max() <= 1


@pytest.mark.parametrize("golden", sorted(GOLDEN.glob("format-*")), ids=lambda path: path.name)
def test_the_golden_sweep_of_every_format_extends(golden, tmp_path):
    stored = SweepStorage(shutil.copytree(golden / "sweep", tmp_path / "golden"))
    result = run_inline(make_golden_sweep(), tmp_path, search__trials=18, tracking__mlflow=False)
    assert result.status == "finished"
    for key, state in stored.states.items():
        extended = result.storage.states[key]
        assert len(extended.trials) == 18
        for number, trial in state.trials.items():
            assert (extended.trials[number].ended, extended.trials[number].values) == (
                trial.ended,
                trial.values,
            )
            assert result.storage.read_weights_file(trial) == stored.read_weights_file(trial) is not None
    expected = np.load(golden / "expected.npz")
    assert result.model().score(expected["queries"], expected["labels"]) == result.studies.test_score.max()
