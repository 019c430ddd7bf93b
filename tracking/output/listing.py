"""`lcrc list`: one row per sweep of an output directory."""

import os
import sys
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from lcrc_dist.errors import InputError
from tracking.analysis.selection import find_best_studies
from tracking.analysis.summaries import summarize_studies
from tracking.output.formatting import (
    escape_control_characters,
    format_metric_name,
    format_score,
    format_size,
)
from tracking.output.overview import list_dataset_warnings
from tracking.output.tables import Column, format_csv, format_json, format_table
from tracking.output.terminal import wrap_text
from tracking.storage.reader import SweepStorage, is_sweep_directory

_MAX_PROCESS_COUNT = 8
_MIN_SWEEPS_PER_PROCESS = 20


@dataclass(frozen=True)
class SweepListing:
    """Field names are those of the JSON and CSV outputs."""

    directory: str
    size_bytes: int
    status: str
    name: str | None = None
    trials_ended: int | None = None
    trials_total: int | None = None
    dataset_count: int | None = None
    metric: str | None = None
    best_study: str | None = None  # None with several data sets
    validation_score: float | None = None
    test_score: float | None = None
    warnings: tuple[str, ...] = ()


def read_listings(output_directory: Path) -> list[SweepListing]:
    try:
        paths = sorted(path for path in output_directory.iterdir() if os.access(path, os.X_OK))
    except OSError as error:
        raise InputError(f"cannot list {output_directory}: {error.strerror}") from None
    directories = list(filter(is_sweep_directory, paths))
    process_count = min(
        os.process_cpu_count() or 1, _MAX_PROCESS_COUNT, len(directories) // _MIN_SWEEPS_PER_PROCESS
    )
    if process_count < 2:
        return list(map(read_listing, directories))
    from multiprocessing import get_context

    # Parsing the journals takes nearly all the time. Forking is safe, since this command has no threads.
    with get_context("fork").Pool(process_count) as pool:
        return pool.map(read_listing, directories)


def read_listing(directory: Path) -> SweepListing:
    size_bytes = measure_directory_size(directory)
    try:
        storage = SweepStorage(directory)
    except InputError as error:
        return SweepListing(directory.name, size_bytes, "unreadable", warnings=(str(error),))
    manifest, summaries = storage.manifest, summarize_studies(storage)
    best = next(iter(find_best_studies(manifest, summaries)), None) if len(manifest.datasets) == 1 else None
    return SweepListing(
        directory=directory.name,
        size_bytes=size_bytes,
        status=storage.status.value,
        name=manifest.name,
        trials_ended=sum(summary.trials_ended for summary in summaries),
        trials_total=sum(summary.trials_total for summary in summaries),
        dataset_count=len(manifest.datasets),
        metric=manifest.metric,
        best_study=best.id if best else None,
        validation_score=best.validation_score if best else None,
        test_score=best.test_score if best else None,
        warnings=tuple(list_dataset_warnings(manifest)),
    )


def measure_directory_size(directory: Path | str) -> int:
    size = 0
    try:
        for entry in list(os.scandir(directory)):
            is_directory = entry.is_dir(follow_symlinks=False)
            size += (
                measure_directory_size(entry.path)
                if is_directory
                else entry.stat(follow_symlinks=False).st_size
            )
    except OSError:  # unreadable, or a running sweep has just deleted the file
        pass
    return size


def print_listings(listings: list[SweepListing], output_format: str) -> None:
    if output_format == "json":
        sys.stdout.write(format_json({"sweeps": list(map(asdict, listings))}))
        return
    warnings = [f"Warning: {each.directory}: {text}" for each in listings for text in each.warnings]
    if output_format == "csv":
        names = [field.name for field in fields(SweepListing) if field.name != "warnings"]
        sys.stdout.write(format_csv(names, ([getattr(each, name) for name in names] for each in listings)))
        sys.stderr.writelines(f"{escape_control_characters(warning)}\n" for warning in warnings)
        return
    titles = ("sweep", "status", "trials", "size", "best study", "metric", "validation", "test")
    rows = list(map(_format_row, listings))
    columns = [
        Column(
            title, [row[index] for row in rows], is_numeric=title in ("trials", "size", "validation", "test")
        )
        for index, title in enumerate(titles)
    ]
    print(format_table(columns), *map(wrap_text, warnings), sep="\n")


def _format_row(listing: SweepListing) -> list[str]:
    metric, dataset_count = listing.metric or "", listing.dataset_count or 1
    return [
        listing.directory,
        listing.status,
        "" if listing.trials_total is None else f"{listing.trials_ended}/{listing.trials_total}",
        format_size(listing.size_bytes),
        f"({dataset_count} data sets)" if dataset_count > 1 else listing.best_study or "",
        format_metric_name(metric),
        format_score(metric, listing.validation_score),
        format_score(metric, listing.test_score),
    ]
