"""Jobs that a signal or a timeout interrupts, and whose code catches the exception."""

import signal
from pathlib import Path

import pytest
from sklearn.model_selection import ShuffleSplit

import sweeps
from tests.support.interrupted_models import SignaledMLP
from tests.support.sweep_helpers import make_blobs, make_small_sweep, read_deterministic_results, run_inline

pytestmark = pytest.mark.usefixtures("change_to_tmp_path")

MODULE = "tests.support.interrupted_models"
MLP_PARAMS = {"max_iter": 20, "learning_rate_init": 0.05, "random_state": 0}


def make_sweep(function, search=(), **model):
    return {
        "name": "function",
        "model": {"kind": f"{MODULE}:{function}", **model},
        "search": {"direction": "maximize", "sampler": "grid", **dict(search)},
        "resources": {"max_workers": 1},
        "tracking": {"mlflow": False},
    }


@pytest.mark.parametrize(
    ("signal_number", "sample_count"), [(signal.SIGINT, 1), (signal.SIGTERM, 72)], ids=["split", "refit"]
)
def test_an_mlp_that_catches_a_signal_stores_no_result(signal_number, sample_count):
    sweep = make_small_sweep(model={"kind": f"{MODULE}:SignaledMLP", **MLP_PARAMS}, splits={"count": 1})
    Path("signal").write_text(f"{signal_number} {sample_count}")
    with pytest.raises(sweeps.Stopped):
        run_inline(sweep, "resumed")
    resumed, uninterrupted = (run_inline(sweep, name).folder for name in ("resumed", "uninterrupted"))
    assert read_deterministic_results(resumed) == read_deterministic_results(uninterrupted)


def test_the_automatic_executor_stores_no_result_of_an_interrupted_mlp():
    search = sweeps.SweepSearchCV(
        SignaledMLP(**MLP_PARAMS), {"alpha": [1e-4]}, cv=ShuffleSplit(1), out="runs"
    )
    Path("signal").write_text(f"{signal.SIGINT} 1")
    with pytest.raises(sweeps.Stopped):
        search.fit(*make_blobs())
    assert sweeps.load("runs/search").trials.empty


def test_a_job_that_continues_after_a_signal_is_interrupted_again():
    sweep = make_sweep("evaluate_signaled", action="catch_and_continue")
    with pytest.raises(sweeps.Stopped, match="SIGTERM"):
        run_inline(sweep, "runs")
    assert list(run_inline(sweep, "runs").trials.validation_score) == [1.0]


def test_a_job_that_catches_the_sweep_timeout_runs_again():
    sweep, timeout = make_sweep("evaluate_blocking"), 0.25
    Path("block").touch()
    while Path("block").exists():  # on a busy machine, the timeout may precede the job
        run_inline(sweep, "runs", search__timeout=(timeout := 2 * timeout))
    assert list(run_inline(sweep, "runs").trials.validation_score) == [1.0]


@pytest.mark.parametrize("executor", ["inline", "ray"])
def test_a_job_that_catches_the_trial_timeout_fails_and_leaves_nothing_in_the_cache(executor):
    sweep = make_sweep("evaluate_blocking", {"trial_timeout": 1}, x={"choices": [0, 1]})
    Path("block").touch()
    trials = sweeps.run(sweep, executor=executor, quiet=True).trials
    assert list(trials.state) == ["failed", "complete"]
    assert "trial_timeout" in trials.error[0]
    assert trials.validation_score[1] == 1.0


def test_sigterm_to_a_worker_retries_its_job_and_sys_exit_fails_it():
    actions = ["raise", "catch", "exit"]
    trials = sweeps.run(make_sweep("evaluate_signaled", action={"choices": actions}), quiet=True).trials
    assert list(trials.state) == ["complete"] * 2 + ["failed"]
    assert list(trials.validation_score[:2]) == [1.0] * 2
    assert trials.error[2] == "SystemExit: 3"
