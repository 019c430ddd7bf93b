"""Running a sweep: starting and stopping the executor, the journal and the exporter around the search."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from lcrc_dist.errors import SweepError
from lcrc_dist.workers.auto import AutoExecutor
from lcrc_dist.workers.protocol import Executor, WorkerLimits
from sweeps.config.loading import load_sweep_config
from sweeps.config.schema import SweepConfig
from sweeps.execution import messages
from sweeps.execution.driver import Driver
from sweeps.execution.executors import (
    RunOptions,
    can_start_inline,
    create_auto_executor,
    create_executor,
    create_ray_executor,
    is_short_sweep,
)
from sweeps.execution.plan import Plan, get_task_path, import_user_code, make_plan
from sweeps.execution.progress import ProgressDisplay
from sweeps.execution.repair import find_trials_to_rerun, must_rerun_refit
from sweeps.execution.replay import Replayer
from sweeps.execution.resume import resolve_manifest
from sweeps.execution.signals import SignalHandler
from sweeps.search.controller import StudyController
from tracking.mlflow_export.exporter import ExporterProcess, ExportResult
from tracking.storage.files import to_directory_name
from tracking.storage.reader import SweepStorage, is_sweep_directory
from tracking.storage.schema import SweepStatus
from tracking.storage.writer import JournalWriter, lock_sweep_directory

log = logging.getLogger("lcrc")

NO_FEASIBLE_TRIAL = "no trial met the sampler's constraints"
_FLUSH_TIMEOUT_SECONDS = 3.0  # for the MLflow export after an interruption or a timeout
# A first job that takes longer is interrupted, and a short sweep moves to Ray at once.
_MAX_INLINE_JOB_SECONDS = 1.0


def run_sweep(
    source: str | Path | Mapping[str, Any],
    output_directory: str | Path,
    overrides: Mapping[str, Any],
    options: RunOptions,
) -> tuple[SweepStorage, ExportResult | None]:
    """Run or continue a sweep. Returns its storage, and the result of the MLflow export."""
    start_time = time.monotonic()
    config, base_directory = load_sweep_config(source, overrides)

    def prepare_sweep(stack: ExitStack, is_new: bool) -> tuple[Plan, Executor]:
        user_modules = stack.enter_context(import_user_code(config, base_directory))
        task_module = get_task_path(config).partition(":")[0]
        directory = get_sweep_directory(config, output_directory)
        if can_start_inline(options, config) and is_short_sweep(config, user_modules):
            plan = make_plan(config, base_directory, user_modules)
            create_remote = partial(create_ray_executor, options, config, user_modules, directory)
            auto_executor = create_auto_executor(plan, create_remote, _MAX_INLINE_JOB_SECONDS)
            return plan, stack.enter_context(closing(auto_executor))
        executor = stack.enter_context(closing(create_executor(options, config, user_modules, directory)))
        if is_new:
            executor.prestart_workers(task_module)
        return make_plan(config, base_directory, user_modules, executor.map_batches), executor

    return execute_sweep(config, output_directory, prepare_sweep, options, start_time)


def execute_sweep(
    config: SweepConfig,
    output_directory: str | Path,
    prepare_sweep: Callable[[ExitStack, bool], tuple[Plan, Executor]],
    options: RunOptions,
    start_time: float,
    on_search_end: Callable[[JournalWriter], None] | None = None,
) -> tuple[SweepStorage, ExportResult | None]:
    """Run the plan that `prepare_sweep` returns. It gets a cleanup stack, and whether the sweep is new.

    `on_search_end` is called after the workers have stopped, and can still add to the journal.
    """
    directory = get_sweep_directory(config, output_directory)
    with SignalHandler() as signals, ExitStack() as stack:
        # The exporter and the workers start first, so that their imports overlap with the driver's.
        exporter = ExporterProcess(directory) if config.tracking.mlflow else None
        if exporter:
            stack.callback(exporter.cancel)
        plan, executor = prepare_sweep(stack, not is_sweep_directory(directory))
        stack.enter_context(lock_sweep_directory(directory))
        limits = WorkerLimits(
            config.resources.cpus,
            config.resources.cache_gb * 1e9,
            config.search.trial_timeout,
            deadline=config.search.timeout and start_time + config.search.timeout,
        )
        load_task = cache(lambda: executor.load_task(plan.task, limits, plan.max_open_jobs, plan.job_bytes))
        status, is_in_callback = SweepStatus.FAILED, False
        try:
            manifest = resolve_manifest(
                directory, plan, options.restart, Replayer(executor, load_task, limits)
            )
            with closing(JournalWriter(directory, manifest, config.tracking.weights_mb * 1e6)) as writer:
                writer.set_status(SweepStatus.RUNNING)
                try:
                    if exporter:
                        exporter.begin()
                    status = _run_search(plan, writer, executor, load_task, signals, options, start_time)
                    if on_search_end:
                        executor.close()
                        is_in_callback = True
                        on_search_end(writer)
                finally:
                    with signals.defer_signals():
                        status = SweepStatus.INTERRUPTED if signals.received_signal else status
                        with suppress(OSError):
                            writer.set_status(status)
                        executor.close()
                    is_cut_short = status in (SweepStatus.INTERRUPTED, SweepStatus.TIMEOUT)
                    flush_timeout = _FLUSH_TIMEOUT_SECONDS if is_cut_short else None
                    export_result = exporter.finish(flush_timeout) if exporter else None
        except OSError as error:
            if is_in_callback:  # the caller's own exception, such as an estimator's
                raise
            cause = f"the sweep in {directory} cannot continue: {error.strerror or error}"
            raise SweepError(f"{cause}. Finished trials are kept: run again to continue") from None
    messages.log_run_end(writer)
    return writer, export_result


def get_sweep_directory(config: SweepConfig, output_directory: str | Path) -> Path:
    return Path(output_directory).expanduser().absolute() / to_directory_name(config.name)


def raise_on_failure(storage: SweepStorage, strict: bool) -> None:
    """Raise SweepError if every study failed or, with `strict`, if any did."""
    if storage.status is SweepStatus.FAILED:
        state = next(iter(storage.states.values()))
        events = [state.refit] if state.refit else state.trials.values()
        cause = next((each.error for each in events if each.error), NO_FEASIBLE_TRIAL)
        raise SweepError(f"every study failed: {cause}")
    if strict and any(state.has_failed for state in storage.states.values()):
        raise SweepError(messages.format_failed_studies(storage))


def _run_search(
    plan: Plan,
    writer: JournalWriter,
    executor: Executor,
    load_task: Callable[[], int],
    signals: SignalHandler,
    options: RunOptions,
    start_time: float,
) -> SweepStatus:
    config = plan.config
    messages.log_run_start(writer)
    controllers = [
        StudyController(
            state,
            plan.search,
            writer.manifest.get_dataset(state.study).split_count,
            find_trials_to_rerun(writer, state, options.retry_failed),
            must_rerun_refit(writer, state),
        )
        for state in writer.states.values()
    ]
    if not all(controller.is_finished for controller in controllers):
        advice = messages.format_worker_advice(plan, load_task())
        log.info("%s", "Jobs start in this process." if isinstance(executor, AutoExecutor) else advice)
        with ProgressDisplay(writer) as progress:

            def on_progress() -> None:
                signals.raise_if_stopped()
                progress.update()

            if not Driver(controllers, writer, executor, start_time, config).run(on_progress):
                return SweepStatus.TIMEOUT
    failures = [state.has_failed for state in writer.states.values()]
    if all(failures):
        return SweepStatus.FAILED
    return SweepStatus.FINISHED_WITH_FAILURES if any(failures) else SweepStatus.FINISHED
