"""The metrics that a sweep file names: the recognition rate, scikit-learn's scorers, and import paths."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer, get_scorer_names

from lcrc_dist.data.dataset import TargetType
from lcrc_dist.errors import InputError, format_error, suggest_name
from lcrc_dist.tasks.registry import ComponentSpec
from lcrc_dist.tasks.scoring import BinaryScorer, Responses, Scorer, compute_rate, reads_responses
from lcrc_dist.utils.signatures import get_parameters
from lcrc_dist.utils.thread_warnings import ignore_warnings

RATE = "rate"
_DEFAULT_METRICS = {"classes": RATE, "continuous": "r2"}
_MAX_CHECKED_SAMPLES = 200


def load_scorer(name: str, positive_label: Any = None) -> Scorer:
    if ":" not in name:
        if name not in (known_names := [RATE, *get_scorer_names()]):
            raise InputError(f"search.metric: unknown metric {name!r}. {suggest_name(name, known_names)}")
        scorer = compute_rate if name == RATE else get_scorer(name)
        return scorer if positive_label is None else BinaryScorer(scorer, positive_label)
    scorer = ComponentSpec(name).load()
    if not callable(scorer) or isinstance(scorer, type) or not _takes_estimator(scorer):
        raise InputError(
            f"search.metric: {name!r} is not a scorer, which is called as scorer(estimator, X, y). "
            "Convert a metric of (y_true, y_pred) with sklearn.metrics.make_scorer"
        )
    return scorer


def _takes_estimator(scorer: Scorer) -> bool:
    kinds = [each.kind.name for each in get_parameters(scorer).values()]
    first_name = next(iter(get_parameters(scorer)), "")
    is_metric = first_name.startswith(("y_", "labels_"))
    return not is_metric and ("VAR_POSITIONAL" in kinds or sum("POSITIONAL" in kind for kind in kinds) >= 3)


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


def probe_metrics(
    scorers: Mapping[str, Scorer], model: Any, y: np.ndarray, target_type: TargetType
) -> set[str]:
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

    responses = Responses(model, call_method, classes)
    for name, scorer in scorers.items():
        if not reads_responses(scorer):
            continue
        try:
            with ignore_warnings():
                scorer(responses, None, y_true)
        except (ValueError, TypeError, AttributeError) as error:
            target = (
                "a continuous target"
                if classes is None
                else f"{len(classes)} classes such as {classes.item(0)!r}"
            )
            variants = [each for each in (f"{name}_macro", f"{name}_ovr") if each in get_scorer_names()]
            hint = f" Use {variants[0]!r}." if variants and classes is not None else ""
            if classes is not None and len(classes) == 2 and ":" not in name:
                hint = " Set search.positive_label." + hint.replace(" Use", " Or use")
            raise InputError(
                f"search.metric: {name!r} cannot score {type(model).__name__} on {target}.{hint} "
                f"({format_error(error)})"
            ) from None
    return called_methods
