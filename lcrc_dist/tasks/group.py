"""Several data sets as one task, so that they share one pool of workers."""

from collections.abc import Sequence
from typing import Any

from lcrc_dist.tasks.base import Params, RefitResult, SplitResult, Task
from lcrc_dist.utils.cache import Cache

DATASET_INDEX_PARAM = "data.index"  # in a job's parameters; absent for the first data set


def create_job_params(params: Params, dataset_index: int) -> dict[str, Any]:
    return {**params, DATASET_INDEX_PARAM: dataset_index} if dataset_index else dict(params)


class TaskGroup(Task):
    """Forwards each call to the task of the job's data set."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks = tasks
        self.name, self.metric, self.maximize = tasks[0].name, tasks[0].metric, tasks[0].maximize
        self.repeat_count = max(task.repeat_count for task in tasks)
        self.split_count = max(task.split_count for task in tasks)

    def check(self, params: Params, cache: Cache) -> int:
        task, cache = self._select_task(params, cache)
        return task.check(params, cache)

    def evaluate(self, params: Params, repeat: int, split_index: int, cache: Cache) -> SplitResult:
        task, cache = self._select_task(params, cache)
        return task.evaluate(params, repeat, split_index, cache)

    def refit(self, params: Params, repeat: int, cache: Cache) -> RefitResult:
        task, cache = self._select_task(params, cache)
        return task.refit(params, repeat, cache)

    def _select_task(self, params: Params, cache: Cache) -> tuple[Task, Cache]:
        index = params.get(DATASET_INDEX_PARAM, 0)
        return self.tasks[index], cache.with_namespace(index)
