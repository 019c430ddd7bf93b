"""How long a sweep's trials and fits took."""

import math
from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence

from tracking.storage.reader import SweepStorage

type SecondsByMethod = Mapping[str, Sequence[float]]


def collect_timings(storage: SweepStorage, methods: Mapping[str, str]) -> tuple[SecondsByMethod, ...]:
    """Return the durations of the splits' fits, of their predictions and of the refits.

    `methods` maps study ids to methods.
    """
    fit, predict, refit = (defaultdict[str, array[float]](lambda: array("d")) for _ in range(3))
    for state in storage.states.values():
        method = methods[state.study.id]
        for trial in state.trials.values():
            for metrics in trial.split_metrics:
                if "fit_seconds" in metrics:
                    fit[method].append(metrics["fit_seconds"])
                if "predict_seconds" in metrics:
                    predict[method].append(metrics["predict_seconds"])
        if state.refit and "fit_seconds" in state.refit.metrics:
            refit[method].append(state.refit.metrics["fit_seconds"])
    return fit, predict, refit


def compute_search_seconds(storage: SweepStorage) -> float:
    """Return the time during which some trial was running, which excludes the pauses of a resumed sweep."""
    intervals = sorted(
        (trial.started, trial.ended) for state in storage.states.values() for trial in state.trials.values()
    )
    total, latest_end = 0.0, -math.inf
    for started, ended in intervals:
        total += max(0.0, ended - max(started, latest_end))
        latest_end = max(latest_end, ended)
    return total
