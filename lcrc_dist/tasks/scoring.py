"""The metrics of supervised models: the recognition rate, and scikit-learn's scorers."""

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils import Tags, TargetTags

from lcrc_dist.data.dataset import TargetType
from lcrc_dist.errors import InputError, format_error, suggest_name

RATE = "rate"
_DEFAULT_METRICS = {"classes": RATE, "continuous": "r2"}
_MAX_CHECKED_SAMPLES = 200


class Responses:
    """A proxy for a fitted model in a scorer. It computes each response on demand, at most once.

    `call_method` returns the result of the model's method of that name. `classes` is None for a regressor.
    """

    def __init__(
        self, model: Any, classes: np.ndarray | None, call_method: Callable[[str], np.ndarray]
    ) -> None:
        self.classes_ = classes
        self._call_method = functools.cache(call_method)
        # Scorers choose a response by the attributes that exist.
        if classes is not None and hasattr(model, "decision_function"):
            self.decision_function = self._create_method("decision_function")
        if classes is not None:
            self.predict_proba = self._create_method("predict_proba")
        self.predict = self._create_method("predict")

    def binarize(self, positive_label: Any) -> Responses:
        """Return a binary classifier's responses with the class True for `positive_label`."""
        is_reversed = self.classes_ is not None and self.classes_[0] == positive_label

        def call_method(method: str) -> np.ndarray:
            response = self._call_method(method)
            if method == "predict":
                return np.asarray(response == positive_label)
            return (-response if response.ndim == 1 else response[:, ::-1]) if is_reversed else response

        return Responses(self, np.array([False, True]), call_method)

    def __sklearn_tags__(self) -> Tags:
        return Tags("regressor" if self.classes_ is None else "classifier", TargetTags(required=True))

    def _create_method(self, name: str) -> Callable[[Any], np.ndarray]:
        call_method = self._call_method

        def method(_: Any) -> np.ndarray:
            return call_method(name).copy()  # a scorer may negate it in place

        method.__name__ = name
        return method


def check_metric_names(names: Sequence[str]) -> None:
    known_names = [RATE, *get_scorer_names()]
    for name in names:
        if name not in known_names:
            raise InputError(f"search.metric: unknown metric {name!r}. {suggest_name(name, known_names)}")


def resolve_metrics(names: Sequence[str], target_type: TargetType) -> list[str]:
    """Return `names` followed by the default metric, without repetitions."""
    if RATE in names and target_type == "continuous":
        raise InputError(f'search.metric: {RATE!r} requires classes, but the target is continuous. Use "r2"')
    return list(dict.fromkeys([*names, _DEFAULT_METRICS[target_type]]))


def resolve_positive_label(label: Any, y: np.ndarray, target_type: TargetType) -> Any:
    """Return the class that `label` names, also as text, or None if `label` is None."""
    if label is None:
        return None
    classes = np.unique(y).tolist() if target_type == "classes" else []
    if len(classes) != 2:
        raise InputError("search.positive_label requires a target with exactly two classes")
    for candidate in classes:
        if candidate == label or str(candidate) == str(label):
            return candidate
    raise InputError(
        f"search.positive_label: {label!r} is not one of the classes {classes[0]!r} and {classes[1]!r}"
    )


def compute_scores(
    names: Sequence[str], responses: Responses, y_true: np.ndarray, positive_label: Any = None
) -> dict[str, float]:
    """Compute each metric. A failure of any but the first is a warning, and its score is omitted."""
    if positive_label is not None:
        responses, y_true = responses.binarize(positive_label), y_true == positive_label
    scores = {names[0]: _compute_score(names[0], responses, y_true)}
    for name in names[1:]:
        try:
            scores[name] = _compute_score(name, responses, y_true)
        except Exception as error:  # a scorer or a user's model can raise any exception
            warnings.warn(f"metric {name!r} failed: {format_error(error)}", stacklevel=2)
    return scores


def probe_metrics(names: Sequence[str], model: Any, y: np.ndarray, target_type: TargetType) -> set[str]:
    """Try each metric on targets like `y`, and return the names of the methods of `model` that they call.

    Raises InputError if a metric fails. The responses are synthetic, so that no model is fitted.
    """
    classes = np.unique(y) if target_type == "classes" else None
    # Some regression metrics require positive values, so the sample includes the minimum.
    y_true = np.append(
        y[:: math.ceil(len(y) / _MAX_CHECKED_SAMPLES)], y.min() if classes is None else classes
    )
    called_methods = set()

    def call_method(method: str) -> np.ndarray:
        called_methods.add(method)
        if classes is None:
            return y_true + 0.1  # fractional, even if the target is a count
        if method == "predict":
            return y_true
        is_vector = method == "decision_function" and len(classes) == 2
        return np.full(len(y_true) if is_vector else (len(y_true), len(classes)), 1 / len(classes))

    responses = Responses(model, classes, call_method)
    for name in names:
        try:
            with warnings.catch_warnings(action="ignore"):
                _compute_score(name, responses, y_true)
        except (ValueError, TypeError, AttributeError) as error:
            target = (
                "a continuous target"
                if classes is None
                else f"{len(classes)} classes such as {classes.item(0)!r}"
            )
            variants = [each for each in (f"{name}_macro", f"{name}_ovr") if each in get_scorer_names()]
            hint = f" Use {variants[0]!r}." if variants and classes is not None else ""
            if classes is not None and len(classes) == 2:
                hint = " Set search.positive_label." + hint.replace(" Use", " Or use")
            raise InputError(
                f"search.metric: {name!r} cannot score {type(model).__name__} on {target}.{hint} "
                f"({format_error(error)})"
            ) from None
    return called_methods


def _compute_score(name: str, responses: Responses, y_true: np.ndarray) -> float:
    if name == RATE:
        return float(np.mean(responses.predict(None) == y_true))
    return float(get_scorer(name)(responses, None, y_true))
