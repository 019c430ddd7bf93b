"""`lcrc results` on stdout. Nothing here imports NumPy, which would double the command's run time."""

import shutil
import sys
import textwrap
from collections.abc import Mapping, Sequence

from tracking.analysis.selection import find_best_studies
from tracking.analysis.summaries import (
    StudySummary,
    TrialSummary,
    collect_tracebacks,
    group_by_dataset,
    summarize_studies,
    summarize_trials,
)
from tracking.output import overview
from tracking.output.columns import build_pareto_columns, build_study_columns, build_trial_columns
from tracking.output.formatting import (
    TRAINING_METRICS,
    escape_control_characters,
    format_score,
    format_score_source,
)
from tracking.output.labels import get_dataset_name
from tracking.output.params import format_searched_params
from tracking.output.records import describe_sweep, format_summaries_as_csv, to_json_records
from tracking.output.tables import Column, format_json, format_table, print_columns
from tracking.storage.reader import SweepStorage

_MAX_SHORT_TABLE_ROWS = 10  # below a longer table the best study is named, since its mark is easy to miss


def print_results(storage: SweepStorage, output_format: str, trials: bool = False) -> None:
    """Print one row per study, or per trial, as "table", "json" or "csv"."""
    studies = summarize_studies(storage)
    rows = summarize_trials(storage) if trials else studies
    if output_format == "json":
        document = describe_sweep(storage, studies) | {
            "trials" if trials else "studies": to_json_records(rows)
        }
        sys.stdout.write(format_json(document))
        return
    warnings = [f"Warning: {text}" for text in overview.list_dataset_warnings(storage.manifest)]
    if output_format == "csv":
        sys.stdout.write(format_summaries_as_csv(rows, TrialSummary if trials else StudySummary))
        for warning in warnings:
            print(escape_control_characters(warning), file=sys.stderr)
        return
    headline = wrap_text(f"{storage.manifest.name}: {overview.format_headline(storage, studies)}")
    if trials:
        tables = [_format_trial_table(storage, [row for row in rows if isinstance(row, TrialSummary)])]
        notes = [*warnings, "* The best trial of its study and repeat."]
    else:
        tables = _format_study_tables(storage, studies) + _format_pareto_tables(storage, studies)
        notes = [*warnings, *_list_study_notes(storage, studies)]
    print(headline, *tables, "\n".join(map(wrap_text, notes)), sep="\n\n")


def print_tracebacks(storage: SweepStorage, output_format: str) -> None:
    """Print the first traceback of each distinct error."""
    tracebacks = collect_tracebacks(storage)
    if output_format != "table":
        columns = {"error": list(tracebacks), "traceback": list(tracebacks.values())}
        print_columns(columns, output_format, "tracebacks", {"name": storage.manifest.name})
        return
    lines = "\n\n".join(map(str.rstrip, tracebacks.values())).split("\n")
    print("\n".join(map(escape_control_characters, lines)) or "No traceback is stored.")


def print_importances(name: str, importances: Mapping[str, Mapping[str, float]], output_format: str) -> None:
    """Print one row per study and parameter. `importances` is keyed by study id, then by parameter."""
    rows = [(study, *item) for study, values in importances.items() for item in values.items()]
    if not rows and output_format == "table":
        print(
            wrap_text("No study has two or more searched parameters and enough trials with different scores.")
        )
        return
    titles = ("study", "parameter", "importance")
    columns = {title: [row[index] for row in rows] for index, title in enumerate(titles)}
    if output_format == "table":
        columns["importance"] = [round(row[2], 3) for row in rows]
    print_columns(columns, output_format, "importances", {"name": name})


def wrap_text(text: str) -> str:
    """Escape control characters and, in a terminal, wrap `text` at its width."""
    text = escape_control_characters(text)
    if not sys.stdout.isatty():
        return text
    width = shutil.get_terminal_size().columns
    return textwrap.fill(text, width, subsequent_indent="  ", break_on_hyphens=False)


def _format_study_tables(storage: SweepStorage, summaries: Sequence[StudySummary]) -> list[str]:
    """Return one table per data set."""
    manifest, tables = storage.manifest, []
    best_ids = {summary.id for summary in find_best_studies(manifest, summaries)}
    for index, members in enumerate(group_by_dataset(manifest, summaries)):
        names = [summary.id for summary in members]
        if len(names) > 1 and best_ids.intersection(names):
            names = [f"{'*' if name in best_ids else ' '} {name}" for name in names]
        columns = [Column("study", names, is_numeric=False), *build_study_columns(manifest, members)]
        table = format_table(columns)
        if len(manifest.datasets) > 1:
            table = f"{wrap_text(get_dataset_name(manifest, index))}:\n{table}"
        tables.append(table)
    return tables


def _format_pareto_tables(storage: SweepStorage, summaries: Sequence[StudySummary]) -> list[str]:
    manifest, tables = storage.manifest, []
    for summary in find_best_studies(manifest, summaries) if len(manifest.objectives) > 1 else ():
        state = storage.states[summary.id, summary.first_scored_repeat]
        title = f"Pareto front of {summary.id}{f' in repeat {state.repeat}' if summary.repeats else ''}:"
        tables.append(f"{wrap_text(title)}\n{format_table(build_pareto_columns(manifest, state))}")
    return tables


def _list_study_notes(storage: SweepStorage, summaries: Sequence[StudySummary]) -> list[str]:
    manifest = storage.manifest
    notes = [overview.format_legend(manifest, summaries)]
    best_studies = find_best_studies(manifest, summaries)
    if best_studies and len(summaries) > len(manifest.datasets):
        note = f"* Best by {format_score_source(manifest.metric)} score"
        if len(manifest.datasets) > 1:
            note += " on its data set"
        elif len(summaries) > _MAX_SHORT_TABLE_ROWS:
            note += f": {_describe_study(storage, best_studies[0])}"
        notes.append(f"{note}.")
    for summary in best_studies:
        if boundary_notice := overview.format_boundary_notice(storage, summary.id):
            notes.append(f"{boundary_notice} [{summary.id}]")
    notices = overview.collect_notices(storage)
    notes += [f"{notice.text} [{', '.join(notice.studies)}]" for notice in notices]
    if any(notice.traceback for notice in notices):
        notes.append("`lcrc results --tracebacks` prints the tracebacks.")
    if any(summary.trials_failed for summary in summaries):
        notes.append("`lcrc run --retry-failed` reruns the failed trials.")
    return notes


def _describe_study(storage: SweepStorage, summary: StudySummary) -> str:
    metric = storage.manifest.metric
    parts = [
        summary.id,
        format_searched_params(summary.params, storage.states[summary.id, 0].study.space),
        f"{format_score_source(metric)} {format_score(metric, summary.validation_score)}",
    ]
    for name, test in summary.tests.items() if metric not in TRAINING_METRICS else ():
        parts.append(f"{format_score_source(metric, name)} {format_score(metric, test.score, test.std)}")
    return ", ".join(filter(None, parts))


def _format_trial_table(storage: SweepStorage, trials: Sequence[TrialSummary]) -> str:
    keys = [Column("study", [trial.study for trial in trials], is_numeric=False)]
    if storage.manifest.repeat_count > 1:
        keys.append(Column("repeat", [str(trial.repeat) for trial in trials]))
    keys.append(Column("trial", [f"{'*' * trial.best}{trial.number}" for trial in trials]))
    return format_table([*keys, *build_trial_columns(storage.manifest, trials)], len(keys))
