"""The contract between the sweep engine and a learning task."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from lcrc_dist.errors import InputError
from lcrc_dist.utils.batch_mapper import BatchMapper
from lcrc_dist.utils.cache import Cache
from lcrc_dist.values import decode_value

# The parameters of every step, with dotted keys: {"features.kind": "lda", "features.dim": 30, ...}.
type Params = Mapping[str, Any]

TIMING_METRICS = ("fit_seconds", "predict_seconds")  # measured by the task, and never reproducible


class InfeasibleStudyError(InputError):
    """A combination of steps that cannot be fitted to this data. Its study is skipped and listed."""


@dataclass(frozen=True)
class TaskConfig:
    """The parts of a sweep file that a task is built from. The task validates `data` and `splits`."""

    data: Mapping[str, Any]
    splits: Mapping[str, Any]
    metrics: Sequence[str]  # the first is optimized; empty for the task's default
    seed: int
    base_directory: Path  # paths in `data` are relative to it
    has_search_space: bool = True  # False if every parameter of every study is fixed
    has_timing_objective: bool = False  # whether the search optimizes one of TIMING_METRICS
    positive_label: Any = None  # for binary metrics
    preprocess_kinds: frozenset[str] = frozenset()  # of all studies
    map_batches: BatchMapper = map  # runs work that precedes the search, on the cluster if there is one


@dataclass(frozen=True)
class SampleCounts:
    """Sizes in the first repeat and split. Significance tests use them to correct for overlap."""

    train: int  # all training samples
    fit: int  # the part of a split that is fitted
    validation: int  # the part of a split that is scored


@dataclass(frozen=True)
class SplitResult:
    """The result of one trial on one split."""

    metrics: dict[str, float]  # the task's `metric`, "fit_seconds", and any others
    weights: dict[str, np.ndarray] = field(default_factory=dict)  # columns of equal length
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # of any shape


@dataclass(frozen=True)
class RefitResult:
    """The result of fitting a study's best parameters to all training data."""

    metrics: dict[str, float]  # "fit_seconds", and properties of the fit such as "rank"
    tests: dict[str, dict[str, float]] = field(default_factory=dict)  # metrics by test set
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # "history.NAME" is a training curve
    model: bytes | None = None
    export_error: str | None = None  # why the model could not be serialized
    error: str | None = None  # why a fitted model could not be scored
    traceback: str | None = None


class Task(ABC):
    """A data set with its splits. It is built on the driver and sent to each node once.

    `evaluate` and `refit` run on workers, where the task's arrays are read-only. Their results must
    depend only on their arguments.
    """

    name: str  # stored in the sweep directory, so it must never change
    steps: ClassVar[tuple[str, ...]] = ("model",)  # the step tables that the task accepts

    metric: str
    maximize: bool
    repeat_count: int = 1
    split_count: int  # per repeat
    sample_counts: SampleCounts | None = None
    fingerprint: str  # of the data and its splits
    layout_fingerprint = ""  # of what else a model sees of the data, such as the column names
    restarts_seeds = False  # in each step of an estimator, as sweeps of release 0.2.0 and earlier do
    summary: dict[str, Any]  # for display only: code must not read its keys
    notes: Sequence[str] = ()  # how the data was interpreted
    warnings: Sequence[str] = ()  # caveats that are shown with every score, also with --quiet

    def __init__(self, config: TaskConfig) -> None:  # noqa: B027
        """Load, validate and split the data."""

    def restore_splits(self, fingerprint: str) -> None:  # noqa: B027
        """Switch to an earlier release's splits if they match the stored sweep's fingerprint."""

    def get_fingerprints(self, params: Params) -> dict[str, str]:
        """Return the fingerprints of what `params` name besides code, such as pretrained weights."""
        return {}

    @abstractmethod
    def check(self, params: Params, cache: Cache) -> int:
        """Validate `params`, and return the estimated memory of one job in bytes.

        Raises InputError or InfeasibleStudyError. The driver calls it with both bounds of each study's
        ranges, so it should be fast.
        """

    @abstractmethod
    def evaluate(self, params: Params, repeat: int, split_index: int, cache: Cache) -> SplitResult:
        """Fit and score `params` on one split."""

    @abstractmethod
    def refit(self, params: Params, repeat: int, cache: Cache) -> RefitResult:
        """Fit `params` to all training data, and score the test sets."""


def get_step_params(params: Params, step: str) -> tuple[str, dict[str, Any]]:
    """Return the kind of `step` ("none" if it is omitted) and its arguments, without nested estimators."""
    pairs = ((key.rpartition("."), value) for key, value in params.items())
    arguments = {name: decode_value(value) for (table, _, name), value in pairs if table == step}
    return arguments.pop("kind", "none"), arguments


def to_score(value: Any, origin: str) -> float:
    """Convert a number of any library to a float. A masked value is NaN."""
    if np.ma.is_masked(value):
        return np.nan
    number = value.item() if getattr(value, "shape", None) in ((), (1,)) else value
    if not isinstance(number, Real):
        raise TypeError(f"{origin} must return a number, or a dict of them; got {value!r:.60}")
    return float(number)


def compute_fingerprint(*arrays: np.ndarray) -> str:
    """Hash the dtypes, shapes and contents of `arrays`. Sweep directories store the result."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:16]
