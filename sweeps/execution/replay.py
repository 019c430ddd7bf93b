"""Checking stored results by running one stored job again, since no fingerprint sees all that code reads."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from lcrc_dist.search_space import is_in_space
from lcrc_dist.tasks.base import TIMING_METRICS, SplitResult
from lcrc_dist.tasks.group import create_job_params
from lcrc_dist.workers.protocol import EvaluateJob, Executor, WorkerLimits
from tracking.output.formatting import escape_control_characters
from tracking.storage.reader import SweepStorage
from tracking.storage.schema import Study, TrialEvent

log = logging.getLogger("lcrc")

_MAX_JOB_SECONDS = 60.0
_MAX_RUN_COUNT = 3  # a random model often has the same accuracy twice
_TOLERANCE = 1e-6  # another CPU rounds differently, and float32 has 7 digits

type _Scores = dict[str, float] | str  # or the job's error


@dataclass(frozen=True)
class Replayer:
    executor: Executor
    load_task: Callable[[], object]  # into `executor`; it is called only if a job must run
    limits: WorkerLimits

    def find_stale_studies(self, storage: SweepStorage, studies: Iterable[Study]) -> dict[str, str]:
        """Return why stored results no longer apply, by study id. Built-in models read only their input."""
        groups = defaultdict(list)
        for study in studies:
            if study.code_fingerprints:
                kinds = [value for name, value in study.fixed.items() if name.endswith(".kind")]
                groups[*kinds, *study.space, *study.code_fingerprints].append(study)
        reasons: dict[str, str] = {}
        for group in groups.values():
            candidates = ((study, trial) for study in group if (trial := _select_trial(storage, study)))
            if (selected := next(candidates, None)) and (reason := self._check_trial(storage, *selected)):
                reasons |= dict.fromkeys((study.id for study in group), reason)
        return reasons

    def _check_trial(self, storage: SweepStorage, study: Study, trial: TrialEvent) -> str | None:
        manifest, metrics = storage.manifest, trial.split_metrics[0]
        names = [*(each.metric for each in manifest.objectives), *manifest.config["search"]["metric"]]
        stored = {name: metrics[name] for name in names if name in metrics and name not in TIMING_METRICS}
        params = create_job_params(study.fixed | trial.params, study.dataset_index)
        job = EvaluateJob(
            study.id, trial.repeat, trial.number, trial.split_indices[0], params, uses_cache=False
        )
        log.info("Checking the stored trial %d of %s.", trial.number, escape_control_characters(study.id))
        results: list[_Scores] = []
        while len(results) < _MAX_RUN_COUNT:
            if (scores := self._run_job(job, stored)) is None or (not results and _are_equal(scores, stored)):
                return None
            results.append(scores)
            if not _are_equal(scores, results[0]):
                log.warning(
                    "Warning: the model of study %s is not deterministic, so its stored trials cannot be "
                    "checked. The sweep continues with them.",
                    escape_control_characters(study.id),
                )
                return None
        return (
            f"trial {trial.number} of study {study.id} now gives {_format_scores(results[0])} instead of "
            f"{_format_scores(stored)}, so its code, or a file or a variable that it reads, has changed"
        )

    def _run_job(self, job: EvaluateJob, names: Iterable[str]) -> _Scores | None:
        """Return None if the job was cut short, which says nothing about its result."""
        executor = self.executor
        self.load_task()
        executor.submit(job)
        while not (ended := executor.collect()):
            if time.monotonic() >= (self.limits.deadline or math.inf):
                executor.cancel(lambda _: True)
                return None
        [(_, result)] = ended
        if isinstance(result.value, SplitResult):
            return {name: result.value.metrics.get(name, math.nan) for name in names}
        has_timed_out = result.ended - result.started >= (self.limits.trial_timeout or math.inf)
        return None if has_timed_out or not result.traceback else result.error


def _select_trial(storage: SweepStorage, study: Study) -> TrialEvent | None:
    """Return the best trial that the study keeps, of those that are quick to run."""

    def is_eligible(trial: TrialEvent) -> bool:
        if not trial.split_metrics or not is_in_space(study.space, trial.params):
            return False
        return sum(trial.split_metrics[0].get(name, 0) for name in TIMING_METRICS) <= _MAX_JOB_SECONDS

    state = storage.states[study.id, 0]
    if state.best_trial and is_eligible(state.best_trial):
        return state.best_trial
    trials = [*state.trials.values(), *state.discarded_trials.values()]
    return next(filter(is_eligible, sorted(trials, key=state.get_sort_key)), None)


def _are_equal(first: _Scores, second: _Scores) -> bool:
    if isinstance(first, str) or isinstance(second, str):
        return isinstance(first, str) and isinstance(second, str)
    return all(
        math.isclose(score, second[name], rel_tol=_TOLERANCE, abs_tol=1e-12)
        or (math.isnan(score) and math.isnan(second[name]))
        for name, score in first.items()
    )


def _format_scores(scores: _Scores) -> str:
    if isinstance(scores, str):
        return f"the error {scores}"
    return ", ".join(f"{name} {score:.7g}" for name, score in scores.items())
