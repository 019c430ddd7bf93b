"""Building an unfitted estimator from a trial's stored parameters, with one rule for its seeds."""

import copy
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from lcrc_dist.search_space import to_value_key
from lcrc_dist.tasks.base import Params, get_step_params
from lcrc_dist.tasks.registry import get_component_spec
from lcrc_dist.utils.signatures import get_parameters
from lcrc_dist.values import decode_value

if TYPE_CHECKING:
    from sklearn.pipeline import Pipeline

type Estimator = Any

PARAM_PREFIX = "model."  # of the parameters of an `InstanceSpec`
_STATEFUL_TYPES = (list, dict, np.random.RandomState, np.random.Generator)


def derive_seed(*entropy: int) -> int:
    """Return a seed below 2³¹, which every library accepts."""
    return int(np.random.SeedSequence(entropy).generate_state(1)[0]) >> 1


def iterate_seeds(seed: int) -> Iterator[int]:
    return (derive_seed(seed, index) if index else seed for index in itertools.count())


def assign_seeds(value: Any, seeds: Iterator[int]) -> Any:
    """Return a copy of `value` in which each `random_state` of None is the next of `seeds`.

    An estimator precedes its parameters, which are visited by name. A step's seeds therefore depend only on
    the steps before it, as its cache key does. A frozen estimator is neither copied nor seeded.
    """
    if type(value) in (list, tuple):
        return type(value)(assign_seeds(item, seeds) for item in value)
    if type(value) is dict:
        return {key: assign_seeds(item, seeds) for key, item in value.items()}
    is_seedable = hasattr(type(value), "get_params") or hasattr(type(value), "get_n_splits")
    if not is_seedable or not hasattr(value, "__dict__") or _is_frozen(value):
        return value
    attributes = vars(value := copy.copy(value))
    if attributes.get("random_state", 0) is None:
        value.random_state = next(seeds)
    attributes |= {
        name: assign_seeds(attributes[name], seeds) for name in sorted(attributes) if name[0] != "_"
    }
    return value


def _is_frozen(estimator: Estimator) -> bool:
    from sklearn.frozen import FrozenEstimator

    return isinstance(estimator, FrozenEstimator)


def _iterate_step_seeds(seed: int, restarts_seeds: bool) -> Iterator[Iterator[int]]:
    seeds = iterate_seeds(seed)
    return (iterate_seeds(seed) if restarts_seeds else seeds for _ in itertools.count())


@dataclass(frozen=True)
class FileSpec:
    """The steps of a sweep file, whose parameters are named STEP.NAME."""

    seed: int
    image_params: Mapping[str, Any]  # for a step that has the argument `image_shape`

    def build_estimator(self, params: Params, restarts_seeds: bool = False) -> Pipeline:
        from sklearn.pipeline import Pipeline

        names = [name for name in self.group_params(params) if params.get(f"{name}.kind", "none") != "none"]
        names.sort(key=lambda name: name == "model")
        pairs = zip(names, _iterate_step_seeds(self.seed, restarts_seeds), strict=False)
        return Pipeline(
            [(name, _build_step(params, name, seeds, self.image_params)) for name, seeds in pairs]
        )

    def group_params(self, params: Params) -> dict[str, dict[str, Any]]:
        """Return the stored parameters of each step, in the order of `params`."""
        groups: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, value in params.items():
            groups[key.partition(".")[0]][key] = value
        return groups


@dataclass(frozen=True)
class InstanceSpec:
    """An estimator object, whose parameters are named as for its `set_params`, after `PARAM_PREFIX`."""

    seed: int
    estimator: Estimator
    objects: dict[str, dict[str, Any]]  # the choices that JSON lacks, by parameter and stored value

    def decode_params(self, params: Params) -> dict[str, Any]:
        return {
            key.removeprefix(PARAM_PREFIX): self.objects.get(key, {}).get(to_value_key(value), value)
            for key, value in params.items()
            if key.startswith(PARAM_PREFIX)
        }

    def build_estimator(self, params: Params, restarts_seeds: bool = False) -> Estimator:
        from sklearn.base import clone
        from sklearn.pipeline import Pipeline

        estimator = clone(self.estimator).set_params(**clone(self.decode_params(params), safe=False))
        if restarts_seeds and isinstance(estimator, Pipeline):
            estimator.steps = list(
                map(assign_seeds, estimator.steps, _iterate_step_seeds(self.seed, True), strict=False)
            )
        return assign_seeds(estimator, iterate_seeds(self.seed))

    def group_params(self, params: Params) -> dict[str, dict[str, Any]]:
        """Return the stored parameters by the first part of their name, which is a Pipeline's step."""
        groups: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, value in params.items():
            if key.startswith(PARAM_PREFIX):
                groups[key.removeprefix(PARAM_PREFIX).partition("__")[0]][key] = value
        return groups


def build_arguments(params: Params, key: str, seeds: Iterator[int]) -> dict[str, Any]:
    """Return the arguments in the table at the dotted `key`, with its nested estimators built."""
    arguments = get_step_params(params, key)[1]
    tables = (name.removesuffix(".kind").rpartition(".") for name in params if name.endswith(".kind"))
    nested_names = {name for parent, _, name in tables if parent == key}
    for name in sorted({*arguments, *nested_names}):
        if name in nested_names:
            arguments[name] = _build_step(params, f"{key}.{name}", seeds, {})
        elif isinstance(value := arguments[name], _STATEFUL_TYPES) or hasattr(value, "get_params"):
            arguments[name] = assign_seeds(copy.deepcopy(value), seeds)  # other trials get the same object
        else:
            arguments[name] = assign_seeds(value, seeds)
    return arguments


def _build_step(params: Params, key: str, seeds: Iterator[int], image_params: Mapping[str, Any]) -> Estimator:
    if (kind := params[f"{key}.kind"]) == "none":
        return None
    constructor = get_component_spec(key, kind).load()
    defaults = _get_defaults(constructor)
    supplied = {name: image_params[name] for name in image_params if {name, "image_shape"} <= defaults.keys()}
    # A factory or a wrapper may use its argument at once. A splitter rejects one unless it shuffles.
    takes_seed = defaults.get("random_state", 0) is None and not hasattr(constructor, "get_n_splits")
    is_unset = takes_seed and decode_value(params.get(f"{key}.random_state")) is None
    seed = {"random_state": next(seeds)} if is_unset else {}
    estimator = constructor(**supplied | build_arguments(params, key, seeds) | seed)
    # A factory may return the same object each time.
    return assign_seeds(estimator if isinstance(constructor, type) else copy.deepcopy(estimator), seeds)


@functools.lru_cache(maxsize=100)
def _get_defaults(constructor: Callable[..., Estimator]) -> dict[str, Any]:
    return {name: parameter.default for name, parameter in get_parameters(constructor).items()}
