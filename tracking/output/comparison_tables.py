"""`lcrc compare`: grouping the studies of several sweeps by data set, and formatting their comparison."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from lcrc_dist.errors import InputError
from tracking.analysis.comparison import Comparison, ComparisonRow, DatasetStudies, compare_methods
from tracking.analysis.significance import ALPHA, PairingUnit, ScoredStudy, find_missing_file_error
from tracking.analysis.summaries import StudyStatus, StudySummary, summarize_studies
from tracking.output.formatting import (
    format_metric_name,
    format_p_equation,
    format_p_value,
    format_score,
    format_score_source,
    format_score_title,
)
from tracking.output.labels import get_dataset_name, name_methods
from tracking.output.markup import MARKUP_FORMATTERS, MISSING_CELL, TextCell, TextTable
from tracking.output.tables import Column, format_csv, format_json, format_table
from tracking.output.terminal import wrap_text
from tracking.storage.reader import SweepStorage

TEST_NAMES = {
    PairingUnit.REPEATS: "corrected t-test on the repeats' test scores",
    PairingUnit.TEST_SAMPLES: "McNemar's exact test on the first repeat's test samples",
    PairingUnit.SPLITS: "corrected t-test on the validation splits",
}


def compare_sweeps(storages: Sequence[SweepStorage], reference: str | None = None) -> Comparison:
    """Compare the studies of `storages`. Sweeps with the same data and splits share a row."""
    objectives = {storage.manifest.objectives[0]: storage.manifest for storage in storages}
    if len(objectives) > 1:
        descriptions = [
            f"{manifest.name} {'maximizes' if objective.maximize else 'minimizes'} {objective.metric}"
            for objective, manifest in objectives.items()
        ]
        raise InputError(f"the sweeps must have the same objective, but {' and '.join(descriptions)}")
    return compare_methods(_group_studies(storages), next(iter(objectives)), reference)


def compare_datasets(storage: SweepStorage, summaries: Sequence[StudySummary]) -> Comparison | None:
    """Return the comparison of one sweep, if it has several data sets and a finished study."""
    has_result = any(summary.state is StudyStatus.FINISHED for summary in summaries)
    return compare_sweeps([storage]) if has_result and len(storage.manifest.datasets) > 1 else None


def format_comparison(comparison: Comparison, output_format: str) -> str:
    """Format `comparison` as "table", "json", "csv", "markdown" or "latex"."""
    if output_format == "json":
        return format_json(_to_document(comparison))
    if output_format == "csv":
        records = _to_records(comparison)
        average_ranks = [comparison.average_ranks.get(record["method"]) for record in records]
        rows = ([*record.values(), rank] for record, rank in zip(records, average_ranks, strict=True))
        return format_csv([*records[0], "average_rank"], rows)
    if output_format == "table":
        return _format_for_terminal(comparison)
    return MARKUP_FORMATTERS[output_format](to_score_table(comparison))


def list_comparison_warnings(comparison: Comparison) -> list[str]:
    warnings = (
        f"{row.dataset.name}: {text}" for row in comparison.rows for text in row.dataset.info.warnings
    )
    return list(dict.fromkeys([*warnings, *_list_missing_tests(comparison)]))


def to_score_table(comparison: Comparison) -> TextTable:
    metric = comparison.objective.metric

    def to_text_cell(row: ComparisonRow, method: str) -> TextCell:
        if (cell := row.cells.get(method)) is None:
            return MISSING_CELL
        mark = ""
        if row.adjusted_p_values.get(method, 1) < ALPHA:
            mark = "†" if row.tests[method].advantage > 0 else "‡"
        return TextCell(format_score(metric, cell.score, cell.std) + mark, cell.is_best, cell.study)

    blocks = [
        [
            [TextCell(label), *(to_text_cell(row, method) for method in comparison.methods)]
            for label, row in zip(_label_rows(comparison), comparison.rows, strict=True)
        ]
    ]
    if ranks := comparison.average_ranks:
        cells = [
            TextCell(f"{ranks[method]:.2f}", ranks[method] == min(ranks.values()))
            if method in ranks
            else MISSING_CELL
            for method in comparison.methods
        ]
        blocks.append([[TextCell("average rank"), *cells]])
    test_sets = {row.test_set for row in comparison.rows if row.cells}
    title = format_score_title(metric, *test_sets) if len(test_sets) == 1 else format_metric_name(metric)
    return TextTable(title, ["data set", *comparison.methods], 1, blocks, _list_notes(comparison))


def to_p_value_table(comparison: Comparison) -> TextTable | None:
    methods = [method for method in comparison.methods if any(method in row.tests for row in comparison.rows)]
    rows = [
        [TextCell(label)]
        + [
            TextCell(format_p_value(row.adjusted_p_values[method])) if method in row.tests else MISSING_CELL
            for method in methods
        ]
        for label, row in zip(_label_rows(comparison), comparison.rows, strict=True)
    ]
    title = f"p-values against {comparison.reference}, with Holm's correction in each row"
    return TextTable(title, ["data set", *methods], 1, [rows]) if methods else None


def _group_studies(storages: Sequence[SweepStorage]) -> list[DatasetStudies]:
    datasets: dict[tuple[Any, ...], DatasetStudies] = {}
    members: dict[tuple[Any, ...], list[ScoredStudy]] = {}
    for storage in storages:
        manifest = storage.manifest
        for study, summary in zip(manifest.studies, summarize_studies(storage), strict=True):
            info = manifest.get_dataset(study)
            # Without samples, as in a sweep of a function, equal fingerprints do not imply an equal problem.
            owner = None if info.train_count else manifest.id
            is_repeated = [other.fingerprint for other in manifest.datasets].count(info.fingerprint) > 1
            key = info.fingerprint, info.repeat_count, info.split_count, owner, is_repeated and info.name
            if key not in datasets:
                name = get_dataset_name(manifest, study.dataset_index)
                if any(other.name == name for other in datasets.values()):
                    name = f"{name} ({storage.directory})"
                datasets[key] = DatasetStudies(name, info, {})
            members.setdefault(key, []).append(ScoredStudy(storage, summary))
    all_names = name_methods([[each.states[0].study for each in group] for group in members.values()])
    for dataset, group, names in zip(datasets.values(), members.values(), all_names, strict=True):
        counts = Counter(names)
        has_several_sweeps = len({each.storage.directory for each in group}) > 1
        for name, each in zip(names, group, strict=True):
            prefix = f"{each.storage.directory}/" if has_several_sweeps else ""
            dataset.studies[name if counts[name] == 1 else prefix + each.summary.id] = each
    return list(datasets.values())


def _label_rows(comparison: Comparison) -> list[str]:
    is_mixed = len({row.test_set for row in comparison.rows if row.cells}) > 1
    return [
        f"{row.dataset.name}, {format_score_source(comparison.objective.metric, row.test_set)}"
        if is_mixed and row.cells
        else row.dataset.name
        for row in comparison.rows
    ]


def _list_missing_tests(comparison: Comparison) -> list[str]:
    """Name the scores without a paired test, which would otherwise look like insignificant differences."""
    reference, messages = comparison.reference, []
    for label, row in zip(_label_rows(comparison), comparison.rows, strict=True):
        methods = [method for method in row.cells if method != reference and method not in row.tests]
        if not methods:
            continue
        if reference in row.cells:
            errors = (find_missing_file_error(row.dataset.studies[each]) for each in (reference, *methods))
            cause = next(filter(None, errors), "There are too few held-out scores to pair")
        else:
            cause = "The reference has no score in this row"
        messages.append(f"{label}: no paired test of {', '.join(methods)} against {reference}. {cause}.")
    return messages


def _list_notes(comparison: Comparison) -> list[str]:
    notes = [f"{'Higher' if comparison.objective.maximize else 'Lower'} is better."]
    std_units = dict.fromkeys(
        "the repeats" if row.dataset.info.repeat_count > 1 else "the splits"
        for row in comparison.rows
        if any(cell.std is not None for cell in row.cells.values())
    )
    if len(std_units) > 1:
        notes.append("Mean ± standard deviation over the repeats or, with one repeat, over the splits.")
    elif std_units:
        notes.append(f"Mean ± standard deviation over {next(iter(std_units))}.")
    units = dict.fromkeys(test.unit for row in comparison.rows for test in row.tests.values())
    if units:
        notes.append(
            f"† Significantly worse, ‡ significantly better than {comparison.reference} at α = {ALPHA} "
            f"({' or '.join(TEST_NAMES[unit] for unit in units)}, with Holm's correction in each row)."
        )
    if friedman := comparison.friedman:
        notes.append(
            f"Friedman test of {len(comparison.average_ranks)} methods on "
            f"{comparison.ranked_dataset_count} data sets: "
            f"χ² = {friedman.statistic:.2f}, {format_p_equation(friedman.p_value)}."
        )
    if any(len(row.cells) < len(comparison.methods) for row in comparison.rows):
        notes.append(f"{MISSING_CELL.text} marks a study that is absent, unfinished or failed.")
    return notes + [f"Warning: {warning}" for warning in list_comparison_warnings(comparison)]


def _format_for_terminal(comparison: Comparison) -> str:
    score_table = to_score_table(comparison)
    parts = []
    for table in filter(None, [score_table, to_p_value_table(comparison)]):
        rows = [row for block in table.blocks for row in block]
        columns = [
            Column(title, ["*" * row[index].is_bold + row[index].text for row in rows], is_numeric=index > 0)
            for index, title in enumerate(table.header)
        ]
        parts.append(f"{wrap_text(table.title)}\n\n{format_table(columns)}")
    notes = ["* The best of its row.", *score_table.notes]
    return "\n\n".join([*parts, "\n".join(map(wrap_text, notes))]) + "\n"


def _to_records(comparison: Comparison) -> list[dict[str, Any]]:
    records = []
    for row in comparison.rows:
        for method, study in row.dataset.studies.items():
            cell, test = row.cells.get(method), row.tests.get(method)
            records.append(
                {
                    "dataset": row.dataset.name,
                    "train_count": row.dataset.info.train_count,
                    "test_set": row.test_set,
                    "method": method,
                    "sweep": study.storage.manifest.name,
                    "study": study.summary.id,
                    "state": study.summary.state.value,
                    "score": cell.score if cell else None,
                    "std": cell.std if cell else None,
                    "best": cell.is_best if cell else False,
                    "paired_by": test.unit.value if test else None,
                    "p_value": test.p_value if test else None,
                    "p_holm": row.adjusted_p_values.get(method),
                }
            )
    return records


def _to_document(comparison: Comparison) -> dict[str, Any]:
    return {
        **asdict(comparison.objective),
        "methods": comparison.methods,
        "reference": comparison.reference,
        "results": _to_records(comparison),
        "average_ranks": comparison.average_ranks,
        "friedman": asdict(comparison.friedman) if comparison.friedman else None,
        "warnings": list_comparison_warnings(comparison),
    }
