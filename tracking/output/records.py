"""Summaries as JSON documents, CSV and DataFrames."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from tracking.analysis.selection import rank_studies
from tracking.analysis.summaries import StudySummary, TrialSummary, collect_tracebacks
from tracking.output.overview import list_dataset_warnings
from tracking.output.tables import format_csv
from tracking.storage.reader import SweepStorage

if TYPE_CHECKING:
    import pandas as pd

type Record = dict[str, Any]
type Summaries = Sequence[StudySummary] | Sequence[TrialSummary]

_TRIAL_FIELDS = [field.name for field in fields(TrialSummary) if field.name != "details"]
_get_trial_values = attrgetter(*_TRIAL_FIELDS)
_FIELDS_NOT_IN_CSV = ("repeats", "traceback", "warnings")


def to_records(summaries: Summaries) -> list[Record]:
    records = []
    for summary in summaries:
        if isinstance(summary, StudySummary):
            record = asdict(summary)
        else:  # asdict copies recursively, which is too slow for many trials
            record = dict(zip(_TRIAL_FIELDS, _get_trial_values(summary), strict=True))
            record |= summary.details
        record["state"] = summary.state.value
        records.append(record)
    return records


def to_json_records(summaries: Summaries) -> list[Record]:
    """Like `to_records`, but an infinite parameter is "inf" or "-inf", since null is a value of its own."""
    records = to_records(summaries)
    for record in records:
        for entry in (record, *record.get("repeats", ())):
            entry["params"] = {name: _encode_infinity(value) for name, value in entry["params"].items()}
    return records


def describe_sweep(storage: SweepStorage, summaries: Sequence[StudySummary]) -> Record:
    """Return the top-level fields of `lcrc results --format json`."""
    manifest = storage.manifest
    best_ids = [ranking[0].id if ranking else None for ranking in rank_studies(manifest, summaries)]
    return {
        "name": manifest.name,
        "metric": manifest.metric,
        "maximize": manifest.maximize,
        "status": storage.status.value,
        "best_study": best_ids[0] if len(best_ids) == 1 else None,
        "skipped": manifest.skipped,
        "objectives": [asdict(objective) for objective in manifest.objectives],
        "datasets": [
            {"name": dataset.name, "best_study": best_id, "warnings": dataset.warnings}
            for dataset, best_id in zip(manifest.datasets, best_ids, strict=True)
        ],
        "warnings": list_dataset_warnings(manifest),
        "tracebacks": collect_tracebacks(storage),
    }


def format_summaries_as_csv(summaries: Summaries, summary_type: type[StudySummary | TrialSummary]) -> str:
    """Format one row per summary, with one column per parameter and metric."""
    records = to_records(summaries)
    all_names = records[0] if records else [fields(summary_type)[0].name]
    field_names = [name for name in all_names if name not in _FIELDS_NOT_IN_CSV]
    columns: dict[str, dict[str, None]] = {name: {} for name in field_names}
    rows = []
    for record in records:
        row: Record = {}
        for name in field_names:
            value = record[name]
            if isinstance(value, dict | list):
                cells = _flatten_field(name, value)
                columns[name].update(dict.fromkeys(cells))
                row |= cells
            else:
                columns[name][name], row[name] = None, value
        rows.append(row)
    header = [name for names in columns.values() for name in names] or field_names
    return format_csv(header, (map(row.get, header) for row in rows))


def to_frame(storage: SweepStorage, summaries: Summaries) -> pd.DataFrame:
    """Return one row per summary, with one more column per parameter. `attrs` has the data's warnings."""
    import pandas as pd

    frame = pd.DataFrame(to_records(summaries))
    params = {}
    for name in dict.fromkeys(name for summary in summaries for name in summary.params):
        types = {type(summary.params[name]) for summary in summaries if name in summary.params}
        values = [summary.params.get(name, math.nan) for summary in summaries]
        # Otherwise pandas converts the choice 1 to 1.0, and None to NaN.
        params[name] = pd.Series(values, dtype=object if len(types) > 1 else None)
    frame = frame.assign(**params)
    frame.attrs["warnings"] = list_dataset_warnings(storage.manifest)
    return frame


def _flatten_field(name: str, value: Mapping[str, Any] | list[Any]) -> Record:
    if isinstance(value, list):
        return {f"{name}.{index}": item for index, item in enumerate(value)}
    if name == "params":  # an empty cell is an inactive parameter
        return {key: "None" if item is None else item for key, item in value.items()}
    cells: Record = {}
    for key, item in value.items():
        if isinstance(item, dict):
            cells |= _flatten_field(f"{name}.{key}", item)
        else:
            cells[f"{name}.{key}"] = item
    return cells


def _encode_infinity(value: Any) -> Any:
    if isinstance(value, float):
        return repr(value) if math.isinf(value) else value
    if isinstance(value, list):
        return [_encode_infinity(item) for item in value]
    if isinstance(value, dict):
        return {key: _encode_infinity(item) for key, item in value.items()}
    return value
