"""Saved views for MLflow's UI, whose default view shows no score. Their JSON is the UI's internal state."""

import json
from collections.abc import Collection, Sequence
from typing import Any
from urllib.parse import quote

from lcrc_dist.search_space import Choices
from tracking.mlflow_export.entities import (
    PARENT_TAG,
    RANK_TAG,
    SEARCH_PREFIX,
    get_param_metric_key,
    sanitize_key,
    sanitize_name,
    to_milliseconds,
)
from tracking.storage.schema import Manifest, Study

STUDIES_VIEW, TRIALS_VIEW, NESTED_VIEW, SWEEPS_VIEW = "studies", "trials", "nested", "sweeps"

# Without these, a new browser opens the pages for language models, with a panel for the assistant.
FIRST_VISIT_SCRIPT = b"""<script>
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] ??= "true";
</script>"""

_VIEW_TAG_PREFIX = "mlflow.sharedViewState."
_STUDY_VIEW_PREFIX = "study-"  # followed by the id of the study's run
_MAX_STUDY_VIEWS = 12
_MAX_KEYS = 6  # per chart or table, because a tag's length and a screen's width are limited
_SCORE = "validation_score"
_RANK_COLUMN = f"tags.`{RANK_TAG}`"


def format_view_path(experiment_id: str, view: str) -> str:
    return f"#/experiments/{experiment_id}/runs?viewStateShareKey={view}"


def format_comparison_path(experiment_ids: Sequence[str]) -> str:
    experiments = quote(json.dumps(list(experiment_ids), separators=(",", ":")))
    return f"#/compare-experiments/s?experiments={experiments}&viewStateShareKey={SWEEPS_VIEW}"


def build_view_tags(
    manifest: Manifest, ranked_studies: Sequence[tuple[Study, str]], stored_tag_keys: Collection[str]
) -> dict[str, str | None]:
    """Return the experiment tags of the views, with None for those to delete.

    `ranked_studies` has the studies with the ids of their runs, best first.
    """
    studies = manifest.studies
    compared = _find_compared_params(studies)
    searched = list(dict.fromkeys(key for study in studies for key in study.space))[:_MAX_KEYS]
    scores = _format_columns("metrics", [_SCORE, "validation_std"])
    test_score = _format_columns("metrics", ["test_score"])
    best = _format_columns("tags", ["best", *["pareto"] * (len(manifest.objectives) > 1)])
    dataset = _format_columns("tags", ["dataset"] * (len(manifest.datasets) > 1))
    study_columns = [best[0], *dataset, *scores, *test_score, "metrics.`trials_completed`"]
    trial_columns = [*best, *dataset, *scores]
    views = {
        STUDIES_VIEW: _build_view(
            "Studies",
            "tags.level = 'study'",
            study_columns + _format_columns("tags", [f"best.{key}" for key in searched]),
            _build_study_charts(manifest),
        ),
        TRIALS_VIEW: _build_view(
            "Best trials",
            "tags.level = 'trial'",
            trial_columns + _format_columns("params", searched + compared),
            _build_trial_charts(studies, compared),
        ),
        # The UI nests runs only if they are sorted by start time.
        NESTED_VIEW: _build_view(
            "Studies and their trials",
            "",
            trial_columns + test_score + _format_columns("params", searched),
            [],
            order_key="attributes.start_time",
        ),
        SWEEPS_VIEW: _build_view(
            "Studies of several sweeps",
            "tags.level = 'study'",
            [*_format_columns("tags", ["sweep", "best"]), scores[0], *test_score, "tags.`metric`"],
            [],
        ),
    }
    for study, run_id in ranked_studies[:_MAX_STUDY_VIEWS] if len(studies) > 1 else ():
        views[_STUDY_VIEW_PREFIX + run_id] = _build_view(
            f"Trials of {sanitize_name(study.id)}",
            f"tags.`{PARENT_TAG}` = '{run_id}'",
            trial_columns + _format_columns("params", list(study.space)[:_MAX_KEYS]),
            _build_trial_charts([study], []),
        )
    outdated_keys = [key for key in stored_tag_keys if key.startswith(_VIEW_TAG_PREFIX + _STUDY_VIEW_PREFIX)]
    created = {"createdAt": to_milliseconds(manifest.created)}
    return dict.fromkeys(outdated_keys) | {
        _VIEW_TAG_PREFIX + key: json.dumps(view | created) for key, view in views.items()
    }


def _build_view(
    name: str,
    search_filter: str,
    columns: list[str],
    charts: list[dict[str, Any]],
    order_key: str = _RANK_COLUMN,
) -> dict[str, Any]:
    state = {
        "searchFilter": search_filter,
        "orderByKey": order_key,
        "orderByAsc": True,
        "selectedColumns": columns,
        "columnOrder": columns,
        "columnWidths": {column: _get_column_width(column) for column in columns},
        "runsHiddenMode": "SHOW_ALL",
    }
    if charts:  # in their own section; the UI adds a chart for every metric below it
        state |= {
            "compareRunSections": [{"uuid": "lcrc", "name": name, "display": True, "columns": 2}],
            "compareRunCharts": [
                {**chart, "uuid": f"lcrc-{index}", "metricSectionId": "lcrc"}
                for index, chart in enumerate(charts)
            ],
            "isAccordionReordered": True,
        }
    return {"name": name, "state": json.dumps(state)}


def _find_compared_params(studies: list[Study]) -> list[str]:
    keys = dict.fromkeys(key for study in studies for key in study.fixed)
    return [key for key in keys if len({repr(study.fixed.get(key)) for study in studies}) > 1][:_MAX_KEYS]


def _format_columns(kind: str, keys: list[str]) -> list[str]:
    return [f"{kind}.`{sanitize_key(key)}`" for key in keys]


def _get_column_width(column: str) -> int:
    """A parameter's value must not be truncated, since its exponent comes last."""
    if column.startswith(("params.", "tags.`best.")):
        return 190
    return 70 if column in _format_columns("tags", ["best", "pareto"]) else 135


def _build_study_charts(manifest: Manifest) -> list[dict[str, Any]]:
    curve = f"{SEARCH_PREFIX}best_so_far" + ".repeat_0" * (manifest.repeat_count > 1)
    bars = [{"type": "BAR", "metricKey": key} for key in (_SCORE, "test_score")]
    return [*bars, {"type": "LINE", "metricKey": curve, "xAxisKey": "step", "lineSmoothness": 0}]


def _build_trial_charts(studies: list[Study], compared: list[str]) -> list[dict[str, Any]]:
    ranges = [
        [
            sanitize_key(get_param_metric_key(study, key))
            for key, distribution in study.space.items()
            if not isinstance(distribution, Choices)
        ]
        for study in studies
    ]
    range_keys = max(ranges, key=len, default=[])[:_MAX_KEYS]
    # The parallel-coordinates chart omits a run that lacks one of its axes.
    params = [key for key in compared if all(key in study.fixed for study in studies)]
    params += [
        key for key in studies[0].space if all(isinstance(each.space.get(key), Choices) for each in studies)
    ]
    metrics = [key for key in range_keys if all(key in keys for keys in ranges)]
    parallel = {
        "type": "PARALLEL",
        "selectedParams": [sanitize_key(key) for key in params[:_MAX_KEYS]],
        "selectedMetrics": [*metrics, _SCORE],
    }
    charts: list[dict[str, Any]] = [parallel] if params or metrics else []
    # With several studies, these charts would show differences between studies as effects of a parameter.
    if len(studies) == 1:
        *axes, score = ({"key": key, "type": "METRIC"} for key in [*range_keys, _SCORE])
        if len(axes) > 1:
            charts.append({"type": "CONTOUR", "xaxis": axes[0], "yaxis": axes[1], "zaxis": score})
        charts += [{"type": "SCATTER", "xaxis": axis, "yaxis": score} for axis in axes[:3]]
    return charts
