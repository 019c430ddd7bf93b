import math
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from lcrc_dist.workers.protocol import EvaluateJob
from lcrc_dist.workers.scheduler import Scheduler, WorkerState


def create_scheduler(split_count, worker_count, trial_count):
    scheduler, workers = Scheduler(split_count), [WorkerState() for _ in range(worker_count)]
    for worker in workers:
        scheduler.add_worker(worker)
    for number in range(trial_count):
        for split_index in range(split_count):
            scheduler.enqueue_job(EvaluateJob("study", 0, number, split_index, {}))
    return scheduler, workers


def record_duration(scheduler, split_index, seconds, cache_seconds=0.0):
    scheduler.record_duration(EvaluateJob("study", 0, 0, split_index, {}), seconds, cache_seconds)


@given(split_count=st.integers(1, 12), worker_count=st.integers(2, 12), removed_index=st.integers(0, 11))
def test_each_job_is_dequeued_once_and_splits_per_worker_are_minimal(
    split_count, worker_count, removed_index
):
    scheduler, workers = create_scheduler(split_count, worker_count, trial_count=13)
    scheduler.remove_worker(workers.pop(removed_index % worker_count))
    jobs_by_worker = {worker: [] for worker in workers}
    for _ in range(13 * split_count):
        for worker in workers:
            jobs_by_worker[worker] += scheduler.dequeue_batch(worker)
    assert sorted((job.number, job.split_index) for jobs in jobs_by_worker.values() for job in jobs) == [
        (number, split_index) for number in range(13) for split_index in range(split_count)
    ]
    split_counts = [len({job.split_index for job in jobs}) for jobs in jobs_by_worker.values()]
    assert max(split_counts) == math.ceil(split_count / len(workers))


def test_splits_are_assigned_equal_numbers_of_workers():
    scheduler, workers = create_scheduler(split_count=4, worker_count=32, trial_count=8)
    worker_counts = Counter(scheduler.dequeue_batch(worker)[0].split_index for worker in workers)
    assert worker_counts == dict.fromkeys(range(4), 8)


def test_short_jobs_are_batched_and_a_retried_job_is_not():
    scheduler, (worker,) = create_scheduler(split_count=1, worker_count=1, trial_count=100)
    record_duration(scheduler, 0, seconds=0.001)
    batch = scheduler.dequeue_batch(worker)
    assert len(batch) > 10
    scheduler.retry_unbatched(batch[3])
    assert scheduler.dequeue_batch(worker) == [batch[3]]


def test_a_worker_steals_jobs_once_its_idle_time_equals_the_cache_time():
    scheduler, (_, idle_worker) = create_scheduler(split_count=2, worker_count=2, trial_count=5)
    scheduler.cancel_jobs(lambda job: job.split_index == 1)
    record_duration(scheduler, 0, seconds=1, cache_seconds=3600)
    assert scheduler.dequeue_batch(idle_worker) == []
    idle_worker.idle_seconds = 3600
    assert [job.split_index for job in scheduler.dequeue_batch(idle_worker)] == [0]


def test_a_job_that_continues_an_earlier_trial_runs_first():
    scheduler, (worker,) = create_scheduler(split_count=2, worker_count=1, trial_count=5)
    scheduler.enqueue_job(other_study := EvaluateJob("other", 0, 0, 1, {}))
    scheduler.cancel_jobs(lambda job: job.key == ("study", 0, 2, 1))
    scheduler.enqueue_job(continuation := EvaluateJob("study", 0, 2, 1, {}))
    jobs = [job for _ in range(11) for job in scheduler.dequeue_batch(worker)]
    assert (jobs[0], jobs[-1]) == (continuation, other_study)


def test_a_worker_stays_on_a_split_once_costly_cache_misses_repeat():
    scheduler, (worker,) = create_scheduler(split_count=3, worker_count=1, trial_count=4)
    split_indices = []
    while jobs := scheduler.dequeue_batch(worker):
        scheduler.record_cache_seconds(jobs[0], 1.0)
        split_indices += [job.split_index for job in jobs]
    assert split_indices == [0, 1, 2, 0, 0, 0, 1, 1, 1, 2, 2, 2]
