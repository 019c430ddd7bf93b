from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from lcrc_dist.workers.auto import AutoExecutor
from lcrc_dist.workers.protocol import EvaluateJob, JobResult, WorkerLimits
from lcrc_dist.workers.ray_backend.executor import RayExecutor
from lcrc_dist.workers.runner import JobRunner

JOB_COUNT, STARTUP_SECONDS = 100, 4.0


@pytest.fixture
def remote():
    remote = Mock(RayExecutor, worker_count=0)
    remote.poll_connection.return_value, remote.collect.return_value = False, []
    return remote


def start_executor(remote, monkeypatch, job_seconds):
    """Return an executor that has run the first of its jobs, each of which reports `job_seconds`."""
    monkeypatch.setattr(JobRunner, "run", lambda *_: JobResult(None, None, 0.0, job_seconds))
    executor = AutoExecutor(lambda: remote, STARTUP_SECONDS, 2, JOB_COUNT)
    executor.load_task(SimpleNamespace(split_count=1), WorkerLimits(1, 1e9, None), JOB_COUNT, 0)
    for number in range(JOB_COUNT):
        executor.submit(EvaluateJob("study", 0, number, 0, {}))
    assert collect_numbers(executor) == [0]
    return executor


def collect_numbers(executor):
    return [job.number for job, _ in executor.collect()]


def list_submitted_numbers(remote):
    return [call.args[0].number for call in remote.submit.call_args_list]


def test_jobs_run_inline_until_a_worker_is_ready(remote, monkeypatch):
    executor = start_executor(remote, monkeypatch, job_seconds=0.5)
    assert collect_numbers(executor) == [1]
    assert (remote.prestart_workers.call_count, remote.load_task.call_count) == (1, 0)
    remote.poll_connection.return_value = True
    assert collect_numbers(executor) + collect_numbers(executor) == [2, 3]
    assert (remote.load_task.call_count, remote.submit.call_count) == (1, 0)
    executor.cancel(lambda job: job.number == 4)
    remote.worker_count = 1
    assert collect_numbers(executor) == []
    assert list_submitted_numbers(remote) == list(range(5, JOB_COUNT))
    executor.close()
    remote.close.assert_called_once()


def test_jobs_that_outlast_the_startup_wait_for_the_workers(remote, monkeypatch):
    executor = start_executor(remote, monkeypatch, job_seconds=60.0)
    assert collect_numbers(executor) == []
    assert list_submitted_numbers(remote) == list(range(1, JOB_COUNT))
    executor.close()


@pytest.mark.parametrize(("job_seconds", "is_started"), [(0.01, False), (0.5, True)])
def test_a_search_that_ends_inline_closes_the_workers_that_it_started(
    remote, monkeypatch, job_seconds, is_started
):
    executor = start_executor(remote, monkeypatch, job_seconds)
    assert [collect_numbers(executor) for _ in range(1, JOB_COUNT)] == [
        [each] for each in range(1, JOB_COUNT)
    ]
    executor.close()
    assert remote.prestart_workers.call_count == remote.close.call_count == is_started
