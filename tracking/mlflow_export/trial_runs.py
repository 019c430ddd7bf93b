"""The child run of a trial."""

from functools import partial
from typing import NamedTuple

import numpy as np

from tracking.analysis.statistics import compute_mean_metrics, compute_std
from tracking.mlflow_export import entities
from tracking.mlflow_export.entities import RANK_TAG, ArtifactGroup, Files, RunSpec, RunStatus
from tracking.output.tables import format_csv
from tracking.storage.reader import SweepStorage, parse_npz
from tracking.storage.schema import FileRange, TrialEvent, TrialState

_PREVIEW_ROW_COUNT = 10  # of the lowest weights, and again of the highest
_STATUSES = {
    TrialState.COMPLETE: RunStatus.FINISHED,
    TrialState.INFEASIBLE: RunStatus.KILLED,
    TrialState.PRUNED: RunStatus.KILLED,
    TrialState.FAILED: RunStatus.FAILED,
}


class TrialMarks(NamedTuple):
    """The properties of a trial that depend on other trials."""

    is_best: bool = False  # in its study and repeat
    is_best_of_best_study: bool = False
    is_pareto_optimal: bool = False


def build_trial_run(storage: SweepStorage, trial: TrialEvent, marks: TrialMarks) -> RunSpec:
    manifest, state = storage.manifest, storage.states[trial.study, trial.repeat]
    scores = {
        f"split_score.{index}": metrics[manifest.metric]
        for index, metrics in zip(trial.split_indices, trial.split_metrics, strict=True)
        if manifest.metric in metrics
    }
    mean_metrics = compute_mean_metrics(trial.split_metrics)
    mean_metrics.pop(manifest.metric, None)
    metrics = {
        "validation_score": trial.score,  # first, because the page that compares runs charts the first metric
        "validation_std": None if trial.score is None else compute_std(list(scores.values())),
        **entities.convert_params_to_metrics(state.study, trial.params),
        **mean_metrics,
        **scores,
    }
    has_repeats = manifest.get_dataset(state.study).repeat_count > 1
    tie_breaker = 2 - marks.is_best - marks.is_best_of_best_study
    tags = {
        "level": "trial",
        **entities.get_common_tags(manifest, state.study),
        "repeat": trial.repeat if has_repeats else None,
        "best": marks.is_best or None,
        "pareto": marks.is_pareto_optimal or None,
        "pruned": trial.state is TrialState.PRUNED or None,
        "error": trial.error,
        **trial.get_details(),
        RANK_TAG: entities.format_rank(manifest, trial.score, tie_breaker=tie_breaker),
    }
    artifacts = {}
    if location := state.weights.get(trial.number):
        revision = str(entities.to_milliseconds(trial.ended))
        artifacts["weights"] = ArtifactGroup(revision, partial(_load_weight_files, storage, location))
    if traceback := trial.traceback:
        files = {"traceback.txt": traceback.encode(errors="replace")}
        artifacts["traceback"] = ArtifactGroup(entities.compute_digest(traceback), lambda: files)
    return RunSpec(
        key=entities.get_trial_key(manifest, state.study, trial),
        name=entities.sanitize_name(
            f"{trial.study} #{trial.number}" + f" (repeat {trial.repeat})" * has_repeats
        ),
        parent_key=entities.get_study_key(manifest, state.study),
        status=_STATUSES[trial.state],
        start_time=entities.to_milliseconds(trial.started),
        end_time=entities.to_milliseconds(trial.ended),
        params=entities.sanitize_params(state.study.fixed | trial.params),
        tags=entities.sanitize_tags(tags),
        metrics=entities.sanitize_metrics(metrics),
        artifacts=artifacts,
    )


def _load_weight_files(storage: SweepStorage, location: FileRange) -> Files:
    """Return the weights, and their extremes as CSV, which the UI can display."""
    content = storage.read_file(location)
    columns = parse_npz(content)
    if "weight" not in columns:
        return {"weights.npz": content}
    order = np.argsort(columns["weight"])
    if len(order) > 2 * _PREVIEW_ROW_COUNT:
        order = np.concatenate([order[:_PREVIEW_ROW_COUNT], order[-_PREVIEW_ROW_COUNT:]])
    rows = zip(*(column[order].tolist() for column in columns.values()), strict=True)
    return {"weights.npz": content, "weights-extremes.csv": format_csv(columns, rows).encode()}
