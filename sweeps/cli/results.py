"""The commands that read sweeps: `lcrc results`, `report`, `compare`, `export` and `weights`."""

import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from lcrc_dist.errors import InputError
from sweeps.cli.options import format_option, sweep_argument, sweeps_argument
from tracking.output.formatting import escape_control_characters, format_count

if TYPE_CHECKING:
    from tracking.storage.reader import SweepStorage

_all_option = click.option(
    "--all", "draw_all", is_flag=True, help="Draw the figures of every study, not only of the top studies."
)


@click.command()
@sweep_argument
@click.option("--trials", is_flag=True, help="Print one row per trial instead of one per study.")
@click.option("--importances", is_flag=True, help="Print the importance of each searched parameter.")
@click.option("--tracebacks", is_flag=True, help="Print the first traceback of each distinct error.")
@format_option
def results(sweep: Path, trials: bool, importances: bool, tracebacks: bool, output_format: str) -> None:
    """Print a sweep's scores, also while it runs."""
    from tracking.output.terminal import print_importances, print_results, print_tracebacks

    if trials + importances + tracebacks > 1:
        raise InputError("specify only one of --trials, --importances and --tracebacks")
    storage = _open_sweep(sweep)
    if importances:
        study_ids = [study.id for study in storage.manifest.studies]
        print_importances(storage.manifest.name, _compute_importances(storage, study_ids), output_format)
    elif tracebacks:
        print_tracebacks(storage, output_format)
    else:
        print_results(storage, output_format, trials)


@click.command()
@sweep_argument
@click.option(
    "--out",
    "path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The .html file to write. Default: report.html in the sweep directory.",
)
@click.option(
    "--table",
    "table_format",
    type=click.Choice(["csv", "markdown", "latex"], case_sensitive=False),
    help="Print the methods × dimensions table in this format instead of writing the page.",
)
@_all_option
def report(sweep: Path, path: Path | None, table_format: str | None, draw_all: bool) -> None:
    """Write a sweep's tables and figures as one HTML file."""
    if path and table_format:
        raise InputError("--table prints to stdout, so it cannot be combined with --out")
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out must be an .html file; got {path}")
    storage = _open_sweep(sweep)
    if table_format:
        from tracking.analysis.summaries import summarize_studies
        from tracking.output.overview import list_dataset_warnings
        from tracking.output.pivot_tables import build_sweep_tables, format_pivot_tables

        tables = build_sweep_tables(storage.manifest, summarize_studies(storage))
        sys.stdout.write(format_pivot_tables(storage.manifest, tables, table_format))
        _print_warnings(list_dataset_warnings(storage.manifest))
        return

    from tracking.report.page import is_foreign_file, render_report

    path = path or sweep / "report.html"
    if is_foreign_file(path):
        raise InputError(f"{path} exists and is not a report of lcrc. Name another file with --out")
    study_ids = _select_figure_studies(storage, draw_all)
    page = render_report(storage, study_ids, _compute_importances(storage, study_ids))
    try:
        path.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Name another file with --out") from None
    click.echo(path)


@click.command()
@sweeps_argument
@click.option(
    "--reference",
    metavar="METHOD",
    help="The method that the others are tested against. Default: the best average rank by validation score.",
)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "json", "csv", "markdown", "latex"], case_sensitive=False),
    default="table",
    help="The format of the table on stdout.",
)
def compare(sweeps: list[Path], reference: str | None, output_format: str) -> None:
    """Compare methods across data sets, with paired tests and average ranks."""
    from tracking.output.comparison_tables import compare_sweeps, format_comparison, list_comparison_warnings

    directories = {directory.resolve(): directory for directory in sweeps}
    comparison = compare_sweeps(list(map(_open_sweep, directories.values())), reference)
    sys.stdout.write(format_comparison(comparison, output_format))
    if output_format == "csv":
        _print_warnings(list_comparison_warnings(comparison))


@click.command()
@sweep_argument
@click.option(
    "--out",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="The directory for tables, figures and arrays.",
)
@click.option(
    "--figures",
    "figure_format",
    type=click.Choice(["pdf", "png", "svg"], case_sensitive=False),
    default="pdf",
    show_default=True,
    help="The file format of the figures.",
)
@_all_option
@click.option(
    "--optuna",
    "optuna_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A new Optuna storage for all trials: SQLite if its suffix is .db or .sqlite3, else a journal file.",
)
def export(
    sweep: Path, output_directory: Path | None, figure_format: str, draw_all: bool, optuna_path: Path | None
) -> None:
    """Write a sweep's tables, figures and arrays as files, or its trials as an Optuna storage."""
    from tracking.output.overview import list_dataset_warnings

    if not output_directory and not optuna_path:
        raise InputError("specify --out DIRECTORY, --optuna FILE or both")
    if optuna_path and optuna_path.exists(follow_symlinks=False):
        raise InputError(f"{optuna_path} already exists. Delete it, or name another file with --optuna")
    storage = _open_sweep(sweep)
    _print_warnings(list_dataset_warnings(storage.manifest))
    if output_directory:
        from tracking.report.export import export_sweep

        study_ids = _select_figure_studies(storage, draw_all)
        importances = _compute_importances(storage, study_ids)
        with warnings.catch_warnings(record=True) as caught:  # such as a character that the font lacks
            summary = export_sweep(storage, output_directory, figure_format, study_ids, importances)
        _print_warnings([*summary.errors, *dict.fromkeys(str(warning.message) for warning in caught)])
        click.echo(f"Wrote {format_count(summary.file_count, 'file')} to {output_directory}")
    if optuna_path:
        from sweeps.optuna_export import write_optuna_storage

        click.echo(f"Open it with: {write_optuna_storage(storage, optuna_path)}")


@click.command()
@sweep_argument
@click.option(
    "--study",
    metavar="ID",
    help="The study whose weights are printed. Default: the best by validation score.",
)
@click.option("--repeat", default=0, show_default=True, help="The repeat whose weights are printed.")
@click.option(
    "--sort",
    "sort_order",
    type=click.Choice(["ascending", "descending"]),
    help="Sort the rows by weight. Mislabeled samples tend to have the lowest weights.",
)
@format_option
def weights(sweep: Path, study: str | None, repeat: int, sort_order: str | None, output_format: str) -> None:
    """Print the learned weights, one row per training sample."""
    from tracking.analysis.selection import select_refit
    from tracking.analysis.weights import read_weight_columns
    from tracking.output.tables import print_columns

    storage = _open_sweep(sweep)
    refit = select_refit(storage, study, repeat)
    metadata = {"name": storage.manifest.name, "study": refit.study, "repeat": repeat}
    print_columns(read_weight_columns(storage, refit, sort_order), output_format, "weights", metadata)


def _open_sweep(directory: Path) -> SweepStorage:
    from tracking.storage.reader import SweepStorage

    return SweepStorage(directory)


def _select_figure_studies(storage: SweepStorage, draw_all: bool) -> list[str]:
    from tracking.analysis.selection import find_top_studies
    from tracking.analysis.summaries import summarize_studies

    summaries = summarize_studies(storage)
    return [
        summary.id for summary in (summaries if draw_all else find_top_studies(storage.manifest, summaries))
    ]


def _compute_importances(storage: SweepStorage, study_ids: list[str]) -> dict[str, dict[str, float]]:
    studies = [study for study in storage.manifest.studies if study.id in study_ids and len(study.space) > 1]
    if not studies:
        return {}
    from sweeps.optuna_export import compute_importances

    return {study.id: values for study in studies if (values := compute_importances(storage, study))}


def _print_warnings(messages: Iterable[str]) -> None:
    for message in messages:
        click.echo(f"Warning: {escape_control_characters(message)}", err=True)
