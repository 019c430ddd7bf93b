"""The driver's side of a `map` over Ray tasks, for work that precedes the search."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count, islice
from typing import Any

from lcrc_dist.errors import InputError
from lcrc_dist.workers.ray_backend.launcher import Gateway
from lcrc_dist.workers.ray_backend.messages import CallReply, CallRequest

_MAX_CPUS_PER_TASK = 4  # each task's process holds a copy of a model, so one per core would waste memory
_BATCHES_PER_SLOT = 2


def map_on_cluster(
    gateway: Gateway, nodes: list[dict[str, float]], function: Callable[[Any], Any], batches: Iterable[Any]
) -> Iterator[Any]:
    """Yield `function(batch)` in order. Few batches are in flight at a time, so memory is bounded."""
    options, slot_count = choose_task_resources(nodes)
    iterator, sent_count = iter(batches), 0
    results: dict[int, bytes] = {}
    for index in count():
        for batch in islice(iterator, index + _BATCHES_PER_SLOT * slot_count - sent_count):
            gateway.send_request(CallRequest(sent_count, pickle.dumps(partial(function, batch)), options))
            sent_count += 1
        if index == sent_count:
            return
        while index not in results:
            if isinstance(reply := gateway.receive_reply(None), CallReply):
                results[reply.index] = reply.result
        if isinstance(result := pickle.loads(results.pop(index)), InputError):
            raise result
        yield result


def choose_task_resources(nodes: list[dict[str, float]]) -> tuple[dict[str, int], int]:
    """Return a task's Ray options (a GPU if any node has one), and how many tasks `nodes` can run at once."""
    if gpu_count := sum(int(node.get("GPU", 0)) for node in nodes):
        return {"num_gpus": 1}, gpu_count
    cpu_counts = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1] or [1]
    cpus_per_task = min(_MAX_CPUS_PER_TASK, *cpu_counts)
    return {"num_cpus": cpus_per_task}, sum(cpu_count // cpus_per_task for cpu_count in cpu_counts)
