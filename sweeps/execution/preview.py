"""The text of `lcrc check`: what a sweep would run."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from lcrc_dist.errors import InputError
from lcrc_dist.search_space import Choices, Distribution
from lcrc_dist.workers.resources import (
    WORKER_BYTES,
    compute_worker_capacity,
    format_local_shortage,
)
from sweeps.config.loading import load_sweep_config
from sweeps.execution.executors import resolve_cluster_address
from sweeps.execution.messages import format_worker_advice
from sweeps.execution.plan import Plan, import_user_code, make_plan
from tracking.output.formatting import escape_control_characters, format_count
from tracking.storage.schema import Study

_MAX_LISTED_STUDIES = 30


def preview_sweep(path: Path, overrides: Mapping[str, Any], address: str | None) -> str:
    config, base_directory = load_sweep_config(path, overrides)
    with import_user_code(config, base_directory) as user_modules:
        plan = make_plan(config, base_directory, user_modules)
    if address := resolve_cluster_address(address):
        from lcrc_dist.workers.ray_backend.executor import RayExecutor

        with closing(RayExecutor(address, config.resources, user_modules)) as executor:
            nodes = executor.connect()
    else:
        from lcrc_dist.workers.ray_backend.local import get_local_resources

        nodes = [get_local_resources()]
    request = config.resources.get_request(plan.job_bytes)
    worker_capacity = compute_worker_capacity(nodes, request)
    if not worker_capacity and not address:
        raise InputError(format_local_shortage(request, nodes[0]))
    lines = [*_format_plan(plan), "", format_worker_advice(plan, worker_capacity)]
    return "\n".join(map(escape_control_characters, lines))


def _format_plan(plan: Plan) -> list[str]:
    config, lines = plan.config, [f"Sweep {plan.config.name}"]
    for dataset, task in zip(plan.datasets, plan.tasks, strict=True):
        lines += ["", f"Data set {dataset.name}:"] if len(plan.tasks) > 1 else []
        lines += [*task.notes, *(f"Warning: {warning}" for warning in task.warnings), ""]
        counts = {"splits": task.split_count, "repeats": task.repeat_count, "fingerprint": task.fingerprint}
        lines += _align_pairs(task.summary | counts)
    trial_count = sum(
        study.trial_count * plan.tasks[study.dataset_index].repeat_count for study in plan.studies
    )
    properties = {
        "studies": len(plan.studies),
        "total trials": f"{trial_count:,}",
        "sampler": config.search.sampler,
        "pruner": config.search.pruner,
        "metric": ", ".join(
            f"{each.metric} ({'higher' if each.maximize else 'lower'} is better)"
            for each in plan.search.objectives
        ),
        "expected memory": f"{(WORKER_BYTES + plan.job_bytes) / 1e9:.2f} GB per worker, "
        f"and up to {config.resources.cache_gb:g} GB of cache",
    }
    lines += ["", *_align_pairs(properties), "", "Studies:"]
    lines += _align_pairs({study.id: _format_study(study) for study in plan.studies[:_MAX_LISTED_STUDIES]})
    if len(plan.studies) > _MAX_LISTED_STUDIES:
        lines.append(f"  and {len(plan.studies) - _MAX_LISTED_STUDIES:,} more")
    if plan.skipped:
        lines += ["", "Skipped:", *_align_pairs(plan.skipped)]
    return lines


def _align_pairs(pairs: Mapping[str, Any]) -> list[str]:
    width = max(map(len, pairs))
    return [f"  {name:<{width}}  {value}" for name, value in pairs.items()]


def _format_study(study: Study) -> str:
    ranges = [f"{name} {_format_distribution(distribution)}" for name, distribution in study.space.items()]
    return ", ".join([format_count(study.trial_count, "trial"), *ranges])


def _format_distribution(distribution: Distribution) -> str:
    condition = "".join(f" when {name} in {values}" for name, values in distribution.when.items())
    if isinstance(distribution, Choices):
        return f"in {distribution.choices}{condition}"
    scale = " (log)" if distribution.log else f" by {distribution.step:g}" if distribution.step else ""
    return f"{distribution.low:g} to {distribution.high:g}{scale}{condition}"
