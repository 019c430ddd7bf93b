"""Trials as the results of scikit-learn's jobs, from which `BaseSearchCV` builds `cv_results_`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata

from lcrc_dist.search_space import Choices, round_significant
from lcrc_dist.tasks.base import TIMING_METRICS
from lcrc_dist.tasks.estimator import FIT_FAILED_METRIC, SCORE_ALIAS_METRIC, TRAIN_PREFIX, EstimatorTask
from tracking.storage.schema import TrialEvent, TrialState
from tracking.storage.state import StudyState


def sort_trials(state: StudyState, is_grid: bool) -> list[TrialEvent]:
    """Order trials by number. A grid's are in its order, also if a later run added values in between."""

    def get_grid_position(trial: TrialEvent) -> list[float]:
        pairs = ((each, trial.params[name]) for name, each in state.study.space.items())
        return [each.get_index(value) if isinstance(each, Choices) else value for each, value in pairs]

    return sorted(state.trials.values(), key=get_grid_position if is_grid else lambda trial: [trial.number])


def list_job_results(
    trials: Sequence[TrialEvent], task: EstimatorTask, names: list[str]
) -> list[dict[str, Any]]:
    """Return one result per trial and split. The scores of a split that was pruned are NaN."""
    results = []
    exceptions = {trial.error for trial in trials if trial.traceback}  # and not a score of NaN, or a crash
    for trial in trials:
        split_metrics = dict(zip(trial.split_indices, trial.split_metrics, strict=True))
        for index in range(task.split_count):
            metrics = split_metrics.get(index, {})
            error = trial.error if trial.error in exceptions else None
            if FIT_FAILED_METRIC in metrics:
                error = trial.warning
            missing_score = task.error_score if FIT_FAILED_METRIC in metrics else np.nan
            # The mean times of a pruned trial are those of the splits that ran.
            timed = [metrics] if metrics else list(split_metrics.values()) or [{}]
            seconds = [sum(each.get(name, 0) for each in timed) / len(timed) for name in TIMING_METRICS]
            results.append(
                {
                    "test_scores": {name: metrics.get(name, missing_score) for name in names},
                    "train_scores": {name: metrics.get(TRAIN_PREFIX + name, missing_score) for name in names},
                    "fit_time": seconds[0],
                    "score_time": seconds[1],
                    "fit_error": error,
                }
            )
    return results


def list_score_names(trials: Sequence[TrialEvent], task: EstimatorTask) -> list[str]:
    """Return the names of the scorers, or the keys of the dict that a callable returns."""
    names = dict.fromkeys(name for trial in trials for metrics in trial.split_metrics for name in metrics)
    excluded = {
        *TIMING_METRICS,
        FIT_FAILED_METRIC,
        *([SCORE_ALIAS_METRIC, "score"] * (SCORE_ALIAS_METRIC in names)),
    }
    names = dict.fromkeys(task.scorers) | names
    return [name for name in names if name not in excluded and not name.startswith(TRAIN_PREFIX)]


def add_trial_columns(results: dict[str, Any], trials: Sequence[TrialEvent], names: list[str]) -> None:
    """Add the states, and rank by means that are rounded as the engine rounds them."""
    results["state"] = np.array([trial.state.value for trial in trials])
    is_complete = results["state"] == TrialState.COMPLETE.value
    for name in names:
        means = np.array(list(map(round_significant, results[f"mean_test_{name}"].tolist())))
        losses = np.where(is_complete & ~np.isnan(means), -means, np.inf)
        results[f"rank_test_{name}"] = rankdata(losses, method="min").astype(np.int32)
