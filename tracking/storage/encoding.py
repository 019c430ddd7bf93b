"""Events as journal lines: JSON objects whose last field is the CRC-32 of the bytes before it."""

import json
import zlib
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

from lcrc_dist.search_space import Choices, NumericRange, decode_distribution, encode_distribution
from tracking.storage.schema import (
    DatasetInfo,
    Event,
    FileRange,
    Manifest,
    Objective,
    RefitEvent,
    StatusEvent,
    StopEvent,
    Study,
    SweepStatus,
    TrialEvent,
    TrialState,
    WeightsEvent,
)

_EVENT_TYPES: dict[str, type[Event]] = {
    "revision": Manifest,
    "trial": TrialEvent,
    "refit": RefitEvent,
    "weights": WeightsEvent,
    "stop": StopEvent,
    "status": StatusEvent,
}
_EVENT_NAMES = {cls: name for name, cls in _EVENT_TYPES.items()}
_DECODER = json.JSONDecoder()  # json.loads adds a third to the time of parsing a line
_CHECKSUM_SUFFIX = b', "crc32": "%08x"}'
_CHECKSUM_LENGTH = len(_CHECKSUM_SUFFIX % 0)


def encode_event(event: Event, indent: int | None = None) -> bytes:
    """Encode `event` with its checksum and a final newline."""
    values = {"event": _EVENT_NAMES[type(event)], **_to_json_object(event)}
    body = json.dumps(values, default=_to_json_object, indent=indent).encode().removesuffix(b"}").rstrip()
    return body + _CHECKSUM_SUFFIX % zlib.crc32(body) + b"\n"


def parse_verified_json(content: bytes) -> dict[str, Any] | None:
    """Parse an encoded event without its newline, or return None if its checksum does not match."""
    body = content[:-_CHECKSUM_LENGTH]
    if content[-_CHECKSUM_LENGTH:] != _CHECKSUM_SUFFIX % zlib.crc32(body) or not body:
        return None
    return _DECODER.raw_decode(body.decode() + "}")[0]


def decode_event(values: dict[str, Any]) -> Event:
    """Build an event from its parsed JSON, which is consumed."""
    cls: Any = _EVENT_TYPES[values.pop("event")]
    if cls is TrialEvent:
        values["state"] = TrialState(values["state"])
    elif cls is StatusEvent:
        values["status"] = SweepStatus(values["status"])
    elif cls is Manifest:
        values["objectives"] = [Objective(**objective) for objective in values["objectives"]]
        values["datasets"] = [DatasetInfo(**dataset) for dataset in values["datasets"]]
        values["studies"] = [_decode_study(study) for study in values["studies"]]
    for key in ("weights", "arrays", "model"):
        if values.get(key):
            values[key] = FileRange(**values[key])
    if list(values) == _get_field_names(cls):  # binding parsed keys as keywords is several times slower
        return cls(*values.values())
    return cls(**values)


def _decode_study(values: dict[str, Any]) -> Study:
    values["space"] = {name: decode_distribution(encoded) for name, encoded in values["space"].items()}
    return Study(**values)


def _to_json_object(value: Any) -> dict[str, Any]:
    if isinstance(value, NumericRange | Choices):
        return encode_distribution(value)  # type: ignore[arg-type]
    if not is_dataclass(value):
        raise TypeError(f"{type(value).__name__} cannot be stored in the journal")
    cls: Any = type(value)
    return {name: getattr(value, name) for name in _get_field_names(cls)}


@cache
def _get_field_names(cls: Any) -> list[str]:
    return [field.name for field in fields(cls)]
