"""Trials as scikit-learn's `cv_results_`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata

from tracking.storage.schema import TrialEvent

_TIMES = {"fit_seconds": "fit_time", "predict_seconds": "score_time"}


def build_cv_results(
    trials: Sequence[TrialEvent], params: list[dict[str, Any]], split_count: int
) -> dict[str, Any]:
    """Splits that did not run are NaN, as are the means of pruned and failed trials, which rank last."""
    names = dict.fromkeys(name for trial in trials for metrics in trial.split_metrics for name in metrics)
    tables = {name: np.full((len(trials), split_count), np.nan) for name in (*_TIMES, *names)}
    for row, trial in enumerate(trials):
        for index, metrics in zip(trial.split_indices, trial.split_metrics, strict=True):
            for name, value in metrics.items():
                tables[name][row, index] = value
    results: dict[str, Any] = {}
    for name, column in _TIMES.items():
        seconds = np.ma.masked_invalid(tables.pop(name))
        results[f"mean_{column}"] = seconds.mean(axis=1).filled(np.nan)
        results[f"std_{column}"] = seconds.std(axis=1).filled(np.nan)
    for name in sorted({name for each in params for name in each}):
        results[f"param_{name}"] = _build_param_column(name, params)
    results["params"] = params
    for name, scores in tables.items():
        is_train = name.startswith("train.")
        column = f"train_{name.removeprefix('train.')}" if is_train else f"test_{name}"
        results |= {f"split{index}_{column}": scores[:, index] for index in range(split_count)}
        means = results[f"mean_{column}"] = scores.mean(axis=1)
        results[f"std_{column}"] = scores.std(axis=1)
        if not is_train:
            # Rounded as the engine rounds, so that its best trial has rank 1.
            losses = [np.inf if np.isnan(mean) else -float(f"{mean:.14g}") for mean in means.tolist()]
            results[f"rank_{column}"] = rankdata(losses, method="min").astype(np.int32)
    results["state"] = np.array([trial.state.value for trial in trials])
    return results


def _build_param_column(name: str, params: list[dict[str, Any]]) -> np.ma.MaskedArray:
    values = [each[name] for each in params if name in each]
    is_numeric = all(isinstance(value, int | float) for value in values)
    column = np.ma.masked_all(len(params), dtype=np.array(values).dtype if is_numeric else object)
    for row, each in enumerate(params):
        if name in each:
            column[row] = each[name]
    return column
