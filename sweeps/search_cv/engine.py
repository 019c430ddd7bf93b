"""Running an `EstimatorTask` on the sweep engine."""

import itertools
import math
import tempfile
import time
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from sklearn import get_config

from lcrc_dist.errors import InputError
from lcrc_dist.search_space import Choices, Distribution, to_value_key
from lcrc_dist.tasks.estimator import JOB_INDEX_PARAM, EstimatorTask
from lcrc_dist.tasks.fingerprints import fingerprint_object, name_object
from lcrc_dist.tasks.user_modules import UserModules, describe_live_objects
from lcrc_dist.utils.cache import LRUCache
from lcrc_dist.utils.sklearn_internals import PassthroughScorer
from lcrc_dist.values import OBJECT_TAG
from lcrc_dist.workers.protocol import EvaluateJob, Executor, Job, RemoteExecutor
from sweeps.config.datasets import DatasetConfig
from sweeps.config.schema import SweepConfig
from sweeps.config.studies import check_sampler_names, get_trial_count, make_unique
from sweeps.execution.console import log_to_stderr
from sweeps.execution.executors import (
    EXECUTORS,
    RunOptions,
    can_start_inline,
    create_auto_executor,
    create_executor,
    create_ray_executor,
)
from sweeps.execution.messages import log_export_result
from sweeps.execution.plan import Plan
from sweeps.execution.runner import execute_sweep, get_sweep_directory
from sweeps.search.factory import create_search_settings
from sweeps.search_cv.spaces import describe_object, list_custom_params
from tracking.storage.schema import Objective, Study
from tracking.storage.writer import JournalWriter

_DISPLAY_SETTINGS = ("display", "print_changed_only")  # of scikit-learn


def run_estimator_sweep(
    task: EstimatorTask,
    spaces: Sequence[dict[str, Distribution]],
    tables: dict[str, Any],
    output_directory: str | Path | None,
    options: RunOptions,
    is_verbose: bool,
    on_search_start: Callable[[int | None], None],
    on_search_end: Callable[[JournalWriter], None],
) -> None:
    """`tables` has the sweep file's name, seed, [search], [tracking] and [resources].

    `on_search_start` gets the number of jobs, or None if it is not known in advance.
    """
    start_time = time.monotonic()
    if options.executor not in EXECUTORS:
        raise InputError(f"executor must be one of {', '.join(EXECUTORS)}; got {options.executor!r}")
    estimator_type, samples = type(task.spec.estimator), task.samples
    kind = f"{estimator_type.__module__}:{estimator_type.__qualname__}"
    config = SweepConfig.parse(tables | {"model": {"kind": kind}})
    fixed = {f"estimator.{name}": value for name, value in {"kind": kind, **_list_settings(task)}.items()}
    studies = [
        Study(study_id, fixed, space, get_trial_count(space, config.search))
        for study_id, space in zip(make_unique([estimator_type.__name__] * len(spaces)), spaces, strict=True)
    ]
    check_sampler_names(studies, config.search)
    settings = {key: value for key, value in get_config().items() if key not in _DISPLAY_SETTINGS}
    # The default scorer only holds the caller's estimator, which may have been fitted since.
    scorers = [each for each in task.scorers.values() if type(each) is not PassthroughScorer]
    common = {
        "the estimator": task.spec.estimator,
        "the scoring": scorers,
        "the configuration of scikit-learn": settings,
    }
    choices = [dict(_iterate_object_choices(task, space)) for space in spaces]
    describe_code = cache(lambda: describe_live_objects(dict(ChainMap(common, *choices))))
    if output_directory is not None:
        task.fingerprint = name_object([samples.X, samples.y, task.splits, samples.fit_params])
        task.layout_fingerprint = fingerprint_object(list(vars(samples).values()))[0]
        studies = [
            replace(study, code_fingerprints=describe_code().merge_fingerprints([*common, *each]))
            for study, each in zip(studies, choices, strict=True)
        ]
    search = create_search_settings(config.search, [Objective(task.metric, maximize=True)], config.seed)
    check_cache = LRUCache(config.resources.cache_gb * 1e9)
    job_bytes = max(
        task.check({name: each.get_value_at(0) for name, each in space.items()}, check_cache)
        for space in spaces
    )
    plan = Plan(config, search, [DatasetConfig("", {})], [task], studies, job_bytes=job_bytes)

    is_count_known = output_directory is None and not (search.create_pruner or search.early_stopping_trials)
    on_search_start(
        sum(study.trial_count for study in studies) * task.split_count if is_count_known else None
    )

    def prepare_sweep(stack: ExitStack, is_new: bool) -> tuple[Plan, Executor]:
        directory = get_sweep_directory(config, output_directory or "")
        executor: Any = stack.enter_context(
            closing(_create_executor(plan, describe_code, options, directory))
        )
        return plan, _IndexingExecutor(executor, plan) if task.callbacks else executor

    with log_to_stderr(quiet=not is_verbose), ExitStack() as stack:
        if output_directory is None:
            output_directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="lcrc-"))
        _, export_result = execute_sweep(
            config, output_directory, prepare_sweep, options, start_time, on_search_end
        )
        log_export_result(export_result)


def _list_settings(task: EstimatorTask) -> dict[str, Any]:
    settings: dict[str, Any] = {"scoring": list(map(describe_object, task.scorers.values()))}
    settings |= list_custom_params(task.spec.estimator)
    if task.return_train_score:
        settings["return_train_score"] = True
    if not (isinstance(task.error_score, str) or math.isnan(task.error_score)):
        settings["error_score"] = float(task.error_score)
    return settings


def _iterate_object_choices(task: EstimatorTask, space: dict[str, Distribution]) -> Iterator[tuple[str, Any]]:
    for name, distribution in space.items():
        for choice in distribution.choices if isinstance(distribution, Choices) else ():
            if isinstance(choice, dict):
                key = f"choice {choice['fingerprint']} of {name}, {choice[OBJECT_TAG]},"
                yield key, task.spec.objects[name][to_value_key(choice)]


class _IndexingExecutor:
    """Gives each job its index in the search, which callbacks get as their task id."""

    def __init__(self, executor: Executor, plan: Plan) -> None:
        self._executor, self._split_count = executor, plan.task.split_count
        offsets = itertools.accumulate((study.trial_count for study in plan.studies), initial=0)
        self._offsets = dict(zip((study.id for study in plan.studies), offsets, strict=False))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._executor, name)

    def submit(self, job: Job) -> None:
        if isinstance(job, EvaluateJob) and job.uses_cache:  # a replay is no part of the search
            index = (self._offsets.get(job.study, 0) + job.number) * self._split_count + job.split_index
            job = replace(job, params={**job.params, JOB_INDEX_PARAM: index})
        self._executor.submit(job)


def _create_executor(
    plan: Plan, describe_code: Callable[[], UserModules], options: RunOptions, directory: Path
) -> Executor:
    options = replace(options, keep_alive=True)
    if options.executor == "inline":
        return create_executor(options, plan.config, UserModules(), directory)

    def create_remote() -> RemoteExecutor:
        return create_ray_executor(options, plan.config, describe_code(), directory)

    if can_start_inline(options, plan.config):
        return create_auto_executor(plan, create_remote)
    return create_remote()
