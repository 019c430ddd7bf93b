"""Deciding whether a stored sweep can continue under the current sweep file, and as which revision."""

import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lcrc_dist.errors import InputError
from sweeps.execution.plan import Plan
from sweeps.execution.replay import Replayer
from sweeps.execution.revisions import diff_values, revise_studies
from tracking.storage.files import JOURNAL_FILE
from tracking.storage.reader import MissingManifestError, SweepStorage
from tracking.storage.schema import DatasetInfo, Manifest

log = logging.getLogger("lcrc")

_MAX_LISTED_DIFFERENCES = 3


def resolve_manifest(directory: Path, plan: Plan, restart: bool, replayer: Replayer) -> Manifest:
    """Return the manifest to run under: the stored one, its next revision, or that of a new sweep."""
    try:
        storage = SweepStorage(directory)
    except MissingManifestError as error:
        journal_path = directory / JOURNAL_FILE
        if journal_path.exists() and journal_path.read_bytes().count(b"\n") > 1:
            raise InputError(f"{error}. Restore it, or run under another name (--set name=NEW)") from None
        return plan.create_manifest()
    old, states = storage.manifest, storage.states.values()
    old_dataset_indices = _match_datasets(old, plan)
    new = plan.create_manifest()
    differences = list(_find_differences(old, new, old_dataset_indices))
    has_results = storage.archived_events or any(
        state.best_score is not None or state.discarded_trials for state in states
    )
    if not has_results and (differences or all(state.is_search_complete for state in states)):
        return new
    if differences:
        raise InputError(
            f"{directory} holds a different sweep: {_join_differences(differences)}. "
            "Undo the change, or run under another name (--set name=NEW) or --out"
        )
    for task in plan.tasks:
        task.restarts_seeds = old.restarts_seeds
    studies, obsolete = revise_studies(storage, plan, old_dataset_indices)
    if restart or not obsolete:
        kept = [study for study in studies if study.first_revision <= old.revision]
        stale = replayer.find_stale_studies(storage, kept)
        obsolete += dict.fromkeys(stale.values())
        for index, study in enumerate(studies):
            if study.id in stale:
                studies[index] = replace(plan.studies[index], id=study.id, first_revision=old.revision + 1)
    if obsolete and not restart:
        raise InputError(
            f"the results in {directory} no longer apply: {_join_differences(obsolete)}. Undo the change, or "
            "pass --restart (in Python, restart=True) to archive those results and rerun the studies"
        )
    _warn_about_versions(old, new)
    revised = replace(new, id=old.id, created=old.created, studies=studies, restarts_seeds=old.restarts_seeds)
    if replace(revised, revision=old.revision, revised=old.revised) == old:
        return old
    return replace(revised, revision=old.revision + 1, revised=time.time())


def _join_differences(differences: list[str]) -> str:
    hidden_count = len(differences) - _MAX_LISTED_DIFFERENCES
    return "; ".join(differences[:_MAX_LISTED_DIFFERENCES]) + f" (and {hidden_count} more)" * (
        hidden_count > 0
    )


def _match_datasets(old: Manifest, plan: Plan) -> dict[int, int]:
    """Map the index of each planned data set that the sweep already has to its stored index."""
    matches: dict[int, int] = {}
    for index, task in enumerate(plan.tasks):
        for old_index, stored in enumerate(old.datasets):
            is_candidate = (
                old_index not in matches.values()
                and stored.repeat_count <= task.repeat_count
                and stored.layout_fingerprint in ("", task.layout_fingerprint)
            )
            if is_candidate and _get_data_settings(stored) == _get_data_settings(
                plan.describe_dataset(index)
            ):
                if stored.repeat_count < task.repeat_count:  # more repeats leave the first ones unchanged
                    fingerprint = plan.compute_fingerprint(index, stored.repeat_count)
                else:
                    task.restore_splits(stored.fingerprint)
                    fingerprint = task.fingerprint
                if fingerprint == stored.fingerprint:
                    matches[index] = old_index
                    break
    return matches


def _get_data_settings(dataset: DatasetInfo) -> dict[str, Any]:
    """Files may move if their content is the same, and repeats may be added."""
    settings = _flatten_table(dataset.config, "data.")
    return {
        key: value for key, value in settings.items() if not key.endswith(("path", "files", "data.repeats"))
    }


def _find_differences(old: Manifest, new: Manifest, old_dataset_indices: dict[int, int]) -> Iterator[str]:
    differences = list(diff_values(_get_fixed_settings(old), _get_fixed_settings(new)))
    if old.objectives != new.objectives and not differences:
        differences.append("the direction of an objective changed")
    yield from differences
    unmatched = [dataset for index, dataset in enumerate(new.datasets) if index not in old_dataset_indices]
    for old_index, stored in enumerate(old.datasets):
        if differences or old_index in old_dataset_indices.values():
            continue
        current = next(
            (each for each in unmatched if each.name == stored.name), unmatched[0] if unmatched else None
        )
        if current is None:
            yield f"data set {stored.name} was removed"
        else:
            changes = list(diff_values(*(_flatten_table(each.config, "data.") for each in (stored, current))))
            if not changes and stored.fingerprint == current.fingerprint:
                changes = ["the data changed (its column names, types or nesting)"]
            yield from changes or [
                f"the data changed, or its splits did ({stored.fingerprint}, now {current.fingerprint})"
            ]


def _get_fixed_settings(manifest: Manifest) -> dict[str, Any]:
    """Return the settings outside the data sets and the studies that scores depend on."""
    config = manifest.config
    metrics = list(
        dict.fromkeys([*(each.metric for each in manifest.objectives), *config["search"]["metric"]])
    )
    search = {"metric": metrics, "positive_label": config["search"].get("positive_label")}
    return _flatten_table({key: config[key] for key in ("name", "seed", "splits")} | {"search": search})


def _warn_about_versions(old: Manifest, new: Manifest) -> None:
    changes = [
        f"{library} {version} (was {old.versions[library]})"
        for library, version in new.versions.items()
        if old.versions.get(library, version) != version
    ]
    if changes:
        log.warning("This sweep continues with other versions: %s.", ", ".join(changes))


def _flatten_table(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flattened: dict[str, Any] = {}
    for key, value in table.items():
        is_table = isinstance(value, Mapping)
        flattened |= _flatten_table(value, f"{prefix}{key}.") if is_table else {f"{prefix}{key}": value}
    return flattened
