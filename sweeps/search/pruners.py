"""Pruners, which decide after some of a trial's splits whether the others run."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from lcrc_dist.search_space import round_significant
from sweeps.search.history import TrialHistory
from tracking.storage.schema import TrialEvent


@dataclass(frozen=True)
class Continue:
    split_indices: list[int]  # the splits to run next


@dataclass(frozen=True)
class Prune:
    estimate: float  # of the trial's mean score, for the sampler


type Decision = Continue | Prune


class Pruner(ABC):
    """Its decisions about a trial may read only the trials that `TrialHistory` makes visible to it."""

    def __init__(self, history: TrialHistory) -> None:
        self._history = history

    @abstractmethod
    def start_trial(self, number: int) -> list[int]:
        """Return the first splits of a trial. Numbers must increase."""

    @abstractmethod
    def on_stage_result(self, number: int, scores: Mapping[int, float]) -> Decision:
        """Decide from the scores so far, by split index. It is called only while splits remain."""

    @abstractmethod
    def end_trial(self, number: int) -> None: ...


def compute_difference(scores: Mapping[int, float], complete_trial: TrialEvent, metric: str) -> float:
    """Return the sum of `scores`, which are by split index, less that of `complete_trial` on those splits."""
    split_metrics = complete_trial.split_metrics
    reference = math.fsum(split_metrics[index][metric] for index in scores)
    # Rounded, so that equal sums of different rates tie.
    return round_significant(math.fsum(scores.values())) - round_significant(reference)


class RacingPruner(Pruner):
    """Compares a trial with the incumbent on the same splits, after 1, 2, 4, … of them."""

    def __init__(self, history: TrialHistory) -> None:
        super().__init__(history)
        self._incumbents: dict[int, TrialEvent] = {}  # by the number of the running trial

    def start_trial(self, number: int) -> list[int]:
        if (incumbent := self._history.get_incumbent(number)) is None:
            return list(range(self._history.split_count))
        self._incumbents[number] = incumbent
        return self._get_splits(number, 0, 1)

    def on_stage_result(self, number: int, scores: Mapping[int, float]) -> Decision:
        incumbent, objective = self._incumbents[number], self._history.settings.objectives[0]
        difference = compute_difference(scores, incumbent, objective.metric)
        advantage = difference if objective.maximize else -difference
        if advantage > 0 or (advantage == 0 and len(scores) == 1):
            return Continue(self._get_splits(number, len(scores), 2 * len(scores)))
        return Prune(round_significant(incumbent.values[0] + difference / len(scores)))

    def end_trial(self, number: int) -> None:
        self._incumbents.pop(number, None)

    def _get_splits(self, number: int, start: int, stop: int) -> list[int]:
        """Trials start at different splits, which balances the load on the workers."""
        split_count = self._history.split_count
        return [(number + offset) % split_count for offset in range(start, min(stop, split_count))]
