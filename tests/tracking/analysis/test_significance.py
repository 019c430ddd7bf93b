import numpy as np
import pytest
from scipy import stats

from tests.support.factories import add_scored_study, add_trial, create_sweep, make_dataset, make_study
from tracking.analysis.selection import rank_studies
from tracking.analysis.significance import (
    PairingUnit,
    adjust_holm,
    compare_with_best,
    compute_corrected_t_test,
    compute_sign_test,
)
from tracking.analysis.summaries import summarize_studies
from tracking.output.paired_tests import describe_paired_tests

FIRST, SECOND = (make_study(kind, trial_count=1, space={}) for kind in ("first", "second"))
SUMMARIES = [{"training samples": 20, "samples to fit in a split": 90}, {"reworded": 7}, {}]


def compute_tests(storage):
    return compare_with_best(storage, rank_studies(storage.manifest, summarize_studies(storage))[0])


def test_without_overlap_the_corrected_t_test_is_the_standard_one():
    differences = np.random.default_rng(0).normal(0.5, 1, 8)
    assert compute_corrected_t_test(differences, 0) == pytest.approx(stats.ttest_1samp(differences, 0).pvalue)


def test_the_correction_controls_false_positives_on_overlapping_splits():
    rng = np.random.default_rng(0)
    corrected, uncorrected = [], []
    for _ in range(400):
        sample_differences = rng.normal(size=100)
        differences = np.array([rng.permutation(sample_differences)[:50].mean() for _ in range(10)])
        corrected.append(compute_corrected_t_test(differences, 1) < 0.05)
        uncorrected.append(compute_corrected_t_test(differences, 0) < 0.05)
    assert np.mean(corrected) < 0.08
    assert np.mean(uncorrected) > 0.4


def test_equal_differences_fall_back_to_the_sign_test():
    assert compute_corrected_t_test(np.zeros(4), 1) == 1
    differences = np.array([0.3, 0.4, 0.5, 0.6]) - [0.2, 0.3, 0.4, 0.5]
    assert compute_corrected_t_test(differences, 1) == pytest.approx(0.125)


@pytest.mark.parametrize(("wins", "losses", "expected"), [(0, 7, 2 / 2**7), (4, 1, 12 / 2**5), (5, 5, 1)])
def test_the_sign_test_ignores_ties(wins, losses, expected):
    assert compute_sign_test(np.repeat([1, -1, 0], [wins, losses, 50])) == pytest.approx(expected)


def test_holm_adjustment():
    # Sorted, they are multiplied by 5, 4, 3, 2 and 1, made monotonic and limited to 1.
    assert adjust_holm([0.01, 0.6, 0.011, 0.005, 0.7]) == pytest.approx([0.04, 1, 0.04, 0.025, 1])
    assert adjust_holm([]) == []


@pytest.mark.parametrize(
    ("wins", "losses", "finding"),
    [(12, 3, "It is significantly better"), (6, 9, "not significant"), (3, 12, "runner-up is significantly")],
)
def test_a_fixed_test_set_is_paired_by_sample(tmp_path, wins, losses, finding):
    writer = create_sweep(tmp_path, [SECOND, FIRST], split_count=2)
    add_scored_study(writer, FIRST, [0.9, 0.9], np.repeat([1, 0, 1], [wins, losses, 85]))
    add_scored_study(writer, SECOND, [0.8, 0.8], np.repeat([0, 1, 1], [wins, losses, 85]))
    tests = compute_tests(writer)
    assert tests[SECOND.id].advantage == pytest.approx((wins - losses) / 100)
    assert tests[SECOND.id].p_value == pytest.approx(2 * stats.binom.cdf(min(wins, losses), 15, 0.5))
    description = " ".join(describe_paired_tests(tests, "rate", False))
    assert finding in description
    assert f"{abs(wins - losses)}.00 points {'better' if wins > losses else 'worse'}" in description


@pytest.mark.parametrize("summary", SUMMARIES)
def test_repeats_are_paired_by_test_score_whatever_the_summary_says(tmp_path, summary):
    writer = create_sweep(tmp_path, [FIRST, SECOND], datasets=[make_dataset(3, 1, summary=summary)])
    for repeat, error_count in enumerate([1, 2, 3]):
        add_scored_study(writer, FIRST, [0.9], [1] * 10, repeat)
        add_scored_study(writer, SECOND, [0.8], [0] * error_count + [1] * (10 - error_count), repeat)
    statistic = 0.2 / (0.1 * np.sqrt(1 / 3 + 10 / 20))
    test = compute_tests(writer)[SECOND.id]
    assert (test.unit, test.p_value) == (PairingUnit.REPEATS, pytest.approx(2 * stats.t.sf(statistic, 2)))


@pytest.mark.parametrize("summary", SUMMARIES)
def test_without_test_data_splits_are_paired_whatever_the_summary_says(tmp_path, summary):
    dataset = make_dataset(1, 3, fit_count=90, validation_count=10, summary=summary)
    writer = create_sweep(tmp_path, [SECOND, FIRST], metric="error", maximize=False, datasets=[dataset])
    add_scored_study(writer, FIRST, [1, 5, 3])
    add_scored_study(writer, SECOND, [2, 7, 6])
    test = compute_tests(writer)[SECOND.id]
    assert test.advantage == 2
    assert test.p_value == pytest.approx(2 * stats.t.sf(2 / np.sqrt(1 / 3 + 1 / 9), 2))


def test_there_is_no_test_until_the_best_study_has_finished(tmp_path):
    third = make_study("third", trial_count=5, space={})
    writer = create_sweep(tmp_path, [FIRST, SECOND, third], split_count=2)
    add_scored_study(writer, FIRST, [0.7, 0.8])
    assert not compute_tests(writer)
    add_scored_study(writer, SECOND, [0.5, 0.7])
    assert list(compute_tests(writer)) == [SECOND.id]
    add_trial(writer, third, 0, {}, [0.9, 0.9])
    assert not compute_tests(writer)


@pytest.mark.parametrize("study", [FIRST, SECOND])
def test_lost_predictions_do_not_switch_to_another_test(tmp_path, study):
    writer = create_sweep(tmp_path, [FIRST, SECOND], split_count=2)
    add_scored_study(writer, FIRST, [0.9, 0.8], [1, 1, 1])
    add_scored_study(writer, SECOND, [0.5, 0.7], [1, 0, 0])
    (tmp_path / writer.states[study.id, 0].refit.arrays.path).unlink()
    assert not compute_tests(writer)
