"""The requests that the driver sends to the gateway, and the gateway's replies."""

from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

from lcrc_dist.errors import InputError, SweepError
from lcrc_dist.workers.protocol import Job, WorkerLimits, WorkerSetup
from lcrc_dist.workers.resources import ResourcesConfig


@dataclass(frozen=True)
class GatewayOptions:
    """The first message to a gateway process."""

    address: str | None  # None starts a local Ray
    upload_paths: tuple[Path, ...]  # the user's modules, for the nodes of a cluster
    temporary_directory: Path


@dataclass(frozen=True)
class PrestartRequest:
    resources: ResourcesConfig
    setup: WorkerSetup


@dataclass(frozen=True)
class LoadRequest:
    """Followed by `buffer_count` raw messages: the pickled task, then the data of its arrays."""

    resources: ResourcesConfig
    setup: WorkerSetup
    host_setup: WorkerSetup
    limits: WorkerLimits
    environment: dict[str, str | None]  # the variables that changed since the gateway started
    working_directory: Path | None
    split_count: int
    max_open_jobs: int
    job_bytes: int
    buffer_count: int


@dataclass(frozen=True)
class SubmitRequest:
    jobs: list[Job]


@dataclass(frozen=True)
class CancelRequest:
    keys: set[Hashable]


@dataclass(frozen=True)
class UnloadRequest:
    """End the sweep, and keep the idle workers for the next one."""


@dataclass(frozen=True)
class CallRequest:
    """Run a function once, as a Ray task."""

    index: int
    function: bytes  # pickled, so that the gateway does not import its module
    options: dict[str, int]  # the task's resources


@dataclass(frozen=True)
class HostRequest:
    """Run a function on the state of a host, which its first request starts."""

    host_id: int
    call_id: int
    function: bytes


type Request = (
    PrestartRequest | LoadRequest | SubmitRequest | CancelRequest | UnloadRequest | CallRequest | HostRequest
)


@dataclass(frozen=True)
class ConnectReply:
    nodes: list[dict[str, float]]  # the resources of each


@dataclass(frozen=True)
class LoadReply:
    worker_capacity: int


@dataclass(frozen=True)
class ProgressReply:
    result_batches: list[bytes]  # each a pickled list of (job key, JobResult)
    worker_count: int
    target_open_jobs: int  # how many running and queued jobs keep the workers busy


@dataclass(frozen=True)
class UnloadReply:
    pass


@dataclass(frozen=True)
class ErrorReply:
    error: InputError | SweepError


@dataclass(frozen=True)
class CallReply:
    index: int
    result: bytes  # the pickled return value, or InputError


@dataclass(frozen=True)
class HostReply:
    call_id: int
    result: bytes | None  # the pickled return value
    error: str | None


type Reply = ConnectReply | LoadReply | ProgressReply | UnloadReply | ErrorReply | CallReply | HostReply
