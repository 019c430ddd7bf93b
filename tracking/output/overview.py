"""The sentences that summarize a sweep, shared by the terminal and the report."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tracking.analysis.boundaries import find_boundary_hits
from tracking.analysis.summaries import StudySummary, collect_tracebacks
from tracking.output.formatting import format_count, format_metric_name, format_value, get_short_names
from tracking.output.labels import get_dataset_name
from tracking.storage.reader import SweepStorage
from tracking.storage.schema import Manifest, SweepStatus, TrialState

_MAX_LISTED_ERRORS = 5
_STATUS_DESCRIPTIONS = {
    SweepStatus.FINISHED: "",
    SweepStatus.RUNNING: "still running, or its driver was killed",
    SweepStatus.TIMEOUT: "stopped by its timeout",
    SweepStatus.FAILED: "stopped by a failure",
}
_METRIC_DEFINITIONS = {
    "sparsity": "sparsity is the number of nonzeros of S divided by the number of observed entries."
}


@dataclass(frozen=True)
class Notice:
    """A failure, warning or early stop, with the studies that it concerns."""

    text: str
    studies: list[str]
    traceback: str | None = None


def format_headline(storage: SweepStorage, summaries: Sequence[StudySummary]) -> str:
    ended_count = sum(summary.trials_ended for summary in summaries)
    total_count = sum(summary.trials_total for summary in summaries)
    trials = format_count(total_count, "trial")
    if ended_count < total_count:
        trials = f"{ended_count:,} of {trials}"
    if pruned_count := sum(summary.trials_pruned for summary in summaries):
        trials += f" ({pruned_count:,} pruned)"
    dataset_count = len(storage.manifest.datasets)
    parts = [
        f"{dataset_count} data sets" if dataset_count > 1 else "",
        format_count(len(summaries), "study", "studies"),
        trials,
        _STATUS_DESCRIPTIONS.get(storage.status, storage.status),
    ]
    return ", ".join(filter(None, parts))


def format_legend(manifest: Manifest, summaries: Sequence[StudySummary]) -> str:
    """Explain the table of `summaries`."""
    direction = "higher" if manifest.maximize else "lower"
    text = f"Scores: {format_metric_name(manifest.metric)}, {direction} is better"
    descriptions = set()
    study_ids = {summary.id for summary in summaries if summary.repeats_scored}
    for dataset in (manifest.get_dataset(study) for study in manifest.studies if study.id in study_ids):
        descriptions.add((dataset.repeat_count, dataset.split_count if dataset.repeat_count == 1 else 0))
    repeat_count, split_count = min(descriptions, default=(1, 1))
    if len(descriptions) > 1:
        text += "; mean ± standard deviation over the repeats or, with one repeat, over the splits"
    elif has_unscored_repeats(summaries):
        text += "; mean ± standard deviation over the repeats that have a score"
    elif repeat_count > 1:
        text += f"; mean ± standard deviation over {repeat_count} repeats"
    elif split_count > 1:
        text += f"; ± is the standard deviation over {split_count} splits"
    sentences = [f"{text}."]
    if any(summary.repeats for summary in summaries):
        sentences.append("Parameters are those of the first repeat that has a score.")
    sentences += [
        definition
        for metric, definition in _METRIC_DEFINITIONS.items()
        if any(metric in summary.refit_metrics for summary in summaries)
    ]
    return " ".join(sentences)


def has_unscored_repeats(summaries: Sequence[StudySummary]) -> bool:
    return any(0 < summary.repeats_scored < len(summary.repeats) for summary in summaries)


def list_dataset_warnings(manifest: Manifest) -> list[str]:
    """Return the caveats that must be shown with every score."""
    return [
        f"{get_dataset_name(manifest, index)}: {warning}" if len(manifest.datasets) > 1 else warning
        for index, dataset in enumerate(manifest.datasets)
        for warning in dataset.warnings
    ]


def format_boundary_notice(storage: SweepStorage, study_id: str) -> str:
    """Describe the study's best values that are at a boundary of their range, or return ""."""
    study = storage.states[study_id, 0].study
    names, repeat_count = get_short_names(study.space), storage.manifest.get_dataset(study).repeat_count
    sentences = [
        f"The best {names[hit.parameter]} is near the {hit.side} bound of its range, "
        + format_value(hit.bound)
        + (f", in {hit.repeat_count} of {repeat_count} repeats." if repeat_count > 1 else ".")
        for hit in find_boundary_hits(storage, study)
    ]
    advice = "Widen the range if values beyond it are valid, raise search.trials and run again."
    return " ".join([*sentences, advice]) if sentences else ""


def collect_notices(storage: SweepStorage) -> list[Notice]:
    """Return the distinct failures, warnings, early stops and reasons for skipping a study."""
    failures: dict[str, Counter[str]] = defaultdict(Counter)
    others: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for state in storage.states.values():
        for trial in state.trials.values():
            if trial.state is TrialState.FAILED:
                failures[trial.error or "unknown error"][trial.study] += 1
        best_trial, refit = state.best_trial, state.refit
        for prefix, message in (
            ("The best trial warned", best_trial.warning if best_trial else None),
            ("The refit warned", refit.warning if refit else None),
            ("The refit failed", refit.error if refit else None),
            ("The model was not saved", refit.export_error if refit else None),
            ("Stopped early", state.stop.reason if state.stop else None),
        ):
            if message:
                others[prefix, message][state.study.id] = None
    for study_id, reason in storage.manifest.skipped.items():
        others["Skipped", reason][study_id] = None
    tracebacks = collect_tracebacks(storage) if failures or others else {}
    # An error can quote its trial's values, in which case all errors are distinct.
    by_frequency = sorted(failures.items(), key=lambda item: -item[1].total())
    notices = [
        Notice(
            f"{format_count(counts.total(), 'trial')} failed: {error}", list(counts), tracebacks.get(error)
        )
        for error, counts in by_frequency[:_MAX_LISTED_ERRORS]
    ]
    remaining: Counter[str] = Counter()
    for _, counts in by_frequency[_MAX_LISTED_ERRORS:]:
        remaining.update(counts)
    if remaining:
        text = f"{format_count(remaining.total(), 'more trial')} failed; see `lcrc results --trials`"
        notices.append(Notice(text, list(remaining)))
    return notices + [
        Notice(f"{prefix}: {message}", list(studies), tracebacks.get(message))
        for (prefix, message), studies in others.items()
    ]
