"""The trials that a decision may read. A rule on trial numbers fixes them, so timing has no effect."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lcrc_dist.search_space import SearchSpace
from tracking.storage.schema import Objective, TrialEvent
from tracking.storage.state import StudyState

type ConstraintEvaluator = Callable[[SearchSpace, TrialEvent], list[float]]


@dataclass(frozen=True)
class SearchSettings:
    """The settings that all studies of a sweep share."""

    objectives: list[Objective]
    seed: int
    in_flight: int
    create_sampler: Callable[[TrialHistory], Any]
    create_pruner: Callable[[TrialHistory], Any] | None = None
    early_stopping_trials: int | None = None
    has_ask_tell_sampler: bool = False  # these take long enough to run in actors
    compute_constraints: ConstraintEvaluator | None = None


class TrialHistory:
    """Trial n sees the trials up to n − `in_flight` as ended and later ones as running, whatever they are."""

    def __init__(self, state: StudyState, settings: SearchSettings, split_count: int) -> None:
        self.state, self.settings, self.split_count = state, settings, split_count
        self.space = state.study.space
        self.proposed_params: dict[int, dict[str, Any]] = {}  # of trials that have not ended, by number
        self._ended_count = 0  # all trials below this number have ended
        self._scanned_count = 0
        self._incumbent: TrialEvent | None = None
        self._last_progress_number = -1

    def get_params(self, number: int) -> dict[str, Any] | None:
        """Return the parameters of a trial that has ended or was proposed."""
        trial = self.state.trials.get(number)
        return trial.params if trial else self.proposed_params.get(number)

    def is_recorded(self, number: int) -> bool:
        return number in self.state.trials or number in self.state.discarded_trials

    def compute_violation(self, trial: TrialEvent) -> float:
        """Return the sum of the sampler's constraints that are above 0, which is 0 for a feasible trial."""
        if not (self.settings.compute_constraints and self.space):
            return 0.0
        constraints = self.settings.compute_constraints(self.space, trial) if trial.values else [math.inf]
        return sum(max(value, 0.0) for value in constraints)

    def get_visible_count(self, number: int) -> int:
        return max(0, number - self.settings.in_flight + 1)

    def have_ended(self, count: int) -> bool:
        """Return whether the first `count` trials have ended."""
        while self.is_recorded(self._ended_count):
            self._ended_count += 1
        return count <= self._ended_count

    def get_incumbent_count(self, number: int) -> int:
        """Like `get_visible_count`, but every later trial sees trial 0, so that it has a reference.

        A pruner sees at least half of the earlier trials, since few trials are behind a random first one.
        """
        min_count = (number + 1) // 2 if self.settings.create_pruner else min(number, 1)
        return max(self.get_visible_count(number), min_count)

    def get_incumbent(self, number: int) -> TrialEvent | None:
        """Return the earliest of the best complete trials that `number` sees. Numbers must not decrease."""
        state = self.state
        for scanned in range(self._scanned_count, self.get_incumbent_count(number)):
            trial = state.get_search_trial(scanned)
            best_key = state.get_sort_key(self._incumbent) if self._incumbent else (math.inf, -1)
            if trial and state.get_sort_key(trial) < best_key:
                self._incumbent, self._last_progress_number = trial, scanned
            # An edited search space gets the full number of trials without improvement again.
            if trial is None or trial.revision < state.study.space_revision:
                self._last_progress_number = scanned
            self._scanned_count = scanned + 1
        return self._incumbent

    def should_stop_early(self, number: int) -> bool:
        limit = self.settings.early_stopping_trials
        if limit is None or self.get_incumbent(number) is None:
            return False
        return self._last_progress_number <= number - self.settings.in_flight - limit
