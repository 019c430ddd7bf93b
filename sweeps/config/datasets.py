"""Expanding the [data] tables into data sets: a list of values for a scalar key is compared."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lcrc_dist.errors import InputError

MAX_DATASETS = 100

# A list is a single value for every other key, as in image_shape = [32, 32].
_COMPARABLE_KEYS = (
    "path",
    "builtin",
    "min_per_class",
    "test_fraction",
    "train_per_class",
    "test_per_class",
    "train_size",
    "test_size",
)
_TRAINING_SIZE_KEYS = ("test_fraction", "train_per_class", "train_size")


@dataclass(frozen=True)
class DatasetConfig:
    name: str  # empty if the sweep has one data set and does not name it
    table: dict[str, Any]
    source: str = ""  # `name` without the training size


def list_datasets(tables: list[dict[str, Any]]) -> list[DatasetConfig]:
    datasets = [dataset for index, table in enumerate(tables) for dataset in _expand_table(index, table)]
    if len(datasets) > MAX_DATASETS:
        raise InputError(f"data: the lists make {len(datasets):,} data sets, and the limit is {MAX_DATASETS}")
    if len(datasets) == 1:
        return [DatasetConfig(tables[0].get("name", ""), datasets[0].table)]
    name, count = Counter(dataset.name for dataset in datasets).most_common(1)[0]
    if count > 1:
        raise InputError(f"data: {count} data sets are named {name!r}. Give each table its own name key")
    return datasets


def _expand_table(index: int, table: dict[str, Any]) -> list[DatasetConfig]:
    table = dict(table)
    name = table.pop("name", None)
    if name is not None and not (isinstance(name, str) and name.strip()):
        raise InputError(f"data.name: should be a display name, not {name!r}")
    compared = {key: table[key] for key in _COMPARABLE_KEYS if isinstance(table.get(key), list)}
    if not 0 < (count := math.prod(map(len, compared.values()))) <= MAX_DATASETS:
        raise InputError(f"data: the lists make {count:,} data sets, and must make 1 to {MAX_DATASETS}")
    datasets = []
    for values in itertools.product(*compared.values()):
        chosen = dict(zip(compared, values, strict=True))
        expanded = table | chosen
        source = Path(str(expanded.get("path") or expanded.get("builtin") or f"data_{index}")).stem
        is_source_compared = "path" in chosen or "builtin" in chosen
        parts = [name, source if is_source_compared or not name else None]
        settings = {key: f"{key}_{value}" for key, value in chosen.items() if key not in ("path", "builtin")}
        other_settings = [text for key, text in settings.items() if key not in _TRAINING_SIZE_KEYS]
        full_name, source_name = (
            "-".join(filter(None, [*parts, *each])) for each in (settings.values(), other_settings)
        )
        datasets.append(DatasetConfig(full_name, expanded, source_name))
    return datasets
