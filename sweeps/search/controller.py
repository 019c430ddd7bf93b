"""The decisions of one study in one repeat: which jobs to run, and what their results mean."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from traceback import extract_tb
from typing import Any

import numpy as np

from lcrc_dist.errors import SweepError, format_error
from lcrc_dist.search_space import round_significant
from lcrc_dist.tasks.base import RefitResult, SplitResult
from lcrc_dist.tasks.group import create_job_params
from lcrc_dist.workers.protocol import EvaluateJob, JobResult, RefitJob
from sweeps.search.history import SearchSettings, TrialHistory
from sweeps.search.proposer import TrialProposer
from sweeps.search.pruners import Prune, Pruner
from sweeps.search.selection import find_best_pruned_candidate, find_tied_pruned_trial
from tracking.analysis.statistics import compute_mean
from tracking.storage.schema import RefitEvent, StopEvent, TrialEvent, TrialState
from tracking.storage.state import StudyState


@dataclass
class RunningTrial:
    params: dict[str, Any]
    results: dict[int, JobResult] = field(default_factory=dict)  # by split index
    started_split_count: int = 0


@dataclass(frozen=True)
class EndedTrial:
    event: TrialEvent
    weights: dict[str, np.ndarray]
    only_weights: bool  # the trial was already recorded, and ran again to rebuild its weights


class StudyController:
    """Does no I/O: the caller submits the jobs that it returns, and applies its events to `state`.

    The recorded trials in `rerun_numbers` run again before any new one, so that the sampler's view of
    them does not depend on timing. With `rerun_refit`, a recorded refit runs again too.
    """

    def __init__(
        self,
        state: StudyState,
        settings: SearchSettings,
        split_count: int,
        rerun_numbers: Iterable[int] = (),
        rerun_refit: bool = False,
    ) -> None:
        self.state = state
        self._settings, self._split_count = settings, split_count
        self._history = TrialHistory(state, settings, split_count)
        self.proposer = TrialProposer(self._history)
        self._queued_reruns = sorted(rerun_numbers, reverse=True)
        self._unfinished_reruns = set(self._queued_reruns)
        self._rerun_refit = rerun_refit
        self._running: dict[int, RunningTrial] = {}
        self.has_search_ended = False  # no trial is left to run, so the refit can start
        self.is_refitting = False
        self.component_seconds = {"sampler": 0.0, "pruner": 0.0}  # cumulative, in this process
        self.update_search_state()

    @cached_property
    def _pruner(self) -> Pruner | None:
        return self._settings.create_pruner(self._history) if self._settings.create_pruner else None

    @property
    def is_finished(self) -> bool:
        return self.has_search_ended and not self.is_refitting and not self._needs_refit()

    def update_search_state(self) -> None:
        """After the last trial, queue a pruned one that may be the best, or else end the search."""
        if self.has_search_ended or self._unfinished_reruns or not self.state.is_search_complete:
            return
        # One at a time, since each may become the best trial, which the others are compared with.
        trial = find_best_pruned_candidate(self.state, self._settings.objectives[0])
        if trial is None and self._settings.create_pruner:
            trial = find_tied_pruned_trial(self.state)
        if trial:
            self._queued_reruns.append(trial.number)
            self._unfinished_reruns.add(trial.number)
        self.has_search_ended = trial is None

    def list_numbers_to_propose(self, max_count: int) -> list[int]:
        count = 0 if self._unfinished_reruns else self.state.trial_count - self._count_started_trials()
        return self.proposer.list_proposable_numbers(min(max_count, count))

    def has_trials_to_start(self) -> bool:
        return bool(self._queued_reruns) or self._count_started_trials() < self.state.trial_count

    def start_trial(self) -> list[EvaluateJob] | StopEvent:
        """Return the next trial's first jobs, no jobs if it must wait for results, or the search's end."""
        all_splits = list(range(self._split_count))
        if self._queued_reruns:
            number = self._queued_reruns.pop()
            self._running[number] = RunningTrial(self.state.trials[number].params)
            return self._create_jobs(number, all_splits)
        number = self.proposer.get_next_number()
        if self._unfinished_reruns or not self.has_trials_to_start() or not self._can_start(number):
            return []
        if self._history.should_stop_early(number):
            return self._stop_search(f"no improvement in {self._settings.early_stopping_trials} trials")
        if (params := self._call_component("sampler", self.proposer.propose_trial, number)) is None:
            return self._stop_search("the search space is exhausted")
        self._running[number] = RunningTrial(params)
        if self._pruner is None:
            return self._create_jobs(number, all_splits)
        return self._create_jobs(number, self._call_component("pruner", self._pruner.start_trial, number))

    def on_split_result(self, job: EvaluateJob, result: JobResult) -> EndedTrial | list[EvaluateJob]:
        """Return the trial if this result ends it, and otherwise the jobs to run next, if any."""
        if (trial := self._running.get(job.number)) is None:
            return []
        trial.results[job.split_index] = result
        if error := result.error or self._check_objectives(_get_split_result(result)):
            return self._end_trial(job.number, error=error, traceback=result.traceback)
        if len(trial.results) == self._split_count:
            return self._end_trial(job.number)
        if self._pruner is None or len(trial.results) < trial.started_split_count:
            return []
        metric = self._settings.objectives[0].metric
        scores = {index: _get_split_result(each).metrics[metric] for index, each in trial.results.items()}
        decision = self._call_component("pruner", self._pruner.on_stage_result, job.number, scores)
        if isinstance(decision, Prune):
            return self._end_trial(job.number, estimate=decision.estimate)
        return self._create_jobs(job.number, decision.split_indices)

    def abandon_trials(self) -> None:
        """Ignore the results of the running trials."""
        self._running.clear()

    def start_refit(self) -> RefitJob | None:
        """Return the job that refits the best trial so far, unless that is done or running."""
        best = self.state.best_trial
        if best is None or self.is_refitting or not self._needs_refit():
            return None
        self.is_refitting = True
        self.proposer.reset_sampler()
        return RefitJob(*self.state.key, best.number, self._get_job_params(best.params))

    def on_refit_result(self, job: RefitJob, result: JobResult) -> tuple[RefitEvent, RefitResult]:
        self.is_refitting = self._rerun_refit = False
        refit = result.value if isinstance(result.value, RefitResult) else RefitResult({})
        event = RefitEvent(
            *self.state.key,
            job.number,
            metrics=_drop_non_finite(refit.metrics),
            tests={name: _drop_non_finite(metrics) for name, metrics in refit.tests.items()},
            ended=result.ended,
            error=result.error or refit.error,
            traceback=result.traceback or refit.traceback,
            warning=result.warning,
            export_error=refit.export_error,
        )
        return event, refit

    def _count_started_trials(self) -> int:
        return len(self.state.trials) + len(self._running)

    def _can_start(self, number: int) -> bool:
        needs_incumbent = self._settings.create_pruner or self._settings.early_stopping_trials
        if needs_incumbent and not self._history.have_ended(self._history.get_incumbent_count(number)):
            return False
        return self.proposer.can_propose(number)

    def _call_component[T](self, key: str, method: Callable[..., T], number: int, *arguments: Any) -> T:
        """Call a method of `search.KEY` for trial `number`, and add its duration to `component_seconds`."""
        started = time.perf_counter()
        try:
            result = method(number, *arguments)
        except Exception as error:  # a user's class can raise any exception
            frame = extract_tb(error.__traceback__)[-1]
            raise SweepError(
                f"search.{key} failed at trial {number} of study {self.state.study.id}: "
                f"{format_error(error)} ({frame.filename}, line {frame.lineno}). Finished trials are kept"
            ) from error
        self.component_seconds[key] += time.perf_counter() - started
        return result

    def _stop_search(self, reason: str) -> StopEvent:
        return StopEvent(*self.state.key, self._count_started_trials(), reason)

    def _get_job_params(self, params: dict[str, Any]) -> dict[str, Any]:
        return create_job_params(self.state.study.fixed | params, self.state.study.dataset_index)

    def _create_jobs(self, number: int, split_indices: list[int]) -> list[EvaluateJob]:
        trial = self._running[number]
        trial.started_split_count += len(split_indices)
        params = self._get_job_params(trial.params)
        return [EvaluateJob(*self.state.key, number, index, params) for index in split_indices]

    def _needs_refit(self) -> bool:
        return self.state.best_score is not None and (self.state.refit is None or self._rerun_refit)

    def _check_objectives(self, split: SplitResult) -> str | None:
        for objective in self._settings.objectives:
            if objective.metric not in split.metrics:
                return f"the result has no metric {objective.metric!r}; it has {', '.join(split.metrics)}"
            if not math.isfinite(value := split.metrics[objective.metric]):
                return f"the metric {objective.metric} is {value}"
        return None

    def _end_trial(
        self,
        number: int,
        estimate: float | None = None,
        error: str | None = None,
        traceback: str | None = None,
    ) -> EndedTrial:
        trial = self._running.pop(number)
        self._unfinished_reruns.discard(number)
        self._history.proposed_params.pop(number, None)
        if self._pruner:
            self._pruner.end_trial(number)
        results = dict(sorted(trial.results.items()))
        splits = {} if error else {index: _get_split_result(result) for index, result in results.items()}
        if error:
            state, values = TrialState.FAILED, []
        elif estimate is not None:
            state, values = TrialState.PRUNED, [estimate]
        else:
            # Rounded, so that equal means are equal however they are distributed over the splits.
            state = TrialState.COMPLETE
            values = [
                round_significant(compute_mean([split.metrics[each.metric] for split in splits.values()]))
                for each in self._settings.objectives
            ]
        event = TrialEvent(
            *self.state.key,
            number,
            state=state,
            params=trial.params,
            values=values,
            split_indices=list(splits),
            split_metrics=[_drop_non_finite(split.metrics) for split in splits.values()],
            started=min(result.started for result in results.values()),
            ended=max(result.ended for result in results.values()),
            nodes=[result.node for result in results.values()],
            error=error,
            traceback=traceback,
            warning=next((result.warning for result in results.values() if result.warning), None),
        )
        recorded = self.state.trials.get(number)
        only_weights = recorded is not None and recorded.state is TrialState.COMPLETE
        needs_check = self._settings.compute_constraints and state is TrialState.COMPLETE and not only_weights
        if needs_check and self._call_component(
            "sampler", lambda _: self._history.compute_violation(event), number
        ):
            state = TrialState.INFEASIBLE
            event = replace(event, state=state)
        return EndedTrial(event, _merge_arrays(splits) if state is TrialState.COMPLETE else {}, only_weights)


def _get_split_result(result: JobResult) -> SplitResult:
    assert isinstance(result.value, SplitResult)
    return result.value


def _drop_non_finite(metrics: dict[str, float]) -> dict[str, float]:
    return {name: float(value) for name, value in metrics.items() if math.isfinite(value)}


def _merge_arrays(splits: dict[int, SplitResult]) -> dict[str, np.ndarray]:
    """Concatenate the splits' weight columns with a column "split". Other arrays are named NAME.SPLIT."""
    arrays = {
        f"{name}.{index}": array for index, split in splits.items() for name, array in split.arrays.items()
    }
    tables = [split.weights for split in splits.values()]
    if not tables or not all(tables):
        return arrays
    row_counts = [len(next(iter(table.values()))) for table in tables]
    columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    return {"split": np.repeat(np.array(list(splits), dtype=np.int32), row_counts), **columns, **arrays}
