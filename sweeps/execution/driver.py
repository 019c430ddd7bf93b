"""The event loop between the study controllers, the executor and the journal."""

import math
import time
from collections import deque
from collections.abc import Callable

from lcrc_dist.workers.protocol import EvaluateJob, Executor, JobResult, RefitJob
from sweeps.config.schema import SweepConfig
from sweeps.execution.sampler_actors import SamplerActors
from sweeps.execution.search_load import SearchLoadMonitor
from sweeps.search.controller import StudyController
from tracking.analysis.statistics import compute_mean
from tracking.storage.schema import StopEvent, TrialState
from tracking.storage.writer import JournalWriter

_MIN_RUNNING_TRIALS = 8  # so that a worker with many splits has several jobs for each
_MIN_ACTIVE_STUDIES = 4
_REFIT_COST_IN_JOBS = 10  # a split has half of the training samples, and its features are cached


class Driver:
    """Runs `controllers` to their end, or for `search.timeout` seconds from `start_time` (monotonic)."""

    def __init__(
        self,
        controllers: list[StudyController],
        writer: JournalWriter,
        executor: Executor,
        start_time: float,
        config: SweepConfig,
    ) -> None:
        self._writer, self._executor, self._timeout = writer, executor, config.search.timeout
        self._deadline = start_time + (self._timeout or math.inf)
        self._unfinished = {each.state.key: each for each in controllers if not each.is_finished}
        self._waiting = deque(sorted(self._unfinished.values(), key=lambda each: each.state.repeat))
        self._active: deque[StudyController] = deque()
        self._blocked: set[StudyController] = set()  # active, and waiting for a result or a proposal
        self._running_trial_count = 0
        self._job_seconds: dict[str, float] = {}  # the latest duration, by study id
        self._actors = SamplerActors(executor.hosts, list(self._waiting))
        self._load_monitor = SearchLoadMonitor(controllers, self._actors, executor, config)

    def run(self, on_progress: Callable[[], None]) -> bool:
        """Return whether every study finished. `on_progress` is called when the journal is up to date."""
        for controller in list(self._unfinished.values()):
            self._update_study_state(controller)
        while self._unfinished and time.monotonic() < self._deadline - self._estimate_refit_seconds():
            self._start_trials()
            self._actors.send_requests()
            self._collect_results(on_progress)
            for controller in self._actors.collect_proposals():
                self._unblock_study(controller)
            self._load_monitor.update()
        if self._unfinished:
            self._refit_best_so_far(on_progress)
        self._writer.flush()
        return not self._unfinished

    def _refit_best_so_far(self, on_progress: Callable[[], None]) -> None:
        self._executor.cancel(lambda job: isinstance(job, EvaluateJob))
        for controller in self._unfinished.values():
            controller.abandon_trials()
            if job := controller.start_refit():
                self._executor.submit(job)
        while (
            any(each.is_refitting for each in self._unfinished.values()) and time.monotonic() < self._deadline
        ):
            self._collect_results(on_progress)

    def _estimate_refit_seconds(self) -> float:
        """The time to reserve before the deadline, so that each study's best trial gets a test score."""
        if self._timeout is None or not self._job_seconds:
            return 0.0
        seconds_per_refit = _REFIT_COST_IN_JOBS * compute_mean(list(self._job_seconds.values()))
        round_count = math.ceil(len(self._unfinished) / max(1, self._executor.worker_count))
        return min(0.5 + seconds_per_refit * round_count, self._timeout / 3)

    def _start_trials(self) -> None:
        while self._running_trial_count < _MIN_RUNNING_TRIALS or self._executor.has_queue_capacity:
            if not (jobs := self._start_next_trial()):
                return
            self._running_trial_count += 1
            for job in jobs:
                self._executor.submit(job)

    def _start_next_trial(self) -> list[EvaluateJob]:
        """Ask the studies round-robin. Few are active at once, so that their features stay cached.

        With a timeout all are active, so that each has a best trial by the deadline.
        """
        target_count = math.inf if self._timeout else max(_MIN_ACTIVE_STUDIES, self._executor.worker_count)
        while self._active or self._waiting:
            has_enough = len(self._active) + len(self._blocked) >= target_count or not self._waiting
            if not self._active and self._actors.pending_count >= target_count:
                break  # more studies would only queue behind these at the sampler actors
            queue = self._active if self._active and has_enough else self._waiting
            if jobs := self._ask_controller(queue.popleft()):
                return jobs
        return []

    def _ask_controller(self, controller: StudyController) -> list[EvaluateJob]:
        if not controller.has_trials_to_start():
            return []
        self._actors.request_proposals(controller)
        started = controller.start_trial()
        if isinstance(started, StopEvent):
            self._writer.add_stop(started)
            self._update_study_state(controller)
            return []
        if started:
            self._active.append(controller)
        else:
            self._blocked.add(controller)
        return started

    def _collect_results(self, on_progress: Callable[[], None]) -> None:
        for job, result in self._executor.collect():
            if controller := self._unfinished.get((job.study, job.repeat)):
                if isinstance(job, RefitJob):
                    self._record_refit(controller, job, result)
                else:
                    self._record_split(controller, job, result)
        if self._writer.is_flush_due:
            self._writer.flush()
            on_progress()

    def _record_split(self, controller: StudyController, job: EvaluateJob, result: JobResult) -> None:
        self._job_seconds[job.study] = result.warm_seconds
        self._load_monitor.record_job(result)
        if isinstance(ended := controller.on_split_result(job, result), list):
            for next_job in ended:
                self._executor.submit(next_job)
            return
        self._running_trial_count -= 1
        if ended.event.state is TrialState.FAILED:
            trial_key = job.study, job.repeat, job.number
            self._executor.cancel(lambda other: (other.study, other.repeat, other.number) == trial_key)
        if ended.only_weights:
            self._writer.replace_weights(ended.event, ended.weights)
        else:
            self._writer.add_trial(ended.event, ended.weights)
        self._update_study_state(controller)

    def _record_refit(self, controller: StudyController, job: RefitJob, result: JobResult) -> None:
        event, refit = controller.on_refit_result(job, result)
        self._writer.add_refit(event, refit.arrays, refit.model)
        self._update_study_state(controller)

    def _update_study_state(self, controller: StudyController) -> None:
        controller.update_search_state()
        if controller.has_search_ended:
            self._blocked.discard(controller)
            self._actors.release_study(controller)
            if controller.is_finished:
                del self._unfinished[controller.state.key]
            elif job := controller.start_refit():
                self._executor.submit(job)
        elif controller in self._blocked:
            self._unblock_study(controller)
        elif controller.state.is_search_complete and controller.has_trials_to_start():
            self._active.append(controller)

    def _unblock_study(self, controller: StudyController) -> None:
        if controller in self._blocked:
            self._blocked.remove(controller)
            self._active.append(controller)
