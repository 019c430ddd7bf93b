"""Optuna's samplers, with their constraints, grids and fixed parameters."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import optuna
from optuna.trial import TrialState, create_trial

from lcrc_dist.search_space import MAX_TRIALS, Choices, SearchSpace
from sweeps.config import optuna_internals
from sweeps.config.optuna_objects import build_component, restrict_space
from sweeps.config.schema import SearchConfig
from sweeps.search.adaptive import AskTellSampler, BlockSettings
from sweeps.search.history import TrialHistory
from sweeps.search.optuna_studies import (
    compute_constraints,
    create_optuna_study,
    encode_params,
    silence_optuna,
    to_optuna_distribution,
)
from sweeps.search.samplers import Params, get_rustuna_start

_NSGA2_GENERATIONS_PER_BLOCK = 10
_NSGA2_POPULATION_SIZE = 20
_MAX_CUSTOM_PROPOSALS = 100  # consecutive duplicates, after which a user's class counts as exhausted


class OptunaSampler(AskTellSampler):
    def __init__(self, history: TrialHistory, config: SearchConfig, space: SearchSpace | None = None) -> None:
        super().__init__(history, config, space)
        self._distributions = {name: to_optuna_distribution(each) for name, each in self._study_space.items()}

    def ask(self, number: int) -> Params | None:
        with silence_optuna():
            return super().ask(number)

    @abstractmethod
    def _create_sampler(self, seed: int) -> optuna.samplers.BaseSampler: ...

    def _create_study(self, seed: int) -> None:
        self._sampler = self._create_sampler(seed)
        # Optuna would call it only in `tell`, and without the trial's metrics.
        if function := optuna_internals.pop_constraints_function(self._sampler):
            if not callable(function):
                raise TypeError(f"constraints_func must be a function; got {function!r:.60}")
            self.compute_constraints = partial(compute_constraints, function)
        self._study = create_optuna_study(self._history.settings.objectives, sampler=self._sampler)
        self._trial_count = self._constraint_count = 0

    def _add_ended(self, number: int, params: Params, values: list[float]) -> None:
        if isinstance(self._sampler, optuna.samplers.BaseGASampler):
            # A genetic algorithm ignores trials that it did not assign to a generation.
            self._study.enqueue_trial(encode_params(self._study_space, self._to_study_params(params)))
            handle = self._ask_study()[0]
            self._sampler.get_trial_generation(self._study, self._study.get_trials(deepcopy=False)[handle])
            self._tell(handle, number, params, values)
        elif self.compute_constraints:
            self._tell(self._add_running(params), number, params, values)
        else:
            self._add_trial(params, state=TrialState.COMPLETE, values=values)

    def _add_running(self, params: Params) -> int:
        return self._add_trial(params, state=TrialState.RUNNING)

    def _add_trial(self, params: Params, **fields: Any) -> int:
        encoded = encode_params(self._study_space, self._to_study_params(params))
        distributions = {name: self._distributions[name] for name in encoded}
        self._study.add_trial(create_trial(params=encoded, distributions=distributions, **fields))
        self._trial_count += 1
        return self._trial_count - 1

    def _ask_study(self) -> tuple[int, Params]:
        trial = self._study.ask()
        self._trial_count += 1
        return trial.number, self._suggest_params(trial)

    def _suggest_index(self, trial: Any, name: str, choices: Choices) -> int:
        return choices.label_indices[trial.suggest_categorical(name, choices.labels)]

    def _tell(self, handle: int, number: int, params: Params, values: list[float]) -> None:
        if self.compute_constraints:
            trial = self._history.state.get_search_trial(number)
            if trial and trial.values:
                constraints = self.compute_constraints(self._history.space, trial)
            elif not (constraints := [math.inf] * self._constraint_count):  # a failed trial is the worst
                self._discard(handle)
                return
            self._constraint_count = len(constraints)
            optuna_internals.set_constraints(self._study, handle, constraints)
        if self._study.tell(handle, values).constraints and not self.compute_constraints:
            raise ValueError("the sampler sets constraints itself. Pass them as constraints_func instead")

    def _discard(self, handle: int) -> None:
        self._study.tell(handle, state=TrialState.FAIL)


class TpeSampler(OptunaSampler):
    """A long search over real numbers continues with Rustuna, whose proposals cost a tenth as much."""

    _blocks = BlockSettings(size=64, best_count=25, latest_count=225, startup_count=8)

    def ask(self, number: int) -> Params | None:
        if number >= get_rustuna_start(self._history.space, self._config):
            return self._rustuna_sampler.ask(number)
        return super().ask(number)

    @cached_property
    def _rustuna_sampler(self) -> AskTellSampler:
        from sweeps.search.rustuna_sampler import RustunaSampler

        sampler = RustunaSampler(self._history, self._config)
        sampler.enqueue(list(self._enqueued.values()))
        return sampler

    def _create_sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        options: dict[str, Any] = {"n_startup_trials": 0} | self._config.sampler_options
        return optuna.samplers.TPESampler(seed=seed, **options)


class Nsga2Sampler(OptunaSampler):
    def __init__(self, history: TrialHistory, config: SearchConfig) -> None:
        super().__init__(history, config)
        self._options: dict[str, Any] = {"population_size": _NSGA2_POPULATION_SIZE} | config.sampler_options
        size = self._options["population_size"]
        self._blocks = BlockSettings(size * _NSGA2_GENERATIONS_PER_BLOCK, best_count=size, latest_count=0)

    def _create_sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        return optuna.samplers.NSGAIISampler(seed=seed, **self._options)


class CustomSampler(OptunaSampler):
    """The sampler that a user names or passes. It may keep any state, so one study has the whole history.

    Duplicates are replaced only by points that its grid and fixed parameters allow. What a user's own class
    allows is unknown, so only its own proposals are used, until it repeats itself or calls `Study.stop`.
    """

    _blocks = BlockSettings(size=2 * MAX_TRIALS, best_count=0, latest_count=0)

    def __init__(self, history: TrialHistory, config: SearchConfig) -> None:
        sampler = build_component(config, "sampler")
        super().__init__(history, config, restrict_space(history.space, sampler))
        self._has_custom_class, self._is_stopped = optuna_internals.has_custom_class(sampler), False
        if self._has_custom_class:
            self._max_proposals = _MAX_CUSTOM_PROPOSALS

    def _create_sampler(self, seed: int) -> Any:
        return build_component(self._config, "sampler", seed)

    def _create_study(self, seed: int) -> None:
        super()._create_study(seed)
        self._study.stop = self._stop_study  # type: ignore[method-assign]  # Optuna's raises outside `optimize`

    def _stop_study(self) -> None:
        self._is_stopped = True

    def _propose(self, number: int) -> Iterator[Params]:
        return iter(()) if self._is_stopped else super()._propose(number)

    def _draw_unused(self, number: int) -> Iterator[Params]:
        return iter(()) if self._has_custom_class else super()._draw_unused(number)
