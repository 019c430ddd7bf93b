"""Tables 1-4 and Figures 1-3 of "Learned Collaborative Representations for Image Classification".

usage: python scripts/paper.py [--ar AR_DAT.mat] [--pie FILE] [--lfw FILE] [--out DIR] [--set KEY=VALUE]

AR gives Tables 1 and 4 and Figures 2 and 3, PIE gives Table 2 and Figure 1, and LFW gives Table 3.
Published values follow ours in parentheses. The sweeps are stored in DIR, and resume if run again.
"""

from pathlib import Path
from typing import Any

import click
import numpy as np
import paper_rates
from benchmarks.harness import measure_seconds
from matplotlib.figure import Figure
from paper_rates import DIMENSIONS, Rates
from threadpoolctl import threadpool_limits

import sweeps
from lcrc_dist import CRC, INNLP, LCRC, WCRC, RegularizedLDA
from sweeps.cli.options import set_option
from sweeps.config.loading import load_sweep_config
from sweeps.execution.plan import make_plan

EXAMPLES = Path(sweeps.__file__).parent / "examples"
type Cells = dict[tuple[str, str], dict[int, float]]
DATA_FILE = click.Path(exists=True, resolve_path=True)


class Experiment:
    """An example sweep file, on the user's copy of its data."""

    def __init__(self, example: str, data: str, output_directory: Path, overrides: dict[str, Any]) -> None:
        self.config_path, self.output_directory, self.overrides = (
            EXAMPLES / example,
            output_directory,
            {"data.path": data, **overrides},
        )

    def run(self) -> sweeps.SweepResult:
        return sweeps.run(self.config_path, self.output_directory, overrides=self.overrides)

    def project_samples(self, projection: Any, split: int | None = None) -> tuple[np.ndarray, ...]:
        """Return the training samples and labels, then those of the test set or of a validation split."""
        single_study_overrides = {"features.kind": "eigenfaces", "features.dim": 5, "model.kind": "crc"}
        task: Any = make_plan(
            *load_sweep_config(self.config_path, self.overrides | single_study_overrides)
        ).task
        X, y, protocol = task.data.X, task.data.y, task.protocol[0]
        train, held_out = (
            (protocol.train, protocol.tests["test"]) if split is None else protocol.splits[split]
        )
        projection.fit(X[train], y[train])
        return projection.transform(X[train]), y[train], projection.transform(X[held_out]), y[held_out]


def format_table(title: str, measured: Cells, published: Rates, number_format: str) -> str:
    dimensions = sorted({dim for row in measured.values() for dim in row})
    lines = [
        f"## {title}",
        "",
        f"| | | {' | '.join(map(str, dimensions))} |",
        "|---" * (len(dimensions) + 2) + "|",
    ]
    for key, row in measured.items():
        published_row = dict(zip(DIMENSIONS, published.get(key, ()), strict=False))
        cells = [
            f"{row[dim]:{number_format}}"
            + (f" ({published_row[dim]:{number_format}})" if dim in published_row else "")
            if dim in row
            else ""
            for dim in dimensions
        ]
        lines.append(f"| {' | '.join([*key, *cells])} |")
    return "\n".join(lines) + "\n"


def format_rate_table(title: str, experiment: Experiment, published: Rates) -> str:
    measured: Cells = {}
    for study in experiment.run().studies.itertuples():
        key = study.params["features.kind"], study.params["model.kind"]
        measured.setdefault(key, {})[study.params["features.dim"]] = 100 * study.test_score
    pairs = {
        key: [
            (measured[key][dim], rate)
            for dim, rate in zip(DIMENSIONS, rates, strict=False)
            if dim in measured.get(key, ())
        ]
        for key, rates in published.items()
    }
    means = {
        f"the {sum(map(len, pairs.values()))} published cells": [
            pair for row in pairs.values() for pair in row
        ]
    }
    means |= {f"LCRC on {features}": row for (features, method), row in pairs.items() if method == "lcrc"}
    summary = [
        f"- Mean of {name}: {{:.2f}} ({{:.2f}})\n".format(*np.mean(row, axis=0))
        for name, row in means.items()
        if row
    ]
    return format_table(title, measured, published, ".1f") + "\n" + "".join(summary)


def format_time_table(ar: Experiment) -> str:
    measured: Cells = {key: {} for key in paper_rates.SECONDS}
    for dim in DIMENSIONS[:5]:
        X, y, queries, _ = ar.project_samples(RegularizedLDA(dim))
        for name, model in {"crc": CRC(), "wcrc": WCRC(), "lcrc": LCRC()}.items():
            with threadpool_limits(1):
                measured["training", name][dim] = measure_seconds(lambda: model.fit(X, y), 0.2)  # noqa: B023
                measured["testing", name][dim] = measure_seconds(lambda: model.predict(queries), 0.2)  # noqa: B023
    return format_table(
        "Table 4: seconds on AR with LDA features, one thread", measured, paper_rates.SECONDS, ".4f"
    )


def plot_rate_by_lambda(pie: Experiment) -> Figure:
    figure, lambdas = Figure(figsize=(10, 4), layout="constrained"), np.geomspace(1e-4, 100, 25)
    for axes, dim in zip(figure.subplots(1, 2), (5, 54), strict=True):
        for name, splits in {"validation": range(4), "test": [None]}.items():
            parts = [pie.project_samples(RegularizedLDA(dim), split) for split in splits]
            rates = [
                [100 * LCRC(lam=lam, theta2=100).fit(X, y).score(*held_out) for X, y, *held_out in parts]
                for lam in lambdas
            ]
            axes.semilogx(lambdas, np.mean(rates, axis=1), ".-", label=name)
        axes.set(title=f"LCRC, LDA {dim}", xlabel="λ", ylabel="recognition rate (%)")
        axes.legend()
    return figure


def plot_learning_curves(ar: Experiment) -> Figure:
    figure = Figure(figsize=(13, 7), layout="constrained")
    for row, (dim, lam) in zip(figure.subplots(2, 3), [(5, 1.0), (54, 0.4)], strict=True):
        X, y, queries, test_labels = ar.project_samples(INNLP(dim))
        model = LCRC(lam=lam, theta2=50)
        rates = [
            (100 * step.score(X, y), 100 * step.score(queries, test_labels))
            for step in model.staged_fit(X, y)
        ]
        row[0].plot(model.history_["residual_norm"])
        row[1].plot(model.history_["negative_norm"])
        row[2].plot(rates, label=["training", "test"])
        row[2].legend()
        for axes, label in zip(row, ["‖l‖", "‖β⁻‖", "recognition rate (%)"], strict=True):
            axes.set(title=f"AR, INNLP {dim}, λ = {lam:g}", xlabel="step", ylabel=label)
    return figure


def plot_rate_by_pixel_count(pixels: Experiment) -> Figure:
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for kind, studies in pixels.run().studies.groupby("model.kind", sort=False):
        axes.semilogx(studies["features.size"], 100 * studies.test_score, "o-", label=kind.upper())
    axes.set(title="AR, raw pixels", xlabel="pixels", ylabel="recognition rate (%)")
    axes.legend()
    return figure


@click.command(help=__doc__)
@click.option("--ar", type=DATA_FILE)
@click.option("--pie", type=DATA_FILE)
@click.option("--lfw", type=DATA_FILE)
@click.option("--out", "output_directory", type=click.Path(path_type=Path), default="paper-results")
@set_option
def main(
    ar: str | None, pie: str | None, lfw: str | None, output_directory: Path, overrides: dict[str, Any]
) -> None:
    if not (ar or pie or lfw):
        raise click.UsageError("give at least one of --ar, --pie and --lfw")

    def write_table(number: int, text: str) -> None:
        (output_directory / f"table{number}.md").write_text(text, encoding="utf-8")
        print(text)

    if ar:
        experiment = Experiment("ar_table1.toml", ar, output_directory, overrides)
        write_table(1, format_rate_table("Table 1: recognition rates on AR", experiment, paper_rates.AR))
        write_table(4, format_time_table(experiment))
        plot_learning_curves(experiment).savefig(output_directory / "figure2.png")
        plot_rate_by_pixel_count(Experiment("ar_pixels.toml", ar, output_directory, overrides)).savefig(
            output_directory / "figure3.png"
        )
    if pie:
        experiment = Experiment("pie_table2.toml", pie, output_directory, overrides)
        write_table(2, format_rate_table("Table 2: recognition rates on PIE", experiment, paper_rates.PIE))
        plot_rate_by_lambda(experiment).savefig(output_directory / "figure1.png")
    if lfw:
        experiment = Experiment("lfw_table3.toml", lfw, output_directory, overrides)
        write_table(3, format_rate_table("Table 3: recognition rates on LFW", experiment, paper_rates.LFW))


if __name__ == "__main__":
    try:
        main()
    except sweeps.InputError as error:
        click.echo(f"Error: {error}", err=True)
        raise SystemExit(2) from None
