"""Running an `EstimatorTask` on the sweep engine."""

import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from joblib import cpu_count

from lcrc_dist.errors import InputError
from lcrc_dist.search_space import Distribution
from lcrc_dist.tasks.estimator import EstimatorTask
from lcrc_dist.tasks.fingerprints import fingerprint_value
from lcrc_dist.tasks.user_modules import UserModules, describe_live_objects
from lcrc_dist.workers.auto import AutoExecutor
from lcrc_dist.workers.protocol import Executor
from lcrc_dist.workers.ray_backend.executor import has_idle_local_ray
from sweeps.config.datasets import DatasetConfig
from sweeps.config.schema import SweepConfig
from sweeps.config.studies import get_trial_count, make_unique
from sweeps.execution.console import log_to_stderr
from sweeps.execution.messages import log_export_result
from sweeps.execution.plan import Plan
from sweeps.execution.runner import (
    RunOptions,
    create_executor,
    execute_sweep,
    get_sweep_directory,
    resolve_cluster_address,
)
from sweeps.search.factory import create_search_settings
from sweeps.search_cv.spaces import describe_object, list_custom_params
from tracking.storage.reader import SweepStorage
from tracking.storage.schema import Objective, Study

EXECUTORS = ("auto", "ray", "inline")
_COLD_START_SECONDS, _WARM_START_SECONDS = 4.0, 0.5  # of a local Ray


def run_estimator_sweep(
    task: EstimatorTask,
    spaces: Sequence[dict[str, Distribution]],
    tables: dict[str, Any],
    output_directory: str | Path | None,
    options: RunOptions,
    is_verbose: bool,
) -> SweepStorage:
    """`tables` has the sweep file's name, seed, [search], [tracking] and [resources]."""
    start_time = time.monotonic()
    if options.executor not in EXECUTORS:
        raise InputError(f"executor must be one of {', '.join(EXECUTORS)}; got {options.executor!r}")
    config = SweepConfig.parse(tables | {"model": {"kind": _get_import_path(task)}})
    name = type(task.estimator).__name__
    fixed: dict[str, Any] = {
        "estimator.kind": _get_import_path(task),
        "estimator.scoring": list(map(describe_object, task.scorers.values())),
    }
    fixed |= {f"estimator.{name}": value for name, value in list_custom_params(task.estimator).items()}
    fixed |= {"estimator.return_train_score": True} if task.return_train_score else {}
    studies = [
        Study(study_id, fixed, space, get_trial_count(space, config.search))
        for study_id, space in zip(make_unique([name] * len(spaces)), spaces, strict=True)
    ]
    settings = create_search_settings(config.search, [Objective(task.metric, maximize=True)], config.seed)
    plan = Plan(config, settings, [DatasetConfig("", {})], [task], studies)
    if output_directory is not None:
        task.fingerprint = fingerprint_value([task.X, task.y, task.splits, task.fit_params])
        plan = replace(plan, user_modules=_describe_code(task))

    def prepare_sweep(stack: ExitStack, is_new: bool) -> tuple[Plan, Executor]:
        directory = get_sweep_directory(config, output_directory or "")
        return plan, stack.enter_context(closing(_create_executor(plan, task, options, directory)))

    with log_to_stderr(quiet=not is_verbose), ExitStack() as stack:
        if output_directory is None:
            output_directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="lcrc-"))
        storage, export_result = execute_sweep(config, output_directory, prepare_sweep, options, start_time)
        log_export_result(export_result)
    return storage


def _get_import_path(task: EstimatorTask) -> str:
    return f"{type(task.estimator).__module__}:{type(task.estimator).__qualname__}"


def _describe_code(task: EstimatorTask) -> UserModules:
    """The values of searched parameters are left out of the fingerprint, so that an edit may add some."""
    return describe_live_objects(
        _get_import_path(task), [task.estimator, task.scorers], task.decoder.objects.values()
    )


def _create_executor(plan: Plan, task: EstimatorTask, options: RunOptions, directory: Path) -> Executor:
    def create_ray_executor() -> Executor:
        ray_options = replace(options, executor="ray", keep_alive=True)
        return create_executor(ray_options, plan.config, _describe_code(task), directory)

    if options.executor == "inline":
        return create_executor(options, plan.config, UserModules(), directory)
    if (
        options.executor == "ray"
        or resolve_cluster_address(options.address)
        or plan.config.search.trial_timeout
    ):
        return create_ray_executor()
    job_count = sum(study.trial_count for study in plan.studies) * task.split_count
    core_count = plan.config.resources.limit_worker_count(cpu_count())
    startup_seconds = _WARM_START_SECONDS if has_idle_local_ray() else _COLD_START_SECONDS
    return AutoExecutor(create_ray_executor, startup_seconds, core_count, job_count)
