"""The input and the result of a fit to precomputed distances."""

import copy
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from lcrc_dist.tasks.estimator_spec import Estimator
from lcrc_dist.utils.cache import Cache


@dataclass(frozen=True)
class FitInput:
    """The final step's input on one split. Nothing may write to its arrays."""

    X: Any
    y: Any
    arguments: Mapping[str, Any]  # of `fit`
    query_count: int  # the rows that the model will predict
    cache: Cache


@dataclass(frozen=True)
class PrecomputedFit:
    """A fitted copy of the user's estimator, with the "precomputed" option.

    `convert_queries` takes samples and their cache key. It returns the input of `estimator`, or None if
    only the plain estimator gives scikit-learn's result for them.
    """

    estimator: Estimator
    convert_queries: Callable[[Any, Hashable], Any]
    cached_seconds: float = 0.0  # that an earlier trial spent on the training samples' distances


def copy_with_params(model: Estimator, **params: Any) -> Estimator:
    """Return a copy of the unfitted `model`. `clone` and `set_params` would cost as much as a small fit."""
    vars(model := copy.copy(model)).update(params)
    return model
