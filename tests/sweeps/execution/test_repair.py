"""Running again redoes the work that failed, or whose files are lost."""

import os
import shutil

import pytest
from click.testing import CliRunner

import sweeps
from sweeps.cli import main
from tests.support.sweep_helpers import make_small_sweep, read_deterministic_results, run_inline


def read_files(result):
    (state,) = result.storage.states.values()
    weights = {number: result.weights(trial=number).to_dict() for number in state.trials}
    return weights, result.weights().to_dict(), result.model()[-1].weights_.tolist()


def flip_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


CORRUPTIONS = {
    "delete": lambda path: path.unlink(),
    "truncate": lambda path: os.truncate(path, path.stat().st_size // 2),
    "flip": flip_byte,
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return run_inline(make_small_sweep(), tmp_path_factory.mktemp("original"), search__trials=4)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize(
    "pattern", ["sweep.json", "journal.jsonl", "weights/*", "**/model.npz", "**/arrays.npz"]
)
def test_any_corrupt_file_is_rebuilt(original, tmp_path, pattern, corruption):
    directory = shutil.copytree(original.folder, tmp_path / "small")
    (path,) = directory.glob(pattern)
    CORRUPTIONS[corruption](path)
    for command in ("results", "weights"):
        assert CliRunner().invoke(main, [command, str(directory)], catch_exceptions=False).exit_code in (0, 2)
    repaired = run_inline(make_small_sweep(), tmp_path, search__trials=4)
    assert repaired.storage.manifest.id == original.storage.manifest.id
    assert read_deterministic_results(directory) == read_deterministic_results(original.folder)
    assert read_files(sweeps.load(directory)) == read_files(original)


def test_changed_digits_and_stray_lines_are_ignored(original, tmp_path, capsys):
    journal = shutil.copytree(original.folder, tmp_path / "small") / "journal.jsonl"
    edited = journal.read_bytes().replace(b'"values": [0.', b'"values": [8.', 1)
    journal.write_bytes(edited + b'{"event": "note"}\n[1]\n\nhello\n')
    assert sweeps.load(journal.parent).trials.validation_score.max() <= 1
    run_inline(make_small_sweep(), tmp_path, search__trials=4)
    assert "5 corrupt lines" in capsys.readouterr().err
    assert read_deterministic_results(journal.parent) == read_deterministic_results(original.folder)


FLAKY_MODEL = """
from pathlib import Path
from sklearn.neighbors import KNeighborsClassifier

class Flaky(KNeighborsClassifier):
    def fit(self, X, y):
        marker = Path(__file__).with_name("fail_when")
        if marker.exists() and marker.read_text() in (f"{len(X)} samples", f"{self.n_neighbors} neighbors"):
            raise KeyError("missing")
        return super().fit(X, y)
"""


@pytest.fixture
def flaky_sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flaky.py").write_text(FLAKY_MODEL)
    model = {"kind": "flaky:Flaky", "n_neighbors": {"choices": [1, 3, 5]}}
    return make_small_sweep(model=[model, {"kind": "crc", "lam": 1.0}], search={"sampler": "grid"})


def test_a_failed_refit_shows_in_the_status_and_runs_again(flaky_sweep, tmp_path):
    (tmp_path / "fail_when").write_text("72 samples")
    result = run_inline(flaky_sweep, tmp_path)
    assert result.status == "finished with failures"
    with pytest.raises(sweeps.SweepError, match="1 study failed: Flaky"):
        sweeps.run(flaky_sweep, tmp_path, executor="inline", strict=True)
    (tmp_path / "fail_when").unlink()
    repaired = run_inline(flaky_sweep, tmp_path)
    assert repaired.status == "finished"
    assert repaired.studies.test_score.notna().all()
    assert repaired.storage.states["Flaky", 0].trials == result.storage.states["Flaky", 0].trials


def test_failed_trials_run_again_only_on_request(flaky_sweep, tmp_path, capsys):
    expected = read_deterministic_results(run_inline(flaky_sweep, tmp_path / "reference").folder)
    (tmp_path / "fail_when").write_text("3 neighbors")
    run_inline(flaky_sweep, tmp_path)
    assert 'flaky.py", line 9, in fit' in capsys.readouterr().err
    (tmp_path / "fail_when").unlink()
    assert list(run_inline(flaky_sweep, tmp_path).studies.trials_failed) == [1, 0]
    assert read_deterministic_results(run_inline(flaky_sweep, tmp_path, retry_failed=True).folder) == expected
