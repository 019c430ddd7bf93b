import base64
import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from lcrc_dist.search_space import Choices, IntRange
from lcrc_dist.tasks.panels import Axis, Bars, Chart, Images, Series
from tests.support.factories import LAM, add_trial, create_finished_sweep, create_sweep, make_study
from tracking.figures import render_study_figures
from tracking.figures.drawing import draw_panel, render_panel
from tracking.figures.refit import build_prediction_panels
from tracking.figures.study import build_study_panels
from tracking.figures.ticks import compute_scale
from tracking.storage.schema import RefitEvent

SVG = "{http://www.w3.org/2000/svg}"


def get_series(chart):
    return {series.label: series for series in chart.series}


def build_panels(directory, trials, space=LAM, **fields):
    study = make_study(space=space)
    writer = create_sweep(directory, [study], **fields)
    for number, (params, scores) in enumerate(trials):
        add_trial(writer, study, number, params, scores)
    return build_study_panels(writer, study)


def assert_fits_in_figure(panel):
    figure = draw_panel(panel)
    bounds = figure.get_tightbbox(FigureCanvasAgg(figure).get_renderer())
    assert figure.bbox_inches.padded(0.01).count_contains(bounds.corners()) == 4
    return figure


def test_a_study_has_one_file_per_panel_and_one_with_all(tmp_path):
    storage = create_finished_sweep(tmp_path, [make_study()], classes=("<script>", "a&b\x01"))
    roots = {
        name: ElementTree.fromstring(svg) for name, svg in render_study_figures(storage, make_study()).items()
    }
    assert not any(list(root.iter(f"{SVG}script")) for root in roots.values())
    assert "<script> → a&b\\x01" in roots["figures/confusions-test.svg"].itertext()
    assert len(list(roots["figures/weights-lowest.svg"].iter(f"{SVG}image"))) == 8
    assert len(roots["figures.svg"]) == len(roots) - 1 == 9


def test_a_study_without_trials_has_no_figures(tmp_path):
    assert render_study_figures(create_sweep(tmp_path, [make_study()]), make_study()) == {}


@pytest.mark.parametrize(
    ("maximize", "best_lam", "steps"), [(True, 10, [60, 80, 80]), (False, 1, [60, 40, 40])]
)
def test_the_panels_show_the_trials(tmp_path, maximize, best_lam, steps):
    scores = {0.01: [], 0.1: [0.5, 0.7], 1: [0.4, 0.4], 10: [0.8, 0.8], 50: [None, 0.55]}
    trials = [({"model.lam": lam}, each) for lam, each in scores.items()]
    by_lam, history = map(get_series, build_panels(tmp_path, trials, maximize=maximize))
    points = by_lam["trial ± std"]
    assert dict(zip(points.x, points.y, strict=True)) == pytest.approx({0.1: 60, 1: 40, 10: 80})
    assert points.y_errors[1] == pytest.approx(100 * np.std([0.5, 0.7], ddof=1))
    assert by_lam["best"].x == [best_lam]
    assert (by_lam["pruned (estimate)"].x, by_lam["pruned (estimate)"].y) == ([50], pytest.approx([55]))
    assert history["best so far"].y == pytest.approx(steps)
    assert history["failed"].x == [0]
    assert not 40 <= history["failed"].y[0] <= 80


@pytest.mark.parametrize("collapsed_count", [1, 8])
def test_collapsed_trials_do_not_flatten_the_others(tmp_path, collapsed_count):
    scores = [0.1] * collapsed_count + [0.95, 0.96, 0.97, 0.96, 0.95]
    panels = build_panels(
        tmp_path, [({"model.lam": 2.0**-index}, [each]) for index, each in enumerate(scores)]
    )
    assert len(get_series(panels[0])["off scale"].x) == collapsed_count
    assert all(draw_panel(panel).axes[0].get_ylim()[0] > 80 for panel in panels)


def test_choices_are_categories_and_inactive_parameters_are_not_drawn(tmp_path):
    space = {"model.limit": Choices([1, 1.0, True]), "model.degree": IntRange(2, 5)}
    trials = [({"model.limit": True}, [0.6]), ({"model.limit": 1.0, "model.degree": 3}, [0.5])]
    by_limit, by_degree, *others = build_panels(tmp_path, trials, space)
    assert (by_limit.x.categories, by_limit.series[0].x.tolist()) == (["1", "1.0", "true"], [2, 1])
    np.testing.assert_array_equal(by_degree.series[0].x, [np.nan, 3])
    for panel in (by_limit, by_degree, *others):
        assert_fits_in_figure(panel)


def test_confusions_are_counted_by_pair_and_regression_has_a_scatter_plot():
    arrays = {"test.a.b.label": np.array([1, 1, 1, 2, 2]), "test.a.b.predicted": np.array([2, 2, 1, 3, 2])}
    arrays |= {"test.a.target": np.array([1.5, 2.5]), "test.a.prediction": np.array([1.0, 3.0])}
    bars, chart = build_prediction_panels(RefitEvent("", 0, 0, {}, {"a.b": {}, "a": {}}, 0), arrays)
    assert (bars.labels, bars.value_labels) == (["1 → 2", "2 → 3"], ["2 of 3", "1 of 2"])
    assert (chart.series[-1].x.tolist(), chart.series[-1].y.tolist()) == ([1.5, 2.5], [1, 3])


VALUES = st.floats(-1e100, 1e100) | st.sampled_from([np.nan, np.inf, 0.0, 1.0, 1 + 1e-15])


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.tuples(VALUES, VALUES), min_size=1, max_size=5), st.booleans(), st.booleans())
@example([(-5.0, -62.96), (-1.0, -62.97)], False, True)
def test_every_drawable_point_is_inside_the_axes(points, log, is_integer):
    x, y = np.array(points).T
    chart = Chart(
        "name", "Title", [Series(x, y, "marked line")], Axis("x", log, is_integer=is_integer), Axis("y")
    )
    (axes,) = assert_fits_in_figure(chart).axes
    is_drawable = np.isfinite(x + y) & ((x > 1e-150) | (not log))
    pixels = axes.transData.transform(np.array(points)[is_drawable])
    assert axes.bbox.count_contains(pixels) == is_drawable.sum()


def test_long_labels_fit_and_stay_distinct():
    labels = [f"RandomForestClassifier class_weight=balanced n_estimators={count}" for count in (100, 200)]
    bars = Bars("name", "A long title " * 6, labels, [1, 2], ["1 s", "2 s"])
    assert {text.get_text()[-3:] for text in assert_fits_in_figure(bars).axes[0].texts} >= {"100", "200"}
    series = [Series([0, 1], [0, 1], "marked line", label, color) for color, label in enumerate(labels * 4)]
    (axes,) = assert_fits_in_figure(
        Chart("name", "", series, Axis(labels[0], categories=labels), Axis(labels[1]))
    ).axes
    assert len({label.get_text() for label in axes.get_xticklabels()}) == 2
    assert len({line.get_marker() for line in axes.lines}) == 8


@pytest.mark.parametrize(
    ("axis", "values", "expected"),
    [
        (Axis(""), [0.1, 0.35], "0.1 0.2 0.3"),
        (Axis("", is_integer=True), [0, 2], "0 1 2"),
        (Axis("", log=True), [1e-3, 1], "10⁻³ 0.01 0.1 1"),
        (Axis("", log=True), [5, 54], "5 10 20 50"),
    ],
)
def test_ticks_are_round_numbers(axis, values, expected):
    assert " ".join(compute_scale(axis, np.array(values)).labels) == expected


def test_an_image_keeps_its_pixels():
    svg = render_panel(Images("name", "", [np.array([[-1, 0.6, 1], [1, 1, -1]])], [[]]), "svg").decode()
    (encoded,) = re.findall(r'base64,([^"]+)', svg)
    pixels = np.array(Image.open(io.BytesIO(base64.b64decode(encoded))).convert("L"))
    assert pixels.tolist() == [[0, 204, 255], [255, 255, 0]]
