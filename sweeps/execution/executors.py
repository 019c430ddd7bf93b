"""The options of a run, and the executor that they select."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import sweeps
import tracking
from lcrc_dist.errors import InputError
from lcrc_dist.tasks.registry import EMBEDDING_TASK
from lcrc_dist.tasks.user_modules import UserModules
from lcrc_dist.workers.auto import AutoExecutor
from lcrc_dist.workers.inline import InlineExecutor
from lcrc_dist.workers.protocol import Executor, RemoteExecutor
from lcrc_dist.workers.ray_backend.executor import RayExecutor, has_idle_local_ray, is_ray_connected
from sweeps.config.schema import SweepConfig
from sweeps.config.studies import list_studies
from sweeps.execution.plan import Plan, get_task_path
from sweeps.execution.worker_log import append_worker_output

EXECUTORS = ("auto", "ray", "inline")

_COLD_START_SECONDS, _WARM_START_SECONDS = 3.0, 0.5  # of a local Ray
_MAX_SHORT_SWEEP_TRIALS = 100
# A sampler actor imports these before it counts as ready.
_SAMPLER_MODULES = ("sweeps.search.factory", "sweeps.search.optuna_samplers", "scipy.stats.qmc")


@dataclass(frozen=True)
class RunOptions:
    """The options of one run, which are not part of the sweep file."""

    executor: str = "auto"
    address: str | None = None
    restart: bool = False
    retry_failed: bool = False
    verbose: bool = False
    keep_alive: bool = False  # see RayExecutor


def resolve_cluster_address(address: str | None) -> str | None:
    """Return the address of the cluster to connect to, or None to start a local Ray."""
    address = address or os.environ.get("RAY_ADDRESS")
    return None if not address or address == "local" else address


def can_start_inline(options: RunOptions, config: SweepConfig) -> bool:
    return options.executor == "auto" and not (
        resolve_cluster_address(options.address) or config.search.trial_timeout
    )


def is_short_sweep(config: SweepConfig, user_modules: UserModules) -> bool:
    """Return whether a sweep file may end before Ray would be ready, and needs no process of its own."""
    # Other code may crash its process, print or need a GPU.
    is_built_in = not user_modules.fingerprints and get_task_path(config) != EMBEDDING_TASK
    if not is_built_in or "resources" in config.model_fields_set or is_ray_connected():
        return False
    return sum(study.trial_count for study in list_studies(config)) <= _MAX_SHORT_SWEEP_TRIALS


def create_auto_executor(
    plan: Plan, create_remote: Callable[[], RemoteExecutor], max_first_job_seconds: float | None = None
) -> AutoExecutor:
    from joblib import cpu_count

    tasks = ((study, plan.tasks[study.dataset_index]) for study in plan.studies)
    job_count = sum(study.trial_count * task.split_count * task.repeat_count for study, task in tasks)
    core_count = plan.config.resources.limit_worker_count(cpu_count())
    startup_seconds = _WARM_START_SECONDS if has_idle_local_ray() else _COLD_START_SECONDS
    return AutoExecutor(create_remote, startup_seconds, core_count, job_count, max_first_job_seconds)


def create_executor(
    options: RunOptions, config: SweepConfig, user_modules: UserModules, directory: Path
) -> Executor:
    """Return the inline executor if `options` name it, and otherwise Ray's."""
    if options.executor not in EXECUTORS:
        raise InputError(f"unknown executor {options.executor!r}: use auto, ray or inline")
    if options.executor != "inline":
        return create_ray_executor(options, config, user_modules, directory)
    if options.address:
        raise InputError("the inline executor does not accept a Ray address")
    return InlineExecutor()


def create_ray_executor(
    options: RunOptions, config: SweepConfig, user_modules: UserModules, directory: Path
) -> RayExecutor:
    return RayExecutor(
        resolve_cluster_address(options.address),
        config.resources,
        user_modules,
        keep_alive=options.keep_alive,
        on_output=partial(append_worker_output, directory, options.verbose),
        host_modules=_SAMPLER_MODULES,
        host_packages=tuple(Path(package.__path__[0]) for package in (sweeps, tracking)),
    )
