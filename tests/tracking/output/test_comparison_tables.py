import csv
import io
import json
import shutil
import subprocess

import numpy as np
import pytest
from scipy import stats

from lcrc_dist.errors import InputError
from tests.support.factories import (
    add_scored_study,
    create_finished_sweep,
    create_sweep,
    make_dataset,
    make_study,
)
from tracking.output.comparison_tables import compare_sweeps, format_comparison

METHODS = ["crc", "lcrc", "svc"]
# The number of errors on 100 test samples. A method's errors include those of every better method.
ERROR_COUNTS = {"orl": [20, 10, 13], "pie": [30, 18, 18], "yale": [25, 12, 5], "ar": [40, 30, 39]}


def create_scored_sweep(directory, name, error_counts, dim=30, **fields):
    studies = [make_study(method, dim, trial_count=1, space={}) for method in error_counts]
    fields = {"name": name, "id": name, "datasets": [make_dataset(1, 1, name=name)]} | fields
    writer = create_sweep(directory, studies, **fields)
    for study, (method, error_count) in zip(studies, error_counts.items(), strict=True):
        add_scored_study(writer, study, [0.9 if method == "lcrc" else 0.8], np.arange(100) >= error_count)
    return writer


@pytest.fixture(scope="module")
def storages(tmp_path_factory):
    directory = tmp_path_factory.mktemp("comparison")
    return [
        create_scored_sweep(directory / name, name, dict(zip(METHODS, counts, strict=True)), dim=len(name))
        for name, counts in ERROR_COUNTS.items()
    ]


def test_p_values_and_ranks_equal_scipys(storages):
    document = json.loads(format_comparison(compare_sweeps(storages), "json"))
    assert (document["methods"], document["reference"]) == (METHODS, "lcrc")
    errors = np.array(list(ERROR_COUNTS.values()))
    assert list(document["average_ranks"].values()) == pytest.approx(
        stats.rankdata(errors, axis=1).mean(axis=0)
    )
    statistic, p_value = stats.friedmanchisquare(*errors.T)
    assert document["friedman"] == pytest.approx({"statistic": statistic, "p_value": p_value})
    crc, lcrc, svc = (result for result in document["results"] if result["dataset"] == "orl")
    expected = [stats.binomtest(0, 10).pvalue, stats.binomtest(0, 3).pvalue]
    assert [crc["p_value"], svc["p_value"]] == pytest.approx(expected)
    assert [crc["p_holm"], svc["p_holm"]] == pytest.approx([2 * expected[0], expected[1]])
    assert (lcrc["score"], lcrc["best"], lcrc["p_value"]) == (0.9, True, None)


def test_the_table_marks_the_best_and_the_significant(storages):
    lines = format_comparison(compare_sweeps(storages), "markdown").splitlines()
    assert lines[4:9] == [
        "| orl | 80.00† | **90.00** | 87.00 |",
        "| pie | 70.00† | **82.00** | **82.00** |",
        "| yale | 75.00† | 88.00 | **95.00‡** |",
        "| ar | 60.00† | **70.00** | 61.00† |",
        "| average rank | 3.00 | **1.38** | 1.62 |",
    ]
    assert "*95.00‡" in format_comparison(compare_sweeps(storages), "table")


def test_the_reference_can_be_chosen(storages):
    rows = csv.DictReader(io.StringIO(format_comparison(compare_sweeps(storages, "crc"), "csv")))
    assert {row["method"] for row in rows if not row["p_value"]} == {"crc"}
    with pytest.raises(InputError, match="Did you mean 'svc'"):
        compare_sweeps(storages, "svm")


def test_sweeps_with_the_same_data_and_splits_share_a_row(storages, tmp_path):
    extra = create_scored_sweep(tmp_path, "orl", {"knn": 22}, dim=3)
    comparison = compare_sweeps([*storages, extra])
    assert len(comparison.rows) == 4
    assert comparison.rows[0].tests["knn"].p_value == pytest.approx(stats.binomtest(0, 12).pvalue)
    assert list(comparison.average_ranks) == METHODS


def test_different_metrics_are_rejected(storages, tmp_path):
    with pytest.raises(InputError, match="same objective"):
        compare_sweeps([*storages, create_scored_sweep(tmp_path, "mpg", {"ridge": 1}, metric="r2")])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_table_compiles(storages, tmp_path):
    studies = [
        make_study(label=label, kind=label) for label in ("[LCRC_β] & 100% #1", r"θ₂ \input{x} ~^<|>$")
    ]
    unusual = create_finished_sweep(tmp_path / "sweep", studies, name="*a_b", repeat_count=2)
    table = format_comparison(compare_sweeps([*storages, unusual]), "latex")
    table += format_comparison(compare_sweeps(storages), "latex")
    source = rf"\documentclass{{article}}\begin{{document}}{table}\end{{document}}"
    (tmp_path / "paper.tex").write_text(source, encoding="utf-8")
    result = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, input=b""
    )
    assert result.returncode == 0, result.stdout[-800:]


@pytest.mark.parametrize("method", ["crc", "lcrc"])
def test_a_paired_test_that_lacks_its_file_is_reported(storages, tmp_path, method):
    storage = create_scored_sweep(tmp_path, "orl", dict(zip(METHODS, ERROR_COUNTS["orl"], strict=True)))
    shutil.rmtree(tmp_path / "best" / f"{method}-eigenfaces-30")
    comparison = compare_sweeps([storage, storages[1]])
    (warning,) = json.loads(format_comparison(comparison, "json"))["warnings"]
    untested = "crc" if method == "crc" else "crc, svc"
    assert warning.startswith(f"orl: no paired test of {untested} against lcrc. {tmp_path}/best/{method}-")
    for output_format in ("table", "markdown", "latex"):
        assert "no paired test" in format_comparison(comparison, output_format)


def test_a_row_without_the_reference_is_reported(storages, tmp_path):
    comparison = compare_sweeps([*storages, create_scored_sweep(tmp_path, "lfw", {"crc": 5})], "lcrc")
    assert json.loads(format_comparison(comparison, "json"))["warnings"] == [
        "lfw: no paired test of crc against lcrc. The reference has no score in this row."
    ]


def test_latex_has_minus_signs_in_negative_scores_only(tmp_path):
    study = make_study("crc-2", trial_count=1, space={})
    writer = create_sweep(tmp_path, [study], metric="r2", split_count=1, name="orl-5")
    add_scored_study(writer, study, [-0.5])
    assert "orl-5 & $-$0.50000" in format_comparison(compare_sweeps([writer]), "latex")
