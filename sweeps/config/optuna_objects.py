"""The Optuna sampler or pruner that a user names or passes, and the values to which a sampler is limited."""

import math
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler, BruteForceSampler, GridSampler

from lcrc_dist.errors import InputError
from lcrc_dist.search_space import (
    MAX_TRIALS,
    Choices,
    Distribution,
    SearchSpace,
    get_finite_axes,
    iterate_points,
    to_value_key,
)
from lcrc_dist.tasks.registry import ComponentSpec
from lcrc_dist.utils.signatures import get_parameters
from sweeps.config.optuna_internals import copy_component, get_listed_values, list_nested
from sweeps.config.schema import SearchConfig, get_short_name, report_component_errors


def build_component(search: SearchConfig, key: str, seed: int = 0) -> Any:
    """Instantiate `search.KEY`, with `seed` if it takes one, or copy its object so that it stays unused."""
    source, base_class = getattr(search, key), BaseSampler if key == "sampler" else BasePruner
    with report_component_errors(key):
        if isinstance(source, str):
            cls = ComponentSpec(source).load()
            defaults = {"seed": seed} if "seed" in get_parameters(cls) else {}
            built = cls(**defaults | getattr(search, f"{key}_options"))
        elif isinstance(source, type):
            raise InputError(f"pass an instance of {source.__name__}, not the class")
        else:
            built = copy_component(source)
        if not isinstance(built, base_class):
            raise InputError(f"{type(built).__name__} is not an Optuna {base_class.__name__}")
    return built


def has_grid(sampler: BaseSampler, kinds: Any = GridSampler | BruteForceSampler) -> bool:
    return any(isinstance(each, kinds) for each in list_nested(sampler))


def restrict_space(space: SearchSpace, sampler: BaseSampler) -> SearchSpace:
    """Return the part of `space` that the grid and the fixed parameters of `sampler` allow."""
    listed_values, restricted = get_listed_values(sampler), dict[str, Distribution]()
    for name, each in space.items():
        if has_grid(sampler, BruteForceSampler) and (
            getattr(each, "quantiles", None) or get_finite_axes({name: each}) is None
        ):
            raise InputError(
                f"search.sampler: BruteForceSampler cannot enumerate {name}. "
                f"Give it choices, or a range of at most {MAX_TRIALS:,} steps"
            )
        if labels := listed_values.get(get_short_name(name)):
            values = (_decode_label(name, each, label) for label in labels)
            choices = list({to_value_key(value): value for value in values}.values())
            restricted[name] = Choices(choices, when=each.when)
        elif each.size == 1 or not has_grid(sampler, GridSampler):
            restricted[name] = each
        elif any(map(each.is_active, iterate_points(restricted, get_finite_axes(restricted) or {}))):
            raise InputError(f"search.sampler: the grid has no values for {get_short_name(name)!r}")
        else:  # only an enqueued trial can meet its condition
            restricted[name] = Choices([each.get_value_at(0.5)], when=each.when)
    return restricted


def check_listed_names(spaces: Iterable[SearchSpace], sampler: BaseSampler) -> None:
    searched_names = {get_short_name(name) for space in spaces for name in space}
    if unknown_names := get_listed_values(sampler).keys() - searched_names:
        raise InputError(
            f"search.sampler has values for {sorted(unknown_names)}, "
            f"but the searched parameters are {sorted(searched_names)}"
        )


def _decode_label(name: str, distribution: Distribution, label: Any) -> Any:
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(distribution, Choices):
        if isinstance(label, Hashable) and label in distribution.label_indices:
            return distribution.choices[distribution.label_indices[label]]
        expected = f"one of {distribution.labels!r:.200}"
    else:
        is_number = type(label) in (int, float) and math.isfinite(label)
        if (
            is_number
            and (value := distribution.round_value(label)) in distribution
            and math.isclose(value, label)
        ):
            return value
        expected = f"in the range {distribution.to_config()}"
    raise InputError(f"search.sampler: the value {label!r:.60} of {name} is not {expected}")
