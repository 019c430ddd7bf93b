"""`lcrc export`: a directory with a sweep's tables, its figures, and its arrays as CSV."""

import hashlib
import json
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lcrc_dist.errors import InputError
from lcrc_dist.tasks.panels import Panel
from tracking.analysis.summaries import StudySummary, TrialSummary, summarize_studies, summarize_trials
from tracking.figures.comparison import (
    build_dimension_panels,
    build_timing_panels,
    build_training_size_panels,
)
from tracking.figures.drawing import render_panel
from tracking.figures.study import build_study_panels
from tracking.output.array_tables import format_array_files
from tracking.output.comparison_tables import compare_datasets, format_comparison
from tracking.output.pivot_tables import TABLE_SUFFIXES, build_sweep_tables, format_pivot_tables
from tracking.output.records import format_summaries_as_csv
from tracking.output.sweep_file import format_sweep_file
from tracking.report.page import Importances
from tracking.storage.files import list_files, to_directory_name, write_atomically
from tracking.storage.reader import MissingFileError, SweepStorage

# Has the checksum of each exported file, so that only unmodified files of the same sweep are replaced.
INDEX_FILE = ".lcrc-export.json"

type ExportedFile = tuple[str, str | bytes]  # a relative path and the content


@dataclass(frozen=True)
class ExportSummary:
    file_count: int
    errors: list[str]  # one per refit whose arrays are lost


def export_sweep(
    storage: SweepStorage,
    output_directory: Path,
    figure_format: str,
    figure_studies: Sequence[str],
    importances: Importances,
) -> ExportSummary:
    """Write all files to `output_directory` or, if one would replace a file from elsewhere, none."""
    errors: list[str] = []

    def generate_files() -> Iterator[ExportedFile]:
        manifest, summaries = storage.manifest, summarize_studies(storage)
        yield "studies.csv", format_summaries_as_csv(summaries, StudySummary)
        yield "trials.csv", format_summaries_as_csv(summarize_trials(storage), TrialSummary)
        yield "sweep.toml", format_sweep_file(manifest.config)
        tables, comparison = build_sweep_tables(manifest, summaries), compare_datasets(storage, summaries)
        for table_format, suffix in TABLE_SUFFIXES.items():
            yield f"methods.{suffix}", format_pivot_tables(manifest, tables, table_format)
            if comparison:
                yield f"comparison.{suffix}", format_comparison(comparison, table_format)
        panels = [panel for table in tables for panel in build_dimension_panels(table, manifest.metric)]
        panels += build_training_size_panels(comparison) if comparison else []
        yield from _render_figures("figures", panels + build_timing_panels(storage), figure_format)
        for study in manifest.studies:
            if study.id in figure_studies:
                panels = build_study_panels(storage, study, importances.get(study.id))
                yield from _render_figures(f"figures/{to_directory_name(study.id)}", panels, figure_format)
        yield from _generate_array_files(storage, errors)

    try:
        return ExportSummary(_write_files(output_directory, storage.manifest.id, generate_files()), errors)
    except OSError as error:
        raise InputError(f"cannot write to {output_directory}: {error.strerror}") from None


def _render_figures(directory: str, panels: Sequence[Panel], figure_format: str) -> Iterator[ExportedFile]:
    for panel in panels:
        yield f"{directory}/{panel.name}.{figure_format}", render_panel(panel, figure_format)


def _generate_array_files(storage: SweepStorage, errors: list[str]) -> Iterator[ExportedFile]:
    for state in storage.states.values():
        if not state.refit:
            continue
        directory = f"arrays/{to_directory_name(state.study.id)}"
        if storage.manifest.get_dataset(state.study).repeat_count > 1:
            directory += f"/repeat-{state.repeat}"
        try:
            arrays = storage.read_arrays(state.refit)
        except MissingFileError as error:
            errors.append(str(error))
            continue
        for name, content in format_array_files(storage.manifest.task, state.refit, arrays):
            yield f"{directory}/{name}", content


def _write_files(directory: Path, sweep_id: str, files: Iterable[ExportedFile]) -> int:
    """Write `files`, and delete outdated ones of the same types. Return the number of files written."""
    directory.mkdir(parents=True, exist_ok=True)
    index = _read_index(directory)
    previous, checksums = index.get(sweep_id, {}), {}

    def is_unmodified(name: str) -> bool:
        path = directory / name
        return name in previous and path.is_file() and _compute_checksum(path.read_bytes()) == previous[name]

    with tempfile.TemporaryDirectory(prefix=".export-", dir=directory) as staging_name:
        staged_paths = {}
        for number, (name, content) in enumerate(files):
            data = content.encode(errors="replace") if isinstance(content, str) else content
            checksums[name], target = _compute_checksum(data), directory / name
            if target.exists(follow_symlinks=False) and not is_unmodified(name):
                if not target.is_file() or target.read_bytes() != data:
                    raise InputError(
                        f"{target} was modified or not exported from this sweep. Move it, or change --out"
                    )
                continue
            staged_paths[name] = Path(staging_name, str(number))
            staged_paths[name].write_bytes(data)
        for name in staged_paths:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
        for name, staged_path in staged_paths.items():
            staged_path.replace(directory / name)
    suffixes = {Path(name).suffix for name in checksums}
    # Only names that exist below `directory` are deleted, whatever the index contains.
    for name in (previous.keys() & list_files(directory, "arrays", "figures")) - checksums.keys():
        if Path(name).suffix in suffixes and is_unmodified(name):
            (directory / name).unlink()
            with suppress(OSError):  # not empty
                (directory / name).parent.rmdir()
    index[sweep_id] = previous | checksums
    write_atomically(directory / INDEX_FILE, json.dumps(index).encode())
    return len(checksums)


def _read_index(directory: Path) -> dict[str, dict[str, str]]:
    try:
        return dict(json.loads((directory / INDEX_FILE).read_bytes()))
    except FileNotFoundError, ValueError, TypeError:
        return {}


def _compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
