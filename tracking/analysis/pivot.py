"""Pivot tables of methods × dimensions, with one block of rows per feature extractor."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tracking.analysis.summaries import StudySummary, group_by_dataset
from tracking.storage.schema import DatasetInfo, Manifest


class PivotKey(NamedTuple):
    """The cell of a study. No two studies of a data set have the same key."""

    block: str  # the steps before the model
    method: str
    dim: int | None


@dataclass(frozen=True)
class ScoreCell:
    study: str
    score: float
    std: float | None
    is_best: bool  # among the cells that it is compared with


@dataclass(frozen=True)
class PivotTable:
    dataset: DatasetInfo
    test_set: str | None  # None for validation scores
    dims: list[int | None]  # None for the studies without a fixed dimension
    blocks: dict[str, dict[str, list[ScoreCell | None]]]  # by block, then by method; parallel to `dims`

    @property
    def has_blocks(self) -> bool:
        return any(self.blocks)


def build_pivot_tables(
    manifest: Manifest, summaries: Sequence[StudySummary], keys: Mapping[str, PivotKey]
) -> list[PivotTable]:
    """Return one table per data set and test set. Without test scores, a data set has a validation table."""
    tables = []
    for dataset, members in zip(manifest.datasets, group_by_dataset(manifest, summaries), strict=True):
        columns = defaultdict(list)
        for summary in members:
            columns[keys[summary.id].block, keys[summary.id].dim].append(summary)
        dims = sorted({dim for _, dim in columns}, key=lambda dim: math.inf if dim is None else dim)
        for test_set in list_score_sources(members) if members else ():
            cells = {
                cell.study: cell
                for column in columns.values()
                for cell in build_score_cells(column, test_set, manifest.maximize)
                if cell
            }
            blocks: dict[str, dict[str, list[ScoreCell | None]]] = {}
            for summary in members:
                block, method, dim = keys[summary.id]
                row = blocks.setdefault(block, {}).setdefault(method, [None] * len(dims))
                row[dims.index(dim)] = cells.get(summary.id)
            tables.append(PivotTable(dataset, test_set, dims, blocks))
    return tables


def list_score_sources(summaries: Sequence[StudySummary]) -> list[str | None]:
    """Return the names of the test sets that have a score, or else [None] for the validation score."""
    return list(dict.fromkeys(name for summary in summaries for name in summary.tests)) or [None]


def build_score_cells(
    summaries: Sequence[StudySummary], test_set: str | None, maximize: bool
) -> list[ScoreCell | None]:
    """Return one cell per summary, or None without a score. Among two or more, the best are marked."""
    entries = [_get_score(summary, test_set) for summary in summaries]
    scores = [entry[0] for entry in entries if entry]
    best_score = (max if maximize else min)(scores) if len(scores) > 1 else math.nan
    return [
        ScoreCell(summary.id, *entry, math.isclose(entry[0], best_score, rel_tol=1e-12)) if entry else None
        for summary, entry in zip(summaries, entries, strict=True)
    ]


def _get_score(summary: StudySummary, test_set: str | None) -> tuple[float, float | None] | None:
    if test_set is None:
        score, std = summary.validation_score, summary.validation_std
    elif test := summary.tests.get(test_set):
        score, std = test.score, test.std
    else:
        return None
    return None if score is None or math.isnan(score) else (score, std)
