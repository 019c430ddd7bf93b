"""Converting scikit-learn's `param_distributions` to search spaces."""

import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lcrc_dist.errors import InputError
from lcrc_dist.search_space import (
    Choices,
    Distribution,
    FloatRange,
    IntRange,
    round_significant,
    to_value_key,
)
from lcrc_dist.tasks.estimator import FINGERPRINT_KEY, PARAM_PREFIX, ParameterDecoder
from lcrc_dist.tasks.fingerprints import fingerprint_value
from lcrc_dist.utils.signatures import get_parameters
from lcrc_dist.values import OBJECT_TAG

_QUANTILE_COUNT = 501
_MIN_TAIL_PROBABILITY = 1e-4  # the quantiles 0 and 1 may be infinite


def convert_spaces(param_distributions: Any) -> tuple[list[dict[str, Distribution]], ParameterDecoder]:
    """Return one space per dict, with the names in the sorted order that ParameterGrid uses."""
    tables = [param_distributions] if isinstance(param_distributions, Mapping) else param_distributions
    if not (isinstance(tables, Sequence) and tables and all(isinstance(table, Mapping) for table in tables)):
        raise InputError(
            f"param_distributions must be a dict or a list of dicts; got {param_distributions!r:.60}"
        )
    decoder = ParameterDecoder({})
    spaces = [
        dict(_convert_parameter(name, table[name], decoder) for name in sorted(table)) for table in tables
    ]
    return spaces, decoder


def _convert_parameter(name: str, values: Any, decoder: ParameterDecoder) -> tuple[str, Distribution]:
    key = f"{PARAM_PREFIX}{name}"
    optuna = sys.modules.get("optuna")  # whoever passes its distributions has imported it
    if optuna and isinstance(values, optuna.distributions.CategoricalDistribution):
        values = values.choices
    elif optuna and isinstance(values, optuna.distributions.IntDistribution):
        return key, IntRange(values.low, values.high, values.log, None if values.step == 1 else values.step)
    elif optuna and isinstance(values, optuna.distributions.FloatDistribution):
        return key, FloatRange(values.low, values.high, values.log, values.step)
    elif hasattr(values, "ppf"):
        return key, _convert_scipy_distribution(values)
    is_list = isinstance(values, Sequence | np.ndarray) and not isinstance(values, str) and len(values) > 0
    if not is_list:
        raise InputError(
            f"param_distributions[{name!r}] must be a non-empty list, or a SciPy or Optuna distribution; "
            f"got {values!r:.60}. Put a single value in a list"
        )
    choices = [_encode_choice(value, decoder) for value in values]
    return key, Choices(list({to_value_key(choice): choice for choice in choices}.values()))


def _convert_scipy_distribution(frozen: Any) -> Distribution:
    family = getattr(getattr(frozen, "dist", None), "name", None)
    if family == "randint":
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
    if hasattr(frozen, "pmf"):
        return IntRange(int(quantiles[0]), int(quantiles[-1]), quantiles=quantiles)
    return FloatRange(quantiles[0], quantiles[-1], quantiles=quantiles)


def _encode_choice(value: Any, decoder: ParameterDecoder) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    fingerprint = fingerprint_value(value)
    decoder.objects[fingerprint] = value
    return {OBJECT_TAG: describe_object(value), FINGERPRINT_KEY: fingerprint}


def describe_object(value: Any) -> str:
    """Return a short text that is the same in every process."""
    return re.sub(r" at 0x[0-9a-f]+", "", " ".join(repr(value).split()))[:60]


def list_custom_params(estimator: Any) -> dict[str, Any]:
    """Return the parameters, nested ones included, that are plain values and differ from their defaults."""
    params, custom = estimator.get_params(), {}
    for name, value in params.items():
        parent, _, own_name = name.rpartition("__")
        default = get_parameters(type(params.get(parent, estimator))).get(own_name)
        if (
            default
            and (value is None or type(value) in (bool, int, float, str))
            and repr(value) != repr(default.default)
        ):
            custom[name] = value
    return custom
