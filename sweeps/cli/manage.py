"""The commands that manage sweeps: `lcrc list`, `delete` and `examples`."""

import re
import sys
from itertools import takewhile
from pathlib import Path

import click

from lcrc_dist.errors import InputError, SweepError, suggest_name
from sweeps.cli.options import format_option, out_option, sweep_argument

_EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"
# The files that lcrc writes in a sweep's subdirectories, in formats 1 and 2.
_SWEEP_FILE_PATTERN = re.compile(
    r"weights/(segment-\d+\.bin|[^/]+/\d+-\d+\.npz)"
    r"|(archive/revision-\d+/)?best/[^/]+/\d+-\d+/(arrays|model)\.(npz|partial)"
    r"|archive/format-1/(sweep\.json|journal\.jsonl)"
)


@click.command("list")
@out_option
@format_option
def list_sweeps(out: Path, output_format: str) -> None:
    """List the sweeps of an output directory, with their status, progress, size and best score."""
    from tracking.output.listing import print_listings, read_listings

    print_listings(read_listings(out), output_format)


def _find_examples() -> dict[str, Path]:
    """Return the sweep files by their stem, and the modules that they import by their file name."""
    paths = sorted(path for path in _EXAMPLES_DIRECTORY.iterdir() if path.suffix in (".toml", ".py"))
    return {path.name.removesuffix(".toml"): path for path in paths if not path.name.startswith("_")}


def _read_first_sentence(path: Path) -> str:
    lines = path.read_text(encoding="utf-8").splitlines()
    comment = [line.lstrip("# ") for line in takewhile(lambda line: line.startswith("#"), lines)]
    return (" ".join(comment) or lines[0].strip('"')).partition(". ")[0].removesuffix(".")


@click.command()
@click.argument(
    "name",
    required=False,
    shell_complete=lambda _, __, prefix: [name for name in _find_examples() if name.startswith(prefix)],
)
def examples(name: str | None) -> None:
    """List the example sweep files, or print the one called NAME.

    For example: `lcrc examples digits > digits.toml`.
    """
    from tracking.output.tables import Column, format_table

    paths = _find_examples()
    if name is None:
        descriptions = list(map(_read_first_sentence, paths.values()))
        print(
            format_table([Column("example", list(paths), False), Column("description", descriptions, False)])
        )
    elif path := paths.get(name.removesuffix(".toml")):
        sys.stdout.buffer.write(path.read_bytes())
    else:
        raise InputError(f"no example {name!r}. {suggest_name(name, paths)}")


def _find_user_files(sweep: Path) -> list[str]:
    """Return the files that `delete_sweep_directory` would delete although lcrc did not write them."""
    from tracking.storage import files

    names = files.list_files(sweep, files.WEIGHTS_DIRECTORY, files.REFITS_DIRECTORY, files.ARCHIVE_DIRECTORY)
    user_files = sorted(name for name in names if not _SWEEP_FILE_PATTERN.fullmatch(name))
    if (report_path := sweep / "report.html").exists():
        from tracking.report.page import is_foreign_file  # imports matplotlib, which is slow

        if is_foreign_file(report_path):
            user_files.append(report_path.name)
    return user_files


@click.command()
@sweep_argument
@click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
@click.option("--keep-mlflow", is_flag=True, help="Keep the sweep's MLflow experiment.")
def delete(sweep: Path, yes: bool, keep_mlflow: bool) -> None:
    """Delete a sweep and its MLflow experiment."""
    from tracking.mlflow_export.deletion import delete_experiment
    from tracking.output.formatting import escape_control_characters, format_count, format_size
    from tracking.output.listing import measure_directory_size
    from tracking.storage.deletion import delete_sweep_directory
    from tracking.storage.reader import SweepStorage
    from tracking.storage.writer import lock_sweep_directory

    storage = SweepStorage(sweep)
    with lock_sweep_directory(sweep):  # fails while the sweep runs
        if user_files := _find_user_files(sweep):
            raise InputError(
                f"nothing was deleted, because lcrc did not write {', '.join(user_files)} in {sweep}. "
                f"Move or delete {'that file' if len(user_files) == 1 else 'those files'} first"
            )
        if not yes:
            trials = format_count(sum(len(state.trials) for state in storage.states.values()), "trial")
            description = f"{sweep} ({trials}, {format_size(measure_directory_size(sweep))})"
            question = f"Delete {description}{'' if keep_mlflow else ' and its MLflow experiment'}?"
            click.confirm(escape_control_characters(question), abort=True, err=True)
        notes = [] if keep_mlflow else delete_experiment(sweep, storage.manifest.id)
        try:
            remaining_names = delete_sweep_directory(sweep)
        except OSError as error:
            raise SweepError(f"cannot delete {error.filename}: {error.strerror}") from None
    if remaining_names:
        notes.append(f"The directory was kept for its other files: {', '.join(remaining_names)}.")
    click.echo(escape_control_characters(" ".join([f"Deleted the sweep in {sweep}.", *notes])))
