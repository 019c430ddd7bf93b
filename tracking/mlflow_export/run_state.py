"""What the exporter has written to a run. It is stored in a tag of that run, after what it describes."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from tracking.mlflow_export.entities import TRAINING_PREFIX

STATE_TAG = "mlflow.lcrc.state"
MODEL_GROUP = "model"

_FORMAT_1_STATE_TAG, _FORMAT_1_EVICTED = "mlflow.lcrc.stamp", "displaced"
_FORMAT_1_TAG_KEYS = {_FORMAT_1_STATE_TAG, "best_trial", "error", "export_error", "figures_error"}
_FORMAT_1_METRIC_PREFIXES = ("test_score", "test_std", "test.", "refit.", TRAINING_PREFIX)
_FORMAT_1_GROUPS = {
    "weights": ["weights.npz"],
    "refit": ["arrays.npz", "weights.csv"],
    "provenance": ["provenance.json", "sweep.toml"],
    "figures": ["figures.svg"],
    MODEL_GROUP: [],
}


class StoredGroup(NamedTuple):
    revision: str | None  # None if the files must be written again
    checksums: dict[str, int]  # CRC-32 by relative path


@dataclass(frozen=True, slots=True)
class RunState:
    """The field names are the stored format. Tags, metrics and files that are not listed are the user's."""

    revision: str | None = None  # `RunSpec.revision`, or None if the run must be written again
    status: str | None = None  # it differs from the run's after an interrupted write
    timestamp: int = 0  # of the metrics; among values of one step, MLflow shows the latest
    tag_keys: list[str] = field(default_factory=list)
    metric_keys: list[str] = field(default_factory=list)
    groups: dict[str, StoredGroup] = field(default_factory=dict)
    # The exporter deleted the run and, unlike after a user's deletion, may restore it.
    is_evicted: bool = False

    def encode(self) -> str:
        values = {name: value for name in self.__slots__ if (value := getattr(self, name))}
        return json.dumps(values, separators=(",", ":"))

    @classmethod
    def decode(cls, text: str) -> Self:
        values = json.loads(text)
        groups = {name: StoredGroup(*group) for name, group in values.pop("groups", {}).items()}
        return cls(**values, groups=groups)

    @classmethod
    def from_run_data(cls, tags: Mapping[str, str], metric_keys: Iterable[str]) -> Self:
        """Return the state of any run: current, from format 1, or created but never written."""
        if STATE_TAG in tags:
            return cls.decode(tags[STATE_TAG])
        if _FORMAT_1_STATE_TAG not in tags:
            return cls()
        return cls(
            tag_keys=[key for key in tags if key in _FORMAT_1_TAG_KEYS or key.startswith("best.")],
            metric_keys=[key for key in metric_keys if key.startswith(_FORMAT_1_METRIC_PREFIXES)],
            groups={
                group: StoredGroup(None, dict.fromkeys(names, 0)) for group, names in _FORMAT_1_GROUPS.items()
            },
            is_evicted=tags[_FORMAT_1_STATE_TAG] == _FORMAT_1_EVICTED,
        )


@dataclass(slots=True)
class StoredRun:
    id: str
    state: RunState
    is_deleted: bool = False
