"""Distributing the studies' samplers over actors, so that the driver only receives their proposals."""

import itertools
import logging
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field

from lcrc_dist.workers.protocol import Hosts
from sweeps.search.controller import StudyController
from sweeps.search.hosted_samplers import AskBatch, AskReply, StudyKey

log = logging.getLogger("lcrc")

_MAX_CALLS_PER_ACTOR = 2  # the second hides the latency of the first one's reply
_MAX_PROPOSALS_PER_CALL = 32  # about 0.1 s of TPE, so that workers do not wait for a long call
_MAX_FAILURES = 3  # of actors, without a proposal in between


@dataclass(frozen=True)
class _Call:
    future: Future[AskReply]
    requests: list[tuple[StudyController, list[int]]]  # each with the trial numbers


@dataclass(eq=False)
class _Actor:
    host_id: int
    is_ready: bool
    calls: deque[_Call] = field(default_factory=deque)
    queued: deque[StudyController] = field(default_factory=deque)
    released_keys: list[StudyKey] = field(default_factory=list)


class SamplerActors:
    """A study's sampler runs in the driver whenever its actor is not ready, with the same proposals.

    Attributes
    ----------
    busy_seconds : float
        The time that all actors have spent in samplers.
    is_available : bool
        False if the executor has no hosts, or they keep failing.
    """

    def __init__(self, hosts: Hosts | None, controllers: list[StudyController]) -> None:
        self._hosts, self._host_ids = hosts, itertools.count()
        self._study_indices = {
            controller: index
            for index, controller in enumerate(each for each in controllers if each.proposer.can_be_hosted)
        }
        self._actors: list[_Actor] = []
        self._assigned: dict[StudyController, _Actor] = {}
        self._pending: set[StudyController] = set()  # queued, or in a call
        self._failure_count = 0
        self.busy_seconds = 0.0
        self.is_available = hosts is not None

    @property
    def actor_count(self) -> int:
        return len(self._actors)

    @property
    def are_all_ready(self) -> bool:
        return all(actor.is_ready for actor in self._actors)

    @property
    def study_count(self) -> int:
        """The number of unfinished studies whose sampler an actor could run."""
        return len(self._study_indices)

    @property
    def pending_count(self) -> int:
        """The number of studies that are waiting for proposals."""
        return len(self._pending)

    def scale_to(self, actor_count: int, is_ready: bool = False) -> None:
        """Add actors. With `is_ready`, studies wait for them to start, instead of sampling in the driver."""
        while self.is_available and len(self._actors) < min(actor_count, self.study_count):
            self._actors.append(self._start_actor(is_ready))

    def request_proposals(self, controller: StudyController) -> None:
        """Queue a request for the study's next trials, if it has no proposal left and an actor is ready."""
        if not self._actors or controller in self._pending or controller not in self._study_indices:
            return
        if controller.proposer.has_proposal() or not controller.list_numbers_to_propose(1):
            return
        actor = self._actors[self._study_indices[controller] % len(self._actors)]
        if not actor.is_ready:  # a study keeps its current actor, if it has one
            actor = self._assigned.get(controller, actor)
        if actor.is_ready:
            if self._assigned.get(controller) is not actor:
                self._unassign_study(controller)
                self._assigned[controller] = actor
                controller.proposer.reset_sampler(is_hosted=True)
            self._pending.add(controller)
            actor.queued.append(controller)

    def release_study(self, controller: StudyController) -> None:
        """Free the actor's copy of a study, which no actor will sample again."""
        self._study_indices.pop(controller, None)
        self._unassign_study(controller)

    def send_requests(self) -> None:
        for actor in self._actors:
            while actor.queued and len(actor.calls) < _MAX_CALLS_PER_ACTOR:
                self._send_batch(actor)

    def collect_proposals(self) -> list[StudyController]:
        """Apply the replies that have arrived, and return the studies that no longer wait for an actor."""
        controllers = []
        for actor in list(self._actors):
            while actor.calls and actor.calls[0].future.done():
                if error := actor.calls[0].future.exception():
                    controllers += self._replace_actor(actor, error)
                else:
                    controllers += self._apply_reply(actor, actor.calls.popleft())
        self._pending.difference_update(controllers)
        return controllers

    def _start_actor(self, is_ready: bool) -> _Actor:
        assert self._hosts
        actor = _Actor(next(self._host_ids), is_ready)
        actor.calls.append(_Call(self._hosts.call(actor.host_id, AskBatch([], [])), []))
        return actor

    def _send_batch(self, actor: _Actor) -> None:
        assert self._hosts
        requests, entries, remaining_count = [], [], _MAX_PROPOSALS_PER_CALL
        while actor.queued and remaining_count > 0:
            controller = actor.queued.popleft()
            if not (numbers := controller.list_numbers_to_propose(_MAX_PROPOSALS_PER_CALL)):
                self._pending.discard(controller)  # its search has stopped
                continue
            requests.append(controller.proposer.create_request(numbers))
            entries.append((controller, numbers))
            remaining_count -= len(numbers)
        future = self._hosts.call(actor.host_id, AskBatch(requests, actor.released_keys))
        actor.calls.append(_Call(future, entries))
        actor.released_keys = []

    def _apply_reply(self, actor: _Actor, call: _Call) -> list[StudyController]:
        reply = call.future.result()
        actor.is_ready = True
        self.busy_seconds += reply.seconds
        for (controller, numbers), proposals in zip(call.requests, reply.proposals, strict=True):
            self._failure_count = 0
            controller.proposer.add_proposals(numbers, proposals)
            if len(proposals) < len(numbers):  # the driver's own sampler finds the cause
                self.release_study(controller)
        return [controller for controller, _ in call.requests]

    def _replace_actor(self, actor: _Actor, error: BaseException) -> list[StudyController]:
        """Return the studies that waited for `actor`. They sample in the driver until another is ready."""
        self._failure_count += 1
        if self._failure_count < _MAX_FAILURES + len(self._actors) - 1:
            self._actors[self._actors.index(actor)] = self._start_actor(is_ready=False)
            return self._abandon_actor(actor)
        log.warning("Warning: the sampler failed in its actors, and continues in the driver: %s", error)
        actors, self._actors, self.is_available = self._actors, [], False
        return [controller for each in actors for controller in self._abandon_actor(each)]

    def _abandon_actor(self, actor: _Actor) -> list[StudyController]:
        waiting = [*(controller for call in actor.calls for controller, _ in call.requests), *actor.queued]
        actor.calls.clear()
        for controller in [each for each, assigned in self._assigned.items() if assigned is actor]:
            self._unassign_study(controller)
        return waiting

    def _unassign_study(self, controller: StudyController) -> None:
        if actor := self._assigned.pop(controller, None):
            actor.released_keys.append(controller.state.key)
            controller.proposer.reset_sampler()
