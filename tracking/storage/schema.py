"""The contents of a sweep directory as plain values: its manifest, and the events of its journal.

Field names and enum values are the stored format. A later release may add a field that has a default.
"""

from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any

from lcrc_dist.search_space import Distribution

FORMAT_VERSION = 2

# Marks a scalar field of TrialEvent that results, in every format, and MLflow show under its own name.
_DETAIL = {"is_detail": True}


class TrialState(StrEnum):
    COMPLETE = "complete"  # scored on every split
    PRUNED = "pruned"  # stopped after some splits; never a study's best trial
    INFEASIBLE = "infeasible"  # scored on every split, but violates the sampler's constraints; never the best
    FAILED = "failed"


class SweepStatus(StrEnum):
    NOT_STARTED = "not started"
    RUNNING = "running"  # also after the driver was killed
    FINISHED = "finished"
    FINISHED_WITH_FAILURES = "finished with failures"  # some studies have no result, but not all
    TIMEOUT = "timeout"
    INTERRUPTED = "interrupted"
    FAILED = "failed"


@dataclass(frozen=True)
class Objective:
    metric: str
    maximize: bool


@dataclass(frozen=True)
class DatasetInfo:
    """A data set with its splits. The sample counts are those of the first repeat and split."""

    fingerprint: str
    repeat_count: int
    split_count: int
    name: str = ""  # distinguishes the data sets of one sweep
    config: dict[str, Any] = field(default_factory=dict)  # its [data] table, one value per compared key
    train_count: int | None = None
    fit_count: int | None = None
    validation_count: int | None = None
    summary: dict[str, Any] = field(default_factory=dict)  # for display only: code must not read its keys
    notes: list[str] = field(default_factory=list)  # how the data was interpreted
    warnings: list[str] = field(default_factory=list)  # caveats that are shown with every score
    source: str = ""  # names the samples; data sets that differ only in training size share it
    layout_fingerprint: str = ""  # of the column names and types; empty if release 0.2.0 or earlier wrote it


@dataclass(frozen=True)
class Study:
    """One combination of compared values. Parameter names are dotted, such as "model.lam"."""

    id: str  # readable and unique, such as "lcrc-eigenfaces-54"; may contain users' text
    fixed: dict[str, Any]
    space: dict[str, Distribution]
    trial_count: int  # per repeat
    dataset_index: int = 0
    label: str | None = None  # the model's display name
    first_revision: int = 0  # events of earlier revisions are archived: the study was restarted
    space_revision: int = 0  # the revision that last changed `space`
    breaks_ties_by_center: bool = True  # else by the lowest trial number, as format 1 did
    # Of the code, libraries and pretrained weights that it uses. None if the manifest has them instead.
    code_fingerprints: dict[str, str] | None = None


@dataclass(frozen=True)
class Manifest:
    """One revision of a sweep's definition. The journal has every revision, and sweep.json the latest."""

    id: str  # random, and the same in every revision and after a move
    name: str
    created: float
    task: str  # `Task.name`
    objectives: list[Objective]  # the first one selects the trial that is refitted
    config: dict[str, Any]  # the sweep file with overrides applied
    datasets: list[DatasetInfo]
    studies: list[Study]
    skipped: dict[str, str] = field(default_factory=dict)  # the reason, by study id
    versions: dict[str, str] = field(default_factory=dict)  # of Python and libraries
    code_fingerprints: dict[str, str] = field(default_factory=dict)  # only release 0.2.0 wrote these
    revision: int = 0
    revised: float | None = None  # when this revision was written; None for the first
    format: int = FORMAT_VERSION
    restarts_seeds: bool = True  # in each step of an estimator; only if release 0.2.0 or earlier created it

    @property
    def metric(self) -> str:
        return self.objectives[0].metric

    @property
    def maximize(self) -> bool:
        return self.objectives[0].maximize

    @property
    def repeat_count(self) -> int:
        return max(dataset.repeat_count for dataset in self.datasets)

    @property
    def split_count(self) -> int:
        return max(dataset.split_count for dataset in self.datasets)

    def get_dataset(self, study: Study) -> DatasetInfo:
        return self.datasets[study.dataset_index]


@dataclass(frozen=True, slots=True)
class FileRange:
    """The location and checksum of stored bytes."""

    path: str  # relative to the sweep directory
    offset: int
    size: int
    crc32: int | None  # None in format 1, which has no checksums


@dataclass(frozen=True, slots=True)
class TrialEvent:
    """A trial has ended. A later event with the same number, from a retry, replaces it."""

    study: str
    repeat: int
    number: int
    state: TrialState
    params: dict[str, Any]  # the searched parameters
    values: list[float]  # per objective: the mean over the splits, an estimate if pruned, empty if failed
    split_indices: list[int]  # the splits that were scored, ascending
    split_metrics: list[dict[str, float]]  # parallel to `split_indices`
    started: float
    ended: float
    nodes: list[str] = field(default_factory=list)  # HOST/NODE/PROCESS, parallel to `split_indices`
    revision: int = 0
    error: str | None = None
    traceback: str | None = None  # stored only for the first occurrence of each distinct `error`
    warning: str | None = field(default=None, metadata=_DETAIL)  # the first one that its fits raised
    weights: FileRange | None = None  # the initial location; see `StudyState.weights` for the current one

    @property
    def score(self) -> float | None:
        """The first objective's value, or None unless the trial is complete."""
        return self.values[0] if self.state is TrialState.COMPLETE else None

    def get_details(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in TRIAL_DETAIL_NAMES}


TRIAL_DETAIL_NAMES = [each.name for each in fields(TrialEvent) if each.metadata == _DETAIL]


@dataclass(frozen=True)
class RefitEvent:
    """A trial's parameters were fitted to all training data. It is current while that trial is the best."""

    study: str
    repeat: int
    number: int
    metrics: dict[str, float]
    tests: dict[str, dict[str, float]]  # metrics by test set
    ended: float
    revision: int = 0
    error: str | None = None
    traceback: str | None = None
    warning: str | None = None
    export_error: str | None = None  # why the model could not be serialized
    arrays: FileRange | None = None
    model: FileRange | None = None


@dataclass(frozen=True, slots=True)
class WeightsEvent:
    """A trial's weights were moved or recomputed or, if `weights` is None, dropped to meet the budget."""

    study: str
    repeat: int
    number: int
    weights: FileRange | None
    revision: int = 0


@dataclass(frozen=True)
class StopEvent:
    """A search ends after `trial_count` trials, before its budget. It holds for this revision only."""

    study: str
    repeat: int
    trial_count: int
    reason: str
    revision: int = 0


@dataclass(frozen=True)
class StatusEvent:
    """A driver has started or stopped."""

    status: SweepStatus
    time: float


type StudyEvent = TrialEvent | RefitEvent | WeightsEvent | StopEvent
type Event = StudyEvent | StatusEvent | Manifest
