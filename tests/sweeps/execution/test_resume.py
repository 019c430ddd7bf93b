"""Running again continues a sweep to exactly what one run gives."""

import itertools
import resource
import shutil
import signal
from types import SimpleNamespace

import numpy as np
import pytest

from sweeps import InputError, SweepError
from tests.support.sweep_helpers import (
    TOY,
    CliProcess,
    create_toy_project,
    make_blobs,
    make_small_sweep,
    read_deterministic_results,
    run_inline,
)
from tracking.storage.reader import SweepStorage


@pytest.mark.parametrize("sampler", ["tpe", "qmc", "random"])
def test_fifty_and_fifty_trials_equal_a_hundred(tmp_path, sampler):
    sweep = make_small_sweep(search={"sampler": sampler})
    run_inline(sweep, tmp_path / "twice", search__trials=50)
    twice, once = (run_inline(sweep, tmp_path / name, search__trials=100) for name in ("twice", "once"))
    assert len(twice.trials) == 100
    assert read_deterministic_results(twice.folder) == read_deterministic_results(once.folder)
    assert len(list(twice.folder.glob("best/*/*"))) == 1


def test_a_journal_truncated_anywhere_resumes_to_the_same_trials(tmp_path):
    uninterrupted = run_inline(make_small_sweep(), tmp_path / "uninterrupted").folder
    journal = (uninterrupted / "journal.jsonl").read_bytes()
    for size in [0, *np.random.default_rng(0).integers(len(journal), size=6), len(journal) - 200]:
        copy = shutil.copytree(uninterrupted, tmp_path / str(size) / "small")
        (copy / "journal.jsonl").write_bytes(journal[:size])
        assert read_deterministic_results(
            run_inline(make_small_sweep(), copy.parent).folder
        ) == read_deterministic_results(uninterrupted)


def test_a_corrupt_line_in_the_middle_is_rerun(tmp_path):
    directory = run_inline(make_small_sweep(), tmp_path).folder
    expected, lines = (
        read_deterministic_results(directory),
        (directory / "journal.jsonl").read_bytes().split(b"\n"),
    )
    lines[14] = b"\0" * 50
    (directory / "journal.jsonl").write_bytes(b"\n".join(lines))
    assert read_deterministic_results(directory) != expected
    assert read_deterministic_results(run_inline(make_small_sweep(), tmp_path).folder) == expected


def test_a_finished_sweep_is_neither_rerun_nor_shortened(tmp_path):
    log = tmp_path / "fits.log"
    sweep = make_small_sweep(model={"kind": TOY, "shrink": {"low": 0.0, "high": 1.0}, "log": str(log)})
    run_inline(sweep, tmp_path)
    fit_count = 20 * 2 + 1 + 2  # the trials on two splits, the refit, and its calibration on both splits
    assert len(log.read_text().splitlines()) == fit_count
    assert len(run_inline(sweep, tmp_path, search__trials=5).trials) == 20
    assert len(log.read_text().splitlines()) == fit_count + 1  # the replay of one job


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"data__x": make_blobs(seed=1)[0]}, "the data changed"),
        ({"model__max_iter": 6}, "model.max_iter was 5"),
        ({"model__kind": "klcrc"}, "study lcrc was removed"),
        ({"splits__count": 3}, "splits.count"),
        ({"search__metric": "f1_macro"}, "search.metric"),
    ],
)
def test_a_change_is_rejected_by_name_and_nothing_is_lost(tmp_path, change, expected_message):
    directory = run_inline(make_small_sweep(), tmp_path, search__trials=3).folder
    before = [(directory / name).read_bytes() for name in ("sweep.json", "journal.jsonl")]
    with pytest.raises(InputError, match=expected_message):
        run_inline(make_small_sweep(), tmp_path, **change)
    assert [(directory / name).read_bytes() for name in ("sweep.json", "journal.jsonl")] == before


def test_the_data_file_may_move(tmp_path):
    file = create_toy_project(tmp_path)
    run_inline(file, tmp_path, search__trials=2)
    (tmp_path / "blobs.npz").rename(tmp_path / "moved.npz")
    assert len(run_inline(file, tmp_path, search__trials=3, data__path="moved.npz").trials) == 3


def test_a_full_disk_stops_the_sweep_resumably(tmp_path):
    sweep = make_small_sweep(model={"kind": TOY, "shrink": {"low": 0.0, "high": 1.0}})
    expected = read_deterministic_results(run_inline(sweep, tmp_path / "reference").folder)
    # The system then truncates a write and rejects the next, just as a full disk does.
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (6000, previous_limits[1]))
    try:
        with pytest.raises(SweepError, match="Finished trials are kept"):
            run_inline(sweep, tmp_path / "full")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)
    assert 0 < len(SweepStorage(tmp_path / "full" / "small").states["Centroids", 0].trials) < 20
    assert read_deterministic_results(run_inline(sweep, tmp_path / "full").folder) == expected


def test_a_timeout_reports_every_studys_best_so_far(tmp_path, monkeypatch):
    clock = SimpleNamespace(monotonic=itertools.count(step=0.01).__next__)  # it advances only when read
    for module in ("sweeps.execution.runner", "sweeps.execution.driver", "lcrc_dist.workers.inline"):
        monkeypatch.setattr(f"{module}.time", clock)
    model = {"kind": TOY, "shrink": {"low": 0.0, "high": 1.0}, "limit": [1, 2, 3, 4, 5, 6]}
    result = run_inline(make_small_sweep(model=model, search={"trials": 10_000, "timeout": 2}), tmp_path)
    assert clock.monotonic() < 2
    assert result.status == "timeout"
    assert result.studies.test_score.notna().all()
    assert list(result.studies.state) == ["unfinished"] * 6


@pytest.mark.parametrize(("executor", "stop"), [("ray", signal.SIGTERM), ("inline", signal.SIGINT)])
def test_a_signal_stops_resumably_and_a_second_driver_is_rejected(tmp_path, executor, stop):
    file, directory = create_toy_project(tmp_path), tmp_path / "lcrc-runs" / "toy"
    slow = {"model__seconds": 0.03}
    settings = ["model.seconds=0.03", "search.trials=5000"]
    with CliProcess("run", file, "--executor", executor, cwd=tmp_path, settings=settings) as command:
        command.wait_for_trials(directory, 3)
        with pytest.raises(InputError, match="another driver"):
            run_inline(file, directory.parent, **slow)
        command.process.send_signal(stop)
        assert command.finish() == 128 + stop
        assert "Traceback" not in command.stderr
        assert not command.processes()
    storage = SweepStorage(directory)
    assert storage.status == "interrupted"
    total = max(storage.states["Centroids", 0].trials) + 5
    resumed, uninterrupted = (
        run_inline(file, name, search__trials=total, **slow) for name in (directory.parent, tmp_path)
    )
    assert read_deterministic_results(resumed.folder) == read_deterministic_results(uninterrupted.folder)
