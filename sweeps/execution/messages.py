"""The messages that a run prints on stderr before and after the search."""

import logging
from collections import Counter
from collections.abc import Iterable

from sweeps.config.schema import SAMPLERS
from sweeps.execution.plan import Plan
from sweeps.execution.search_load import compute_max_sampler_actors, format_sampler_hint
from sweeps.search.samplers import get_rustuna_start
from tracking.mlflow_export.exporter import ExportResult
from tracking.output.formatting import escape_control_characters, format_count
from tracking.storage.reader import SweepStorage
from tracking.storage.schema import RefitEvent, SweepStatus, TrialEvent, TrialState

log = logging.getLogger("lcrc")

_MAX_LISTED_REASONS = 3
_MIN_ADVISED_JOB_SECONDS = 0.02  # few real jobs are shorter


def log_run_start(storage: SweepStorage) -> None:
    manifest, states = storage.manifest, storage.states.values()
    for note in dict.fromkeys(note for dataset in manifest.datasets for note in dataset.notes):
        log.info("%s", escape_control_characters(note))
    for warning in dict.fromkeys(warning for dataset in manifest.datasets for warning in dataset.warnings):
        log.warning("Warning: %s", escape_control_characters(warning))
    if storage.corrupt_line_count:
        log.warning("Ignoring %s in the journal.", format_count(storage.corrupt_line_count, "corrupt line"))
    line = (
        f"{escape_control_characters(manifest.name)}: "
        f"{format_count(len(manifest.studies), 'study', 'studies')}, "
        f"{format_count(sum(state.trial_count for state in states), 'trial')}, "
        f"each on {format_count(manifest.split_count, 'split')}."
    )
    if manifest.skipped:
        line += f" Skipping {format_count(len(manifest.skipped), 'infeasible study', 'infeasible studies')}."
    if ended_count := sum(len(state.trials) for state in states):
        line += f" {ended_count:,} already done."
    log.info("%s", line)


def format_worker_advice(plan: Plan, worker_capacity: int) -> str:
    """Compare the workers that fit on the machine or cluster with those that the sweep can keep busy."""
    worker_capacity = plan.config.resources.limit_worker_count(worker_capacity)
    line = (
        f"Resources allow {format_count(worker_capacity, 'worker')}. "
        f"This sweep can use up to {plan.max_open_jobs:,}."
    )
    search = plan.config.search
    if search.is_windowed and plan.max_open_jobs < min(worker_capacity, plan.max_unwindowed_jobs):
        required = plan.compute_required_in_flight(worker_capacity)
        line += f" To use all of them, set search.in_flight = {required} (now {search.in_flight})."
    if (job_seconds := _estimate_sampler_limit(plan, worker_capacity)) >= _MIN_ADVISED_JOB_SECONDS:
        line += (
            f" If a job takes less than about {float(f'{job_seconds * 1e3:.2g}'):,g} ms, the sampler cannot "
            f"keep them busy: {format_sampler_hint(plan.config)}."
        )
    return line


def _estimate_sampler_limit(plan: Plan, worker_count: int) -> float:
    """Return the seconds per job below which `worker_count` workers wait for proposals."""
    search, actor_count = plan.config.search, plan.config.resources.sampler_actors
    study_count = sum(plan.tasks[study.dataset_index].repeat_count for study in plan.studies if study.space)
    if not study_count:
        return 0.0
    if actor_count is None:
        actor_count = compute_max_sampler_actors(study_count, worker_count)
    proposals_per_job = (
        1 / plan.estimate_jobs_per_trial(plan.tasks[0]) / max(1, min(actor_count, study_count))
    )
    has_switch = all(2 * get_rustuna_start(study.space, search) < study.trial_count for study in plan.studies)
    spec = SAMPLERS["rustuna"] if has_switch else search.sampler_spec  # for most trials
    return worker_count * spec.proposal_seconds * proposals_per_job


def log_run_end(storage: SweepStorage) -> None:
    states = storage.states.values()
    trials = [trial for state in states for trial in state.trials.values() if trial.error or trial.warning]
    refits = [state.refit for state in states if state.refit]
    events: list[RefitEvent | TrialEvent] = [*refits, *trials]
    tracebacks = {event.error: event.traceback for event in events if event.traceback}
    _log_reasons((trial.error for trial in trials), "trial", "failed", tracebacks)
    _log_reasons((trial.warning for trial in trials), "trial", "warned")
    _log_reasons((refit.error for refit in refits), "refit", "failed", tracebacks)
    _log_reasons((refit.warning for refit in refits), "refit", "warned")
    _log_reasons((refit.export_error for refit in refits), "model", "could not be saved")
    if infeasible_count := sum(
        trial.state is TrialState.INFEASIBLE for state in states for trial in state.trials.values()
    ):
        log.warning("%s violated the constraints of search.sampler.", format_count(infeasible_count, "trial"))
    if dropped_count := sum(len(state.dropped_weights) for state in states):
        log.warning(
            "The weights exceeded tracking.weights_mb = %g, so those of the worst %s were dropped.",
            storage.manifest.config["tracking"]["weights_mb"],
            format_count(dropped_count, "trial"),
        )
    if storage.status is SweepStatus.TIMEOUT:
        log.warning(
            "Stopped at search.timeout with the best trials so far. Run the same command to continue."
        )
    elif storage.status is SweepStatus.FINISHED_WITH_FAILURES:
        log.warning("%s.", format_failed_studies(storage))


def format_failed_studies(storage: SweepStorage) -> str:
    ids = list(dict.fromkeys(state.study.id for state in storage.states.values() if state.has_failed))
    names = ", ".join(ids[:_MAX_LISTED_REASONS]) + ", …" * (len(ids) > _MAX_LISTED_REASONS)
    return escape_control_characters(f"{format_count(len(ids), 'study', 'studies')} failed: {names}")


def log_export_result(result: ExportResult | None) -> None:
    if result:
        (log.info if result.ok else log.warning)("%s", result.message)
        if result.link:
            log.info("Compare the best trials: %s", result.link)


def _log_reasons(
    reasons: Iterable[str | None], noun: str, verb: str, tracebacks: dict[str | None, str] | None = None
) -> None:
    counts = Counter(filter(None, reasons))
    most_common = counts.most_common(_MAX_LISTED_REASONS)
    for reason, count in most_common:
        log.warning("%s %s: %s", format_count(count, noun), verb, escape_control_characters(reason))
        for line in (tracebacks or {}).get(reason, "").splitlines():
            log.warning("  %s", escape_control_characters(line))
    if other_count := counts.total() - sum(count for _, count in most_common):
        log.warning("%s %s for other reasons.", format_count(other_count, f"more {noun}"), verb)
