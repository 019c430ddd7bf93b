"""The source of a study's new trials: a sampler in this process, or the proposals of one in a host."""

import itertools

from sweeps.search.history import TrialHistory
from sweeps.search.hosted_samplers import AskRequest
from sweeps.search.samplers import Params, Sampler


class TrialProposer:
    """The proposals are the same wherever the sampler runs, so it may move between any two trials."""

    def __init__(self, history: TrialHistory) -> None:
        self._history = history
        self._next_number = 0
        self._sampler: Sampler | None = None  # created on first use
        self._is_hosted = False
        self._sent_count: int | None = None  # the host has the trials below this number

    @property
    def can_be_hosted(self) -> bool:
        return self._history.settings.has_ask_tell_sampler and bool(self._history.space)

    def get_next_number(self) -> int:
        """Return the lowest number that is neither running nor recorded."""
        while self._history.is_recorded(self._next_number):
            self._next_number += 1
        return self._next_number

    def has_proposal(self) -> bool:
        return self.get_next_number() in self._history.proposed_params

    def can_propose(self, number: int) -> bool:
        if number in self._history.proposed_params:
            return True
        return not self._is_hosted and self._get_sampler().can_ask(number)

    def propose_trial(self, number: int) -> Params | None:
        """Return the parameters of the next trial, or None if the search space is exhausted."""
        if (params := self._history.proposed_params.get(number)) is None:
            params = self._get_sampler().ask(number)
        self._next_number = number + (params is not None)
        return params

    def reset_sampler(self, is_hosted: bool = False) -> None:
        """Free the sampler. If it `is_hosted`, the next proposals must come from `add_proposals`."""
        self._is_hosted, self._sampler, self._sent_count = is_hosted, None, None

    def list_proposable_numbers(self, max_count: int) -> list[int]:
        """Return the next trials that an ask/tell sampler can propose now."""
        history, numbers = self._history, list[int]()
        for number in itertools.count(self._next_number):
            if len(numbers) >= max_count or not history.have_ended(history.get_visible_count(number)):
                break
            if not history.is_recorded(number):
                numbers.append(number)
        return numbers

    def create_request(self, numbers: list[int]) -> AskRequest:
        """The first request to a host has the history, and a later one the trials that became visible."""
        state, start = self._history.state, self._sent_count
        self._sent_count = self._history.get_visible_count(numbers[-1])
        if start is None:
            return AskRequest(state.key, self._history, [], numbers)
        trials = filter(None, map(state.trials.get, range(start, self._sent_count)))
        return AskRequest(state.key, None, list(trials), numbers)

    def add_proposals(self, numbers: list[int], proposals: list[Params]) -> None:
        self._history.proposed_params.update(zip(numbers, proposals, strict=False))

    def _get_sampler(self) -> Sampler:
        self._sampler = self._sampler or self._history.settings.create_sampler(self._history)
        return self._sampler
