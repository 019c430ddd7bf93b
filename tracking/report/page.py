"""The report: one HTML page that has no script and loads nothing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from tracking.analysis.selection import rank_studies
from tracking.analysis.significance import ScoredStudy, compare_with_best, find_missing_file_error
from tracking.analysis.summaries import StudyStatus, StudySummary, group_by_dataset, summarize_studies
from tracking.analysis.timings import compute_search_seconds
from tracking.figures.comparison import (
    build_dimension_panels,
    build_timing_panels,
    build_training_size_panels,
)
from tracking.figures.drawing import render_panel
from tracking.figures.study import build_study_panels, to_data_uri
from tracking.output import formatting, overview
from tracking.output.columns import build_pareto_columns, build_study_columns
from tracking.output.comparison_tables import (
    compare_datasets,
    format_comparison,
    to_p_value_table,
    to_score_table,
)
from tracking.output.labels import get_dataset_name
from tracking.output.paired_tests import describe_paired_tests
from tracking.output.params import format_param
from tracking.output.pivot_tables import (
    TABLE_SUFFIXES,
    build_sweep_tables,
    format_pivot_tables,
    to_text_table,
)
from tracking.output.sweep_file import format_sweep_file
from tracking.output.tables import Column
from tracking.storage.files import to_directory_name
from tracking.storage.reader import SweepStorage
from tracking.storage.schema import DatasetInfo

type Importances = Mapping[str, Mapping[str, float]]  # by study id, then by parameter

# In the head of the report of every release, so it also identifies the files that may be overwritten.
_POLICY_TAG = (
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
)


@dataclass(frozen=True)
class _DatasetSection:
    name: str
    info: DatasetInfo
    best: StudySummary | None
    significance: tuple[str, str] | None
    summaries: list[StudySummary]  # best first, then those without a score
    columns: list[Column]


def is_foreign_file(path: Path) -> bool:
    """Return whether `path` is a file other than a report."""
    try:
        with path.open("rb") as file:
            head = file.read(1024)
    except OSError:  # it does not exist, or writing it reports the cause
        return False
    return bool(head) and _POLICY_TAG.encode() not in head


def render_report(storage: SweepStorage, figure_studies: Sequence[str], importances: Importances) -> str:
    """Return the page. Only the studies whose ids are in `figure_studies` get their own figures."""
    manifest = storage.manifest
    summaries = summarize_studies(storage)
    studies = {study.id: study for study in manifest.studies}
    drawn_summaries = [summary for summary in summaries if summary.id in figure_studies]
    tables = build_sweep_tables(manifest, summaries)
    comparison = compare_datasets(storage, summaries)
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_uri"] = lambda panel: to_data_uri(render_panel(panel, "svg"))
    return environment.get_template("page.html").render(
        policy_tag=_POLICY_TAG,
        formatting=formatting,
        format_param=format_param,
        manifest=manifest,
        file_stem=to_directory_name(manifest.name),
        created=datetime.fromtimestamp(manifest.created, UTC).strftime("%Y-%m-%d %H:%M UTC"),
        headline=overview.format_headline(storage, summaries),
        legend=overview.format_legend(manifest, summaries),
        warnings=overview.list_dataset_warnings(manifest),
        notices=overview.collect_notices(storage) + _list_lost_files(storage, drawn_summaries),
        unfinished_count=sum(summary.state is StudyStatus.UNFINISHED for summary in summaries),
        sections=_build_sections(storage, summaries),
        studies=studies,
        anchors={study_id: f"study-{index}" for index, study_id in enumerate(studies)},
        boundary_notices={
            study_id: overview.format_boundary_notice(storage, study_id) for study_id in studies
        },
        pivots=[
            (to_text_table(manifest, table), build_dimension_panels(table, manifest.metric))
            for table in tables
        ],
        has_dims=any(any(table.dims) for table in tables),
        pivot_downloads={
            suffix: format_pivot_tables(manifest, tables, name) for name, suffix in TABLE_SUFFIXES.items()
        },
        comparison=comparison
        and {
            "scores": to_score_table(comparison),
            "p_values": to_p_value_table(comparison),
            "panels": build_training_size_panels(comparison),
            "downloads": {
                suffix: format_comparison(comparison, name) for name, suffix in TABLE_SUFFIXES.items()
            },
        },
        study_panels={
            study_id: build_study_panels(storage, studies[study_id], importances.get(study_id))
            for study_id in figure_studies
        },
        pareto_columns={
            summary.id: build_pareto_columns(
                manifest, storage.states[summary.id, summary.first_scored_repeat]
            )
            for summary in summaries
            if len(manifest.objectives) > 1 and summary.repeats_scored
        },
        timing_panels=build_timing_panels(storage),
        search_seconds=compute_search_seconds(storage),
        sweep_file=format_sweep_file(manifest.config),
    )


def _build_sections(storage: SweepStorage, summaries: Sequence[StudySummary]) -> list[_DatasetSection]:
    manifest, sections = storage.manifest, []
    groups = group_by_dataset(manifest, summaries)
    for index, ranking in enumerate(rank_studies(manifest, summaries)):
        dataset, ranked_ids = manifest.datasets[index], {summary.id for summary in ranking}
        members = ranking + [summary for summary in groups[index] if summary.id not in ranked_ids]
        columns, significance = build_study_columns(manifest, members), None
        if tests := compare_with_best(storage, ranking):
            p_values = {study_id: formatting.format_p_value(test.p_value) for study_id, test in tests.items()}
            columns.append(
                Column("p against best (unadjusted)", [p_values.get(each.id, "") for each in members])
            )
            if ranking[1].id in tests:
                significance = describe_paired_tests(tests, manifest.metric, dataset.repeat_count > 1)
        best = ranking[0] if ranking else None
        sections.append(
            _DatasetSection(get_dataset_name(manifest, index), dataset, best, significance, members, columns)
        )
    return sections


def _list_lost_files(storage: SweepStorage, summaries: Iterable[StudySummary]) -> list[overview.Notice]:
    lost_ids = [summary.id for summary in summaries if find_missing_file_error(ScoredStudy(storage, summary))]
    text = (
        "A refit's arrays are missing or corrupt, so the figures and tests that need them are omitted. "
        "Run the sweep again to rebuild them."
    )
    return [overview.Notice(text, lost_ids)] if lost_ids else []
