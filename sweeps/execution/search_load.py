"""Noticing that the search limits the workers: adding sampler actors, or naming the setting to change."""

import logging
import time
from dataclasses import dataclass
from typing import NamedTuple

from lcrc_dist.workers.protocol import Executor, JobResult
from sweeps.config.schema import SweepConfig
from sweeps.execution.sampler_actors import SamplerActors
from sweeps.search.controller import StudyController

log = logging.getLogger("lcrc")

_MAX_SAMPLER_ACTORS = 32  # at 4 ms per proposal, they match the rate at which the driver records trials
_MIN_WORKERS_PER_ACTOR = 4
_INTERVAL_SECONDS = 2.0
# Fractions of a process's time in samplers: after actors are added, to add them, and when workers wait.
_TARGET_LOAD, _SCALING_LOAD, _SATURATED_LOAD = 0.25, 0.5, 0.8
# Workers that are less busy than this wait for `search.in_flight`, unless the driver is busier than this.
_LOW_UTILIZATION, _HIGH_DRIVER_LOAD = 0.7, 0.5
_MIN_ADVISED_WORKERS = 8  # with fewer, they may only be waiting for the cores that the driver uses
_MIN_JOBS_PER_WORKER = 20  # to measure their utilization


def compute_max_sampler_actors(study_count: int, worker_count: int) -> int:
    """A study's proposals depend on each other, so one actor is no faster than the driver."""
    count = min(study_count, worker_count // _MIN_WORKERS_PER_ACTOR, _MAX_SAMPLER_ACTORS)
    return count if count > 1 else 0


def format_sampler_hint(config: SweepConfig) -> str:
    faster_samplers = '"qmc"' if config.search.sampler == "rustuna" else '"rustuna" or "qmc"'
    actors = "" if config.resources.sampler_actors is None else ", or remove resources.sampler_actors"
    return f"set search.sampler = {faster_samplers}{actors}"


class _Totals(NamedTuple):
    """Cumulative seconds."""

    elapsed: float
    sampler: float  # in the driver
    pruner: float
    actors: float
    driver_cpu: float


@dataclass
class _UtilizationMeter:
    """The jobs that have ended since `start_time`, when there were `worker_count` workers."""

    worker_count: int
    start_time: float
    job_count: int = 0
    busy_seconds: float = 0.0


class SearchLoadMonitor:
    """With `resources.sampler_actors`, that many actors start at once, and no others."""

    def __init__(
        self,
        controllers: list[StudyController],
        actors: SamplerActors,
        executor: Executor,
        config: SweepConfig,
    ) -> None:
        self._controllers, self._actors, self._executor = controllers, actors, executor
        self._is_automatic = config.resources.sampler_actors is None
        self._sampler_hint = format_sampler_hint(config)
        self._totals = self._measure_totals()
        self._has_advised = False
        self._search, self._utilization = config.search, _UtilizationMeter(0, time.monotonic())
        actors.scale_to(config.resources.sampler_actors or 0, is_ready=True)

    def record_job(self, result: JobResult) -> None:
        self._utilization.job_count += 1
        self._utilization.busy_seconds += result.ended - result.started

    def update(self) -> None:
        if time.monotonic() < self._totals.elapsed + _INTERVAL_SECONDS:
            return
        previous, self._totals = self._totals, self._measure_totals()
        seconds = _Totals(*(now - before for now, before in zip(self._totals, previous, strict=True)))
        actors, worker_count = self._actors, self._executor.worker_count
        sampler_load = max(seconds.sampler, seconds.actors / max(1, actors.actor_count)) / seconds.elapsed
        max_count = compute_max_sampler_actors(actors.study_count, worker_count)
        if self._is_automatic and actors.is_available and actors.actor_count < max_count:
            if sampler_load > _SCALING_LOAD:
                # From the total, so that actors that are still starting do not cause more to start.
                total_load = (seconds.sampler + seconds.actors) / seconds.elapsed
                actors.scale_to(min(max_count, round(total_load / _TARGET_LOAD)))
        elif worker_count > 1 and actors.study_count and actors.are_all_ready:
            self._check_load("sampler", sampler_load, self._sampler_hint)
        if worker_count > 1:
            self._check_load("pruner", seconds.pruner / seconds.elapsed, 'set search.pruner = "racing"')
        if max(sampler_load, seconds.driver_cpu / seconds.elapsed) < _HIGH_DRIVER_LOAD:
            self._check_utilization(worker_count)
        else:
            self._utilization = _UtilizationMeter(worker_count, time.monotonic())

    def _check_utilization(self, worker_count: int) -> None:
        meter, in_flight = self._utilization, self._search.in_flight
        if meter.worker_count == worker_count and meter.job_count < _MIN_JOBS_PER_WORKER * worker_count:
            return
        self._utilization = _UtilizationMeter(worker_count, time.monotonic())
        if not (self._search.is_windowed and meter.worker_count == worker_count >= _MIN_ADVISED_WORKERS):
            return
        utilization = meter.busy_seconds / worker_count / (time.monotonic() - meter.start_time)
        # At the end of a sweep, workers are idle whatever the settings.
        if utilization < _LOW_UTILIZATION and any(
            each.state.trial_count - len(each.state.trials) > 2 * in_flight for each in self._controllers
        ):
            self._log_once(
                f"Workers are busy {utilization:.0%} of the time. To use them all, raise search.in_flight "
                f"(now {in_flight})."
            )

    def _check_load(self, component: str, load: float, hint: str) -> None:
        if load > _SATURATED_LOAD:
            self._log_once(
                f"The {component} is busy {min(load, 1):.0%} of the time, and workers wait for it. "
                f"To use them all, {hint}."
            )

    def _log_once(self, advice: str) -> None:
        if not self._has_advised:
            self._has_advised = True
            log.info("%s", advice)

    def _measure_totals(self) -> _Totals:
        return _Totals(
            time.monotonic(),
            sum(each.component_seconds["sampler"] for each in self._controllers),
            sum(each.component_seconds["pruner"] for each in self._controllers),
            self._actors.busy_seconds,
            time.process_time(),
        )
