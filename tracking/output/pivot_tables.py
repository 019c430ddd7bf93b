"""The methods × dimensions tables of one sweep, as CSV, Markdown and LaTeX."""

from collections.abc import Sequence

from tracking.analysis.pivot import PivotTable, ScoreCell, build_pivot_tables
from tracking.analysis.summaries import StudySummary
from tracking.output.formatting import format_score, format_score_title, to_display_unit
from tracking.output.labels import assign_pivot_keys, get_dataset_name
from tracking.output.markup import MARKUP_FORMATTERS, MISSING_CELL, TextCell, TextTable
from tracking.output.tables import format_csv
from tracking.storage.schema import Manifest

TABLE_SUFFIXES = {"csv": "csv", "markdown": "md", "latex": "tex"}


def build_sweep_tables(manifest: Manifest, summaries: Sequence[StudySummary]) -> list[PivotTable]:
    return build_pivot_tables(manifest, summaries, assign_pivot_keys(manifest.studies))


def format_pivot_tables(manifest: Manifest, tables: Sequence[PivotTable], table_format: str) -> str:
    """Format all `tables` as one text in "csv", "markdown" or "latex"."""
    if table_format == "csv":
        return _format_as_csv(manifest, tables)
    return "\n".join(MARKUP_FORMATTERS[table_format](to_text_table(manifest, table)) for table in tables)


def format_pivot_title(manifest: Manifest, table: PivotTable) -> str:
    title = format_score_title(manifest.metric, table.test_set)
    if len(manifest.datasets) == 1:
        return title
    return f"{get_dataset_name(manifest, manifest.datasets.index(table.dataset))}: {title}"


def to_text_table(manifest: Manifest, table: PivotTable) -> TextTable:
    def to_text_cell(cell: ScoreCell | None) -> TextCell:
        if cell is None:
            return MISSING_CELL
        return TextCell(format_score(manifest.metric, cell.score, cell.std), cell.is_best, cell.study)

    blocks = [
        [
            [TextCell(block)] * table.has_blocks + [TextCell(method), *map(to_text_cell, cells)]
            for method, cells in rows.items()
        ]
        for block, rows in table.blocks.items()
    ]
    header = _get_header(table.has_blocks, table.dims)
    notes = [f"Warning: {warning}" for warning in table.dataset.warnings]
    return TextTable(format_pivot_title(manifest, table), header, 1 + table.has_blocks, blocks, notes)


def _get_header(has_blocks: bool, dims: Sequence[int | None]) -> list[str]:
    titles = ["other" if dim is None else str(dim) for dim in dims] if any(dims) else ["score"]
    return ["features"] * has_blocks + ["method", *titles]


def _format_as_csv(manifest: Manifest, tables: Sequence[PivotTable]) -> str:
    has_blocks = any(table.has_blocks for table in tables)
    dims = sorted({dim for table in tables for dim in table.dims}, key=lambda dim: (dim is None, dim))
    rows = [
        (
            [format_pivot_title(manifest, table), *[block] * has_blocks, method],
            dict(zip(table.dims, cells, strict=True)),
        )
        for table in tables
        for block, methods in table.blocks.items()
        for method, cells in methods.items()
    ]
    header = ["measure", *_get_header(has_blocks, dims)]
    has_std = any(cell and cell.std is not None for _, cells in rows for cell in cells.values())
    if has_std:
        header += [f"{title} std" for title in header[-len(dims) :]]

    def list_numbers(cells: list[ScoreCell | None]) -> list[float | None]:
        values = [cell.score if cell else None for cell in cells]
        values += [cell.std if cell else None for cell in cells] * has_std
        return [
            None if value is None else float(f"{to_display_unit(manifest.metric, value):.10g}")
            for value in values
        ]

    return format_csv(header, (labels + list_numbers(list(map(cells.get, dims))) for labels, cells in rows))
