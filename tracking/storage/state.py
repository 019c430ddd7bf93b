"""The state of one study in one repeat, as a fold over its events. Nothing here does I/O."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from lcrc_dist.search_space import Choices, Distribution, is_in_space
from tracking.storage.schema import (
    FileRange,
    RefitEvent,
    StopEvent,
    Study,
    StudyEvent,
    TrialEvent,
    TrialState,
    WeightsEvent,
)


@dataclass
class StudyState:
    study: Study
    repeat: int
    maximize: bool
    secondary_maximize: tuple[bool, ...] = ()  # for the objectives after the first
    trials: dict[int, TrialEvent] = field(default_factory=dict)  # by number, in order of completion
    discarded_trials: dict[int, TrialEvent] = field(default_factory=dict)  # outside the edited search space
    replaced_trials: dict[int, TrialEvent] = field(default_factory=dict)  # pruned, and completed later
    last_refit: RefitEvent | None = None
    stop: StopEvent | None = None
    weights: dict[int, FileRange] = field(default_factory=dict)  # current locations, by trial number
    dropped_weights: set[int] = field(default_factory=set)  # trial numbers
    _tied_trials: list[TrialEvent] = field(default_factory=list)  # the complete ones with the best score
    _best_trial: TrialEvent | None = None  # computed on demand

    @property
    def key(self) -> tuple[str, int]:
        return self.study.id, self.repeat

    @property
    def trial_count(self) -> int:
        """The number of trials that the search will have when it is complete."""
        return self.stop.trial_count if self.stop else self.study.trial_count

    @property
    def best_score(self) -> float | None:
        return self._tied_trials[0].score if self._tied_trials else None

    @property
    def best_trial(self) -> TrialEvent | None:
        """The complete trial with the best score. Further objectives break ties, and then their center."""
        if self._best_trial is None and self._tied_trials:
            self._best_trial = self._tied_trials[0]
            if len(self._tied_trials) > 1:
                best_losses = min(map(self._get_secondary_losses, self._tied_trials))
                candidates = [
                    each for each in self._tied_trials if self._get_secondary_losses(each) == best_losses
                ]
                self._best_trial = self.find_central_trial(candidates, candidates[0].values[0])
        return self._best_trial

    def get_search_trial(self, number: int) -> TrialEvent | None:
        """Return a trial as the search saw it, which is before a pruned trial was completed."""
        return self.replaced_trials.get(number) or self.trials.get(number)

    def list_tied_search_trials(self, value: float) -> list[TrialEvent]:
        """Return the complete or pruned trials whose first objective was `value` during the search."""
        trials = (self.replaced_trials.get(number, trial) for number, trial in self.trials.items())
        return [trial for trial in trials if trial.values and trial.values[0] == value]

    def find_central_trial(self, candidates: list[TrialEvent], value: float) -> TrialEvent:
        """Return the candidate nearest to the mean, in the unit cube, of the trials that tie at `value`."""
        if not self.study.breaks_ties_by_center:
            return min(candidates, key=lambda trial: trial.number)
        tied_trials = self.list_tied_search_trials(value) or candidates
        axes = [_create_distance(name, each, tied_trials) for name, each in self.study.space.items()]
        # Rounded, so that the lower number wins between symmetric candidates.
        return min(
            candidates,
            key=lambda trial: (round(math.hypot(*(measure(trial) for measure in axes)), 9), trial.number),
        )

    @property
    def refit(self) -> RefitEvent | None:
        """The refit of the best trial, if there is one."""
        if self.best_trial and self.last_refit and self.last_refit.number == self.best_trial.number:
            return self.last_refit
        return None

    @property
    def is_search_complete(self) -> bool:
        return len(self.trials) >= self.trial_count

    @property
    def is_finished(self) -> bool:
        return self.is_search_complete and (self.best_trial is None or self.refit is not None)

    @property
    def has_failed(self) -> bool:
        """Whether it finished without a result, because every trial or the refit failed."""
        return self.is_finished and (self.refit is None or self.refit.error is not None)

    def get_sort_key(self, trial: TrialEvent) -> tuple[float, int]:
        """Order trials from best to worst, and tied trials by number."""
        if (score := trial.score) is None:
            return math.inf, trial.number
        return -score if self.maximize else score, trial.number

    def apply_event(self, event: StudyEvent) -> None:
        match event:
            case TrialEvent():
                self._add_trial(event)
            case RefitEvent():
                self.last_refit = event
            case StopEvent():
                self.stop = event
            case WeightsEvent(weights=None):
                self.weights.pop(event.number, None)
                self.dropped_weights.add(event.number)
            case WeightsEvent(weights=FileRange() as location):
                self.weights[event.number] = location
                self.dropped_weights.discard(event.number)

    def _get_secondary_losses(self, trial: TrialEvent) -> list[float]:
        pairs = zip(trial.values[1:], self.secondary_maximize, strict=False)
        return [-value if maximize else value for value, maximize in pairs]

    def _add_trial(self, trial: TrialEvent) -> None:
        if trial.revision < self.study.space_revision and not is_in_space(self.study.space, trial.params):
            self.discarded_trials[trial.number] = trial
            return
        previous = self.trials.get(trial.number)
        if previous and previous.state is TrialState.PRUNED and trial.state is not TrialState.PRUNED:
            self.replaced_trials[trial.number] = previous
        self.trials[trial.number] = trial
        if trial.weights:
            self.weights[trial.number] = trial.weights
            self.dropped_weights.discard(trial.number)
        if (values := trial.values) and values[0] == self.best_score:
            self._best_trial = None
            if trial.score is not None:
                self._tied_trials.append(trial)
        elif trial.score is not None and (
            not self._tied_trials or self.get_sort_key(trial) < self.get_sort_key(self._tied_trials[0])
        ):
            self._tied_trials, self._best_trial = [trial], trial


def _create_distance(
    name: str, distribution: Distribution, trials: list[TrialEvent]
) -> Callable[[TrialEvent], float]:
    """Return a function that measures a trial's distance from the mean of `trials`, in parameter `name`."""
    if isinstance(distribution, Choices) and not distribution.is_numeric:
        # Unordered choices are one-hot vectors, and an inactive one is zero. Counts replace the vectors.
        counts = Counter(distribution.get_index(each.params[name]) for each in trials if name in each.params)
        total, squared_norm = len(trials), sum(count**2 for count in counts.values())

        def measure_choice(trial: TrialEvent) -> float:
            if name not in trial.params:
                return math.sqrt(squared_norm) / total
            count = counts[distribution.get_index(trial.params[name])]
            return math.sqrt(squared_norm - count**2 + (total - count) ** 2) / total

        return measure_choice

    def get_position(trial: TrialEvent) -> float:
        return distribution.get_position(trial.params[name]) if name in trial.params else 0.5

    mean = math.fsum(map(get_position, trials)) / len(trials)
    return lambda trial: abs(get_position(trial) - mean)
