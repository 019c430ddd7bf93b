"""Rendering panels with matplotlib, at the width of one column of a two-column paper.

Margins are computed from the labels' widths, because a layout engine draws every figure twice.
"""

import io
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lcrc_dist.tasks.panels import GRAY, Axis, Bars, Chart, Images, Panel, Series, SeriesStyle
from tracking.figures.text import FONT_SIZE, count_lines, measure_text, shorten_text, wrap_text
from tracking.figures.ticks import compute_scale, mask_undrawable

# Lengths are in points.
_WIDTH = 3.4 * 72
_PLOT_HEIGHT = 125
_LINE_HEIGHT = 10
_MARGIN = 5
_LEGEND_HANDLE_WIDTH = 24
_COLOR_BAR_WIDTH = 7
_MAX_IMAGES_PER_ROW = 4
_MAX_CATEGORY_LABELS = 20

# Okabe and Ito's palette, which color-blind readers can distinguish. Its yellow is too light for lines.
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_GRAY = "#8a949e"
_MARKERS = "osD^v<>pPXh*"
_HOLLOW_POINTS = {"linestyle": "", "markerfacecolor": "none", "markeredgewidth": 0.6}
_STYLES: dict[SeriesStyle, dict[str, Any]] = {
    "line": {},
    "steps": {"drawstyle": "steps-post"},
    "segments": {"linewidth": 0.4},
    # Hollow markers of different shapes stay visible where scores are equal.
    "marked line": {"markersize": 5, "markerfacecolor": "none", "linewidth": 1},
    "dots": {"linestyle": "", "markersize": 3.5, "alpha": 0.75, "markeredgewidth": 0},
    "hollow": {**_HOLLOW_POINTS, "marker": "o", "markersize": 3},
    "ring": {"linestyle": "", "marker": "o", "markersize": 8, "markerfacecolor": "none", "zorder": 3},
    "crosses": {"linestyle": "", "marker": "x", "markersize": 3.5},
    "up": {**_HOLLOW_POINTS, "marker": "^", "markersize": 4},
    "down": {**_HOLLOW_POINTS, "marker": "v", "markersize": 4},
}
_RC_PARAMS: Any = {
    "font.size": FONT_SIZE,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "text.usetex": False,
    "text.parse_math": False,  # users' labels may contain dollar signs
    "lines.linewidth": 1.2,
    "axes.linewidth": 0.6,
    "image.aspect": "auto",
    "image.interpolation": "none",
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "savefig.bbox": "standard",
    "savefig.dpi": 300,
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
    "svg.fonttype": "none",
    "svg.hashsalt": "lcrc",  # with the metadata below, equal figures give equal files
}
_METADATA: dict[str, Any] = {
    "svg": dict.fromkeys(["Date", "Creator", "Format", "Type"]),
    "pdf": {"CreationDate": None},
    "png": {},
}


def render_panel(panel: Panel, file_format: str) -> bytes:
    """Return `panel` as a "pdf", "png" or "svg" file."""
    buffer = io.BytesIO()
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():
        if file_format == "svg":  # the viewer draws the text, with its own fonts
            warnings.filterwarnings("ignore", "Glyph .* missing from")
        draw_panel(panel).savefig(buffer, format=file_format, metadata=_METADATA[file_format])
    return buffer.getvalue()


def draw_panel(panel: Panel) -> Figure:
    with matplotlib.rc_context(_RC_PARAMS):
        canvas = _Canvas(panel.title)
        match panel:
            case Chart():
                _draw_chart(canvas, panel)
            case Bars():
                _draw_bars(canvas, panel)
            case Images():
                _draw_images(canvas, panel)
        return canvas.finish()


class _Canvas:
    """A figure that is filled from the top, and whose height is known only at the end."""

    def __init__(self, title: str) -> None:
        self.figure = Figure(dpi=72)
        self._title = wrap_text(title, _WIDTH / 1.2)
        self._rectangles: dict[Axes, tuple[float, float, float, float]] = {}
        self._legend_options: dict[str, Any] = {}
        self.height: float = _MARGIN + (count_lines(self._title) * _LINE_HEIGHT + 4 if title else 0)

    def add_axes(self, left: float, width: float, height: float) -> Axes:
        """Add axes whose top is at the current height, which the caller then advances."""
        axes = self.figure.add_axes((0, 0, 1, 1))
        axes.set_title("", y=1)  # an explicit position skips the search for a free one
        self._rectangles[axes] = left, self.height, width, height
        return axes

    def reserve_legend(self, labels: list[str]) -> None:
        labels = [wrap_text(label, _WIDTH - 2 * _LEGEND_HANDLE_WIDTH) for label in labels]
        widths = [measure_text(label) + _LEGEND_HANDLE_WIDTH for label in labels]
        column_count = next(
            count
            for count in range(len(labels), 0, -1)
            if count == 1 or sum(map(max, np.array_split(widths, count))) <= _WIDTH - _MARGIN
        )
        line_counts = np.array_split([count_lines(label) for label in labels], column_count)
        self._legend_options = {"labels": labels, "ncols": column_count, "top": self.height}
        self.height += max(map(sum, line_counts)) * (_LINE_HEIGHT + 1) + 3

    def finish(self) -> Figure:
        figure, height = self.figure, self.height + _MARGIN
        figure.set_size_inches(_WIDTH / 72, height / 72)
        for axes, (left, top, width, size) in self._rectangles.items():
            axes.set_position((left / _WIDTH, 1 - (top + size) / height, width / _WIDTH, size / height))
        figure.text(0.5, 1 - _MARGIN / height, self._title, ha="center", va="top", weight="bold")
        if options := self._legend_options:
            figure.legend(
                [line for line in figure.axes[0].lines if line.get_label() == "legend"],
                options["labels"],
                ncols=options["ncols"],
                loc="upper center",
                bbox_to_anchor=(0.5, 1 - options["top"] / height),
                frameon=False,
                borderpad=0,
                borderaxespad=0,
                handlelength=1.5,
                handletextpad=0.4,
                columnspacing=1.2,
                labelspacing=0.3,
            )
        return figure


def _draw_chart(canvas: _Canvas, chart: Chart) -> None:
    points = [
        (series, mask_undrawable(chart.x, series.x), mask_undrawable(chart.y, series.y))
        for series in chart.series
    ]
    points = [(series, x, y) for series, x, y in points if not np.isnan(x + y).all()]
    if labels := [series.label for series, _, _ in points if series.label]:
        canvas.reserve_legend(labels)
    if chart.x and chart.y:
        x_values = np.concatenate([[], *(x for _, x, _ in points)])
        y_values = np.concatenate(
            [[], *(_compute_error_bounds(series, y).ravel() for series, _, y in points)]
        )
        axes = _add_chart_axes(canvas, chart.x, chart.y, x_values, y_values, chart.shade_axis)
    else:
        axes = canvas.add_axes(_MARGIN, _WIDTH - 2 * _MARGIN, 1.6 * _PLOT_HEIGHT)
        canvas.height += 1.6 * _PLOT_HEIGHT
        axes.set_axis_off()
        axes.set_aspect("equal")
        axes.margins(0.06)
    for series, x, y in points:
        _draw_series(axes, series, x, y)


def _add_chart_axes(
    canvas: _Canvas, x_axis: Axis, y_axis: Axis, x: np.ndarray, y: np.ndarray, shade_axis: Axis | None
) -> Axes:
    x_scale, y_scale = compute_scale(x_axis, x), compute_scale(y_axis, y)
    y_ticks, y_labels = _select_ticks(y_scale.ticks, y_scale.labels, _PLOT_HEIGHT // _LINE_HEIGHT)
    y_title = wrap_text(y_axis.label, _PLOT_HEIGHT + 25)
    y_offset = max(map(measure_text, y_labels), default=0) + 9
    left = _MARGIN + count_lines(y_title) * _LINE_HEIGHT + y_offset
    shade_offset = max(map(measure_text, shade_axis.categories)) + 9 if shade_axis else 0
    right = 3 * _MARGIN + (_COLOR_BAR_WIDTH + shade_offset + _LINE_HEIGHT if shade_axis else 0)
    width = _WIDTH - left - right

    x_ticks, x_labels = _select_ticks(x_scale.ticks, x_scale.labels, _MAX_CATEGORY_LABELS)
    x_label_width = max(map(measure_text, x_labels), default=0)
    is_rotated = x_label_width > min(
        width / (len(x_labels) or 1) - 2, 2 * right if not x_axis.categories else width
    )
    x_offset = (x_label_width if is_rotated else _LINE_HEIGHT) + 8
    x_title = wrap_text(x_axis.label, width)

    axes = canvas.add_axes(left, width, _PLOT_HEIGHT)
    for name, axis in (("xscale", x_axis), ("yscale", y_axis)):
        if axis.log:
            axes.set(**{name: "log"})
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(length=2.5, width=0.6, pad=2.5)
    axes.set_xticks(x_ticks, x_labels, rotation=90 * is_rotated)
    axes.set_yticks(y_ticks, y_labels)
    axes.set(xlim=x_scale.limits, ylim=y_scale.limits, xlabel=x_title, ylabel=y_title, axisbelow=True)
    axes.grid(axis="y", color="#e5e8eb", linewidth=0.5)
    axes.xaxis.set_label_coords(0.5, -x_offset / _PLOT_HEIGHT)
    axes.yaxis.set_label_coords(-y_offset / width, 0.5)
    if shade_axis:
        _draw_color_bar(
            canvas.add_axes(left + width + _MARGIN, _COLOR_BAR_WIDTH, _PLOT_HEIGHT), shade_axis, shade_offset
        )
    canvas.height += _PLOT_HEIGHT + x_offset + count_lines(x_title) * _LINE_HEIGHT
    return axes


def _draw_color_bar(axes: Axes, axis: Axis, label_offset: float) -> None:
    axes.imshow(np.linspace(0, 1, 64)[:, None], "viridis", origin="lower", extent=(0, 1, 0, 1))
    axes.set_axis_off()
    for position, label in zip(np.linspace(0, 1, len(axis.categories)), axis.categories, strict=True):
        axes.text(1.4, position, label, va="center")
    title = shorten_text(axis.label, _PLOT_HEIGHT)
    axes.text(1 + label_offset / _COLOR_BAR_WIDTH, 0.5, title, va="center", rotation=90)


def _draw_series(axes: Axes, series: Series, x: np.ndarray, y: np.ndarray) -> None:
    color = _GRAY if series.color == GRAY else _COLORS[series.color % len(_COLORS)]
    if series.y_errors is not None:
        bars = np.vstack([_compute_error_bounds(series, y), np.full(len(y), np.nan)])
        axes.plot(np.repeat(x, 3), bars.T.ravel(), color=color, linewidth=0.5, alpha=0.35)
    if series.shades is not None:
        axes.scatter(
            x, y, 16, series.shades, cmap="viridis", vmin=0, vmax=1, edgecolors="white", linewidths=0.3
        )
        return
    style = dict(_STYLES[series.style])
    if series.style == "marked line":
        style["marker"] = _MARKERS[series.color % len(_MARKERS)]
    elif series.style == "dots":
        style["marker"] = _MARKERS[series.color // len(_COLORS)]
    axes.plot(x, y, color=color, label="legend" if series.label else "", **style)
    for text, point in zip(series.annotations, zip(x, y, strict=True), strict=False):
        label = shorten_text(text, 60)
        axes.annotate(label, point, (0, 3), textcoords="offset points", ha="center", size=FONT_SIZE - 2)


def _compute_error_bounds(series: Series, y: np.ndarray) -> np.ndarray:
    errors = 0 if series.y_errors is None else np.nan_to_num(mask_undrawable(None, series.y_errors))
    return np.array([y - errors, y + errors])


def _draw_bars(canvas: _Canvas, bars: Bars) -> None:
    labels = [wrap_text(label, 0.45 * _WIDTH) for label in bars.labels]
    heights = np.array([count_lines(label) * _LINE_HEIGHT + 4 for label in labels])
    centers = np.cumsum(heights) - heights / 2
    axes = canvas.add_axes(0, _WIDTH, float(heights.sum()))
    canvas.height += heights.sum()
    left = 2 * _MARGIN + max(map(measure_text, labels))
    max_length = _WIDTH - left - 2 * _MARGIN - max(map(measure_text, bars.value_labels))
    lengths = max_length * np.array(bars.values) / (max(bars.values) or 1)
    axes.set(xlim=(0, _WIDTH), ylim=(heights.sum(), 0))
    axes.set_axis_off()
    axes.hlines(centers, left, left + lengths, _COLORS[0], linewidth=_LINE_HEIGHT - 1)
    for label, value_label, center, length in zip(labels, bars.value_labels, centers, lengths, strict=True):
        axes.text(left - _MARGIN, center, label, ha="right", va="center")
        axes.text(left + length + 3, center, value_label, va="center")


def _draw_images(canvas: _Canvas, panel: Images) -> None:
    count = len(panel.images)
    column_count = (
        count if count < _MAX_IMAGES_PER_ROW else 2 if count == _MAX_IMAGES_PER_ROW else _MAX_IMAGES_PER_ROW
    )
    cell_width = (_WIDTH - _MARGIN) / column_count
    aspect = float(np.clip(panel.images[0].shape[0] / panel.images[0].shape[1], 0.25, 4))
    image_height = min((cell_width - _MARGIN) * aspect, 1.2 * _PLOT_HEIGHT)
    image_width = image_height / aspect
    cell_height = image_height + max(map(len, panel.captions)) * _LINE_HEIGHT + _MARGIN
    height = -(-count // column_count) * cell_height
    axes = canvas.add_axes(0, _WIDTH, height + 2)  # one for all images, since axes are slow to create
    canvas.height += height + 2
    axes.set_axis_off()
    for index, (image, caption) in enumerate(zip(panel.images, panel.captions, strict=True)):
        row, column = divmod(index, column_count)
        center, top = _MARGIN / 2 + (column + 0.5) * cell_width, row * cell_height
        low, high = panel.value_range or (float(image.min()), float(image.max()))
        pixels = np.clip(np.nan_to_num((image.astype(float) - low) / ((high - low) or 1)), 0, 1)
        left, right, bottom = center - image_width / 2, center + image_width / 2, top + image_height
        axes.imshow(pixels, "gray", vmin=0, vmax=1, extent=(left, right, bottom, top))
        if panel.value_range:
            axes.plot(
                [left, right, right, left, left], [top, top, bottom, bottom, top], color=_GRAY, linewidth=0.5
            )
        text = "\n".join(shorten_text(line, cell_width) for line in caption)
        axes.text(center, bottom + 2, text, ha="center", va="top", size=FONT_SIZE - 1)
    axes.set(xlim=(0, _WIDTH), ylim=(height, -2))


def _select_ticks(ticks: list[float], labels: list[str], max_count: int) -> tuple[list[float], list[str]]:
    step = -(-len(ticks) // max_count) or 1
    return ticks[::step], [shorten_text(label, 0.3 * _WIDTH) for label in labels[::step]]
