"""The figures that compare studies: the score against the dimension and the training size, and timings."""

import math
from collections import defaultdict
from collections.abc import Sequence

from lcrc_dist.tasks.panels import Axis, Bars, Chart, Panel, Series
from tracking.analysis.comparison import Comparison, ComparisonRow
from tracking.analysis.pivot import PivotTable, ScoreCell
from tracking.analysis.statistics import compute_mean
from tracking.analysis.timings import collect_timings
from tracking.output.formatting import format_duration, format_score_title, to_display_unit
from tracking.output.labels import assign_pivot_keys
from tracking.storage.files import to_directory_name
from tracking.storage.reader import SweepStorage

_MAX_LINES = 12
_MAX_BARS = 16


def build_dimension_panels(table: PivotTable, metric: str) -> list[Panel]:
    """Return one panel per block of `table`. All have the same score axis."""
    dims = [dim for dim in table.dims if dim is not None]
    methods = list(dict.fromkeys(method for rows in table.blocks.values() for method in rows))
    cells = [
        cell for rows in table.blocks.values() for row in rows.values() for cell in row[: len(dims)] if cell
    ]
    if len(dims) < 2 or len(methods) > _MAX_LINES or not cells:
        return []
    scores = [to_display_unit(metric, cell.score) for cell in cells]
    x_axis = Axis("dimension", log=dims[-1] > 10 * dims[0] > 0, is_integer=True)
    y_axis = Axis(format_score_title(metric, table.test_set), extent=(min(scores), max(scores)))
    panels: list[Panel] = []
    for block, rows in table.blocks.items():
        series = [
            _build_line(dims, row[: len(dims)], metric, method, methods.index(method))
            for method, row in rows.items()
            if any(row[: len(dims)])
        ]
        if series:
            name = "-".join(filter(None, ["score-by-dimension", table.dataset.name, table.test_set, block]))
            panels.append(Chart(to_directory_name(name), block, series, x_axis, y_axis))
    return panels


def build_training_size_panels(comparison: Comparison) -> list[Panel]:
    """Return one panel for each source of samples that has several training sizes."""
    metric = comparison.objective.metric
    groups: dict[tuple[str, str | None], list[ComparisonRow]] = defaultdict(list)
    for row in comparison.rows:
        if row.dataset.info.source and row.dataset.info.train_count and row.cells:
            groups[row.dataset.info.source, row.test_set].append(row)
    panels: list[Panel] = []
    for (source, test_set), rows in groups.items():
        rows.sort(key=lambda row: row.dataset.info.train_count or 0)
        sizes = [row.dataset.info.train_count or 0 for row in rows]
        if len(set(sizes)) == len(sizes) > 1 and len(comparison.methods) <= _MAX_LINES:
            series = [
                _build_line(sizes, [row.cells.get(method) for row in rows], metric, method, color)
                for color, method in enumerate(comparison.methods)
                if any(method in row.cells for row in rows)
            ]
            name = to_directory_name("-".join(filter(None, ["score-by-training-size", source, test_set])))
            x_axis, y_axis = (
                Axis("training samples", is_integer=True),
                Axis(format_score_title(metric, test_set)),
            )
            panels.append(Chart(name, source, series, x_axis, y_axis))
    return panels


def build_timing_panels(storage: SweepStorage) -> list[Panel]:
    keys = assign_pivot_keys(storage.manifest.studies)
    fit, predict, refit = collect_timings(storage, {study_id: key.method for study_id, key in keys.items()})
    panels: list[Panel] = []
    for name, title, durations in (
        ("fit-time", "Mean time to fit one split", fit),
        ("predict-time", "Mean time to predict one split", predict),
        ("refit-time", "Mean time to refit on all training data", refit),
    ):
        seconds = {method: compute_mean(each) for method, each in durations.items()}
        if methods := sorted(seconds, key=seconds.__getitem__, reverse=True)[:_MAX_BARS]:
            values = [seconds[method] for method in methods]
            suffix = f" (the {_MAX_BARS} slowest methods)" if len(seconds) > _MAX_BARS else ""
            panels.append(Bars(name, title + suffix, methods, values, list(map(format_duration, values))))
    return panels


def _build_line(
    x: Sequence[int], cells: Sequence[ScoreCell | None], metric: str, method: str, color: int
) -> Series:
    scores = [to_display_unit(metric, cell.score) if cell else math.nan for cell in cells]
    return Series(x, scores, "marked line", method, color)
