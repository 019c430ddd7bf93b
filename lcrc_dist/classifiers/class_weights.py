"""Class weights, which correct the decision rule's bias toward large classes through the penalties."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lcrc_dist.errors import InputError
from lcrc_dist.utils.class_batches import ClassLayout
from lcrc_dist.utils.typing import Array
from lcrc_dist.utils.validation import check_positive

type ClassWeight = str | Mapping[Any, float] | None


def check_class_weight(class_weight: Any) -> None:
    if isinstance(class_weight, Mapping):
        for label, weight in class_weight.items():
            check_positive(f"class_weight[{label!r}]", weight)
    elif not (class_weight is None or (isinstance(class_weight, str) and class_weight == "balanced")):
        raise InputError(
            f"class_weight must be 'balanced', a dict from labels to weights, or None; got {class_weight!r}."
        )


def compute_penalty_factors(class_weight: str | Mapping[Any, float], layout: ClassLayout) -> Array:
    """Return 1/√weight of each row's class. Without the square root, the rule would favor small classes."""
    if isinstance(class_weight, Mapping):
        weights = _look_up_weights(class_weight, layout.classes.tolist())
    else:
        weights = layout.class_sizes.mean() / layout.class_sizes
    factors = np.empty(layout.row_count)
    for batch in layout.batches:
        batch.view_by_class(factors)[:] = weights[batch.class_indices, None] ** -0.5
    return factors


def _look_up_weights(class_weight: Mapping[Any, float], labels: list[Any]) -> Array:
    # As in scikit-learn, extra keys are valid if every class has a weight: a split may lack a class.
    unweighted_labels, unknown_keys = set(labels) - set(class_weight), set(class_weight) - set(labels)
    if unweighted_labels and unknown_keys:
        raise InputError(
            f"class_weight has the key {min(map(repr, unknown_keys))}, which is not a training label, "
            f"and has no key for the label {min(unweighted_labels)!r}."
        )
    return np.array([class_weight.get(label, 1) for label in labels], dtype=float)
