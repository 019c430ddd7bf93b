"""The columns of the tables of studies, trials and Pareto fronts, shared by the terminal and the report."""

from collections.abc import Mapping, Sequence
from typing import Any

from lcrc_dist.search_space import SearchSpace
from tracking.analysis.pareto import find_pareto_front
from tracking.analysis.summaries import StudySummary, TrialSummary
from tracking.output.formatting import (
    TRAINING_METRICS,
    format_metric_name,
    format_score,
    format_score_source,
    format_value,
    get_short_names,
)
from tracking.output.overview import has_unscored_repeats
from tracking.output.params import format_param, format_searched_params
from tracking.output.tables import Column
from tracking.storage.schema import Manifest, TrialState
from tracking.storage.state import StudyState

_MAX_PARAM_COLUMNS = 3
_SOLVER_METRICS = ("iterations", "gap", "converged")  # omitted, since a solver that does not converge warns


def build_study_columns(manifest: Manifest, summaries: Sequence[StudySummary]) -> list[Column]:
    """Return all columns except the study ids. Empty columns are omitted."""
    metric, columns = manifest.metric, []
    if any(summary.label for summary in summaries):
        columns.append(Column("label", [summary.label or "" for summary in summaries], is_numeric=False))
    scores = [format_score(metric, summary.validation_score, summary.validation_std) for summary in summaries]
    columns.append(Column(format_score_source(metric), scores))
    test_sets = list(dict.fromkeys(name for summary in summaries for name in summary.tests))
    for name in test_sets if metric not in TRAINING_METRICS else ():
        tests = [summary.tests.get(name) for summary in summaries]
        scores = [format_score(metric, test.score, test.std) if test else "" for test in tests]
        columns.append(Column(format_score_source(metric, name), scores))
    spaces = {study.id: study.space for study in manifest.studies}
    columns += _build_param_columns([(summary.params, spaces[summary.id]) for summary in summaries])
    return (
        columns + _build_progress_columns(summaries) + _build_metric_columns(manifest, summaries, test_sets)
    )


def build_trial_columns(manifest: Manifest, trials: Sequence[TrialSummary]) -> list[Column]:
    """Return all columns except the study ids, repeats and trial numbers."""
    metric = manifest.metric
    columns = [Column(format_score_source(metric), [_format_trial_score(metric, trial) for trial in trials])]
    for objective in manifest.objectives[1:]:
        values = [format_score(objective.metric, trial.metrics.get(objective.metric)) for trial in trials]
        columns.append(Column(format_metric_name(objective.metric), values))
    if len(manifest.objectives) > 1:
        columns.append(Column("pareto", ["yes" if trial.pareto else "" for trial in trials]))
    spaces = {study.id: study.space for study in manifest.studies}
    columns += _build_param_columns([(trial.params, spaces[trial.study]) for trial in trials])
    details = [{"error": trial.error, **trial.details} for trial in trials]
    for name in details[0] if details else ():
        if any(cells := ["" if each[name] is None else str(each[name]) for each in details]):
            columns.append(Column(name, cells, is_numeric=False))
    return columns


def build_pareto_columns(manifest: Manifest, state: StudyState) -> list[Column]:
    """Return the table of the trials on the Pareto front of `state`. The best trial has an asterisk."""
    front = find_pareto_front(state, manifest.objectives)
    columns = [Column("trial", [f"{'*' * (trial is state.best_trial)}{trial.number}" for trial in front])]
    for index, objective in enumerate(manifest.objectives):
        title = f"{format_metric_name(objective.metric)} {'↑' if objective.maximize else '↓'}"
        columns.append(
            Column(title, [format_score(objective.metric, trial.values[index]) for trial in front])
        )
    return columns + _build_param_columns([(trial.params, state.study.space) for trial in front])


def _format_trial_score(metric: str, trial: TrialSummary) -> str:
    if trial.state is TrialState.PRUNED:
        scored_count = sum(score is not None for score in trial.split_scores)
        return f"pruned at {scored_count}/{len(trial.split_scores)}"
    return format_score(metric, trial.validation_score, trial.validation_std) or trial.state.value


def _build_param_columns(rows: Sequence[tuple[Mapping[str, Any], SearchSpace]]) -> list[Column]:
    """Return one column per searched parameter or, if there are many, one column for all."""
    names = get_short_names({name: None for params, space in rows for name in space if name in params})
    if len(names) > _MAX_PARAM_COLUMNS:
        return [Column("parameters", [format_searched_params(*row) for row in rows], is_numeric=False)]
    return [
        Column(title, [format_param(name, params, space) if name in space else "" for params, space in rows])
        for name, title in names.items()
    ]


def _build_progress_columns(summaries: Sequence[StudySummary]) -> list[Column]:
    columns = []
    counts = [(each.trials_completed + each.trials_pruned, each.trials_total) for each in summaries]
    if any(count != total for count, total in counts) or any(
        each.stop_reason or each.trials_pruned for each in summaries
    ):
        cells = [f"{count}/{total}" for count, total in counts]
        columns.append(Column("trials", cells))
    if any(summary.trials_pruned for summary in summaries):
        columns.append(Column("pruned", [str(summary.trials_pruned) for summary in summaries]))
    if has_unscored_repeats(summaries):
        cells = [f"{summary.repeats_scored}/{len(summary.repeats) or 1}" for summary in summaries]
        columns.append(Column("repeats", cells))
    return columns


def _build_metric_columns(
    manifest: Manifest, summaries: Sequence[StudySummary], test_sets: list[str]
) -> list[Column]:
    """Return the other objectives, the metrics that describe the refit, and the secondary metrics."""
    columns = [
        Column(
            f"{format_score_source(name)} {format_metric_name(name)}",
            [format_score(name, summary.metrics.get(name)) for summary in summaries],
        )
        for name in (objective.metric for objective in manifest.objectives[1:])
    ]
    refit_names = _list_secondary_metrics(manifest, [summary.refit_metrics for summary in summaries])
    for name in refit_names:
        columns.append(Column(name, [format_value(summary.refit_metrics.get(name)) for summary in summaries]))
    sources: dict[str | None, list[dict[str, float]]] = {
        name: [summary.tests[name].metrics if name in summary.tests else {} for summary in summaries]
        for name in test_sets
    }
    for test_set, rows in (sources or {None: [summary.metrics for summary in summaries]}).items():
        for name in _list_secondary_metrics(manifest, rows):
            title = f"{format_score_source(name, test_set)} {format_metric_name(name)}"
            if name not in refit_names and all(column.title != title for column in columns):
                columns.append(Column(title, [format_score(name, metrics.get(name)) for metrics in rows]))
    return columns


def _list_secondary_metrics(manifest: Manifest, rows: list[dict[str, float]]) -> list[str]:
    return [
        name
        for name in dict.fromkeys(name for metrics in rows for name in metrics)
        if name not in (manifest.metric, *_SOLVER_METRICS) and not name.endswith("_seconds")
    ]
