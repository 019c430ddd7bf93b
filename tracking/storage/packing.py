"""A compact form of trials in memory, for sweeps of very many. It is never stored."""

import pickle
import sys
from dataclasses import fields
from functools import lru_cache
from itertools import islice
from typing import Any

from tracking.storage.schema import TrialEvent

MAX_UNPACKED_TRIALS = 30_000  # about 60 MB. Up to here, packing would only slow down reading

_FIELD_NAMES = [field.name for field in fields(TrialEvent)]
_PACKED_NAMES = ("params", "values", "split_indices", "split_metrics", "started", "ended", "nodes")
_COPIED_NAMES = [name for name in _FIELD_NAMES if name not in _PACKED_NAMES]
_set_attribute = object.__setattr__  # the class is frozen


class PackedTrial(TrialEvent):
    """Takes a fifth of the memory of a TrialEvent, and unpacks a field each time that it is read.

    Its numbers are in one bytes object. The names of its parameters and metrics, and its lists of splits and
    nodes, are shared with other trials.
    """

    __slots__ = ("_names", "_row")
    _names: tuple[tuple[str, ...], ...]  # of the parameters, then of each split's metrics
    _row: bytes  # (values, started, ended, *parameter values, *metric values)

    def __init__(self, trial: TrialEvent | None = None, /, **field_values: Any) -> None:
        trial = trial or TrialEvent(**field_values)  # as `dataclasses.replace` calls it
        for name in _COPIED_NAMES:
            value = getattr(trial, name)
            _set_attribute(self, name, sys.intern(value) if type(value) is str else value)
        _set_attribute(self, "split_indices", _get_shared_list(*trial.split_indices))
        _set_attribute(self, "nodes", _get_shared_list(*map(sys.intern, trial.nodes)))
        tables, row = (trial.params, *trial.split_metrics), [trial.values, trial.started, trial.ended]
        for table in tables:
            row += table.values()
        _set_attribute(self, "_names", _get_shared_tuple(tuple(map(tuple, tables))))
        _set_attribute(self, "_row", pickle.dumps(tuple(row)))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_trial, tuple(getattr(self, name) for name in _FIELD_NAMES)

    @property
    def values(self) -> list[float]:
        return pickle.loads(self._row)[0]

    @property
    def started(self) -> float:
        return float(pickle.loads(self._row)[1])

    @property
    def ended(self) -> float:
        return float(pickle.loads(self._row)[2])

    @property
    def params(self) -> dict[str, Any]:
        return dict(zip(self._names[0], pickle.loads(self._row)[3:], strict=False))

    @property
    def split_metrics(self) -> list[dict[str, float]]:
        values = islice(pickle.loads(self._row), 3 + len(self._names[0]), None)
        return [dict(zip(names, values, strict=False)) for names in self._names[1:]]


def _restore_trial(*values: Any) -> PackedTrial:
    return PackedTrial(TrialEvent(*values))


@lru_cache(maxsize=4096)
def _get_shared_list[T](*items: T) -> list[T]:
    return list(items)


@lru_cache(maxsize=4096)
def _get_shared_tuple[T](items: tuple[T, ...]) -> tuple[T, ...]:
    return items
