"""The base class of samplers, and those whose points do not depend on results."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from lcrc_dist.search_space import (
    FloatRange,
    SearchSpace,
    drop_inactive,
    get_finite_axes,
    get_params_at,
    iterate_points,
    to_params_key,
)
from sweeps.config.schema import SearchConfig
from sweeps.config.studies import get_grid_axes
from sweeps.search.history import ConstraintEvaluator, TrialHistory

type Params = dict[str, Any]

_MAX_RANDOM_POINTS = 50  # before a finite space is enumerated
_MIN_RUSTUNA_HISTORY = 100  # ended trials


def get_rustuna_start(space: SearchSpace, config: SearchConfig) -> float:
    """Return the number of the first trial that "tpe" leaves to Rustuna, or infinity."""
    # Rustuna has other options, and repeats itself among few values because it ignores running trials.
    is_continuous = all(
        isinstance(each, FloatRange) and not (each.step or each.when or each.quantiles)
        for each in space.values()
    )
    is_default = config.sampler == "tpe" and not config.sampler_options and len(config.objectives) <= 1
    return _MIN_RUSTUNA_HISTORY + config.in_flight - 1 if is_continuous and is_default else math.inf


class Sampler(ABC):
    """Chooses each trial's parameters from its number and the history, and never the same ones twice.

    All studies of a repeat use the same random numbers, which makes their comparison fairer.
    """

    compute_constraints: ConstraintEvaluator | None = None  # set by the first `ask`
    _max_proposals = 3  # per trial, before `_draw_unused` replaces a sampler that repeats itself

    def __init__(self, history: TrialHistory, config: SearchConfig) -> None:
        self._history, self._config = history, config
        self._space: SearchSpace = history.space  # a subclass may restrict it
        self._seed = history.settings.seed, history.state.repeat
        recorded_params = (trial.params for trial in history.state.trials.values())
        used_params = itertools.chain(recorded_params, history.proposed_params.values())
        self._used_keys = {hash(to_params_key(params)) for params in used_params}
        self._enqueued: dict[str, Params] = {}  # by key
        self._pending_enqueued: Iterator[Params] = iter(())

    def enqueue(self, settings: Sequence[Mapping[str, Any]]) -> None:
        """Try `settings` first. Parameters that one omits get the values of a Sobol point."""
        for index, setting in enumerate(settings):
            pairs = zip(self._space.items(), self._get_sobol_positions(index), strict=True)
            defaults = {name: distribution.get_value_at(position) for (name, distribution), position in pairs}
            params = drop_inactive(self._space, defaults | dict(setting))
            self._enqueued[to_params_key(params)] = params
        self._pending_enqueued = iter(self._enqueued.values())

    def can_ask(self, number: int) -> bool:
        """Return whether the trials that trial `number` depends on have ended."""
        return True

    def ask(self, number: int) -> Params | None:
        """Return the parameters of a new trial, or None if the space is exhausted. Numbers must increase."""
        for params in itertools.chain(
            self._pending_enqueued, self._propose_limited(number), self._draw_unused(number)
        ):
            if (key := hash(to_params_key(params))) not in self._used_keys:
                self._used_keys.add(key)
                self._history.proposed_params[number] = params
                return params
        return None

    @abstractmethod
    def _propose(self, number: int) -> Iterator[Params]:
        """Yield candidates for trial `number`. The next one is requested only if the last was a duplicate."""

    def _propose_limited(self, number: int) -> Iterator[Params]:
        yield from itertools.islice(self._propose(number), self._max_proposals)

    def _draw_unused(self, number: int) -> Iterator[Params]:
        rng = np.random.default_rng([*self._seed, number, 1])
        for positions in rng.random((_MAX_RANDOM_POINTS, len(self._space))).tolist():
            yield get_params_at(self._space, positions)
        # Not `yield from`, which would close the shared iterator with this generator.
        while (params := next(self._all_points, None)) is not None:
            yield params

    @cached_property
    def _all_points(self) -> Iterator[Params]:
        axes = get_finite_axes(self._space)
        return iter(()) if axes is None else iterate_points(self._space, axes)

    def _get_sobol_positions(self, index: int) -> list[float]:
        points = _generate_sobol_points(len(self._space), *self._seed, max(6, index.bit_length()))
        return points[index].tolist()


class SobolSampler(Sampler):
    def _propose(self, number: int) -> Iterator[Params]:
        yield get_params_at(self._space, self._get_sobol_positions(number))


class RandomSampler(Sampler):
    def _propose(self, number: int) -> Iterator[Params]:
        positions = np.random.default_rng([*self._seed, number]).random(len(self._space))
        yield get_params_at(self._space, positions.tolist())


class GridSampler(Sampler):
    """Returns the first point of the grid that has not been evaluated."""

    def __init__(self, history: TrialHistory, config: SearchConfig) -> None:
        super().__init__(history, config)
        self._points = iterate_points(self._space, get_grid_axes(self._space, config))

    def _propose(self, number: int) -> Iterator[Params]:
        return iter(())

    def _draw_unused(self, number: int) -> Iterator[Params]:
        return self._points


@lru_cache(maxsize=256)
def _generate_sobol_points(dimension: int, seed: int, repeat: int, log2_count: int) -> np.ndarray:
    from scipy.stats.qmc import Sobol

    return Sobol(dimension, rng=np.random.default_rng([seed, repeat])).random_base2(log2_count)
