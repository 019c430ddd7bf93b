"""Converting scikit-learn's `param_distributions` to search spaces."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from types import NoneType
from typing import Any

import numpy as np
from sklearn.model_selection import ParameterGrid

from lcrc_dist.errors import InputError
from lcrc_dist.search_space import (
    Choices,
    Distribution,
    FloatRange,
    IntRange,
    round_significant,
    to_value_key,
)
from lcrc_dist.tasks.estimator_spec import PARAM_PREFIX
from lcrc_dist.tasks.fingerprints import fingerprint_object, name_object
from lcrc_dist.utils.signatures import get_parameters
from lcrc_dist.values import OBJECT_TAG

_SCALAR_TYPES = (NoneType, bool, int, float, str)
_QUANTILE_COUNT = 501
_MIN_TAIL_PROBABILITY = 1e-4  # the quantiles 0 and 1 may be infinite


def convert_spaces(
    param_distributions: Any, is_stored: bool
) -> tuple[list[dict[str, Distribution]], dict[str, dict[str, Any]]]:
    """Return one space per dict, with the names in the sorted order that ParameterGrid uses.

    Also returns the choices that JSON cannot represent, by parameter and by the key of their stored value.
    If the search `is_stored`, that value is the same in a later run.
    """
    tables = [param_distributions] if isinstance(param_distributions, Mapping) else param_distributions
    if not (isinstance(tables, Sequence) and tables and all(isinstance(table, Mapping) for table in tables)):
        raise InputError(
            f"param_distributions must be a dict or a list of dicts; got {param_distributions!r:.60}"
        )
    objects: dict[str, dict[str, Any]] = defaultdict(dict)
    spaces: list[dict[str, Distribution]] = [{} for _ in tables]
    for space, table in zip(spaces, tables, strict=True):
        for name in sorted(table):
            values = _convert_values(name, table[name])
            key = PARAM_PREFIX + name
            space[key] = (
                _encode_choices(values, objects[key], is_stored) if isinstance(values, list) else values
            )
    return spaces, objects


def _convert_values(name: str, values: Any) -> Distribution | list[Any]:
    optuna = sys.modules.get("optuna")  # whoever passes its distributions has imported it
    if optuna and isinstance(values, optuna.distributions.CategoricalDistribution):
        values = values.choices
    elif optuna and isinstance(values, optuna.distributions.IntDistribution):
        return IntRange(values.low, values.high, values.log, None if values.step == 1 else values.step)
    elif optuna and isinstance(values, optuna.distributions.FloatDistribution):
        return FloatRange(values.low, values.high, values.log, values.step)
    elif hasattr(values, "ppf"):
        return _convert_scipy_distribution(values)
    values = list(values) if isinstance(values, np.ndarray) and values.ndim else values
    ParameterGrid({name: values})  # raises as GridSearchCV does, unless it is a non-empty list
    return list(values)


def _convert_scipy_distribution(frozen: Any) -> Distribution:
    family = getattr(getattr(frozen, "dist", None), "name", None)
    if hasattr(distribution := getattr(frozen, "dist", frozen), "xk"):  # rv_discrete(values=(xk, pk))
        values = distribution.xk + (frozen.support()[0] - distribution.xk[0])
        return Choices(values[distribution.pk > 0].tolist(), distribution.pk[distribution.pk > 0].tolist())
    if family == "randint" and float(frozen.support()[0]).is_integer():
        low, high = frozen.support()
        return IntRange(int(low), int(high))
    if family in ("uniform", "loguniform", "reciprocal"):
        low, high = map(float, frozen.support())
        if family == "uniform" or (
            low > 0 and np.isclose(frozen.median(), np.sqrt(low * high))
        ):  # not shifted
            return FloatRange(low, high, log=family != "uniform")
    probabilities = np.linspace(0, 1, _QUANTILE_COUNT).clip(_MIN_TAIL_PROBABILITY, 1 - _MIN_TAIL_PROBABILITY)
    quantiles = [round_significant(quantile) for quantile in frozen.ppf(probabilities).tolist()]
    if hasattr(frozen, "pmf") and not all(quantile.is_integer() for quantile in quantiles):
        return Choices(list(counts := Counter(quantiles)), list(map(float, counts.values())))
    if hasattr(frozen, "pmf"):
        return IntRange(int(quantiles[0]), int(quantiles[-1]), quantiles=quantiles)
    return FloatRange(quantiles[0], quantiles[-1], quantiles=quantiles)


def _encode_choices(values: list[Any], objects: dict[str, Any], is_stored: bool) -> Choices:
    """Each position is a choice. An object or a repeated scalar gets a name, and is added to `objects`."""
    choices = [value.item() if isinstance(value, np.generic) else value for value in values]
    scalars = {
        repr(each): index for index, each in reversed(list(enumerate(choices))) if type(each) in _SCALAR_TYPES
    }
    indices = sorted(set(range(len(choices))) - set(scalars.values()))
    names = {index: name_object(choices[index]) if is_stored else str(index) for index in indices}
    name_counts = Counter(names.values())
    for index, name in names.items():
        if name_counts[name] > 1:  # a fingerprint tells them apart in any order
            name = fingerprint_object(choices[index])[0]
        stored = {OBJECT_TAG: describe_object(choices[index]), "fingerprint": name}
        while to_value_key(stored) in objects:
            stored["fingerprint"] += "+"
        objects[to_value_key(stored)], choices[index] = choices[index], stored
    return Choices(choices)


def describe_object(value: Any) -> str:
    """Return a short text that is the same in every process."""
    return re.sub(r" at 0x[0-9a-f]+", "", " ".join(repr(value).split()))[:60]


def list_custom_params(estimator: Any) -> dict[str, Any]:
    """Return the parameters, nested ones included, that are plain values and differ from their defaults."""
    params, custom = estimator.get_params(), {}
    for name, value in params.items():
        parent, _, own_name = name.rpartition("__")
        default = get_parameters(type(params.get(parent, estimator))).get(own_name)
        if default and type(value) in _SCALAR_TYPES and repr(value) != repr(default.default):
            custom[name] = value
    return custom
