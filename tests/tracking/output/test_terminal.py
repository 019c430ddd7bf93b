import csv
import io
import json
import math
import sys

import pytest
from rich.cells import cell_len

from lcrc_dist.search_space import Choices, IntRange
from sweeps.api import SweepResult
from tests.support.factories import (
    LAM,
    add_refit,
    add_trial,
    create_finished_sweep,
    create_sweep,
    make_dataset,
    make_study,
)
from tracking.output.tables import format_csv
from tracking.output.terminal import print_results, print_tracebacks
from tracking.storage.schema import Objective, StopEvent, Study, SweepStatus


def split_lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


@pytest.fixture
def format_results(capsys):
    def capture(storage, output_format="table", trials=False):
        print_results(storage, output_format, trials)
        return capsys.readouterr().out

    return capture


@pytest.fixture
def storage(tmp_path):
    """One study finished, one whose only trial failed, one not started and one skipped."""
    finished, failed, pending = (
        make_study("crc", trial_count=2, space=LAM),
        make_study(trial_count=1),
        make_study("wcrc", space=LAM),
    )
    writer = create_sweep(
        tmp_path, [failed, finished, pending], split_count=2, skipped={"crc-lda-300": "dim is too large"}
    )
    add_trial(writer, finished, 0, {"model.lam": 0.5}, [0.5, 0.7])
    add_trial(writer, finished, 1, {"model.lam": 0.00123456}, [0.8, 0.9])
    add_trial(writer, failed, 0, {"model.lam": 1.0, "model.theta2": 2.0}, [], error="MemoryError")
    add_refit(writer, finished, {"test": 0.875})
    writer.set_status(SweepStatus.INTERRUPTED)
    return writer


def test_the_table_marks_the_best_and_explains_what_is_missing(storage, format_results):
    lines = split_lines(format_results(storage))
    assert lines[0] == "synthetic: 3 studies, 3 of 9 trials, interrupted"
    assert "* crc-eigenfaces-30 85.00 ± 7.07 87.50 0.00123 2/2" in lines
    assert "wcrc-eigenfaces-30 0/6" in lines
    assert "1 trial failed: MemoryError [lcrc-eigenfaces-30]" in lines
    assert "Skipped: dim is too large [crc-lda-300]" in lines
    assert "`lcrc run --retry-failed` reruns the failed trials." in lines


def test_the_trial_table_marks_the_best_and_shows_errors(storage, format_results):
    lines = split_lines(format_results(storage, trials=True))
    assert "lcrc-eigenfaces-30 0 failed 1 2 MemoryError" in lines
    assert "crc-eigenfaces-30 *1 85.00 ± 7.07 0.00123" in lines


def test_json_has_fractions_and_flat_params(storage, format_results):
    result = json.loads(format_results(storage, "json"))
    assert (result["metric"], result["status"], result["best_study"]) == (
        "rate",
        "interrupted",
        "crc-eigenfaces-30",
    )
    assert result["skipped"] == {"crc-lda-300": "dim is too large"}
    row = result["studies"][1]
    assert (row["params"]["model.lam"], row["params"]["features.dim"], row["test_score"]) == (
        0.00123456,
        30,
        0.875,
    )
    trials = json.loads(format_results(storage, "json", trials=True))["trials"]
    assert [trial["split_scores"] for trial in trials] == [[], [0.5, 0.7], [0.8, 0.9]]


def test_csv_has_one_value_per_cell_at_full_precision(storage, format_results):
    rows = list(csv.DictReader(io.StringIO(format_results(storage, "csv"))))
    assert [(row["model.lam"], row["test_score"]) for row in rows] == [
        ("", ""),
        ("0.00123456", "0.875"),
        ("", ""),
    ]
    trials = list(csv.DictReader(io.StringIO(format_results(storage, "csv", trials=True))))
    assert [row["split_scores.1"] for row in trials] == ["", "0.7", "0.9"]


@pytest.mark.parametrize("output_format", ["table", "csv", "json"])
@pytest.mark.parametrize("trials", [False, True])
def test_a_sweep_without_trials_prints(tmp_path, format_results, output_format, trials):
    text = format_results(create_sweep(tmp_path, [make_study()]), output_format, trials)
    assert ("study" if trials else "lcrc-eigenfaces-30") in text


def test_repeats_and_named_test_sets(tmp_path, format_results):
    study = make_study(trial_count=1, space={})
    writer = create_sweep(tmp_path, [study], repeat_count=2)
    for repeat, (scarf, glasses) in enumerate([(0.5, 0.9), (0.7, 0.9)]):
        add_trial(writer, study, 0, {}, [0.8, 0.6], repeat)
        add_refit(writer, study, {"scarf": scarf, "glasses": glasses}, repeat)
    text = " ".join(format_results(writer).split())
    assert "validation test scarf test glasses" in text
    assert "70.00 ± 0.00 60.00 ± 14.14 90.00 ± 0.00" in text


def test_a_minimized_metric_with_the_refits_metrics(tmp_path, format_results):
    worse, better = (Study(name, {"model.kind": name}, {}, 1) for name in ("worse", "better"))
    writer = create_sweep(tmp_path, [worse, better], metric="error", maximize=False, split_count=1)
    for study, error, rank in ((worse, 0.5, float("nan")), (better, 0.25, 12.0)):
        add_trial(writer, study, 0, {}, [error])
        add_refit(writer, study, {}, metrics={"converged": 1.0, "rank": rank})
    assert "* better 0.25000 12" in " ".join(format_results(writer).split())
    strict = json.loads(format_results(writer, "json"), parse_constant=pytest.fail)
    assert strict["studies"][0]["refit_metrics"]["rank"] is None


def test_a_narrow_terminal_gets_every_cell_within_its_width(tmp_path, format_results, monkeypatch):
    storage = create_finished_sweep(
        tmp_path,
        [make_study("lcrc_beta"), make_study("顔認識")],
        test_sets=("scarf", "sunglasses", "both"),
        repeat_count=2,
    )
    piped = format_results(storage)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "80")
    wrapped = format_results(storage)
    assert max(map(cell_len, wrapped.splitlines())) <= 80 < max(map(cell_len, piped.splitlines()))
    assert set(wrapped.split()) == set(piped.split())


def test_control_characters_do_not_reach_the_terminal(tmp_path, format_results):
    storage = create_finished_sweep(
        tmp_path, [make_study("\x1b[2J[red]")], name="a\nb", skipped={"x": "\x07"}
    )
    for output_format in ("table", "csv", "json"):
        assert format_results(storage, output_format).replace("\n", "").isprintable()
    assert "\\x1b[2J[red]-eigenfaces-30" in format_results(storage)


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("-1+cmd", "'-1+cmd"),
        ("a;=1+1", "a;'=1+1"),
        ("-1", "-1"),
        (-0.5, "-0.5"),
        ('a,"b"', 'a,"b"'),
        ([4, 4], "[4, 4]"),
    ],
)
def test_csv_cells_stay_text_in_a_spreadsheet(value, cell):
    assert list(csv.reader(io.StringIO(format_csv([value], [[value]])))) == [[cell], [cell]]


def test_a_terminal_wraps_a_column_that_is_wider_than_itself(tmp_path, format_results, monkeypatch):
    study, words = make_study(space={}), [f"[word{index}]" for index in range(30)]
    writer = create_sweep(tmp_path, [study])
    add_trial(writer, study, 0, {}, [], error=" ".join(words))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "70")
    text = format_results(writer, trials=True)
    assert max(map(len, text.splitlines())) <= 70
    assert set(words) <= set(text.split())


@pytest.mark.parametrize("trials", [False, True])
def test_data_warnings_accompany_every_score(tmp_path, capsys, format_results, trials):
    warning = "12 test rows are also training rows"
    storage = create_finished_sweep(tmp_path, [make_study()], datasets=[make_dataset(warnings=[warning])])
    assert f"Warning: {warning}" in format_results(storage, "table", trials)
    assert json.loads(format_results(storage, "json", trials))["warnings"] == [warning]
    print_results(storage, "csv", trials)
    stdout, stderr = capsys.readouterr()
    assert (warning in stdout, stderr) == (False, f"Warning: {warning}\n")
    result = SweepResult(storage)
    assert (result.trials if trials else result.studies).attrs["warnings"] == [warning]


def test_pruned_trials_are_not_failures_and_an_early_stop_finishes_the_study(tmp_path, format_results):
    study = make_study(trial_count=50, space=LAM)
    writer = create_sweep(tmp_path, [study], split_count=3)
    add_trial(writer, study, 0, {"model.lam": 0.1}, [0.5, 0.6, 0.7])
    add_trial(writer, study, 1, {"model.lam": 0.2}, [None, 0.9, None])
    writer.add_stop(StopEvent(study.id, 0, 2, "no improvement in 1 trial"))
    add_refit(writer, study, {})
    writer.set_status(SweepStatus.FINISHED)
    lines = split_lines(format_results(writer))
    assert lines[0] == "synthetic: 1 study, 2 trials (1 pruned)"
    assert f"Stopped early: no improvement in 1 trial [{study.id}]" in lines
    assert not any("failed" in line for line in lines)
    assert f"{study.id} 1 pruned at 1/3 0.2" in split_lines(format_results(writer, trials=True))
    (summary,) = json.loads(format_results(writer, "json"))["studies"]
    expected = {
        "state": "finished",
        "best_trial": 0,
        "trials_failed": 0,
        "trials_pruned": 1,
        "trials_total": 2,
    }
    assert {key: summary[key] for key in expected} == expected
    trial = json.loads(format_results(writer, "json", trials=True))["trials"][1]
    assert (trial["state"], trial["validation_score"], trial["split_scores"]) == (
        "pruned",
        None,
        [None, 0.9, None],
    )
    row = list(csv.DictReader(io.StringIO(format_results(writer, "csv", trials=True))))[1]
    assert [row[f"split_scores.{index}"] for index in range(3)] == ["", "0.9", ""]


def test_a_failed_study_shows_in_the_status_and_has_its_traceback(tmp_path, capsys, format_results):
    study, traceback = make_study(trial_count=2, space={}), "Traceback:\n  line 3\x07\nKeyError: 'a'\n"
    writer = create_sweep(tmp_path, [study])
    for number in range(2):
        add_trial(writer, study, number, {}, [], error="KeyError: 'a'", traceback=traceback)
    writer.set_status(SweepStatus.FINISHED_WITH_FAILURES)
    text = format_results(writer)
    assert text.startswith("synthetic: 1 study, 2 trials, finished with failures")
    assert "--tracebacks" in text
    document = json.loads(format_results(writer, "json"))
    assert (document["status"], document["tracebacks"]) == (
        "finished with failures",
        {"KeyError: 'a'": traceback},
    )
    assert SweepResult(writer).studies.traceback.tolist() == [traceback]
    print_tracebacks(writer, "table")
    assert capsys.readouterr().out == traceback.replace("\x07", "\\x07")


def test_the_pareto_front_of_several_objectives(tmp_path, format_results):
    study = make_study(trial_count=3, space=LAM)
    objectives = [Objective("rate", True), Objective("size", False)]
    writer = create_sweep(tmp_path, [study], split_count=1, objectives=objectives)
    for number, (score, size) in enumerate([(0.7, 10.0), (0.6, 20.0), (0.9, 30.0)]):
        add_trial(writer, study, number, {"model.lam": 0.5}, [score], other_values=[size])
    lines = split_lines(format_results(writer))
    start = lines.index(f"Pareto front of {study.id}:")
    assert lines[start + 3 : start + 6] == ["*2 90.00 30.000 0.5", "0 70.00 10.000 0.5", ""]
    assert SweepResult(writer).trials.pareto.tolist() == [True, False, True]


def test_each_data_set_has_its_own_table_and_best_study(tmp_path, format_results):
    studies = [make_study(kind, label=kind.upper(), dataset_index=index) for index in (0, 1) for kind in "ab"]
    datasets = [make_dataset(name="orl"), make_dataset(2, name="pie")]
    storage = create_finished_sweep(tmp_path, studies, datasets=datasets)
    lines = split_lines(format_results(storage))
    assert {"orl:", "pie:"} <= set(lines)
    assert [line.split()[1:3] for line in lines if line.startswith("* b")] == [
        [studies[1].id, "B"],
        [studies[3].id, "B"],
    ]
    document = json.loads(format_results(storage, "json"))
    assert document["best_study"] is None
    assert [dataset["best_study"] for dataset in document["datasets"]] == [studies[1].id, studies[3].id]
    assert SweepResult(storage).studies.dataset.tolist() == ["orl", "orl", "pie", "pie"]


def test_an_interrupted_sweep_states_how_many_repeats_have_a_score(tmp_path, format_results):
    study = make_study(trial_count=1, space={})
    writer = create_sweep(tmp_path, [study], repeat_count=3, split_count=2)
    add_trial(writer, study, 0, {}, [0.5, 0.7], repeat=1)
    text = format_results(writer)
    assert "over 3 repeats" not in text
    assert f"{study.id} 60.00 1/3 1/3" in split_lines(text)


def test_choices_keep_their_type_and_inactive_parameters_are_empty(tmp_path, format_results):
    choices = [1, 1.0, True, None, math.inf]
    study = make_study(space={"model.tree.limit": Choices(choices), "model.degree": IntRange(2, 5)})
    writer = create_sweep(tmp_path, [study], split_count=1)
    for number, choice in enumerate(choices):
        add_trial(
            writer,
            study,
            number,
            {"model.tree.limit": choice} | ({} if number else {"model.degree": 3}),
            [0.5],
        )
    rows = [line.split()[3:] for line in format_results(writer, trials=True).splitlines()[4:9]]
    assert rows == [["1", "3"], ["1.0"], ["true"], ["None"], ["inf"]]
    trials = json.loads(format_results(writer, "json", trials=True), parse_constant=pytest.fail)["trials"]
    assert [repr(trial["params"]["model.tree.limit"]) for trial in trials] == [
        "1",
        "1.0",
        "True",
        "None",
        "'inf'",
    ]
    rows = list(csv.DictReader(io.StringIO(format_results(writer, "csv", trials=True))))
    assert [row["model.tree.limit"] for row in rows] == ["1", "1.0", "True", "None", "inf"]
    frame = SweepResult(writer).trials
    assert list(map(repr, frame["model.tree.limit"])) == list(map(repr, choices))
    assert frame["model.degree"].isna().tolist() == [False, True, True, True, True]


def test_ebic_is_labeled_as_a_training_score(tmp_path, format_results):
    study = make_study(trial_count=1, space={})
    writer = create_sweep(tmp_path, [study], metric="ebic", maximize=False, split_count=1)
    add_trial(writer, study, 0, {}, [120.0])
    add_refit(writer, study, {"test": 120.0})
    assert split_lines(format_results(writer))[2] == "study training"
