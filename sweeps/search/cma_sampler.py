"""CMA-ES from the cmaes package, which Optuna's CmaEsSampler also uses, at a constant cost per trial."""

import math
from collections.abc import Iterator

import numpy as np
from cmaes import CMA

from lcrc_dist.search_space import Choices, get_params_at
from sweeps.config.schema import SearchConfig
from sweeps.search.history import TrialHistory
from sweeps.search.samplers import Params, Sampler


class CmaSampler(Sampler):
    """A generation starts when the previous one has ended. Choices are drawn uniformly, as in Optuna."""

    def __init__(self, history: TrialHistory, config: SearchConfig) -> None:
        super().__init__(history, config)
        self._numeric = {name: each for name, each in self._space.items() if not isinstance(each, Choices)}
        self._dimension = max(2, len(self._numeric))  # the package needs two; padding has no effect
        default_size = 4 + math.floor(3 * math.log(self._dimension))
        self._options = {
            "sigma": 0.25,
            "population_size": max(default_size, history.settings.in_flight),
        } | config.sampler_options
        self._optimizer = self._create_optimizer(np.full(self._dimension, 0.5))
        self._told_count = 0

    def can_ask(self, number: int) -> bool:
        return self._history.have_ended(number - number % self._optimizer.population_size)

    def _propose(self, number: int) -> Iterator[Params]:
        size = self._optimizer.population_size
        while self._told_count + size <= number:
            self._tell_generation(range(self._told_count, self._told_count + size))
            self._told_count += size
        rng = np.random.default_rng([*self._seed, number])
        self._optimizer.reseed_rng(int(rng.integers(2**32)))
        while True:
            positions = dict(zip(self._numeric, self._optimizer.ask().tolist(), strict=False))
            yield get_params_at(self._space, [positions.get(name, rng.random()) for name in self._space])

    def _tell_generation(self, numbers: range) -> None:
        state, solutions = self._history.state, []
        for number in numbers:
            trial = state.get_search_trial(number)
            params = trial.params if trial else {}
            # Inactive and padding coordinates are drawn, so that their variance does not collapse.
            self._optimizer.reseed_rng(number)
            has_all_coordinates = len(params.keys() & self._numeric) == self._dimension
            point = np.empty(self._dimension) if has_all_coordinates else self._optimizer.ask()
            for index, (name, distribution) in enumerate(self._numeric.items()):
                if name in params:
                    point[index] = distribution.get_position(params[name])
            value = trial.values[0] if trial and trial.values else None
            solutions.append((point, math.inf if value is None else -value if state.maximize else value))
        self._optimizer.tell(solutions)
        if self._optimizer.should_stop():  # it has converged: restart from a random point
            self._optimizer = self._create_optimizer(
                np.random.default_rng([*self._seed, numbers.stop, 2]).random(self._dimension)
            )

    def _create_optimizer(self, mean: np.ndarray) -> CMA:
        return CMA(mean=mean, bounds=np.tile([0.0, 1.0], (self._dimension, 1)), seed=0, **self._options)
