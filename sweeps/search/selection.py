"""Completing a pruned trial that may be the best one."""

from sweeps.search.pruners import compute_difference
from tracking.storage.schema import Objective, TrialEvent, TrialState
from tracking.storage.state import StudyState


def find_best_pruned_candidate(state: StudyState, objective: Objective) -> TrialEvent | None:
    """Return the pruned trial with the best estimate, of those that could still be the best trial.

    These are all of them if no trial is complete. After an edit of the ranges has discarded a complete trial,
    they are the earlier ones that are ahead of the best trial on their splits.
    """
    best, sign = state.best_trial, 1 if objective.maximize else -1
    if best and not any(trial.state is TrialState.COMPLETE for trial in state.discarded_trials.values()):
        return None

    def is_candidate(trial: TrialEvent) -> bool:
        if best is None:
            return True
        pairs = zip(trial.split_indices, trial.split_metrics, strict=True)
        scores = {index: metrics[objective.metric] for index, metrics in pairs}
        is_outdated = trial.revision < state.study.space_revision
        return is_outdated and sign * compute_difference(scores, best, objective.metric) > 0

    pruned = (trial for trial in state.trials.values() if trial.state is TrialState.PRUNED)
    return min(
        filter(is_candidate, pruned), key=lambda each: (-sign * each.values[0], each.number), default=None
    )


def find_tied_pruned_trial(state: StudyState) -> TrialEvent | None:
    """Return the pruned trial at the center of the ties for the best score, unless it was completed.

    Racing prunes a trial that ties with the incumbent. Once it has run on every split it competes like any
    complete trial, so the incumbent stays the best if its score drops.
    """
    trials = (state.get_search_trial(number) for number in state.trials)
    complete = [trial for trial in trials if trial and trial.state is TrialState.COMPLETE]
    if not complete:
        return None
    best_value = min(complete, key=state.get_sort_key).values[0]
    central = state.find_central_trial(state.list_tied_search_trials(best_value), best_value)
    return central if state.trials[central.number].state is TrialState.PRUNED else None
