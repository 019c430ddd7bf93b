"""A sweep with its data loaded and every study validated: all that is known before a trial runs."""

import math
import platform
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name

import lcrc_dist
from lcrc_dist.errors import InputError
from lcrc_dist.search_space import Choices, drop_inactive
from lcrc_dist.tasks.base import TIMING_METRICS, InfeasibleStudyError, Params, Task, TaskConfig
from lcrc_dist.tasks.group import TaskGroup
from lcrc_dist.tasks.registry import (
    EMBEDDING_KIND,
    EMBEDDING_TASK,
    FUNCTION_TASK,
    SUPERVISED_TASK,
    get_component_spec,
)
from lcrc_dist.tasks.user_modules import UserModules, import_user_modules
from lcrc_dist.utils.batch_mapper import BatchMapper
from lcrc_dist.utils.cache import LRUCache
from lcrc_dist.utils.thread_warnings import ignore_warnings
from lcrc_dist.utils.threads import limit_blas_threads
from sweeps.config.datasets import DatasetConfig, list_datasets
from sweeps.config.schema import SearchConfig, SweepConfig, to_json_value
from sweeps.config.steps import find_import_paths
from sweeps.config.studies import list_kinds, list_studies
from sweeps.search.factory import create_search_settings
from sweeps.search.history import SearchSettings
from tracking.storage.schema import DatasetInfo, Manifest, Objective, Study

_RECORDED_LIBRARIES = ("numpy", "scipy", "scikit-learn", "optuna", "ray", "mlflow")
_JOBS_PER_PRUNABLE_TRIAL = 1.5  # on average, since most such trials run one split at a time
# No trial starts until the oldest one in flight ends, and with a pruner that one runs its splits in stages.
_HEADROOM, _PRUNING_HEADROOM = 2, 6


@dataclass(frozen=True)
class Plan:
    config: SweepConfig
    search: SearchSettings
    datasets: list[DatasetConfig]
    tasks: list[Task]  # one per data set
    studies: list[Study]
    skipped: dict[str, str] = field(default_factory=dict)  # the reason, by study id
    job_bytes: int = 0  # the largest memory estimate of any study
    create_task: Callable[[DatasetConfig], Task] | None = None

    @property
    def task(self) -> Task:
        return self.tasks[0] if len(self.tasks) == 1 else TaskGroup(self.tasks)

    @property
    def max_open_jobs(self) -> int:
        """How many jobs can be open at once, and therefore how many workers the sweep can use."""
        search = self.config.search
        return math.ceil(self._count_open_jobs(search.in_flight if search.is_windowed else math.inf))

    @property
    def max_unwindowed_jobs(self) -> int:
        """How many jobs could be open at once if `search.in_flight` had no limit."""
        return math.ceil(self._count_open_jobs(math.inf))

    def compute_required_in_flight(self, worker_count: int) -> int:
        """Return a `search.in_flight` that keeps `worker_count` workers busy."""
        can_prune = self.search.create_pruner and any(task.split_count > 1 for task in self.tasks)
        headroom = _PRUNING_HEADROOM if can_prune else _HEADROOM
        return math.ceil(headroom * worker_count / self._count_open_jobs(1, min_jobs=0))

    def estimate_jobs_per_trial(self, task: Task) -> float:
        return min(task.split_count, _JOBS_PER_PRUNABLE_TRIAL if self.search.create_pruner else math.inf)

    def compute_fingerprint(self, dataset_index: int, repeat_count: int) -> str:
        """Return the fingerprint that a data set has with only its first `repeat_count` repeats."""
        assert self.create_task
        dataset = self.datasets[dataset_index]
        return self.create_task(replace(dataset, table=dataset.table | {"repeats": repeat_count})).fingerprint

    def describe_dataset(self, index: int) -> DatasetInfo:
        task, counts = self.tasks[index], self.tasks[index].sample_counts
        return DatasetInfo(
            fingerprint=task.fingerprint,
            repeat_count=task.repeat_count,
            split_count=task.split_count,
            name=self.datasets[index].name,
            config=to_json_value(self.datasets[index].table),
            train_count=counts.train if counts else None,
            fit_count=counts.fit if counts else None,
            validation_count=counts.validation if counts else None,
            summary=to_json_value(task.summary),
            notes=list(task.notes),
            warnings=list(task.warnings),
            source=self.datasets[index].source,
            layout_fingerprint=task.layout_fingerprint,
        )

    def create_manifest(self) -> Manifest:
        return Manifest(
            id=uuid.uuid4().hex,
            name=self.config.name,
            created=time.time(),
            task=self.tasks[0].name,
            objectives=self.search.objectives,
            config=to_json_value(self.config),
            datasets=[self.describe_dataset(index) for index in range(len(self.tasks))],
            studies=self.studies,
            skipped=self.skipped,
            versions=_get_versions(),
            restarts_seeds=False,
        )

    def _count_open_jobs(self, window: float, min_jobs: float = math.inf) -> float:
        total = 0.0
        for study in self.studies:
            task = self.tasks[study.dataset_index]
            per_trial = self.estimate_jobs_per_trial(task)
            job_count = max(per_trial * min(study.trial_count, window), min(task.split_count, min_jobs))
            total += job_count * task.repeat_count
        return total


def import_user_code(config: SweepConfig, base_directory: Path) -> AbstractContextManager[UserModules]:
    list_kinds(config)
    components = [each for each in (config.search.sampler, config.search.pruner) if isinstance(each, str)]
    paths = find_import_paths([*config.step_tables.values(), config.splits, {"kind": components}])
    # A function's metric may have any name, so a colon need not mean an import path.
    return import_user_modules(paths, base_directory, [name for name in _list_metrics(config) if ":" in name])


def _list_metrics(config: SweepConfig) -> list[str]:
    names = dict.fromkeys([*config.search.objectives, *config.search.metric])
    return [name for name in names if name not in TIMING_METRICS]


def get_task_path(config: SweepConfig) -> str:
    """Return the import path of the task that all of the sweep's models belong to."""
    models = [kind for step, kind in list_kinds(config) if step == "model"]
    kinds = {get_component_spec("model", kind).get_task_path(): kind for kind in models}
    if len(kinds) > 1:
        raise InputError(f"{' and '.join(kinds.values())} solve different problems: give each its own sweep")
    if SUPERVISED_TASK in kinds and ("preprocess", EMBEDDING_KIND) in list_kinds(config):
        return EMBEDDING_TASK
    return next(iter(kinds))


def make_plan(
    config: SweepConfig,
    base_directory: Path,
    user_modules: UserModules | None = None,
    map_batches: BatchMapper = map,
) -> Plan:
    task_path, search = get_task_path(config), config.search
    task_class: type[Task] = resolve_name(task_path)
    for step in config.step_tables:
        if (step if step in ("preprocess", "model") else "features") not in task_class.steps:
            raise InputError(f"{step}: the models of this sweep do not accept a [{step}] step")
    if task_path == FUNCTION_TASK and not (search.direction or search.objectives):
        raise InputError('search.direction: a function requires this key. Set it to "maximize" or "minimize"')
    if task_path != FUNCTION_TASK and "data" not in config.model_fields_set:
        raise InputError("data: this key is required")
    studies, datasets = list_studies(config), list_datasets(config.data_tables)
    user_modules = user_modules or UserModules()

    def create_task(dataset: DatasetConfig) -> Task:
        task_config = TaskConfig(
            dataset.table,
            config.splits,
            _list_metrics(config),
            config.seed,
            base_directory,
            has_search_space=any(study.space for study in studies),
            has_timing_objective=not {*search.objectives, *search.metric[:1]}.isdisjoint(TIMING_METRICS),
            positive_label=search.positive_label,
            preprocess_kinds=frozenset(kind for step, kind in list_kinds(config) if step == "preprocess"),
            map_batches=map_batches,
        )
        try:
            return task_class(task_config)
        except InputError as error:
            raise InputError(f"data set {dataset.name}: {error}") if len(datasets) > 1 else error from None

    tasks = list(map(create_task, datasets))
    if len({(task.name, task.metric) for task in tasks}) > 1:
        raise InputError(
            "data: some data sets have classes and others a continuous target. Sweep them separately"
        )
    has_known_direction = task_path != FUNCTION_TASK and ":" not in tasks[0].metric
    objectives = _resolve_objectives(search, tasks[0], has_known_direction)
    settings = create_search_settings(search, objectives, config.seed)

    cache = LRUCache(config.resources.cache_gb * 1e9)
    feasible, skipped, job_bytes = [], {}, 0
    for study in studies:
        cache.start_job()
        task, task_cache = tasks[study.dataset_index], cache.with_namespace(study.dataset_index)
        ranges = {name: distribution.to_config() for name, distribution in study.space.items()}
        paths = [*find_import_paths(study.fixed | ranges), *_list_metrics(config)]
        fingerprints = user_modules.merge_fingerprints(paths)
        try:
            for params in _iterate_bounds(study):
                # The trials raise the warnings again. Small fits must not wait for a core that Ray starts on.
                with (
                    ignore_warnings(),
                    limit_blas_threads(task.sample_counts.fit if task.sample_counts else 0),
                ):
                    job_bytes = max(job_bytes, task.check(params, task_cache))
                fingerprints |= task.get_fingerprints(params)
            feasible.append(replace(study, code_fingerprints=fingerprints))
        except InfeasibleStudyError as error:
            skipped[study.id] = str(error)
    if not feasible:
        raise InputError(f"{studies[0].id}: {skipped[studies[0].id]}")
    return Plan(config, settings, datasets, tasks, feasible, skipped, job_bytes, create_task)


def _resolve_objectives(search: SearchConfig, task: Task, has_known_direction: bool) -> list[Objective]:
    if search.objectives:
        return [Objective(metric, direction == "maximize") for metric, direction in search.objectives.items()]
    if search.metric and search.metric[0] in TIMING_METRICS:
        return [Objective(search.metric[0], search.direction == "maximize")]
    maximize = task.maximize if search.direction is None else search.direction == "maximize"
    if has_known_direction and maximize != task.maximize:
        raise InputError(
            f"search.direction = {search.direction!r} would select the worst {task.metric}, "
            f"for which {'higher' if task.maximize else 'lower'} is better. Remove the key"
        )
    return [Objective(task.metric, maximize)]


def _iterate_bounds(study: Study) -> Iterator[Params]:
    """Yield the study's parameters at the lower and the upper bounds of its ranges."""
    for position in (0.0, 1.0) if study.space else (0.0,):
        params = {name: distribution.get_value_at(position) for name, distribution in study.space.items()}
        # Also the bounds of each conditional parameter, with its conditions met.
        for when in [{}, *(each.when for each in study.space.values() if each.when)]:
            parents = {name: Choices(values).get_value_at(position) for name, values in when.items()}
            yield study.fixed | drop_inactive(study.space, params | parents)


def _get_versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "lcrc-dist": lcrc_dist.__version__}
    for library in _RECORDED_LIBRARIES:
        with suppress(metadata.PackageNotFoundError):  # a Ray job may upload code without its metadata
            versions[library] = metadata.version(library)
    return versions
