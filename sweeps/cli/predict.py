"""`lcrc predict`."""

import sys
from pathlib import Path

import click

from sweeps.cli.options import format_option, resolve_sweep_argument, resolve_sweep_directory


def _resolve_sweep_or_model(context: click.Context, parameter: click.Parameter, path: Path) -> Path:
    if path and path.suffix.lower() == ".npz":
        return resolve_sweep_directory(path)
    return resolve_sweep_argument(context, parameter, path)


@click.command()
@click.argument("sweep", type=click.Path(path_type=Path), callback=_resolve_sweep_or_model)
@click.argument("data", type=click.Path(path_type=Path))
@click.option(
    "--study", metavar="ID", help="The study whose model is used. Default: the best by validation score."
)
@click.option("--repeat", default=0, show_default=True, help="The repeat whose model is used.")
@click.option("--x", metavar="NAME", help="The variable that contains the samples, if DATA has several.")
@click.option("--trust", is_flag=True, help="Load steps that are not part of lcrc-dist, which can run code.")
@click.option("--probabilities", is_flag=True, help="Add a column with the probability of each class.")
@format_option
def predict(
    sweep: Path,
    data: Path,
    study: str | None,
    repeat: int,
    x: str | None,
    trust: bool,
    probabilities: bool,
    output_format: str,
) -> None:
    """Predict the labels or target values of the samples in DATA with a sweep's best model.

    SWEEP is a sweep directory, or a model.npz file.
    """
    from lcrc_dist.data import read_queries
    from lcrc_dist.errors import InputError
    from lcrc_dist.saved_model import load_model
    from tracking.analysis.selection import select_model
    from tracking.output.formatting import escape_control_characters
    from tracking.output.tables import print_columns
    from tracking.storage.reader import SweepStorage

    if sweep.suffix.lower() != ".npz" or sweep.is_dir():
        study, path = select_model(SweepStorage(sweep), study, repeat)
    elif study or repeat:
        raise InputError("--study and --repeat require a sweep directory, but SWEEP is a model file")
    else:
        path = sweep
    if trust:
        sys.path.append(str(Path.cwd()))  # for users' classes; last, so that it shadows no installed package
    model = load_model(path, trust)
    is_regressor = model.layout_.get("target_type") == "continuous"
    if probabilities and is_regressor:
        raise InputError("--probabilities requires a classifier, but the model is a regressor")
    if probabilities and not hasattr(model, "predict_proba"):
        raise InputError(
            "--probabilities: the model has no calibration. It was saved by release 0.1.0, or had too few "
            "samples per class. Run the sweep under a new name (--set name=NEW) to fit one"
        )
    queries = read_queries(data, model.layout_, x)
    for message in queries.warnings:
        click.echo(f"Warning: {escape_control_characters(message)}", err=True)
    predictions = model.call_method("predict", queries.X.copy()).reshape(-1)
    columns = {
        "index": list(range(len(predictions))),
        "source": queries.sources.tolist(),
        "prediction" if is_regressor else "label": predictions.tolist(),
    }
    if probabilities:
        labels, matrix = model.layout_["classes"].tolist(), model.call_method("predict_proba", queries.X)
        columns |= {
            f"probability.{label}": each for label, each in zip(labels, matrix.T.tolist(), strict=True)
        }
    print_columns(columns, output_format, "predictions", {"study": study, "model": str(path)})
