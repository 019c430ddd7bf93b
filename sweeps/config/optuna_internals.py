"""The private attributes of Optuna's samplers and pruners, which have no public accessors."""

import copy
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import optuna
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler, GridSampler, PartialFixedSampler

type ConstraintsFunction = Callable[[optuna.trial.FrozenTrial], Sequence[float]]


def list_nested(component: object) -> list[Any]:
    """Return a sampler or a pruner and those that it wraps, outermost first."""
    components = [component]
    for outer in components:
        attributes = getattr(outer, "__dict__", {}).values()
        components += [
            each
            for each in attributes
            if isinstance(each, BaseSampler | BasePruner) and each not in components
        ]
    return components


def has_custom_class(component: object) -> bool:
    return not all(type(each).__module__.startswith("optuna.") for each in list_nested(component))


def copy_component[T](component: T) -> T:
    """Return a copy that can be pickled. One thread uses it, so a genetic sampler's lock is left out."""
    locks = (each._thread_lock for each in list_nested(component) if hasattr(each, "_thread_lock"))
    return copy.deepcopy(component, {id(lock): nullcontext() for lock in locks})


def get_listed_values(sampler: object) -> dict[str, list[Any]]:
    """Return the values that a sampler's grid and its fixed parameters allow, by parameter name."""
    values: dict[str, list[Any]] = {}
    for each in reversed(list_nested(sampler)):
        if isinstance(each, GridSampler):
            values |= each._search_space
        elif isinstance(each, PartialFixedSampler):
            values |= {name: [value] for name, value in each._fixed_params.items()}
    return values


def pop_constraints_function(sampler: BaseSampler) -> ConstraintsFunction | None:
    """Take `constraints_func` from a sampler, which then relies on `set_constraints`."""
    function = None
    for each in list_nested(sampler):
        for owner in (each, getattr(each, "_after_trial_strategy", each)):
            if own_function := getattr(owner, "_constraints_func", None):
                function, owner._constraints_func = function or own_function, None
    return function


def set_constraints(study: optuna.Study, number: int, constraints: list[float]) -> None:
    """Unlike `Trial.set_constraint`, this also works for a running trial that `Study.add_trial` added."""
    trial_id = study._storage.get_trial_id_from_study_id_trial_number(study._study_id, number)
    study._storage.set_trial_system_attr(trial_id, "constraints", constraints)
