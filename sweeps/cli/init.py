"""`lcrc init`."""

from pathlib import Path
from typing import Any

import click

from sweeps.cli.options import set_option


@click.command()
@click.argument("data", type=click.Path(path_type=Path))
@set_option
def init(data: Path, overrides: dict[str, Any]) -> None:
    """Print a commented sweep file for DATA.

    DATA is a file, a directory of images, or digits, olivetti or lfw. If its layout is ambiguous, set keys
    of [data], such as --set data.y=labels.

    The file compares classifiers, or regressors if the target is continuous. For a low-rank model, set its
    kind: --set model.kind=robust_pca.
    """
    from sweeps.config.template import generate_template

    settings = {key.removeprefix("data."): value for key, value in overrides.items()}
    model = str(settings.pop("model.kind", ""))
    click.echo(generate_template(data, settings, model).encode(), nl=False)  # TOML is UTF-8 in every locale
