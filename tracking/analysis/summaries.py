"""One summary per study and per trial. Field names are those of the JSON, CSV and DataFrame outputs."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from tracking.analysis.pareto import find_pareto_front
from tracking.analysis.statistics import compute_mean, compute_mean_metrics, compute_std
from tracking.storage.reader import SweepStorage
from tracking.storage.schema import Manifest, RefitEvent, Study, TrialEvent, TrialState
from tracking.storage.state import StudyState


class StudyStatus(StrEnum):
    FINISHED = "finished"
    UNFINISHED = "unfinished"
    FAILED = "failed"  # in some repeat, every trial or the refit failed


@dataclass(frozen=True)
class ScoreSummary:
    """The scores on one test set, over the repeats."""

    score: float
    std: float | None
    metrics: dict[str, float]


@dataclass(frozen=True)
class RepeatSummary:
    params: dict[str, Any]
    validation_score: float | None
    test_scores: dict[str, float | None]
    best_trial: int | None


@dataclass(frozen=True)
class StudySummary:
    """Scores are means over the repeats. `params` and `best_trial` are those of the first scored repeat."""

    id: str
    state: StudyStatus
    params: dict[str, Any]  # fixed and searched
    best_trial: int | None
    validation_score: float | None
    validation_std: float | None  # over the repeats or, if the data set has one repeat, over the splits
    test_score: float | None  # of the first test set
    test_std: float | None
    tests: dict[str, ScoreSummary]  # empty until every repeat is refitted
    metrics: dict[str, float]
    refit_metrics: dict[str, float]
    trials_completed: int
    trials_failed: int
    trials_total: int  # reduced by early stops
    error: str | None
    repeats: list[RepeatSummary]  # empty if the data set has one repeat
    trials_pruned: int
    repeats_scored: int  # the number of repeats in `validation_score`
    stop_reason: str | None
    dataset: str
    label: str | None
    traceback: str | None
    warnings: list[str]  # of the data set
    refit_warning: str | None

    @property
    def trials_ended(self) -> int:
        return self.trials_completed + self.trials_pruned + self.trials_failed

    @property
    def first_scored_repeat(self) -> int:
        """The repeat of `params` and `best_trial`."""
        return next((index for index, each in enumerate(self.repeats) if each.best_trial is not None), 0)


@dataclass(slots=True)  # not frozen, which would triple the time to create one
class TrialSummary:
    study: str
    repeat: int
    number: int
    state: TrialState
    params: dict[str, Any]  # fixed and searched
    validation_score: float | None  # None unless the trial is complete
    validation_std: float | None
    split_scores: list[float | None]  # None for a split that was not run
    metrics: dict[str, float]  # means over the splits that were run
    error: str | None
    traceback: str | None  # only for the first trial with this `error`
    best: bool  # in its study and repeat
    pareto: bool | None  # whether it is on the Pareto front; None with one objective
    details: dict[str, Any]  # of the TrialEvent. In the outputs, each is a field


def summarize_trials(storage: SweepStorage) -> list[TrialSummary]:
    manifest = storage.manifest
    return [trial for state in storage.states.values() for trial in _summarize_state_trials(manifest, state)]


def summarize_studies(storage: SweepStorage) -> list[StudySummary]:
    tracebacks = collect_tracebacks(storage)
    return [summarize_study(storage, study, tracebacks) for study in storage.manifest.studies]


def summarize_study(storage: SweepStorage, study: Study, tracebacks: Mapping[str, str] = {}) -> StudySummary:
    """`tracebacks` is the result of `collect_tracebacks`, which reads the trials of all studies."""
    metric, dataset = storage.manifest.metric, storage.manifest.get_dataset(study)
    states = storage.get_repeats(study)
    best_trials = [state.best_trial for state in states if state.best_trial]
    refits = [state.refit for state in states if state.refit and not state.refit.error]
    scores = [trial.values[0] for trial in best_trials]
    std_samples = scores
    if best_trials and len(states) == 1:
        std_samples = [split[metric] for split in best_trials[0].split_metrics]
    tests = _summarize_tests(refits, metric) if len(refits) == len(states) else {}
    first_test = next(iter(tests.values()), None)
    trial_counts = Counter(trial.state for state in states for trial in state.trials.values())
    error = _find_study_error(states)
    return StudySummary(
        id=study.id,
        state=_get_status(states),
        params=study.fixed | (best_trials[0].params if best_trials else {}),
        best_trial=best_trials[0].number if best_trials else None,
        validation_score=compute_mean(scores) if scores else None,
        validation_std=compute_std(std_samples),
        test_score=first_test.score if first_test else None,
        test_std=first_test.std if first_test else None,
        tests=tests,
        metrics=compute_mean_metrics([split for trial in best_trials for split in trial.split_metrics]),
        refit_metrics=compute_mean_metrics([refit.metrics for refit in refits]),
        trials_completed=trial_counts[TrialState.COMPLETE] + trial_counts[TrialState.INFEASIBLE],
        trials_failed=trial_counts[TrialState.FAILED],
        trials_total=sum(max(state.trial_count, len(state.trials)) for state in states),
        error=error,
        repeats=[_summarize_repeat(state, metric) for state in states] if len(states) > 1 else [],
        trials_pruned=trial_counts[TrialState.PRUNED],
        repeats_scored=len(scores),
        stop_reason=next((state.stop.reason for state in states if state.stop), None),
        dataset=dataset.name,
        label=study.label,
        traceback=tracebacks.get(error) if error else None,
        warnings=dataset.warnings,
        refit_warning=next((refit.warning for refit in refits if refit.warning), None),
    )


def group_by_dataset(manifest: Manifest, summaries: Iterable[StudySummary]) -> list[list[StudySummary]]:
    """Return one list per data set of `manifest`, in which `summaries` keep their order."""
    dataset_indices = {study.id: study.dataset_index for study in manifest.studies}
    groups: list[list[StudySummary]] = [[] for _ in manifest.datasets]
    for summary in summaries:
        groups[dataset_indices[summary.id]].append(summary)
    return groups


def collect_tracebacks(storage: SweepStorage) -> dict[str, str]:
    """Return the stored traceback of each distinct error of a trial or refit."""
    return {
        event.error: event.traceback
        for state in storage.states.values()
        for event in (*state.trials.values(), state.refit)
        if event and event.error and event.traceback
    }


def get_split_scores(trial: TrialEvent, metric: str, split_count: int) -> list[float | None]:
    """Return one score per split, with None for those not run, or an empty list if none was run."""
    scores: list[float | None] = [None] * split_count if trial.split_metrics else []
    for index, metrics in zip(trial.split_indices, trial.split_metrics, strict=True):
        scores[index] = metrics.get(metric)
    return scores


def _summarize_state_trials(manifest: Manifest, state: StudyState) -> list[TrialSummary]:
    metric, split_count = manifest.metric, manifest.get_dataset(state.study).split_count
    front = None
    if len(manifest.objectives) > 1:
        front = {trial.number for trial in find_pareto_front(state, manifest.objectives)}
    summaries, best_trial = [], state.best_trial
    for number, trial in sorted(state.trials.items()):
        score, split_scores = trial.score, get_split_scores(trial, metric, split_count)
        summaries.append(
            TrialSummary(
                study=trial.study,
                repeat=trial.repeat,
                number=number,
                state=trial.state,
                params=state.study.fixed | trial.params,
                validation_score=score,
                validation_std=(
                    None
                    if score is None
                    else compute_std([each for each in split_scores if each is not None])
                ),
                split_scores=split_scores,
                metrics=compute_mean_metrics(trial.split_metrics),
                error=trial.error,
                traceback=trial.traceback,
                best=trial is best_trial,
                pareto=None if front is None else number in front,
                details=trial.get_details(),
            )
        )
    return summaries


def _summarize_tests(refits: list[RefitEvent], metric: str) -> dict[str, ScoreSummary]:
    tests = {}
    for name in refits[0].tests:
        repeat_metrics = [refit.tests.get(name, {}) for refit in refits]
        if scores := [metrics[metric] for metrics in repeat_metrics if metric in metrics]:
            tests[name] = ScoreSummary(
                compute_mean(scores), compute_std(scores), compute_mean_metrics(repeat_metrics)
            )
    return tests


def _summarize_repeat(state: StudyState, metric: str) -> RepeatSummary:
    trial, tests = state.best_trial, state.refit.tests if state.refit else {}
    return RepeatSummary(
        params=trial.params if trial else {},
        validation_score=trial.score if trial else None,
        test_scores={name: metrics.get(metric) for name, metrics in tests.items()},
        best_trial=trial.number if trial else None,
    )


def _find_study_error(states: list[StudyState]) -> str | None:
    """Return the error of a failed refit, or else the first error of a repeat without a complete trial."""
    events: list[RefitEvent | TrialEvent] = [
        *(state.refit for state in states if state.refit),
        *(trial for state in states if not state.best_trial for _, trial in sorted(state.trials.items())),
    ]
    return next((event.error for event in events if event.error), None)


def _get_status(states: list[StudyState]) -> StudyStatus:
    if not all(state.is_finished for state in states):
        return StudyStatus.UNFINISHED
    return StudyStatus.FAILED if any(state.has_failed for state in states) else StudyStatus.FINISHED
