"""What `lcrc check` and `lcrc run` say about the settings that limit a cluster."""

import logging
from types import SimpleNamespace

import pytest

from lcrc_dist.workers.protocol import JobResult
from sweeps.config.loading import load_sweep_config
from sweeps.execution import search_load
from sweeps.execution.messages import format_worker_advice
from sweeps.execution.plan import make_plan
from sweeps.execution.sampler_actors import SamplerActors
from tests.support.sweep_helpers import make_function_sweep

UNIT = {"low": 0.0, "high": 1.0}


def create_plan(search, **model):
    return make_plan(
        *load_sweep_config(make_function_sweep(search={"trials": 1000} | search, x=UNIT, **model), {})
    )


@pytest.mark.parametrize(
    ("search", "model", "worker_count", "expected"),
    [
        ({}, {}, 2, []),
        ({"sampler": "qmc"}, {}, 640, []),
        ({"sampler": "rustuna", "trials": 8}, {}, 64, []),
        ({"sampler": "rustuna"}, {}, 64, ["search.in_flight = 32 (now 8)"]),
        ({"sampler": "qmc", "pruner": "racing"}, {}, 64, ["search.in_flight = 256 (now 8)"]),
        # 64 workers end 16 trials per job duration, and TPE takes 4 ms for each.
        (
            {"in_flight": 32},
            {"n": {"low": 1, "high": 5}},
            64,
            ['64 ms, the sampler cannot keep them busy: set search.sampler = "rustuna"'],
        ),
        ({"in_flight": 32}, {}, 64, []),  # with only real ranges, Rustuna proposes most trials
        ({}, {"degree": list(range(16))}, 64, []),
    ],
)
def test_the_advice_names_only_settings_that_limit_the_workers(search, model, worker_count, expected):
    advice = format_worker_advice(create_plan(search, **model), worker_count)
    assert advice.count("search.") == len(expected)
    assert all(text in advice for text in expected)


@pytest.mark.parametrize(
    ("busy_fraction", "trials_left", "is_advised"), [(0.4, 900, True), (0.9, 900, False), (0.4, 9, False)]
)
def test_a_run_names_in_flight_if_its_workers_are_idle(monkeypatch, busy_fraction, trials_left, is_advised):
    clock, messages = SimpleNamespace(now=0.0), []
    monkeypatch.setattr(search_load, "time", SimpleNamespace(monotonic=lambda: clock.now, process_time=float))
    monkeypatch.setattr(
        logging.getLogger("lcrc"), "info", lambda text, *values: messages.append(text % values)
    )
    state = SimpleNamespace(trial_count=trials_left, trials={})
    controller = SimpleNamespace(state=state, component_seconds={"sampler": 0, "pruner": 0})
    executor, config = SimpleNamespace(worker_count=10), create_plan({}).config
    monitor = search_load.SearchLoadMonitor([controller], SamplerActors(None, []), executor, config)
    for _ in range(1000):  # jobs of one second
        clock.now += 1 / (executor.worker_count * busy_fraction)
        monitor.record_job(JobResult(None, None, clock.now - 1, clock.now))
        monitor.update()
    expected = "Workers are busy 40% of the time. To use them all, raise search.in_flight (now 8)."
    assert messages == [expected] * is_advised
