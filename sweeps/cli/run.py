"""The commands that take a sweep file: `lcrc run` and `lcrc check`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from sweeps.cli.options import address_option, format_option, out_option, set_option


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@out_option
@set_option
@click.option(
    "--executor",
    type=click.Choice(["auto", "ray", "inline"]),
    default="auto",
    help="Run trials on Ray actors or in this process. By default, up to 100 trials of built-in models "
    "start in this process and move to Ray if that saves time, and any other sweep uses Ray.",
)
@address_option
@format_option
@click.option("--quiet", "-q", is_flag=True, help="Hide progress. Warnings are still printed.")
@click.option(
    "--verbose", "-v", is_flag=True, help="Print the workers' output, which is also kept in workers.log."
)
@click.option("--restart", is_flag=True, help="Archive and rerun the studies whose code has changed.")
@click.option("--retry-failed", is_flag=True, help="Rerun failed trials.")
@click.option("--strict", is_flag=True, help="Exit with status 1 if any study fails, not only if all do.")
def run(
    file: Path,
    out: Path,
    overrides: dict[str, Any],
    output_format: str,
    quiet: bool,
    strict: bool,
    **options: Any,
) -> None:
    """Run or continue the sweep in FILE."""
    from sweeps.execution.console import log_to_stderr
    from sweeps.execution.executors import RunOptions
    from sweeps.execution.messages import log_export_result
    from sweeps.execution.runner import raise_on_failure, run_sweep
    from tracking.output.terminal import print_results

    with log_to_stderr(quiet):
        with redirect_stdout(sys.stderr):  # Ray and users' estimators print, and stdout is for results
            storage, export_result = run_sweep(file, out, overrides, RunOptions(**options))
        print_results(storage, output_format)
        log_export_result(export_result)
    raise_on_failure(storage, strict)


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@set_option
@address_option
def check(file: Path, overrides: dict[str, Any], address: str | None) -> None:
    """Validate FILE and its data, and print what would run."""
    from sweeps.execution.preview import preview_sweep

    click.echo(preview_sweep(file, overrides, address))
