"""What a run should contain, as plain values that are independent of the store."""

import hashlib
import json
import math
import re
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from tracking.storage.schema import Manifest, Study, TrialEvent

# MLflow's UI hides tags that start with "mlflow.".
SWEEP_TAG = "mlflow.lcrc.sweep"
KEY_TAG = "mlflow.lcrc.key"
RANK_TAG = "mlflow.lcrc.rank"
PARENT_TAG = "mlflow.parentRunId"

MODEL_NAME = "model"
SUPERSEDED_TAG = "superseded"

# The UI groups charts into sections by the prefix before a slash.
SEARCH_PREFIX, TRAINING_PREFIX = "search/", "training/"

_MAX_VALUE_LENGTH = 5000

type Files = Mapping[str, Path | bytes]  # the content or the source file, by relative path


class RunStatus(StrEnum):
    RUNNING = "RUNNING"
    FINISHED = "FINISHED"
    FAILED = "FAILED"
    KILLED = "KILLED"  # a pruned trial, or an unfinished study whose driver has stopped


class MetricPoint(NamedTuple):
    value: float
    timestamp: int
    step: int


@dataclass(frozen=True, slots=True)
class ArtifactGroup:
    """Files that are created together, on demand. Stored files of another `revision` are outdated."""

    revision: str
    load_files: Callable[[], Files]


@dataclass(frozen=True)
class ModelSpec:
    """A logged model. Users may have registered it, so a better trial gets a new one with another key."""

    key: str
    timestamp: int
    params: dict[str, str]
    tags: dict[str, str]
    metrics: dict[str, float]
    load_files: Callable[[], Files]


@dataclass
class RunSpec:
    key: str  # identifies the run in every store
    name: str
    parent_key: str | None
    status: RunStatus
    start_time: int
    end_time: int | None
    params: dict[str, str]  # immutable in MLflow
    tags: dict[str, str]
    metrics: dict[str, float]
    curves: dict[str, list[MetricPoint]] = field(default_factory=dict)
    artifacts: dict[str, ArtifactGroup] = field(default_factory=dict)
    model: ModelSpec | None = None

    @cached_property
    def revision(self) -> str:
        """A digest of what can change, except for the artifacts and the model."""
        curve_ends = {key: (len(points), points[-1]) for key, points in self.curves.items()}
        return compute_digest(repr((self.status.value, self.end_time, self.tags, self.metrics, curve_ends)))


def get_study_key(manifest: Manifest, study: Study) -> str:
    """Return a key that changes when the study is restarted. Revision 0 has the keys of format 1."""
    return f"{manifest.id}{f'.{study.first_revision}' if study.first_revision else ''}/{study.id}"


def get_trial_key(manifest: Manifest, study: Study, trial: TrialEvent) -> str:
    """Return a key that ends in the trial's number. A later revision may reuse a number with other params."""
    revision = f".{trial.revision}" if trial.revision else ""
    return f"{get_study_key(manifest, study)}/{trial.repeat}{revision}/{trial.number}"


def get_common_tags(manifest: Manifest, study: Study) -> dict[str, str | None]:
    dataset_name = manifest.get_dataset(study).name
    return {"sweep": manifest.name, "study": study.id, "dataset": dataset_name or None, "label": study.label}


def format_rank(manifest: Manifest, score: float | None, tie_breaker: int) -> str:
    """Return digits whose order as text is: best score first, then lowest `tie_breaker`.

    The UI sorts by one key, and lists the newest of tied runs first. A true rank would have to be rewritten
    in every run after each trial.
    """
    loss = math.inf if score is None or math.isnan(score) else -score if manifest.maximize else score
    bits = int.from_bytes(struct.pack(">d", loss + 0.0))
    ordered_bits = bits ^ (2**64 - 1 if bits >> 63 else 2**63)
    return f"{ordered_bits:020d}{tie_breaker:d}"


def convert_params_to_metrics(study: Study, params: Mapping[str, Any]) -> dict[str, float]:
    """Return the numeric params on their search scale, because MLflow sorts and charts params as text."""
    keys = {name: get_param_metric_key(study, name) for name in params if type(params[name]) in (int, float)}
    return {key: params[name] if key == name else math.log10(params[name]) for name, key in keys.items()}


def get_param_metric_key(study: Study, name: str) -> str:
    return f"log10.{name}" if getattr(study.space.get(name), "log", False) else name


def sanitize_metrics(metrics: Mapping[str, float | None]) -> dict[str, float]:
    return {sanitize_key(key): value for key, value in metrics.items() if value is not None}


def sanitize_params(params: Mapping[str, Any]) -> dict[str, str]:
    return {
        sanitize_key(key): sanitize_text(value if isinstance(value, str) else json.dumps(value))
        for key, value in params.items()
    }


def sanitize_tags(tags: Mapping[str, Any]) -> dict[str, str]:
    return sanitize_params({key: value for key, value in tags.items() if value is not None})


def sanitize_text(text: str) -> str:
    """Replace surrogates, which no store accepts, and NUL, which PostgreSQL rejects."""
    return text[:_MAX_VALUE_LENGTH].encode(errors="replace").decode().replace("\0", "\N{SYMBOL FOR NULL}")


@cache
def sanitize_key(key: str) -> str:
    """Replace the characters that MLflow rejects. Keys contain users' text, such as a test set's name."""
    return re.sub(r"[^\w.\- :]|^\.", "_", key)[:240]


def sanitize_name(name: str) -> str:
    return sanitize_text(name if len(name) <= 230 else f"{name[:180]}…{name[-49:]}")


def compute_digest(content: str | bytes, length: int = 12) -> str:
    encoded = content.encode(errors="replace") if isinstance(content, str) else content
    return hashlib.sha256(encoded).hexdigest()[:length]


def to_milliseconds(seconds: float) -> int:
    return round(1000 * seconds)
