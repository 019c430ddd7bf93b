"""Packed trials must be indistinguishable from the events that they replace."""

import pickle
import tracemalloc
from dataclasses import asdict, replace

import pandas as pd
import pytest
from click.testing import CliRunner

import sweeps
from sweeps.cli import main
from tests.support.sweep_helpers import make_function_sweep, read_deterministic_results, run_inline
from tracking.storage import packing
from tracking.storage.encoding import decode_event, encode_event, parse_verified_json
from tracking.storage.packing import PackedTrial
from tracking.storage.schema import FileRange, TrialEvent, TrialState

PARAMS = {"model.x": 0.1, "model.n": 1, "model.flag": True, "model.sizes": [1, 2], "model.mode": None}
METRICS = [{"rate": 0.5, "fit_seconds": 1e-3}, {"fit_seconds": 2e-3}, {"extra": 1.0, "rate": 0.25}]
TRIALS = [
    TrialEvent("a", 1, 7, TrialState.COMPLETE, PARAMS, [0.5, 2.0], [0, 2, 3], METRICS, 1.5, 2.5, ["n"] * 3),
    TrialEvent(
        "b", 0, 0, TrialState.FAILED, {}, [], [], [], 3.0, 4.0, [""], 2, "error", "traceback", "warning"
    ),
    TrialEvent(
        "c", 0, 1, TrialState.PRUNED, {"x": 1.0}, [1.0], [1], [{}], 0, 0, weights=FileRange("w", 0, 9, 1)
    ),
]


@pytest.mark.parametrize("trial", TRIALS)
def test_every_field_survives_packing_pickling_and_replace(trial):
    packed = PackedTrial(trial)
    assert asdict(packed) == asdict(pickle.loads(pickle.dumps(packed))) == asdict(trial)
    assert repr(packed.params) == repr(trial.params)
    assert packed.score == trial.score
    assert asdict(replace(packed, values=[9.0])) == asdict(replace(trial, values=[9.0]))


def test_a_million_trials_of_four_splits_take_under_half_a_gigabyte():
    metrics = [{"value": 0.5, "fit_seconds": 1e-3}] * 4
    trial = replace(TRIALS[0], params={"x": 0.1, "y": 0.2}, split_indices=[0, 1, 2, 3], split_metrics=metrics)
    lines = [encode_event(replace(trial, number=number))[:-1] for number in range(2000)]
    tracemalloc.start()
    trials = [PackedTrial(decode_event(parse_verified_json(line))) for line in lines]
    byte_count = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert byte_count / len(trials) < 500


def test_a_packed_sweep_runs_resumes_and_reports_like_any_other(tmp_path, monkeypatch):
    space = {"x": {"low": 0.0, "high": 1.0}, "mode": {"choices": ["plain", "broken"]}}
    sweep = make_function_sweep(search={"trials": 40, "pruner": "racing"}, **space)
    expected = read_deterministic_results(run_inline(sweep, tmp_path / "plain").folder)

    def read_outputs(directory):
        assert CliRunner().invoke(main, ["report", str(directory)]).exit_code == 0
        return sweeps.load(directory).trials, (directory / "report.html").read_text()

    with monkeypatch.context() as patch:
        patch.setattr(packing, "MAX_UNPACKED_TRIALS", 3)
        run_inline(sweep, tmp_path, search__trials=25)
        result = run_inline(sweep, tmp_path)
        (state,) = result.storage.states.values()
        assert sum(isinstance(trial, PackedTrial) for trial in state.trials.values()) >= 37
        assert read_deterministic_results(result.folder) == expected
        packed_trials, packed_report = read_outputs(result.folder)
    trials, report = read_outputs(result.folder)
    pd.testing.assert_frame_equal(packed_trials, trials)
    assert packed_report == report
