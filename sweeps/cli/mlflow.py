"""The commands `ui` and `sync`."""

from contextlib import suppress
from pathlib import Path

import click

from sweeps.cli.options import out_option, resolve_sweep_directory, sweep_argument


@click.command()
@click.argument("sweeps", nargs=-1, type=click.Path(path_type=Path), metavar="[SWEEP]...")
@out_option
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help="Defaults to 5000, or to a free port if that is in use. 0 selects a free port.",
)
def ui(sweeps: tuple[Path, ...], out: Path, port: int | None) -> None:
    """Serve MLflow's UI on this machine, until Ctrl-C.

    It prints links with an access token: to each SWEEP and their comparison or, by default, to the newest
    sweeps in the output directory.
    """
    from tracking.mlflow_export.ui import serve_ui

    with suppress(KeyboardInterrupt):
        serve_ui(out, [resolve_sweep_directory(sweep, out) for sweep in sweeps], port, click.echo)


@click.command()
@sweep_argument
def sync(sweep: Path) -> None:
    """Bring MLflow up to date with a sweep.

    It writes to the store in the sweep's output directory, or to MLFLOW_TRACKING_URI if that is set.
    """
    from tracking.mlflow_export.exporter import sync_sweep
    from tracking.storage.reader import SweepStorage

    SweepStorage(sweep)  # validates the directory
    result = sync_sweep(sweep)
    if not result.ok:
        raise click.ClickException(result.message)
    click.echo(result.message)
    if result.link:
        click.echo(f"Compare the best trials: {result.link}")
