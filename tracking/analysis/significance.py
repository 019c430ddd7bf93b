"""Paired tests between studies of one data set.

The t-test has the correction of Nadeau and Bengio, "Inference for the Generalization Error". Splits of one
data set overlap, so the variance of a mean of k differences is s²(1/k + held out/fitted).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from scipy import stats

from tracking.analysis.summaries import StudyStatus, StudySummary
from tracking.storage.reader import MissingFileError, SweepStorage
from tracking.storage.state import StudyState

ALPHA = 0.05
_RELATIVE_TOLERANCE = 1e-12


class PairingUnit(StrEnum):
    REPEATS = "repeats"  # the test scores of repeats with different test samples; corrected t-test
    TEST_SAMPLES = "test samples"  # correct or incorrect on one fixed test set; McNemar's exact test
    SPLITS = "validation splits"  # the best trials' scores; corrected t-test


@dataclass(frozen=True)
class PairedTest:
    unit: PairingUnit
    pair_count: int
    test_set: str | None  # None if `unit` is SPLITS
    advantage: float  # the mean difference, positive if the reference is better
    p_value: float  # two-sided


@dataclass(frozen=True)
class ScoredStudy:
    """A study's summary with the sweep that it belongs to."""

    storage: SweepStorage
    summary: StudySummary

    @property
    def states(self) -> list[StudyState]:
        return self.storage.get_repeats(self.storage.states[self.summary.id, 0].study)


@dataclass(frozen=True)
class _Pairing:
    unit: PairingUnit
    test_set: str | None
    held_out_ratio: float = 0.0


def compute_corrected_t_test(differences: np.ndarray, held_out_ratio: float) -> float:
    """Return the two-sided p-value for a mean difference of 0."""
    count = len(differences)
    standard_error = np.sqrt(differences.var(ddof=1) * (1 / count + held_out_ratio))
    if standard_error <= _RELATIVE_TOLERANCE * np.abs(differences).max():
        # Scores are discrete, so equal differences do not imply a variance of 0.
        return compute_sign_test(differences)
    return float(2 * stats.t.sf(abs(differences.mean()) / standard_error, count - 1))


def compute_sign_test(differences: np.ndarray) -> float:
    """Return the two-sided p-value. On per-sample differences in correctness, it is McNemar's exact test."""
    nonzero_count = int(np.count_nonzero(differences))
    return (
        float(stats.binomtest(int(np.sum(differences > 0)), nonzero_count).pvalue) if nonzero_count else 1.0
    )


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    """Return Holm's adjusted p-values, in the order of `p_values`."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def compare_with_best(storage: SweepStorage, ranking: Sequence[StudySummary]) -> dict[str, PairedTest]:
    """Test the first study of `ranking` against the others, on the first test set. Keys are study ids."""
    if not ranking:
        return {}
    best, *others = (ScoredStudy(storage, summary) for summary in ranking)
    tests = compute_paired_tests(best, others, next(iter(best.summary.tests), None))
    return {other.summary.id: test for other, test in zip(others, tests, strict=True) if test}


def compute_paired_tests(
    reference: ScoredStudy, others: Sequence[ScoredStudy], test_set: str | None
) -> list[PairedTest | None]:
    """Test `reference` against each study of `others`, which must have the same data and splits.

    A result is None if either study is not finished, a required file is lost, or there are no pairs.
    """
    pairing = _select_pairing(reference, test_set) if others else None
    expected = _read_observations(reference, pairing) if pairing else None
    if pairing is None or expected is None:
        return [None] * len(others)
    sign = 1 if reference.storage.manifest.maximize else -1

    def compute_test(other: ScoredStudy) -> PairedTest | None:
        observations = _read_observations(other, pairing)
        if observations is None or observations.shape != expected.shape:
            return None
        differences = sign * (expected - observations)
        differences[np.abs(differences) <= _RELATIVE_TOLERANCE * np.abs(expected)] = 0
        if pairing.unit is PairingUnit.TEST_SAMPLES:
            p_value = compute_sign_test(differences)
        else:
            p_value = compute_corrected_t_test(differences, pairing.held_out_ratio)
        is_tie = abs(differences.mean()) <= _RELATIVE_TOLERANCE * np.abs(expected).max()
        advantage = 0.0 if is_tie else float(differences.mean())
        return PairedTest(pairing.unit, len(differences), pairing.test_set, advantage, p_value)

    return [compute_test(other) for other in others]


def find_missing_file_error(study: ScoredStudy) -> str | None:
    """Return the error of the first refit of `study` whose arrays are missing or corrupt."""
    try:
        for state in study.states:
            if state.refit and state.refit.arrays:
                study.storage.read_file(state.refit.arrays)
    except MissingFileError as error:
        return str(error)
    return None


def _select_pairing(study: ScoredStudy, test_set: str | None) -> _Pairing | None:
    manifest, states = study.storage.manifest, study.states
    dataset = manifest.get_dataset(states[0].study)
    if test_set is not None:
        try:
            indices = [
                study.storage.read_arrays(state.refit).get(f"test.{test_set}.index", ())
                if state.refit
                else ()
                for state in states
            ]
        except MissingFileError:
            return None
        if not all(np.array_equal(each, indices[0]) for each in indices):
            if not dataset.train_count:
                return None
            return _Pairing(PairingUnit.REPEATS, test_set, len(indices[0]) / dataset.train_count)
        if len(indices[0]) and manifest.metric in ("rate", "accuracy"):
            return _Pairing(PairingUnit.TEST_SAMPLES, test_set)
    if dataset.split_count * dataset.repeat_count > 1 and dataset.fit_count and dataset.validation_count:
        return _Pairing(PairingUnit.SPLITS, None, dataset.validation_count / dataset.fit_count)
    return None


def _read_observations(study: ScoredStudy, pairing: _Pairing) -> np.ndarray | None:
    if study.summary.state is not StudyStatus.FINISHED:
        return None
    metric, states = study.storage.manifest.metric, study.states
    refits = [state.refit for state in states if state.refit]
    match pairing.unit:
        case PairingUnit.REPEATS:
            values = [refit.tests.get(pairing.test_set or "", {}).get(metric, np.nan) for refit in refits]
        case PairingUnit.SPLITS:
            trials = [state.best_trial for state in states if state.best_trial]
            values = [split[metric] for trial in trials for split in trial.split_metrics]
        case PairingUnit.TEST_SAMPLES:
            try:
                arrays = study.storage.read_arrays(refits[0])
                values = (
                    arrays[f"test.{pairing.test_set}.predicted"] == arrays[f"test.{pairing.test_set}.label"]
                )
            except MissingFileError, KeyError:
                return None
    observations = np.array(values, dtype=float)
    return observations if np.isfinite(observations).all() else None
