"""Running samplers in another process than their controllers.

A proposal depends only on the history, so a sampler can be rebuilt anywhere from a copy of it, as on resume.
"""

import time
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from sweeps.search.history import TrialHistory
from sweeps.search.samplers import Params, Sampler
from tracking.storage.schema import TrialEvent

type StudyKey = tuple[str, int]  # the study's id and the repeat


class AskRequest(NamedTuple):
    key: StudyKey
    history: TrialHistory | None  # only in a study's first request to a host
    ended_trials: list[TrialEvent]  # those that became visible since the previous request
    numbers: list[int]  # the trials to propose


class AskReply(NamedTuple):
    proposals: list[list[Params]]  # per request; fewer than its numbers if the sampler had no more, or raised
    seconds: float


@dataclass(frozen=True)
class AskBatch:
    """A function for `Hosts.call`. The host's state has the history and the sampler of each study."""

    requests: list[AskRequest]
    released_keys: list[StudyKey]

    def __call__(self, studies: dict[StudyKey, tuple[TrialHistory, Sampler]]) -> AskReply:
        started = time.perf_counter()
        for key in self.released_keys:
            studies.pop(key, None)
        for request in self.requests:
            if history := request.history:
                studies[request.key] = history, history.settings.create_sampler(history)
        proposals = [_ask_sampler(request, *studies[request.key]) for request in self.requests]
        return AskReply(proposals, time.perf_counter() - started)


def _ask_sampler(request: AskRequest, history: TrialHistory, sampler: Sampler) -> list[Params]:
    for trial in request.ended_trials:
        history.state.trials[trial.number] = trial
        history.proposed_params.pop(trial.number, None)
    proposals = []
    with suppress(Exception):  # the driver then runs this sampler itself, and reports the exception
        for number in request.numbers:
            if (params := sampler.ask(number)) is None:
                break
            proposals.append(params)
    return proposals
