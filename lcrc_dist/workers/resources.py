"""The [resources] table: what one worker requests, and how many workers fit on the nodes."""

import resource
from collections.abc import Iterable, Mapping

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from lcrc_dist.config import ConfigModel

WORKER_BYTES = 250e6  # Python, Ray and scikit-learn, before any data


class ResourcesConfig(ConfigModel):
    cpus: PositiveInt = 1
    memory_gb: PositiveFloat | None = None
    custom: dict[str, PositiveFloat] = {}  # noqa: RUF012 (pydantic copies defaults)
    max_workers: PositiveInt | None = None
    sampler_actors: NonNegativeInt | None = None
    cache_gb: NonNegativeFloat = 1.0
    wait: NonNegativeFloat = 20.0

    @field_validator("custom")
    @classmethod
    def _validate_custom(cls, custom: dict[str, float]) -> dict[str, float]:
        for name, amount in custom.items():
            if name in ("CPU", "memory", "object_store_memory", "bundle"):
                raise ValueError(f"Ray reserves the name {name}: set resources.cpus or resources.memory_gb")
            if amount < 1e-4 or (amount > 1 and not amount.is_integer()):
                raise ValueError(f"{name} must be an integer, or a fraction from 0.0001 to 1; got {amount:g}")
        return custom

    def limit_worker_count(self, worker_count: int) -> int:
        return min(worker_count, self.max_workers or worker_count)

    def get_request(self, job_bytes: int = 0) -> dict[str, float]:
        """Return the resources of one worker, under Ray's names."""
        memory = self.memory_gb * 1e9 if self.memory_gb else WORKER_BYTES + job_bytes
        return {"CPU": self.cpus, "memory": int(memory), **self.custom}


def compute_worker_capacity(nodes: Iterable[Mapping[str, float]], request: Mapping[str, float]) -> int:
    """Return how many workers would fit on `nodes` if nothing else ran on them."""
    # The tolerance makes 1 GPU fit ten requests for 0.1.
    return sum(
        int(min(node.get(name, 0) / amount for name, amount in request.items()) + 1e-9) for node in nodes
    )


def format_resources(resources: Mapping[str, float]) -> str:
    return ", ".join(
        f"{amount / 1e9:.3g} GB of memory" if name == "memory" else f"{amount:g} {name}"
        for name, amount in resources.items()
    )


def format_local_shortage(request: Mapping[str, float], machine: Mapping[str, float]) -> str:
    available = {name: machine.get(name, 0) for name in request}
    return (
        f"a worker requests {format_resources(request)}, "
        f"but this machine has {format_resources(available)}. Change [resources]"
    )


def format_startup_error(cause: str) -> str:
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    hint = "Use" if limit == resource.RLIM_INFINITY else f"Raise ulimit -v (now {limit / 1e9:.3g} GB), or use"
    return f"Ray could not start: {cause.rstrip('.')}. {hint} --executor inline to run without Ray"
