"""Converting search spaces and trials to Optuna's types."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState as OptunaState

from lcrc_dist.search_space import Choices, Distribution, IntRange, SearchSpace
from tracking.storage.schema import Objective, TrialState
from tracking.storage.state import StudyState

_OPTUNA_STATES = {
    TrialState.COMPLETE: OptunaState.COMPLETE,
    TrialState.PRUNED: OptunaState.PRUNED,
    TrialState.FAILED: OptunaState.FAIL,
}


def to_optuna_study(state: StudyState, objectives: list[Objective]) -> optuna.Study:
    """Return the recorded trials as an in-memory Optuna study, for its plots and importances."""
    study = create_optuna_study(objectives, study_name=state.study.id)
    distributions = {name: to_optuna_distribution(each) for name, each in state.study.space.items()}
    for number, trial in sorted(state.trials.items()):
        frozen = optuna.trial.create_trial(
            state=_OPTUNA_STATES[trial.state],
            values=trial.values or None,
            params=encode_params(state.study.space, trial.params),
            distributions={name: distributions[name] for name in trial.params},
            user_attrs={"number": number},
        )
        frozen.datetime_start = datetime.fromtimestamp(trial.started)
        frozen.datetime_complete = datetime.fromtimestamp(trial.ended)
        study.add_trial(frozen)
    return study


def create_optuna_study(objectives: list[Objective], **options: Any) -> optuna.Study:
    with silence_optuna():
        return optuna.create_study(directions=get_directions(objectives), **options)


@contextmanager
def silence_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def get_directions(objectives: list[Objective]) -> list[Any]:
    return ["maximize" if objective.maximize else "minimize" for objective in objectives]


def to_optuna_distribution(distribution: Distribution) -> BaseDistribution:
    if isinstance(distribution, Choices):
        return CategoricalDistribution(distribution.labels)
    low, high, log, step = distribution.low, distribution.high, distribution.log, distribution.step
    if isinstance(distribution, IntRange):
        return IntDistribution(int(low), int(high), log, int(step or 1))
    return FloatDistribution(low, high, log, step)


def encode_params(space: SearchSpace, params: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: each.labels[each.get_index(value)] if isinstance(each := space[name], Choices) else value
        for name, value in params.items()
    }
