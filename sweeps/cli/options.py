"""Arguments and options that several commands share."""

import os
import tomllib
from pathlib import Path
from typing import Any

import click

DEFAULT_OUTPUT_DIRECTORY = Path("lcrc-runs")


def resolve_sweep_directory(argument: Path, output_directory: Path = DEFAULT_OUTPUT_DIRECTORY) -> Path:
    """Also accept the name of a sweep in `output_directory`."""
    from tracking.storage.files import to_directory_name
    from tracking.storage.reader import is_sweep_directory

    by_name = output_directory / to_directory_name(str(argument))
    return by_name if not is_sweep_directory(argument) and is_sweep_directory(by_name) else argument


def resolve_sweep_argument(context: click.Context, _parameter: click.Parameter, argument: Path) -> Path:
    """Resolve `argument`. For a name that does not exist, raise an InputError that suggests one that does."""
    from lcrc_dist.errors import InputError, suggest_name
    from tracking.storage.reader import is_sweep_directory

    if context.resilient_parsing:  # shell completion, where the argument may be incomplete or absent
        return argument
    directory = resolve_sweep_directory(argument)
    if len(directory.parts) == 1 and not os.path.lexists(directory):
        paths = DEFAULT_OUTPUT_DIRECTORY.glob("*/")
        if names := [path.name for path in paths if os.access(path, os.X_OK) and is_sweep_directory(path)]:
            hint = suggest_name(directory.name, names)
            raise InputError(f"no sweep {directory.name!r} in {DEFAULT_OUTPUT_DIRECTORY}. {hint}")
    return directory


def _parse_overrides(
    _context: click.Context, _parameter: click.Parameter, argument: tuple[str, ...]
) -> dict[str, Any]:
    overrides = {}
    for setting in argument:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not key or not equals:
            raise click.BadParameter(f"{setting!r} should be KEY=VALUE, such as search.trials=200")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError, RecursionError:
            if text.startswith(("[", "{")):
                raise click.BadParameter(f"{text:.80} is not a TOML list or table") from None
            value = text
        # A name such as 2024 or 2024-01-31 is meant as text.
        overrides[key] = text if key == "name" and not isinstance(value, str) else value
    return overrides


sweep_argument = click.argument("sweep", type=click.Path(path_type=Path), callback=resolve_sweep_argument)
format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "json", "csv"], case_sensitive=False),
    default="table",
    help="The format of the results on stdout.",
)
out_option = click.option(
    "--out",
    type=click.Path(path_type=Path, file_okay=False),
    default=DEFAULT_OUTPUT_DIRECTORY,
    show_default=True,
    help="The directory for sweeps and their MLflow store.",
)
set_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_parse_overrides,
    help="Set a key of the sweep file, such as search.trials=200. May be repeated.",
)
address_option = click.option(
    "--address", metavar="HOST:PORT", help="Connect to this Ray cluster, or `auto`. Defaults to RAY_ADDRESS."
)
sweeps_argument = click.argument(
    "sweeps",
    nargs=-1,
    required=True,
    type=click.Path(path_type=Path),
    callback=lambda context, option, paths: [resolve_sweep_argument(context, option, path) for path in paths],
)
