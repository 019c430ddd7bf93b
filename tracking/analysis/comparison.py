"""Data sets × methods over one or more sweeps, with paired tests, average ranks and the Friedman test."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from lcrc_dist.errors import InputError, suggest_name
from tracking.analysis.pivot import ScoreCell, build_score_cells, list_score_sources
from tracking.analysis.significance import PairedTest, ScoredStudy, adjust_holm, compute_paired_tests
from tracking.analysis.summaries import StudyStatus
from tracking.storage.schema import DatasetInfo, Objective


@dataclass(frozen=True)
class DatasetStudies:
    """The studies that have the same data and splits."""

    name: str
    info: DatasetInfo
    studies: dict[str, ScoredStudy]  # by method

    @property
    def finished_studies(self) -> dict[str, ScoredStudy]:
        return {key: each for key, each in self.studies.items() if each.summary.state is StudyStatus.FINISHED}


@dataclass(frozen=True)
class ComparisonRow:
    """The results on one test set of a data set. The dicts are keyed by method."""

    dataset: DatasetStudies
    test_set: str | None  # None for validation scores
    cells: dict[str, ScoreCell]  # of the finished studies
    tests: dict[str, PairedTest]  # against the reference
    adjusted_p_values: dict[str, float]  # by Holm's method, over the tests of this row


@dataclass(frozen=True)
class FriedmanTest:
    statistic: float
    p_value: float


@dataclass(frozen=True)
class Comparison:
    objective: Objective
    methods: list[str]
    reference: str
    rows: list[ComparisonRow]
    ranked_dataset_count: int
    average_ranks: dict[str, float]  # of the methods with a score on every data set; 1 is the best
    friedman: FriedmanTest | None


def compare_methods(
    datasets: Sequence[DatasetStudies], objective: Objective, reference: str | None = None
) -> Comparison:
    """Compare the finished studies. The default `reference` has the best average rank by validation score."""
    methods = list(dict.fromkeys(method for dataset in datasets for method in dataset.studies))
    finished = [dataset.finished_studies for dataset in datasets]
    if not any(finished):
        raise InputError("no study has finished, so there is nothing to compare")
    if reference is None:
        reference = _select_reference(finished, objective.maximize)
    elif reference not in methods:
        raise InputError(f"--reference: no method {reference!r}. {suggest_name(reference, methods)}")
    rows_by_dataset = [_build_rows(dataset, reference, objective.maximize) for dataset in datasets]
    # The test sets of one data set share their models, so only the first one is ranked.
    ranked_rows = [rows[0] for rows in rows_by_dataset if rows[0].cells]
    ranked_methods = [method for method in methods if all(method in row.cells for row in ranked_rows)]
    average_ranks, friedman = {}, None
    if len(ranked_rows) > 1 and len(ranked_methods) > 1:
        scores = [[row.cells[method].score for method in ranked_methods] for row in ranked_rows]
        ranks = np.array([_rank_scores(row, objective.maximize) for row in scores])
        average_ranks = dict(zip(ranked_methods, ranks.mean(axis=0).tolist(), strict=True))
        if len(ranked_methods) > 2 and np.ptp(ranks) > 0:
            result = stats.friedmanchisquare(*ranks.T)
            friedman = FriedmanTest(float(result.statistic), float(result.pvalue))
    rows = [row for rows in rows_by_dataset for row in rows]
    return Comparison(objective, methods, reference, rows, len(ranked_rows), average_ranks, friedman)


def _build_rows(dataset: DatasetStudies, reference: str, maximize: bool) -> list[ComparisonRow]:
    """Return one row per test set or, without test scores, one row of validation scores."""
    studies, rows = dataset.finished_studies, []
    summaries = [study.summary for study in studies.values()]
    for test_set in list_score_sources(summaries):
        all_cells = build_score_cells(summaries, test_set, maximize)
        cells = {method: cell for method, cell in zip(studies, all_cells, strict=True) if cell}
        tests = {}
        if reference in cells:
            others = {method: studies[method] for method in cells if method != reference}
            results = compute_paired_tests(studies[reference], list(others.values()), test_set)
            tests = {method: test for method, test in zip(others, results, strict=True) if test}
        adjusted = adjust_holm([test.p_value for test in tests.values()])
        rows.append(ComparisonRow(dataset, test_set, cells, tests, dict(zip(tests, adjusted, strict=True))))
    return rows


def _select_reference(datasets: Sequence[Mapping[str, ScoredStudy]], maximize: bool) -> str:
    """Return the method with the best average validation rank, of those on the most data sets."""
    ranks: dict[str, list[float]] = {}
    for studies in datasets:
        scores = [study.summary.validation_score or 0.0 for study in studies.values()]
        for method, rank in zip(studies, _rank_scores(scores, maximize), strict=True):
            ranks.setdefault(method, []).append(rank)
    return min(ranks, key=lambda method: (-len(ranks[method]), sum(ranks[method])))


def _rank_scores(scores: Sequence[float], maximize: bool) -> list[float]:
    # Means of equal scores can differ in their last digits, and must tie.
    rounded = np.array([float(f"{score:.12g}") for score in scores])
    return stats.rankdata(-rounded if maximize else rounded).tolist()
