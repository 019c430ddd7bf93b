"""TPE from Rustuna, the Optuna project's Rust implementation. It ignores running trials."""

from typing import Any

import rustuna
from rustuna.distributions import Distribution as RustunaDistribution
from rustuna.trial import TrialState

from lcrc_dist.search_space import Choices, Distribution, IntRange
from sweeps.config.schema import SearchConfig
from sweeps.search.adaptive import AskTellSampler, BlockSettings
from sweeps.search.history import TrialHistory
from sweeps.search.samplers import Params


class RustunaSampler(AskTellSampler):
    _blocks = BlockSettings(size=32, best_count=25, latest_count=225, startup_count=8)

    def __init__(self, history: TrialHistory, config: SearchConfig) -> None:
        super().__init__(history, config)
        self._distributions = {
            name: _to_rustuna_distribution(each) for name, each in self._study_space.items()
        }
        self._trials: dict[int, Any] = {}  # converted trials, which the next block's study reuses

    def _create_study(self, seed: int) -> None:
        directions: Any = [
            "maximize" if each.maximize else "minimize" for each in self._history.settings.objectives
        ]
        options: dict[str, Any] = {"n_startup_trials": 1} | self._config.sampler_options
        sampler = rustuna.samplers.TPESampler(seed=seed, **options)
        self._study = rustuna.create_study(sampler=sampler, directions=directions)
        self._previous_trials, self._trials = self._trials, {}

    def _add_ended(self, number: int, params: Params, values: list[float]) -> None:
        if (trial := self._previous_trials.get(number)) is None:
            encoded = {
                name: each.get_index(value) if isinstance(each := self._study_space[name], Choices) else value
                for name, value in self._to_study_params(params).items()
            }
            distributions = {name: self._distributions[name] for name in encoded}
            trial = rustuna.create_trial(values=values, params=encoded, distributions=distributions)
        self._trials[number] = trial
        self._study.add_trial(trial)

    def _add_running(self, params: Params) -> None:
        return None

    def _ask_study(self) -> tuple[int, Params]:
        trial = self._study.ask()
        return trial.number, self._suggest_params(trial)

    def _suggest_index(self, trial: Any, name: str, choices: Choices) -> int:
        return int(trial.suggest_categorical(name, list(range(choices.size))))

    def _tell(self, handle: int | None, number: int, params: Params, values: list[float]) -> None:
        if handle is None:
            self._add_ended(number, params, values)
        else:
            self._study.tell(handle, values)

    def _discard(self, handle: int) -> None:
        self._study.tell(handle, state=TrialState.FAIL)


def _to_rustuna_distribution(distribution: Distribution) -> RustunaDistribution:
    if isinstance(distribution, Choices):
        return RustunaDistribution.categorical(list(range(distribution.size)))
    low, high, log, step = distribution.low, distribution.high, distribution.log, distribution.step
    if isinstance(distribution, IntRange):
        return RustunaDistribution.int(int(low), int(high), log, int(step or 1))
    return RustunaDistribution.float(low, high, log, step)
