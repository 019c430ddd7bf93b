"""The messages between the driver and an executor."""

import math
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from lcrc_dist.tasks.base import Params, RefitResult, SplitResult, Task
from lcrc_dist.tasks.source_snapshot import SourceSnapshot

REFIT_TIMEOUT_FACTOR = 10  # a refit may have twice a split's samples, and a fit's time may be cubic in them


@dataclass(frozen=True)
class EvaluateJob:
    """Fit and score one trial on one split."""

    study: str
    repeat: int
    number: int
    split_index: int
    params: Params
    uses_cache: bool = True  # False if it must compute everything again

    @property
    def key(self) -> Hashable:
        return self.study, self.repeat, self.number, self.split_index


@dataclass(frozen=True)
class RefitJob:
    """Fit one trial's parameters to all training data, and score the test sets."""

    study: str
    repeat: int
    number: int
    params: Params

    @property
    def key(self) -> Hashable:
        return self.study, self.repeat, self.number


type Job = EvaluateJob | RefitJob


@dataclass(frozen=True)
class JobResult:
    """The outcome of a job: either `value` or `error` is set."""

    value: SplitResult | RefitResult | None
    error: str | None  # one line
    started: float
    ended: float
    node: str = ""  # HOST/NODE/PROCESS
    warning: str | None = None  # the first one that the job raised
    cache_seconds: float = 0.0  # the part of the duration that was spent on cache misses
    traceback: str | None = None

    @property
    def warm_seconds(self) -> float:
        """The duration that the job would have had without cache misses."""
        return self.ended - self.started - self.cache_seconds


@dataclass(frozen=True)
class WorkerLimits:
    thread_count: int
    cache_bytes: float  # as configured
    trial_timeout: float | None  # seconds per EvaluateJob
    deadline: float | None = None  # the driver's time.monotonic() by which `collect` must return
    max_cache_bytes: float = math.inf  # what the memory of the nodes allows

    def get_timeout(self, job: Job) -> float | None:
        """Return the seconds after which `job` fails."""
        if self.trial_timeout is not None and isinstance(job, RefitJob):
            return REFIT_TIMEOUT_FACTOR * self.trial_timeout
        return self.trial_timeout


@dataclass(frozen=True)
class WorkerSetup:
    """What a worker process does once, as it starts."""

    modules: tuple[str, ...]  # to import
    search_path: tuple[str, ...]  # to add to sys.path
    snapshot: SourceSnapshot  # of the user's modules, whose files may be edited before a worker starts
    thread_count: int
    output_path: Path | None  # for stdout and stderr; None on a cluster, where Ray forwards them


class HostError(Exception):
    """A function could not be sent to its host or raised there, or the host died."""


class Hosts(Protocol):
    """Processes beside the workers, for the driver's own computations. They end with the sweep."""

    def call(self, host_id: int, function: Callable[[dict[Any, Any]], Any]) -> Future[Any]:
        """Run `function` on the host's state, which is empty at its first call. Calls run in order.

        The executor's `collect` resolves the future, with the result or a HostError.
        """


class Executor(Protocol):
    @property
    def hosts(self) -> Hosts | None:
        """None if the executor has no other processes."""

    def prestart_workers(self, task_module: str) -> None:
        """Start workers, so that their imports overlap with the driver's loading of the data."""

    def map_batches(self, function: Callable[[Any], Any], batches: Iterable[Any]) -> Iterable[Any]:
        """Apply `function` lazily and in order, on the cluster if there is one. It precedes `load_task`."""

    def load_task(self, task: Task, limits: WorkerLimits, max_open_jobs: int, job_bytes: int) -> int:
        """Prepare to run the jobs of `task`, and return how many workers the resources could hold."""

    @property
    def worker_count(self) -> int:
        """The number of workers that are ready."""

    @property
    def has_queue_capacity(self) -> bool:
        """Whether more queued jobs would raise the workers' utilization."""

    def submit(self, job: Job) -> None:
        """Queue `job`."""

    def cancel(self, predicate: Callable[[Job], bool]) -> None:
        """Remove queued jobs that match `predicate`. Running ones continue, and `collect` may omit them."""

    def collect(self) -> list[tuple[Job, JobResult]]:
        """Wait briefly, and return the jobs that have ended."""

    def close(self) -> None:
        """Stop the workers. It may be called more than once."""


class RemoteExecutor(Executor, Protocol):
    """An executor whose startup can be observed without waiting for it."""

    def poll_connection(self) -> bool:
        """Return whether `load_task` would return without waiting for the startup."""

    def collect(self, timeout: float = ...) -> list[tuple[Job, JobResult]]:
        """Wait up to `timeout` seconds, update `worker_count`, and return the jobs that have ended."""
