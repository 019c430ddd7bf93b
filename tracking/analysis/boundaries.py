"""Best values at a boundary of their range, where a wider range may contain better ones."""

import math
from collections import Counter
from dataclasses import dataclass
from enum import StrEnum

from lcrc_dist.search_space import Choices, Distribution
from tracking.storage.reader import SweepStorage
from tracking.storage.schema import Study
from tracking.storage.state import StudyState

# Fractions of a range, on its own scale. The larger one applies if no trial is closer to the boundary.
BOUNDARY_FRACTION = 0.05
OUTER_FRACTION = 0.2


class Side(StrEnum):
    LOWER = "lower"
    UPPER = "upper"


@dataclass(frozen=True)
class BoundaryHit:
    parameter: str
    side: Side
    bound: float
    repeat_count: int  # of the repeats whose best value is at this boundary


def find_boundary_hits(storage: SweepStorage, study: Study) -> list[BoundaryHit]:
    hits = []
    for name, distribution in study.space.items():
        if bounds := _get_bounds(distribution):
            sides = Counter(filter(None, (_find_side(state, name) for state in storage.get_repeats(study))))
            hits += [
                BoundaryHit(name, side, bounds[side], count)
                for side, count in sides.items()
                if math.isfinite(bounds[side])
            ]
    return hits


def _find_side(state: StudyState, name: str) -> Side | None:
    if not state.best_trial or name not in state.best_trial.params:
        return None
    distribution, best_score = state.study.space[name], state.best_trial.score
    trials = [trial for trial in state.trials.values() if name in trial.params]
    values = [trial.params[name] for trial in trials]
    # Of tied trials the innermost counts, so that a plateau that extends to the boundary is not reported.
    tied_values = [value for value, trial in zip(values, trials, strict=True) if trial.score == best_score]
    for side, origin, outermost, innermost_tied in (
        (Side.LOWER, 0, min(values), max(tied_values)),
        (Side.UPPER, 1, max(values), min(tied_values)),
    ):
        distance = abs(_get_position(distribution, innermost_tied) - origin)
        if distance <= (OUTER_FRACTION if innermost_tied == outermost else BOUNDARY_FRACTION):
            return side
    return None


def _get_bounds(distribution: Distribution) -> dict[Side, float] | None:
    """Return the bounds of a range, or of three or more numeric choices."""
    if isinstance(distribution, Choices):
        choices = distribution.choices
        if not distribution.is_numeric or len(set(choices)) < 3:
            return None
        low, high = min(choices), max(choices)
    else:
        low, high = distribution.low, distribution.high
    return {Side.LOWER: low, Side.UPPER: high} if low < high else None


def _get_position(distribution: Distribution, value: float) -> float:
    if isinstance(distribution, Choices):
        choices = sorted(set(distribution.choices))
        return sum(choice < value for choice in choices) / (len(choices) - 1)
    return distribution.get_position(value)
