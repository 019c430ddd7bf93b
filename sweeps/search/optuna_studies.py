"""Converting search spaces and trials to Optuna's types."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState as OptunaState

from lcrc_dist.search_space import Choices, Distribution, IntRange, SearchSpace
from lcrc_dist.utils.shared_context import share_context
from sweeps.config.optuna_internals import ConstraintsFunction
from sweeps.config.schema import get_short_name
from tracking.analysis.statistics import compute_mean_metrics
from tracking.storage.schema import Objective, TrialEvent, TrialState
from tracking.storage.state import StudyState

_OPTUNA_STATES = {
    TrialState.COMPLETE: OptunaState.COMPLETE,
    TrialState.INFEASIBLE: OptunaState.COMPLETE,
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
            constraints={"violated": 1.0} if trial.state is TrialState.INFEASIBLE else None,
        )
        frozen.datetime_start = datetime.fromtimestamp(trial.started)
        frozen.datetime_complete = datetime.fromtimestamp(trial.ended)
        study.add_trial(frozen)
    return study


def compute_constraints(function: ConstraintsFunction, space: SearchSpace, trial: TrialEvent) -> list[float]:
    """Call a sampler's `constraints_func`, with the trial's mean metrics as `user_attrs`."""
    frozen = create_frozen_trial(
        space, trial.params, values=trial.values, user_attrs=compute_mean_metrics(trial.split_metrics)
    )
    frozen.number = trial.number
    constraints = list(map(float, function(frozen)))
    if any(map(math.isnan, constraints)):
        raise ValueError(f"constraints_func returned {constraints}, and NaN is not allowed")
    return constraints


def create_frozen_trial(
    space: SearchSpace, params: Mapping[str, Any], **fields: Any
) -> optuna.trial.FrozenTrial:
    """Return a trial for a user's code, which knows the parameters by their short names."""
    return optuna.trial.create_trial(
        params={get_short_name(name): value for name, value in encode_params(space, params).items()},
        distributions={get_short_name(name): to_optuna_distribution(space[name]) for name in params},
        **fields,
    )


def create_optuna_study(objectives: list[Objective], **options: Any) -> optuna.Study:
    directions: list[Any] = ["maximize" if each.maximize else "minimize" for each in objectives]
    with silence_optuna():
        return optuna.create_study(directions=directions, **options)


@share_context
@contextmanager
def silence_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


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
