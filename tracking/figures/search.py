"""The figures of a search: the score against each parameter and pair, the history and the Pareto front."""

from collections.abc import Mapping, Sequence

import numpy as np

from lcrc_dist.search_space import Choices, Distribution
from lcrc_dist.tasks.panels import GRAY, Axis, Bars, Chart, Panel, Series, SeriesStyle
from tracking.analysis.pareto import find_pareto_front
from tracking.analysis.statistics import compute_std
from tracking.output.formatting import (
    format_literal,
    format_score,
    format_score_title,
    get_short_names,
    to_display_unit,
)
from tracking.storage.files import to_directory_name
from tracking.storage.schema import Objective, TrialEvent, TrialState
from tracking.storage.state import StudyState

_MAX_POINTS = 600
_SYMBOLS = {"lam": "λ", "theta2": "θ̃₂", "tau": "τ", "gamma": "γ", "kappa": "κ"}


class _ScorePlot:
    """The trials of a study on a score axis that excludes outliers, which would flatten the other scores."""

    def __init__(self, state: StudyState, metric: str) -> None:
        self.state, self.metric = state, metric
        self.axis = Axis(format_score_title(metric))
        by_state: dict[TrialState, list[TrialEvent]] = {each: [] for each in TrialState}
        for trial in sorted(state.trials.values(), key=state.get_sort_key):
            by_state[trial.state].append(trial)
        complete = by_state[TrialState.COMPLETE]
        others = _subsample([trial for trial in complete if trial is not state.best_trial])
        self.complete = [trial for trial in complete if trial is state.best_trial] + others  # best first
        self.pruned = _subsample([trial for trial in by_state[TrialState.PRUNED] if trial.values])
        self.failed = _subsample(by_state[TrialState.FAILED])
        self.scores = self.get_scores(self.complete)
        split_scores = ([split[metric] for split in trial.split_metrics] for trial in self.complete)
        self.stds = np.array([to_display_unit(metric, compute_std(scores) or 0) for scores in split_scores])
        self.max_gap = self._compute_max_gap()

    def get_scores(self, trials: Sequence[TrialEvent]) -> np.ndarray:
        return np.array([to_display_unit(self.metric, trial.values[0]) for trial in trials])

    def clip_scores(self, scores: np.ndarray) -> np.ndarray:
        return np.clip(scores, self.scores[0] - self.max_gap, self.scores[0] + self.max_gap)

    def build_series(self, x: np.ndarray, pruned_x: np.ndarray, with_errors: bool) -> list[Series]:
        """Return the trials' points. Those whose `x` is NaN, for an inactive parameter, are not drawn."""
        clipped = self.clip_scores(self.scores)
        is_outlier = clipped != self.scores
        errors = np.minimum(self.stds[~is_outlier], self.max_gap) if with_errors and self.stds.any() else None
        label = "trial" if errors is None else "trial ± std"
        series = [Series(x[~is_outlier], self.scores[~is_outlier], "dots", label, y_errors=errors)]
        estimates = self.get_scores(self.pruned)
        is_shown = self.clip_scores(estimates) == estimates
        if is_shown.any():
            series.insert(
                0, Series(pruned_x[is_shown], estimates[is_shown], "hollow", "pruned (estimate)", GRAY)
            )
        outlier_x = np.append(x[is_outlier], pruned_x[~is_shown])
        return series + self.mark_outliers(
            outlier_x, self.clip_scores(np.append(self.scores[is_outlier], estimates[~is_shown]))
        )

    def mark_outliers(self, x: np.ndarray, clipped_scores: np.ndarray) -> list[Series]:
        style: SeriesStyle = "down" if self.state.maximize else "up"
        return [Series(x, clipped_scores, style, "off scale")] if len(x) else []

    def _compute_max_gap(self) -> float:
        """Return how far from the best score the axis extends."""
        with np.errstate(invalid="ignore"):
            gaps = np.abs(np.append(self.scores, self.get_scores(self.pruned)) - self.scores[0])
        gaps = gaps[np.isfinite(gaps) & (gaps > 0)]
        if not len(gaps):
            return np.inf
        top_std = np.median(np.nan_to_num(self.stds[: len(self.stds) // 4 + 1]))
        # The lower quartile still measures the good trials if most trials collapsed.
        max_gap = max(6 * np.quantile(gaps, 0.25, method="lower"), 8 * top_std)
        return float(max_gap if gaps.max() > 1.5 * max_gap else gaps.max() * (1 + 1e-9))


def build_search_panels(state: StudyState, metric: str) -> list[Panel]:
    if not state.best_trial or not state.study.space:
        return []
    plot = _ScorePlot(state, metric)
    panels: list[Panel] = []
    parameters = []
    for name, short_name in get_short_names(state.study.space).items():
        distribution = state.study.space[name]
        x, pruned_x = (
            _get_coordinates(trials, name, distribution) for trials in (plot.complete, plot.pruned)
        )
        if np.isnan(x).all():
            continue
        axis = _build_axis(short_name, distribution)
        parameters.append((axis, np.append(x, pruned_x)))
        series = [
            *plot.build_series(x, pruned_x, True),
            Series(x[:1], plot.scores[:1], "ring", "best", color=1),
        ]
        file_name = to_directory_name(f"score-by-{short_name}")
        panels.append(Chart(file_name, f"Score against {axis.label}", series, axis, plot.axis))
    if len(parameters) > 1:
        panels.append(_build_score_map(plot, *parameters[0], *parameters[1]))
    return [*panels, _build_history(plot)]


def build_pareto_panels(state: StudyState, objectives: Sequence[Objective]) -> list[Panel]:
    """Return one panel for each objective after the first, against the first."""
    if len(objectives) < 2 or not state.best_trial:
        return []
    front = {trial.number: trial for trial in find_pareto_front(state, objectives)}
    dominated = [
        trial
        for number, trial in sorted(state.trials.items())
        if trial.state is TrialState.COMPLETE and number not in front
    ]
    groups = _subsample(dominated), _subsample(list(front.values())), [state.best_trial]

    def get_values(index: int) -> list[np.ndarray]:
        metric = objectives[index].metric
        return [
            np.array([to_display_unit(metric, trial.values[index]) for trial in trials]) for trials in groups
        ]

    plot = _ScorePlot(state, objectives[0].metric)
    plot.max_gap = max(plot.max_gap, 1.2 * float(np.ptp(plot.get_scores(groups[1] or groups[2]))))
    panels: list[Panel] = []
    for index, objective in enumerate(objectives[1:], 1):
        x, y = get_values(index), get_values(0)
        clipped = plot.clip_scores(y[0])
        is_shown = clipped == y[0]
        series = [
            Series(x[0][is_shown], y[0][is_shown], "hollow", "dominated", GRAY),
            *plot.mark_outliers(x[0][~is_shown], clipped[~is_shown]),
            Series(x[1], y[1], "dots", "Pareto front"),
            Series(x[2], y[2], "ring", "best", color=1),
        ]
        name = to_directory_name(f"pareto-{objective.metric}")
        x_axis, y_axis = (Axis(format_score_title(each.metric)) for each in (objective, objectives[0]))
        panels.append(Chart(name, "Pareto front", series, x_axis, y_axis))
    return panels


def build_importance_panels(importances: Mapping[str, float]) -> list[Panel]:
    if not importances:
        return []
    labels, values = list(get_short_names(importances).values()), list(importances.values())
    return [
        Bars("importances", "Parameter importances", labels, values, [f"{value:.2f}" for value in values])
    ]


def _subsample(trials: list[TrialEvent]) -> list[TrialEvent]:
    return [trials[round(index)] for index in np.linspace(0, len(trials) - 1, min(len(trials), _MAX_POINTS))]


def _build_axis(name: str, distribution: Distribution) -> Axis:
    label = f"{_SYMBOLS[name]} ({name})" if name in _SYMBOLS else name
    if isinstance(distribution, Choices):
        return Axis(label, categories=list(map(format_literal, distribution.choices)))
    bounds = distribution.low, distribution.high
    return Axis(label, distribution.log, bounds, is_integer=all(isinstance(bound, int) for bound in bounds))


def _get_coordinates(trials: Sequence[TrialEvent], name: str, distribution: Distribution) -> np.ndarray:
    """Return each trial's position on the parameter's axis, or NaN if it has none."""

    def get_coordinate(trial: TrialEvent) -> float:
        try:
            value = trial.params[name]
            return distribution.get_index(value) if isinstance(distribution, Choices) else float(value)
        except KeyError, ValueError, TypeError:  # inactive, or a value from before the sweep was edited
            return np.nan

    return np.array(list(map(get_coordinate, trials)), dtype=float)


def _build_score_map(plot: _ScorePlot, x_axis: Axis, x: np.ndarray, y_axis: Axis, y: np.ndarray) -> Chart:
    """`x` and `y` have the coordinates of the complete trials, followed by those of the pruned ones."""
    # Shades follow the rank, since a few collapsed trials would give all the others the same shade.
    merits = plot.scores if plot.state.maximize else -plot.scores
    shades = np.searchsorted(np.sort(merits), merits, side="right") / len(merits)
    levels = [
        plot.complete[round(fraction * (len(merits) - 1))].score for fraction in (1, 0.75, 0.5, 0.25, 0)
    ]
    shade_axis = Axis(plot.axis.label, categories=[format_score(plot.metric, level) for level in levels])
    count = len(merits)
    series = [
        Series(x[count:], y[count:], "hollow", "pruned", GRAY),
        Series(
            x[:count][::-1], y[:count][::-1], "dots", shades=shades[::-1]
        ),  # the best trials are drawn on top
        Series(x[:1], y[:1], "ring", "best", color=1),
    ]
    return Chart(
        "score-map", f"Score over {x_axis.label} × {y_axis.label}", series, x_axis, y_axis, shade_axis
    )


def _build_history(plot: _ScorePlot) -> Chart:
    state = plot.state
    numbers, pruned_numbers = (
        np.array([trial.number for trial in each]) for each in (plot.complete, plot.pruned)
    )
    series = plot.build_series(numbers, pruned_numbers, False)
    complete = [trial for _, trial in sorted(state.trials.items()) if trial.state is TrialState.COMPLETE]
    running_best = (np.fmax if state.maximize else np.fmin).accumulate(
        plot.clip_scores(plot.get_scores(complete))
    )
    changes = np.flatnonzero(running_best != np.append(np.nan, running_best[:-1]))
    x = [*(complete[index].number for index in changes), max(state.trials)]
    series.append(Series(x, [*running_best[changes], running_best[-1]], "steps", "best so far", color=1))
    if plot.failed:
        # Beyond the worst score, where they do not cover other markers.
        offset = 1.12 * plot.max_gap if np.isfinite(plot.max_gap) else 0.01 * (abs(plot.scores[0]) or 1)
        y = np.full(len(plot.failed), plot.scores[0] + (-offset if state.maximize else offset))
        series.append(Series([trial.number for trial in plot.failed], y, "crosses", "failed", color=6))
    return Chart("history", "Search history", series, Axis("trial", is_integer=True), plot.axis)
