"""Samplers that drive an ask/tell study under the deterministic window."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lcrc_dist.search_space import Choices, FloatRange, IntRange, SearchSpace, get_params_at, to_params_key
from sweeps.config.schema import SearchConfig, get_short_name
from sweeps.search.history import TrialHistory
from sweeps.search.samplers import Params, Sampler


@dataclass(frozen=True)
class BlockSettings:
    """Each block of trials gets a new study with a capped history, so the cost per trial is bounded."""

    size: int
    best_count: int  # the history has this many of the best trials
    latest_count: int  # and this many of the latest
    startup_count: int = 0  # Sobol points that end before the first adaptive proposal


class AskTellSampler(Sampler):
    """Replays the current block's recorded trials after a resume, which restores the study's random state."""

    _blocks: BlockSettings

    def __init__(self, history: TrialHistory, config: SearchConfig, space: SearchSpace | None = None) -> None:
        """`space` is the part of the study's space that the sampler may use, by default all of it."""
        super().__init__(history, config)
        self._space = space or history.space
        # The study searches a distribution with quantiles by its probability.
        self._quantile_ranges = {
            name: each for name, each in self._space.items() if getattr(each, "quantiles", None)
        }
        self._study_space = {
            get_short_name(name): FloatRange(0.0, 1.0) if name in self._quantile_ranges else each
            for name, each in history.space.items()
        }
        self._next_number: int | None = None  # None until a block has a study
        self._handles: dict[int, Any] = {}  # the study's running trials, by our number
        self._last_proposal: tuple[Any, Params] | None = None
        self._best_numbers: list[int] = []
        self._ranked_block_count = 0

    @abstractmethod
    def _create_study(self, seed: int) -> None: ...

    @abstractmethod
    def _add_ended(self, number: int, params: Params, values: list[float]) -> None: ...

    @abstractmethod
    def _add_running(self, params: Params) -> Any:
        """Return a handle for `_tell`."""

    @abstractmethod
    def _ask_study(self) -> tuple[Any, Params]:
        """Return a handle for `_tell`, and the proposed parameters."""

    @abstractmethod
    def _suggest_index(self, trial: Any, name: str, choices: Choices) -> int: ...

    @abstractmethod
    def _tell(self, handle: Any, number: int, params: Params, values: list[float]) -> None: ...

    @abstractmethod
    def _discard(self, handle: Any) -> None:
        """Remove a proposal that will not be evaluated."""

    def can_ask(self, number: int) -> bool:
        return self._history.have_ended(self._history.get_visible_count(number))

    def ask(self, number: int) -> Params | None:
        block_start = number - number % self._blocks.size
        if self._next_number is None or self._next_number <= block_start:
            self._start_block(block_start)
            self._next_number = block_start
        for recorded_number in range(self._next_number, number):
            self._replay_trial(recorded_number)
        self._tell_visible_trial(number)
        if (params := super().ask(number)) is not None:
            self._start_trial(number, params)
        self._next_number = number + 1
        return params

    def _propose(self, number: int) -> Iterator[Params]:
        if self._history.get_visible_count(number) < self._blocks.startup_count:
            yield get_params_at(self._space, self._get_sobol_positions(number))
            return
        while True:
            self._discard_last_proposal()
            self._last_proposal = self._ask_study()
            yield self._last_proposal[1]

    def _replay_trial(self, number: int) -> None:
        self._tell_visible_trial(number)
        if (params := self._history.get_params(number)) is not None:
            key = to_params_key(params)
            for candidate in () if key in self._enqueued else self._propose_limited(number):
                if to_params_key(candidate) == key:
                    break
            self._start_trial(number, params)

    def _start_trial(self, number: int, params: Params) -> None:
        if self._last_proposal and to_params_key(self._last_proposal[1]) == to_params_key(params):
            self._handles[number], self._last_proposal = self._last_proposal[0], None
        else:
            self._discard_last_proposal()
            self._handles[number] = self._add_running(params)

    def _discard_last_proposal(self) -> None:
        if self._last_proposal:
            self._discard(self._last_proposal[0])
            self._last_proposal = None

    def _tell_visible_trial(self, number: int) -> None:
        """Tell the study the one trial that `number` sees as ended and its predecessor did not."""
        visible_number = number - self._history.settings.in_flight
        if trial := self._history.state.get_search_trial(visible_number):
            values = self._get_values(visible_number)
            if visible_number in self._handles:
                self._tell(self._handles.pop(visible_number), visible_number, trial.params, values)
            else:
                self._add_ended(visible_number, trial.params, values)

    def _start_block(self, start: int) -> None:
        trials = self._history.state.trials
        ended_count = self._history.get_visible_count(start - 1)
        self._rank_trials(start)
        self._create_study(int(np.random.SeedSequence([*self._seed, start]).generate_state(1)[0]))
        latest = range(max(0, ended_count - self._blocks.latest_count), ended_count)
        for number in sorted({*self._best_numbers, *latest}):
            if number in trials:
                self._add_ended(number, trials[number].params, self._get_values(number))
        self._handles = {}
        for number in range(max(ended_count, start - self._blocks.size), start):
            if (params := self._history.get_params(number)) is not None:
                self._handles[number] = self._add_running(params)

    def _rank_trials(self, start: int) -> None:
        """Update the best trials block by block, so that a resume finds the same ones."""
        history, size = self._history, self._blocks.size
        signs = np.array([-1.0 if each.maximize else 1.0 for each in history.settings.objectives])
        for block_start in range(self._ranked_block_count * size, start, size):
            new_numbers = range(
                *(history.get_visible_count(each - 1) for each in (block_start, block_start + size))
            )
            numbers = [*self._best_numbers, *(each for each in new_numbers if each in history.state.trials)]
            losses = signs * np.array([self._get_values(each) for each in numbers]).reshape(-1, len(signs))
            dominates = (losses[:, None] <= losses).all(axis=2) & (losses[:, None] < losses).any(axis=2)
            violations = np.array([self._get_violation(each) for each in numbers])
            dominates &= violations[:, None] <= violations
            order = np.lexsort((dominates.sum(axis=0), violations))[: self._blocks.best_count]
            self._best_numbers = sorted(numbers[index] for index in order.tolist())
        self._ranked_block_count = start // size

    def _get_violation(self, number: int) -> float:
        trial = self._history.state.get_search_trial(number)
        return self._history.compute_violation(trial) if trial else math.inf

    def _get_values(self, number: int) -> list[float]:
        """A failed trial counts as the worst, so that the sampler avoids its neighborhood."""
        trial = self._history.state.get_search_trial(number)
        if trial and trial.values:
            return trial.values
        return [-math.inf if each.maximize else math.inf for each in self._history.settings.objectives]

    def _to_study_params(self, params: Params) -> Params:
        """Convert `params` to the names and the scales of `_study_space`."""
        return {
            get_short_name(name): each.get_position(value)
            if (each := self._quantile_ranges.get(name))
            else value
            for name, value in params.items()
        }

    def _suggest_params(self, trial: Any) -> Params:
        """Ask an Optuna or Rustuna trial for the parameters that are active."""
        params: Params = {}
        for name, each in self._history.space.items():
            if not each.is_active(params):
                continue
            short_name = get_short_name(name)
            if isinstance(each, Choices):
                params[name] = each.choices[self._suggest_index(trial, short_name, each)]
            elif name in self._quantile_ranges:
                params[name] = each.get_value_at(trial.suggest_float(short_name, 0.0, 1.0))
            elif isinstance(each, IntRange):
                params[name] = int(
                    trial.suggest_int(short_name, each.low, each.high, step=each.step or 1, log=each.log)
                )
            else:
                value = trial.suggest_float(short_name, each.low, each.high, step=each.step, log=each.log)
                params[name] = each.round_value(value)
        return params
