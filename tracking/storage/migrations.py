"""Reading format 1, and rewriting it as format 2.

A format 1 weights file is a segment with one entry, so a migration moves no arrays.
"""

import json
import math
import shutil
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from lcrc_dist.search_space import Choices, Distribution, FloatRange, IntRange
from tracking.storage import files
from tracking.storage.encoding import encode_event
from tracking.storage.schema import (
    DatasetInfo,
    Event,
    FileRange,
    Manifest,
    Objective,
    RefitEvent,
    StatusEvent,
    Study,
    SweepStatus,
    TrialEvent,
    TrialState,
    WeightsEvent,
)

# Format 1 stored the name of the task's class.
_TASK_NAMES = {
    "Classification": "classification",
    "GraphicalModel": "graphical_model",
    "RobustPCA": "robust_pca",
    "RobustRegression": "robust_regression",
    "CompressiveRecovery": "compressive_recovery",
}


def convert_format_1_manifest(values: dict[str, Any]) -> Manifest:
    summary = values["summary"]

    def find_count(suffix: str) -> int | None:  # format 1 has these counts only under its display labels
        return next((count for label, count in summary.items() if label.endswith(suffix)), None)

    fit_count, validation_count = find_count("to fit in a split"), find_count("to validate in a split")
    dataset = DatasetInfo(
        fingerprint=values["fingerprint"],
        repeat_count=values["repeats"],
        split_count=values["splits"],
        config=values["sweep"]["data"],
        train_count=fit_count + validation_count if fit_count and validation_count else None,
        fit_count=fit_count,
        validation_count=validation_count,
        summary=summary,
        notes=values["notes"],
    )
    studies = [
        Study(
            study["id"],
            study["fixed"],
            {name: _convert_range(table) for name, table in study["space"].items()},
            study["trials"],
            breaks_ties_by_center=False,
        )
        for study in values["studies"]
    ]
    return Manifest(
        id=values["id"],
        name=values["name"],
        created=values["created"],
        task=_TASK_NAMES.get(values["task"], values["task"]),
        objectives=[Objective(values["metric"], values["maximize"])],
        config=values["sweep"],
        datasets=[dataset],
        studies=studies,
        skipped=values["skipped"],
        versions=values["versions"],
    )


def convert_format_1_line(line: bytes, manifest: Manifest, directory: Path) -> Event | None:
    """Convert a journal line, or return None if it is corrupt."""
    try:
        values = json.loads(line)
        match values.pop("event"):
            case "status":
                return StatusEvent(SweepStatus(values["status"]), values["time"])
            case "trial":
                return _convert_trial(values, manifest.metric)
            case "final":
                return _convert_refit(values, directory)
            case "dropped":
                return WeightsEvent(**values, weights=None)
    except ValueError, KeyError, TypeError, AttributeError, ZeroDivisionError:
        pass
    return None


def migrate_format_1(directory: Path, manifest: Manifest) -> None:
    """Rewrite the journal in format 2, after archiving the format 1 files. The caller holds the lock.

    Replacing the journal is the commit point: readers ignore a format 1 sweep.json beside a format 2 journal.
    """
    journal_path = directory / files.JOURNAL_FILE
    journal_path.touch()
    archive = directory / files.ARCHIVE_DIRECTORY / "format-1"
    archive.mkdir(parents=True, exist_ok=True)
    for name in (files.MANIFEST_FILE, files.JOURNAL_FILE):
        shutil.copyfile(directory / name, archive / name)
    lines = journal_path.read_bytes().split(b"\n")[:-1]
    events = [event for line in lines if (event := convert_format_1_line(line, manifest, directory))]
    encoded = [encode_event(_add_checksums(event, directory)) for event in [manifest, *events]]
    files.write_atomically(journal_path, b"".join(encoded))


def _convert_range(table: dict[str, Any]) -> Distribution:
    if "choices" in table:
        return Choices(table["choices"])
    return (IntRange if isinstance(table["low"], int) else FloatRange)(**table)


def _convert_trial(values: dict[str, Any], metric: str) -> TrialEvent | None:
    score, split_metrics, size = values.pop("score"), values.pop("splits"), values.pop("weights_bytes")
    if score is not None:
        # Format 1 has no checksum, but its score is redundant.
        scores = [metrics[metric] for metrics in split_metrics]
        if not math.isclose(score, math.fsum(scores) / len(scores), rel_tol=1e-12):
            return None
    name = f"{files.to_directory_name(values['study'])}/{values['repeat']}-{values['number']}.npz"
    return TrialEvent(
        **values,
        state=TrialState.FAILED if score is None else TrialState.COMPLETE,
        values=[] if score is None else [score],
        split_indices=list(range(len(split_metrics))),
        split_metrics=split_metrics,
        weights=FileRange(f"{files.WEIGHTS_DIRECTORY}/{name}", 0, size, None) if size else None,
    )


def _convert_refit(values: dict[str, Any], directory: Path) -> RefitEvent:
    refit_directory = files.get_refit_directory(values["study"], values["repeat"], values["number"])

    def locate_file(name: str) -> FileRange:
        path = directory / refit_directory / name
        return FileRange(f"{refit_directory}/{name}", 0, path.stat().st_size if path.exists() else 0, None)

    model = locate_file(files.MODEL_FILE) if values.pop("has_model") else None
    return RefitEvent(**values, arrays=locate_file(files.ARRAYS_FILE), model=model)


def _add_checksums(event: Event, directory: Path) -> Event:
    def add_checksum(location: FileRange | None) -> FileRange | None:
        content = location and files.read_range(directory, location)
        return replace(location, crc32=zlib.crc32(content)) if location and content else location

    if isinstance(event, TrialEvent):
        return replace(event, weights=add_checksum(event.weights))
    if isinstance(event, RefitEvent):
        return replace(event, arrays=add_checksum(event.arrays), model=add_checksum(event.model))
    return event
