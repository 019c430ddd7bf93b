"""The studies of a sweep file: one per combination of its data sets and its steps' variants."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lcrc_dist.errors import InputError
from lcrc_dist.search_space import (
    MAX_TRIALS,
    Choices,
    Distribution,
    FloatRange,
    SearchSpace,
    count_points,
    get_finite_axes,
    get_grid_values,
)
from lcrc_dist.tasks.registry import get_component_spec
from sweeps.config.datasets import list_datasets
from sweeps.config.schema import SearchConfig, SweepConfig
from sweeps.config.steps import check_study_count, list_variants, make_labels, parse_kinds
from sweeps.config.values import parse_value
from tracking.storage.schema import Study

DEFAULT_TRIAL_COUNT = 50
DEFAULT_GRID_POINTS = 10


def list_kinds(config: SweepConfig) -> list[tuple[str, str]]:
    """Return every (step, kind) pair, validated without importing the kinds."""
    pairs = [
        (step, kind)
        for step, tables in config.step_tables.items()
        for table in tables
        for kind in parse_kinds(step, table)
    ]
    for step, kind in pairs:
        if kind != "none" or step == "model":
            get_component_spec(step, kind)
    return pairs


def list_studies(config: SweepConfig) -> list[Study]:
    """Return the studies, ordered so that those with the same data and features are adjacent."""
    datasets = list_datasets(config.data_tables)
    variants = {step: list_variants(step, tables) for step, tables in config.step_tables.items()}
    check_study_count(len(datasets) * math.prod(map(len, variants.values())))
    # A further step is part of the ids only if it is compared, since there may be many.
    labeled = [
        zip(each, [""] if step in config.steps and len(each) == 1 else make_labels(step, each), strict=True)
        for step, each in variants.items()
    ]
    studies = []
    for (index, dataset), combination in itertools.product(enumerate(datasets), itertools.product(*labeled)):
        labels = [label for _, label in reversed(combination)] + [dataset.name] * (len(datasets) > 1)
        fixed = {name: value for variant, _ in combination for name, value in variant.fixed.items()}
        space = {name: each for variant, _ in combination for name, each in variant.space.items()}
        space = _resolve_conditions(space, fixed)
        trial_count = get_trial_count(space, config.search)
        studies.append(
            Study("-".join(filter(None, labels)), fixed, space, trial_count, index, combination[-1][0].label)
        )
    for index, setting in enumerate(config.search.enqueue):
        if not any(_match_setting(setting, study.space) for study in studies):
            raise InputError(
                f"search.enqueue: entry {index + 1} ({setting!r:.80}) fits no study. "
                "Each key must be a searched parameter, and each value must be in its range"
            )
    check_sampler_names(studies, config.search)
    ids = make_unique([study.id for study in studies])
    return [replace(study, id=study_id) for study, study_id in zip(studies, ids, strict=True)]


def check_sampler_names(studies: list[Study], search: SearchConfig) -> None:
    if search.has_custom_sampler:
        from sweeps.config.optuna_objects import build_component, check_listed_names

        check_listed_names((study.space for study in studies), build_component(search, "sampler"))


def make_unique(names: list[str], taken: Iterable[str] = ()) -> Iterator[str]:
    """Append ".2", ".3", … to repeated or `taken` names, skipping suffixes that give another name."""
    counts = Counter(taken)
    reserved = {*names, *counts}
    for name in names:
        counts[name] += 1
        while counts[name] > 1 and f"{name}.{counts[name]}" in reserved:
            counts[name] += 1
        yield name if counts[name] == 1 else f"{name}.{counts[name]}"


def get_grid_axes(space: SearchSpace, search: SearchConfig) -> dict[str, Sequence[Any]]:
    """Continuous ranges get `grid_points` values each, or as many as `trials` allows."""
    sizes = [distribution.size for distribution in space.values()]
    finite_count, continuous_count = math.prod(filter(None, sizes)), sizes.count(None)
    point_count = search.grid_points or DEFAULT_GRID_POINTS
    if search.trials and continuous_count and not search.grid_points:
        point_count = max(2, math.floor((search.trials / finite_count) ** (1 / continuous_count) + 1e-9))
    if finite_count * point_count**continuous_count > MAX_TRIALS:
        raise InputError(f"the grid over {', '.join(space)} has more than {MAX_TRIALS:,} points")
    return {name: get_grid_values(distribution, point_count) for name, distribution in space.items()}


def get_trial_count(space: SearchSpace, search: SearchConfig) -> int:
    """Return a study's budget, which is at most the number of distinct settings."""
    if search.sampler == "grid":
        grid_size = count_points(space, get_grid_axes(space, search), MAX_TRIALS)
        return min(grid_size + len(list_enqueued(space, search)), search.trials or MAX_TRIALS)
    trial_count = search.trials or DEFAULT_TRIAL_COUNT
    if search.has_custom_sampler:
        from sweeps.config.optuna_objects import build_component, has_grid, restrict_space

        sampler = build_component(search, "sampler")
        allowed_space = restrict_space(space, sampler)
        if has_grid(sampler) and not search.trials:
            # The study ends when the grid is exhausted. The surplus is for the trials of an earlier grid.
            grid_size = count_points(allowed_space, get_finite_axes(allowed_space) or {}, MAX_TRIALS)
            trial_count = min(trial_count + grid_size + len(search.enqueue), MAX_TRIALS)
    axes = get_finite_axes(space)
    return trial_count if axes is None else count_points(space, axes, trial_count)


def list_enqueued(space: SearchSpace, search: SearchConfig) -> list[dict[str, Any]]:
    """Return the entries of `search.enqueue` that lie in `space`, with dotted names."""
    return [params for setting in search.enqueue if (params := _match_setting(setting, space))]


def _match_setting(setting: Mapping[str, Any], space: SearchSpace, prefix: str = "") -> dict[str, Any] | None:
    params: dict[str, Any] = {}
    for key, value in setting.items():
        name = next((each for each in (f"{prefix}{key}", f"model.{prefix}{key}") if each in space), None)
        if name is None:  # TOML reads the dotted key model.lam as a nested table
            nested = _match_setting(value, space, f"{prefix}{key}.") if isinstance(value, Mapping) else None
            if not nested:
                return None
            params |= nested
        elif (value := parse_value(value, f"search.enqueue.{key}")) in space[name]:
            params[name] = float(value) if isinstance(space[name], FloatRange) else value
        else:
            return None
    return params


def _resolve_conditions(space: dict[str, Distribution], fixed: Mapping[str, Any]) -> dict[str, Distribution]:
    """Evaluate the conditions on fixed values, and order each parameter after those that it depends on."""
    resolved: dict[str, Distribution] = {}
    inactive: set[str] = set()
    pending = dict(space)
    while pending:
        name = next((name for name, each in pending.items() if pending.keys().isdisjoint(each.when)), None)
        if name is None:
            raise InputError(f"the when conditions of {', '.join(pending)} form a cycle")
        distribution = pending.pop(name)
        for parent, values in distribution.when.items():
            if parent not in fixed and parent not in space:
                raise InputError(f"{name}.when: {parent} is not set, so it cannot be a condition")
            if parent in space and not all(value in space[parent] for value in values):
                raise InputError(f"{name}.when: {values!r} are not all values of {parent}")
            if parent in inactive or (parent in fixed and fixed[parent] not in Choices(values)):
                inactive.add(name)
        if name not in inactive:
            when = {parent: values for parent, values in distribution.when.items() if parent in space}
            resolved[name] = replace(distribution, when=when)
    return resolved
