"""The figures of a refit: its convergence, its sample weights and its test errors."""

from collections import Counter

import numpy as np

from lcrc_dist.tasks.panels import GRAY, Arrays, Axis, Bars, Chart, Images, Panel, Series
from tracking.analysis.arrays import get_test_arrays, get_training_curves
from tracking.storage.files import to_directory_name
from tracking.storage.schema import RefitEvent

_MAX_CURVE_POINTS = 200
_MAX_SCATTER_POINTS = 1000
_MAX_CONFUSIONS = 10
_CURVE_LABELS = {"residual_norm": "residual ‖l‖", "negative_norm": "other-class energy ‖β⁻‖"}


def build_convergence_panels(arrays: Arrays) -> list[Panel]:
    panels: list[Panel] = []
    for name, curve in get_training_curves(arrays).items():
        if len(curve) > 1:
            label = _CURVE_LABELS.get(name, name.replace("_", " "))
            steps = _subsample_indices(len(curve), _MAX_CURVE_POINTS)
            file_name, series = to_directory_name(f"convergence-{name}"), [Series(steps + 1, curve[steps])]
            x_axis = Axis("step", is_integer=True)
            y_axis = Axis(label, log=bool(0 < 100 * curve.min() < curve.max()))
            panels.append(Chart(file_name, f"Convergence: {label}", series, x_axis, y_axis))
    return panels


def build_weight_panels(arrays: Arrays) -> list[Panel]:
    weights = arrays.get("weight", np.zeros(0))
    if weights.ndim != 1 or weights.dtype.kind != "f" or not weights.size or np.ptp(weights) == 0:
        return []
    ranks = _subsample_indices(len(weights), _MAX_CURVE_POINTS)
    series = [Series(ranks + 1, np.sort(weights)[ranks])]
    x_axis = Axis("training samples, sorted by weight", is_integer=True)
    panels: list[Panel] = [Chart("weights", "Learned weights", series, x_axis, Axis("weight γ"))]
    for extreme in ("highest", "lowest"):
        if f"{extreme}.images" in arrays:
            captions = [
                [f"class {arrays['label'][index]}", f"γ = {weights[index]:.3g}"]
                for index in arrays[f"{extreme}.position"]
            ]
            title = f"Training images with the {extreme} weights"
            panels.append(Images(f"weights-{extreme}", title, list(arrays[f"{extreme}.images"]), captions))
    return panels


def build_prediction_panels(refit: RefitEvent, arrays: Arrays) -> list[Panel]:
    """Return one panel per test set: the most confused classes, or predictions against targets."""
    panels: list[Panel] = []
    for test_set in refit.tests:
        match get_test_arrays(arrays, test_set):
            case {"target": targets, "prediction": predicted}:
                panels.append(_build_regression_panel(test_set, targets, predicted))
            case {"label": labels, "predicted": predicted} if (labels != predicted).any():
                panels.append(_build_confusion_panel(test_set, labels, predicted))
    return panels


def _build_confusion_panel(test_set: str, labels: np.ndarray, predicted: np.ndarray) -> Bars:
    is_error = labels != predicted
    errors = Counter(zip(labels[is_error].tolist(), predicted[is_error].tolist(), strict=True))
    pairs = errors.most_common(_MAX_CONFUSIONS)
    return Bars(
        to_directory_name(f"confusions-{test_set}"),
        f"Most confused in {test_set} (true → predicted)",
        [f"{label} → {prediction}" for (label, prediction), _ in pairs],
        [count for _, count in pairs],
        [f"{count} of {np.sum(labels == label)}" for (label, _), count in pairs],
    )


def _build_regression_panel(test_set: str, targets: np.ndarray, predicted: np.ndarray) -> Chart:
    indices, bounds = _subsample_indices(len(targets), _MAX_SCATTER_POINTS), [targets.min(), targets.max()]
    series = [Series(bounds, bounds, color=GRAY), Series(targets[indices], predicted[indices], "dots")]
    name = to_directory_name(f"predictions-{test_set}")
    return Chart(name, f"Predictions on {test_set}", series, Axis("target"), Axis("prediction"))


def _subsample_indices(count: int, max_count: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(int)
