"""Finding recorded work that must run again: it failed, or its files are missing or corrupt."""

from tracking.storage.files import read_range
from tracking.storage.reader import SweepStorage
from tracking.storage.schema import TrialState
from tracking.storage.state import StudyState


def find_trials_to_rerun(storage: SweepStorage, state: StudyState, retry_failed: bool) -> set[int]:
    numbers = {
        number
        for number, location in state.weights.items()
        if read_range(storage.directory, location) is None
    }
    if retry_failed:
        numbers.update(number for number, trial in state.trials.items() if trial.state is TrialState.FAILED)
    return numbers


def must_rerun_refit(storage: SweepStorage, state: StudyState) -> bool:
    if (refit := state.refit) is None:
        return False
    locations = filter(None, (refit.arrays, refit.model))
    return refit.error is not None or any(read_range(storage.directory, each) is None for each in locations)
