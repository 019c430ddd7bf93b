"""The commented sweep file that `lcrc init` proposes for a data set."""

import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import tomlkit
from tomlkit.items import Item

from lcrc_dist.data import Dataset, DataTable, Repeat, SplitsTable
from lcrc_dist.data.config import BUILTINS
from lcrc_dist.data.dataset import get_container
from lcrc_dist.data.errors import MissingLabelsError
from lcrc_dist.data.splits.diagnostics import describe_duplicates, list_split_warnings
from lcrc_dist.data.splits.duplicates import find_duplicates, get_split_keys
from lcrc_dist.data.splits.protocols import partition_dataset
from lcrc_dist.errors import InputError, suggest_name
from lcrc_dist.tasks.base import TaskConfig
from lcrc_dist.tasks.registry import MODELS, SUPERVISED_TASK, log_range
from sweeps.config.image_proposals import load_for_proposal
from sweeps.config.loading import load_sweep_config
from sweeps.config.proposals import MAX_TABULAR_FEATURES, format_model, propose_metric, propose_steps
from sweeps.config.schema import to_json_value

MIN_SINGLE_REPEAT_SAMPLES = 500  # with fewer samples, one test set is too noisy to compare models
BUDGET_SECONDS = 40  # on one core
# The bounds of the proposed range of lam, as multiples of the task's typical value.
LAM_FACTORS = {"robust_pca": (0.4, 4), "robust_regression": (0.3, 1000)}
_RACING_LINE = 'pruner = "racing"  # stops a trial once its first splits are behind the best trial; or "none"'


def generate_template(data_path: Path, settings: dict[str, Any], model: str = "") -> str:
    """Return a sweep file for `data_path`, with paths relative to the working directory.

    `settings` holds additional [data] keys. `model` names a low-rank model, or is empty otherwise.
    """
    is_builtin = str(data_path) in BUILTINS and not data_path.exists()
    minimal_sweep = {
        "data": {"builtin" if is_builtin else "path": data_path.as_posix()},
        "model": {"kind": "lcrc"},
    }
    overrides = {f"data.{key}": value for key, value in settings.items()}
    (data,) = load_sweep_config(minimal_sweep, overrides)[0].data_tables
    lines = (
        _propose_low_rank(data_path, data, model.lower()) if model else _propose_supervised(data_path, data)
    )
    return "\n".join(lines) + "\n"


def _propose_supervised(data_path: Path, data: dict[str, Any]) -> list[str]:
    try:
        dataset, data = load_for_proposal(data)
    except MissingLabelsError as error:
        hint = "For a low-rank model, which needs no labels, set its kind, as in --set model.kind=robust_pca"
        raise InputError(f"{error}. {hint}") from None
    duplicates = find_duplicates(dataset)
    protocol_lines, repeats = _propose_protocol(dataset, data, get_split_keys(duplicates))
    proposal = propose_steps(dataset, repeats[0])
    target = (
        f"{len(np.unique(dataset.y))} classes" if dataset.target_type == "classes" else "continuous target"
    )
    features = f"{dataset.X.shape[1]} features, " if dataset.has_features else ""
    description = f"{len(dataset.y)} samples, {features}{target}."
    notes = [*dataset.notes, *describe_duplicates(dataset, duplicates)]
    notes += [
        f"Warning: {text}" for text in (*dataset.warnings, *list_split_warnings(dataset, repeats, duplicates))
    ]
    lines = [
        *_format_header(data_path, description, notes, data),
        *_format_image_hint(dataset),
        *protocol_lines,
        "",
    ]
    if not repeats[0].has_validation_data:
        return [*lines, *proposal.lines[:-1]]
    trial_count = BUDGET_SECONDS / (proposal.job_seconds * len(repeats[0].splits) * len(repeats))
    stratified = "stratified " if dataset.target_type == "classes" else ""
    return [
        *lines,
        "[splits]",
        f"count = 4  # random {stratified}halves of the training data; or folds = 5",
        "",
        *proposal.lines,
        "[search]",
        f"trials = {int(np.clip(trial_count // 5 * 5, 5, 30))}  # per study; increase and rerun to continue",
        'sampler = "tpe"  # or "qmc", "random", "grid"',
        _RACING_LINE,
        *propose_metric(dataset, repeats[0]),
    ]


def _propose_low_rank(data_path: Path, data: dict[str, Any], model: str) -> list[str]:
    specs = {name: spec for name, spec in MODELS.items() if spec.task != SUPERVISED_TASK}
    if model not in specs:
        raise InputError(
            f"model.kind must be a low-rank model, or omitted for supervised models; got {model!r}. "
            f"{suggest_name(model, specs)}"
        )
    task = resolve_name(specs[model].task)(TaskConfig(data, {}, [], 0, Path()))
    ranges = dict(specs[model].ranges)
    if typical_lam := task.typical_lam:
        ranges["lam"] = log_range(*(float(f"{factor * typical_lam:.2g}") for factor in LAM_FACTORS[model]))
    ranges |= task.proposed_params
    range_count = sum(isinstance(value, Mapping) for value in ranges.values())
    description = "; ".join(f"{key}: {value}" for key, value in task.summary.items())
    return [
        *_format_header(data_path, description, task.notes, data),
        "",
        *format_model(model, *_format_settings(ranges)),
        "[search]",
        f"trials = {15 * range_count}  # increase and rerun to continue",
        *[_RACING_LINE] * (task.split_count > 1),
        *_format_settings({"metric": task.metric}),
    ]


def _propose_protocol(
    dataset: Dataset, data: dict[str, Any], split_keys: np.ndarray | None
) -> tuple[list[str], list[Repeat]]:
    """Return the [data] lines that hold out a test set, if there is none yet, and the resulting repeats."""

    def partition(protocol: dict[str, Any], *, allow_singleton_classes: bool = False) -> list[Repeat]:
        table = DataTable.parse(data | protocol)
        return partition_dataset(
            dataset, table, SplitsTable(), 0, split_keys, allow_singleton_classes=allow_singleton_classes
        )

    repeats = partition({}, allow_singleton_classes=True)
    if repeats[0].has_validation_data:
        repeats = partition({})  # a search follows, so a class with one sample is an error
    if repeats[0].tests:
        return [], repeats
    protocol: dict[str, Any] = {"test_fraction": 0.25}
    lines = ["test_fraction = 0.25  # held out from the search; or train_size, or test_path"]
    if len(dataset.y) < MIN_SINGLE_REPEAT_SAMPLES and "repeats" not in data:
        protocol["repeats"] = 3
        lines.append("repeats = 3  # each repeat has its own test set and its own search")
    try:
        return lines, partition(protocol)
    except InputError:
        return [
            "# There are too few samples to hold out a test set, so there are only validation scores."
        ], repeats


def _format_header(
    data_path: Path, description: str, notes: Sequence[str], data: dict[str, Any]
) -> list[str]:
    name = re.sub(r"[^\w-]+", "-", data_path.resolve().stem, flags=re.ASCII).strip("-_")[:60] or "sweep"
    return [
        *_format_comment(description),
        "# A value is fixed, a range is searched, a list is compared. Run this file with `lcrc run FILE`.",
        *_format_settings({"name": name, "seed": 0}),
        "",
        "[data]",
        *(line for note in notes for line in _format_comment(note)),
        *_format_settings(data),
    ]


def _format_image_hint(dataset: Dataset) -> list[str]:
    side = math.isqrt(feature_count := dataset.X.shape[1])
    if dataset.image_shape or feature_count <= MAX_TABULAR_FEATURES or get_container(dataset.X) != "dense":
        return []
    shape = f"{side}, {side}" if side * side == feature_count else "height, width"
    return [f"# image_shape = [{shape}]  # if the samples are images: enables HOG and images in the report"]


def _format_settings(settings: Mapping[str, Any]) -> list[str]:
    """Format one `key = value` line per setting. Nested mappings become inline tables."""
    # to_json_value converts paths to strings.
    return [f"{key} = {_to_inline_item(value).as_string()}" for key, value in to_json_value(settings).items()]


def _to_inline_item(value: Any) -> Item:
    if not isinstance(value, dict):
        return tomlkit.item(value)
    table = tomlkit.inline_table()
    table.update({key: _to_inline_item(each) for key, each in value.items()})
    return table


def _format_comment(text: str) -> list[str]:
    printable = "".join(character if character.isprintable() else "?" for character in text)
    return textwrap.wrap(printable, 100, initial_indent="# ", subsequent_indent="# ")
