"""Expanding one step's tables into variants: a value is fixed, a range is searched, a list is compared."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from lcrc_dist.errors import InputError, suggest_name
from lcrc_dist.search_space import Distribution
from lcrc_dist.tasks.registry import ComponentSpec, get_component_spec
from lcrc_dist.values import IMPORT_TAG, get_tag
from sweeps.config.ranges import parse_distribution
from sweeps.config.values import format_label, is_range_table, parse_compared_values

MAX_STUDIES = 10_000


@dataclass(frozen=True)
class Variant:
    """A step or a nested estimator with one value per compared parameter. Names are dotted from the step."""

    fixed: dict[str, Any] = field(default_factory=dict)
    space: dict[str, Distribution] = field(default_factory=dict)
    label: str | None = None


def parse_kinds(key: str, table: Mapping[str, Any]) -> list[str]:
    if "kind" not in table:
        raise InputError(f"{key}.kind: this key is required")
    kinds = table["kind"] if isinstance(table["kind"], list) else [table["kind"]]
    if not kinds or not all(isinstance(kind, str) for kind in kinds):
        raise InputError(
            f"{key}.kind: should be a name, or a list of names to compare, not {table['kind']!r}"
        )
    return [kind.strip() if ":" in kind else kind.strip().lower() for kind in kinds]


def find_import_paths(value: Any) -> Iterator[str]:
    """Yield the import paths in a step's table or a study's parameters, at any depth."""
    if get_tag(value) == IMPORT_TAG:
        yield value[IMPORT_TAG]
    elif isinstance(value, Mapping):
        for name, item in value.items():
            if str(name).rpartition(".")[2] == "kind":
                kinds = item if isinstance(item, list) else [item]
                yield from (kind.strip() for kind in kinds if isinstance(kind, str) and ":" in kind)
            yield from find_import_paths(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from find_import_paths(item)


def list_variants(key: str, tables: list[Any]) -> list[Variant]:
    """Return the distinct variants of the `tables` at the dotted `key`."""
    variants: list[Variant] = []
    for table in tables:
        for kind in parse_kinds(key, table):
            variants += _expand_table(key, kind, {name: table[name] for name in table if name != "kind"})
    return list({json.dumps(vars(each), sort_keys=True, default=repr): each for each in variants}.values())


def make_labels(step: str, variants: list[Variant]) -> list[str]:
    """Label each variant with its kind, its dimension, and the values that differ within that kind."""
    kind_key = f"{step}.kind"
    groups: dict[str, list[Variant]] = {}
    for variant in variants:
        groups.setdefault(variant.label or variant.fixed[kind_key], []).append(variant)
    differing = {
        (group, key)
        for group, members in groups.items()
        for key in {key for member in members for key in member.fixed}
        if len({repr(member.fixed.get(key)) for member in members}) > 1
    }
    labels = []
    for variant in variants:
        group = variant.label or variant.fixed[kind_key]
        parts = [] if group == "none" else [variant.label or group.rpartition(":")[2]]
        for key, value in variant.fixed.items():
            name = key.removeprefix(f"{step}.")
            if name == "dim":
                parts.append(format_label(value))
            elif (group, key) in differing:
                is_kind = name.rpartition(".")[2] == "kind"
                parts.append(value.rpartition(":")[2] if is_kind else f"{name}_{format_label(value)[:20]}")
        labels.append("-".join(parts))
    return labels


def check_study_count(study_count: int) -> None:
    if study_count > MAX_STUDIES:
        raise InputError(
            f"the lists make {study_count:,} studies, and the limit is {MAX_STUDIES:,}. "
            "To search a list of values, write { choices = [...] }"
        )


def _expand_table(key: str, kind: str, table: dict[str, Any]) -> Iterator[Variant]:
    if kind == "none":
        if table:
            raise InputError(f'{key}: kind "none" takes no {next(iter(table))!r}')
        yield Variant({f"{key}.kind": kind})
        return
    spec = get_component_spec(key, kind)
    known_names = spec.get_parameter_names()
    label = table.pop("label", None) if key == "model" and "label" not in (known_names or ()) else None
    if label is not None and not (isinstance(label, str) and label.strip()):
        raise InputError(f"{key}.label: should be a display name, not {label!r}")
    table = {**spec.preset, **spec.ranges, **table}
    for name in table:
        if known_names is not None and name not in known_names:
            raise InputError(
                f"{key}: unknown key {name!r} for kind {kind!r}. {suggest_name(name, known_names)}"
            )
    if missing := [name for name in spec.get_required_names() if name not in table]:
        raise InputError(f"{key}.{missing[0]}: kind {kind!r} requires this key")
    options = [_expand_parameter(key, name, value, spec) for name, value in table.items()]
    check_study_count(math.prod(map(len, options)))
    for parts in itertools.product(*options):
        fixed = {name: value for part in parts for name, value in part.fixed.items()}
        space = {name: each for part in parts for name, each in part.space.items()}
        yield Variant({f"{key}.kind": kind} | fixed, space, label)


def _expand_parameter(table_key: str, name: str, value: Any, spec: ComponentSpec) -> list[Variant]:
    key = f"{table_key}.{name}"
    if is_range_table(value):
        distribution = parse_distribution(value, key, spec.is_real(name))
        # A condition names a parameter of the same table, unless it is dotted.
        when = {
            each if "." in each else f"{table_key}.{each}": values
            for each, values in distribution.when.items()
        }
        return [Variant(space={key: replace(distribution, when=when)})]
    items = value if isinstance(value, list) else [value]
    if items and all(isinstance(item, Mapping) and "kind" in item for item in items):
        return list_variants(key, items)
    return [Variant({key: each}) for each in parse_compared_values(value, key)]
