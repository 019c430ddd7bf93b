import os
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lcrc_dist import InputError
from lcrc_dist.search_space import Choices, IntRange
from tests.support.sweep_helpers import make_small_sweep, run_inline
from tracking.storage import files
from tracking.storage.encoding import decode_event, encode_event, parse_verified_json
from tracking.storage.reader import SweepStorage
from tracking.storage.schema import (
    DatasetInfo,
    FileRange,
    Manifest,
    Objective,
    StopEvent,
    Study,
    SweepStatus,
    TrialEvent,
    TrialState,
)
from tracking.storage.writer import JournalWriter

SPACE = {"model.kernel": Choices([1, 1.0, None]), "model.degree": IntRange(2, 5, when={"model.kernel": [1]})}
MANIFEST = Manifest(
    id="0" * 32,
    name="é\n",
    created=0.0,
    task="function",
    objectives=[Objective("rate", True), Objective("fit_seconds", False)],
    config={},
    datasets=[DatasetInfo("fingerprint", 1, 4)],
    studies=[Study("study", {"model.lam": float("inf")}, SPACE, 100)],
)
WEIGHTS = {"weight": np.zeros(1000)}
WEIGHTS_BYTES = 8266


def make_trial(number, score):
    return TrialEvent(
        "study", 0, number, TrialState.COMPLETE, {}, [score, 1.0], [0], [{"rate": score}], 0.0, 1.0
    )


def count_weights_bytes(directory):
    return sum(path.stat().st_size for path in directory.glob("weights/*"))


@pytest.mark.parametrize(
    "event",
    [
        MANIFEST,
        replace(
            make_trial(3, 0.5), state=TrialState.PRUNED, split_indices=[2], weights=FileRange("a", 1, 2, 3)
        ),
        replace(make_trial(4, 0), state=TrialState.FAILED, values=[], error="\0\udcff", traceback="a\nb"),
        StopEvent("study", 0, 7, "no improvement"),
    ],
    ids=lambda event: type(event).__name__,
)
def test_an_event_round_trips_and_any_changed_byte_is_detected(event):
    line = encode_event(event).removesuffix(b"\n")
    assert b"\n" not in line
    assert repr(decode_event(parse_verified_json(line))) == repr(event)
    for index in range(len(line)):
        assert parse_verified_json(line[:index] + bytes([line[index] ^ 1]) + line[index + 1 :]) is None


@given(scores=st.lists(st.integers(0, 20), min_size=1, max_size=60), kept_count=st.integers(0, 9))
def test_the_best_trials_keep_their_weights_within_the_budget(tmp_path_factory, scores, kept_count):
    directory, budget = tmp_path_factory.mktemp("sweep"), (kept_count + 0.5) * WEIGHTS_BYTES
    for numbers in np.array_split(range(len(scores)), 2):  # two runs
        writer = JournalWriter(directory, MANIFEST, budget)
        for number in numbers.tolist():
            writer.add_trial(make_trial(number, scores[number]), {"weight": np.full(1000, float(number))})
            assert count_weights_bytes(directory) <= 1.4 * budget + WEIGHTS_BYTES
        writer.set_status(SweepStatus.FINISHED)
        writer.close()
        assert count_weights_bytes(directory) <= budget
    storage = SweepStorage(directory)
    stored = {
        number: storage.read_weights(trial) for number, trial in storage.states["study", 0].trials.items()
    }
    expected = sorted(range(len(scores)), key=lambda number: -scores[number])[:kept_count]
    assert {number: each["weight"][0] for number, each in stored.items() if each} == {n: n for n in expected}


def test_weights_are_synced_before_the_line_that_announces_them(tmp_path, monkeypatch):
    writer, calls = JournalWriter(tmp_path, MANIFEST, 1e9), []
    for name in ("fsync", "pwrite"):

        def record_call(descriptor, *arguments, name=name, original=getattr(os, name)):  # noqa: B008
            is_journal = os.fstat(descriptor).st_ino == (tmp_path / "journal.jsonl").stat().st_ino
            calls.append((name, "journal" if is_journal else "segment"))
            return original(descriptor, *arguments)

        monkeypatch.setattr(os, name, record_call)
    writer.add_trial(make_trial(0, 1), WEIGHTS)
    writer.close()
    assert calls[:3] == [("pwrite", "segment"), ("fsync", "segment"), ("pwrite", "journal")]
    assert count_weights_bytes(tmp_path) == WEIGHTS_BYTES


def test_only_the_first_traceback_of_an_error_is_stored(tmp_path):
    writer = JournalWriter(tmp_path, MANIFEST, 0)
    for number, error in enumerate("aab"):
        failed = replace(
            make_trial(number, 0), state=TrialState.FAILED, values=[], error=error, traceback="text"
        )
        writer.add_trial(failed, {})
    writer.close()
    trials = SweepStorage(tmp_path).states["study", 0].trials.values()
    assert [trial.traceback for trial in trials] == ["text", None, "text"]


def test_a_reader_takes_a_line_only_once_it_is_complete(tmp_path):
    directory = run_inline(make_small_sweep(), tmp_path, search__trials=3).folder
    journal = (directory / "journal.jsonl").read_bytes()
    start = journal.index(b"\n") + 1
    os.truncate(directory / "journal.jsonl", start)
    storage, events = SweepStorage(directory), []
    for size in [*range(start, len(journal), 97), len(journal)]:
        (directory / "journal.jsonl").write_bytes(journal[:size])
        events += storage.refresh()
    expected = ["StatusEvent", *["TrialEvent"] * 3, "RefitEvent", "StatusEvent"]
    assert [type(event).__name__ for event in events] == expected


def test_a_newer_format_is_rejected(tmp_path):
    (tmp_path / "sweep.json").write_bytes(encode_event(replace(MANIFEST, format=3), indent=1))
    with pytest.raises(InputError, match="newer release"):
        SweepStorage(tmp_path)


def test_a_journal_cannot_name_a_file_outside_its_directory(tmp_path):
    (tmp_path / "sweep").mkdir()
    (tmp_path / "secret").write_bytes(b"")
    for path in ("../secret", str(tmp_path / "secret")):
        assert files.read_range(tmp_path / "sweep", FileRange(path, 0, 0, 0)) is None


def test_replacing_a_refit_keeps_a_file_that_the_user_added(tmp_path):
    storage = run_inline(make_small_sweep(), tmp_path, search__trials=3).storage
    refit = storage.states["lcrc", 0].refit
    directory = storage.directory / files.get_refit_directory("lcrc", 0, refit.number)
    (directory / "notes.txt").write_text("mine")
    writer = JournalWriter(storage.directory, storage.manifest, 1e9)
    writer.add_refit(replace(refit, number=(refit.number + 1) % 3), {}, None)
    writer.close()
    assert [path.name for path in directory.iterdir()] == ["notes.txt"]
