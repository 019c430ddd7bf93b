"""Optuna's samplers, through its public API."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import optuna
from optuna.trial import TrialState, create_trial

from lcrc_dist.search_space import Choices
from sweeps.search.adaptive import AskTellSampler, BlockSettings
from sweeps.search.history import TrialHistory
from sweeps.search.optuna_studies import (
    create_optuna_study,
    encode_params,
    silence_optuna,
    to_optuna_distribution,
)
from sweeps.search.samplers import Params


class OptunaSampler(AskTellSampler):
    """`create_sampler` builds an Optuna sampler from a seed."""

    def __init__(
        self,
        history: TrialHistory,
        blocks: BlockSettings,
        create_sampler: Callable[[int], optuna.samplers.BaseSampler],
    ) -> None:
        super().__init__(history, blocks)
        self._create_sampler = create_sampler
        self._distributions = {name: to_optuna_distribution(each) for name, each in self._study_space.items()}
        self._choice_labels = {
            name: each.labels for name, each in self._space.items() if isinstance(each, Choices)
        }

    def ask(self, number: int) -> Params | None:
        with silence_optuna():
            return super().ask(number)

    def _create_study(self, seed: int) -> None:
        self._sampler = self._create_sampler(seed)
        self._study = create_optuna_study(self._history.settings.objectives, sampler=self._sampler)
        self._trial_count = 0

    def _add_ended(self, number: int, params: Params, values: list[float]) -> None:
        if isinstance(self._sampler, optuna.samplers.BaseGASampler):
            # A genetic algorithm ignores trials that it did not assign to a generation.
            self._study.enqueue_trial(encode_params(self._study_space, self._to_study_params(params)))
            handle = self._ask_study()[0]
            self._sampler.get_trial_generation(self._study, self._study.get_trials(deepcopy=False)[handle])
            self._tell(handle, number, params, values)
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
        return trial.number, self._suggest_params(trial, self._choice_labels)

    def _tell(self, handle: int, number: int, params: Params, values: list[float]) -> None:
        # Exhaustive samplers call Study.stop, which raises outside Study.optimize. The trial is kept.
        with suppress(RuntimeError):
            self._study.tell(handle, values)

    def _discard(self, handle: int) -> None:
        with suppress(RuntimeError):
            self._study.tell(handle, state=TrialState.FAIL)
