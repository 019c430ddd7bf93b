"""The Pareto front of a study with several objectives."""

import math
from collections.abc import Sequence
from operator import le

from tracking.storage.schema import Objective, TrialEvent, TrialState
from tracking.storage.state import StudyState


def find_pareto_front(state: StudyState, objectives: Sequence[Objective]) -> list[TrialEvent]:
    """Return the complete trials that no other trial dominates, best in the first objective first."""
    signs = [-1 if objective.maximize else 1 for objective in objectives]
    candidates = sorted(
        (tuple(sign * value for sign, value in zip(signs, trial.values, strict=True)), number)
        for number, trial in state.trials.items()
        if trial.state is TrialState.COMPLETE and not any(map(math.isnan, trial.values))
    )
    front: list[tuple[tuple[float, ...], int]] = []
    for losses, number in candidates:
        # Only an earlier candidate can dominate. With two objectives, the front's last one does if any does.
        others = front[-1:] if len(objectives) <= 2 else front
        if not any(other != losses and all(map(le, other, losses, strict=True)) for other, _ in others):
            front.append((losses, number))
    return [state.trials[number] for _, number in front]
