"""Matching the studies of an edited sweep file with the stored ones, so that valid trials are kept."""

import itertools
import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from lcrc_dist.search_space import SearchSpace, is_in_space, iterate_points, to_params_key
from lcrc_dist.tasks.registry import get_component_spec
from sweeps.config.schema import SearchConfig
from sweeps.config.studies import get_grid_axes, list_enqueued, make_unique
from sweeps.config.values import to_comparison_key
from sweeps.execution.plan import Plan
from tracking.output.formatting import escape_control_characters, format_count
from tracking.storage.reader import SweepStorage
from tracking.storage.schema import Study, TrialEvent

log = logging.getLogger("lcrc")


def revise_studies(
    storage: SweepStorage, plan: Plan, old_dataset_indices: dict[int, int]
) -> tuple[list[Study], list[str]]:
    """Return the next revision's studies, and why stored results no longer apply, if any do not.

    A study that continues keeps its id. The others start at the next revision, which archives old events.
    """
    revision = storage.manifest.revision + 1
    matches = _match_studies(storage.manifest.studies, plan.studies, old_dataset_indices)
    kept_ids = {old.id for old in matches.values()}
    new_ids = make_unique(
        [new.id for index, new in enumerate(plan.studies) if index not in matches], kept_ids
    )
    studies, obsolete = [], []
    for index, new in enumerate(plan.studies):
        if (old := matches.get(index)) is None:
            studies.append(replace(new, id=next(new_ids), first_revision=revision))
        elif edits := _describe_edits(_get_stored_fingerprints(storage, old), new):
            studies.append(replace(new, id=old.id, first_revision=revision))
            obsolete += edits if _has_results(storage, old) else []
        else:
            studies.append(_continue_study(storage, old, new, plan.config.search))
    planned = {study.id: study for study in plan.studies}
    for old in storage.manifest.studies:
        if old.id not in kept_ids and _has_results(storage, old):
            changes = _diff_studies(old, planned[old.id]) if old.id in planned else []
            obsolete += changes or [f"study {old.id} was removed"]
    return studies, list(dict.fromkeys(obsolete))


def diff_values(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    def format_value(values: Mapping[str, Any], key: str) -> str:
        return "not set" if values.get(key) is None else json.dumps(values[key], ensure_ascii=False)[:60]

    for key in {**old, **new}:
        if old.get(key) != new.get(key):
            yield f"{key} was {format_value(old, key)} and is now {format_value(new, key)}"


def _diff_studies(old: Study, new: Study) -> list[str]:
    return list(diff_values(*(each.fixed | dict.fromkeys(each.space, "searched") for each in (old, new))))


def _has_results(storage: SweepStorage, study: Study) -> bool:
    states = storage.get_repeats(study)
    return any(state.best_score is not None or state.discarded_trials for state in states)


def _match_studies(
    old_studies: list[Study], new_studies: list[Study], old_dataset_indices: dict[int, int]
) -> dict[int, Study]:
    """Map the index of each new study to the stored one with the same data and fixed parameters."""
    candidates = defaultdict(list)
    for old in old_studies:
        candidates[old.dataset_index, _get_identity(old)].append(old)
    matches: dict[int, Study] = {}
    for requires_same_space in (True, False):  # studies may differ only in their ranges
        for index, new in enumerate(new_studies):
            group = candidates[old_dataset_indices.get(new.dataset_index, -1), _get_identity(new)]
            match = next((old for old in group if not requires_same_space or old.space == new.space), None)
            if match and index not in matches:
                matches[index] = match
                group.remove(match)
    return matches


def _get_identity(study: Study) -> str:
    """Omitted steps and default values are ignored, so that a list can be added around them."""
    steps = [(name, kind) for name, kind in study.fixed.items() if name.endswith(".kind") and kind != "none"]
    params = {}
    for name, value in study.fixed.items():
        table_key, _, parameter = name.rpartition(".")
        if parameter != "kind" and not _is_default(
            table_key, study.fixed[f"{table_key}.kind"], parameter, value
        ):
            params[name] = to_comparison_key(value)
    return str((steps, sorted(params.items())))


def _is_default(table_key: str, kind: str, parameter: str, value: Any) -> bool:
    try:
        defaults = get_component_spec(table_key, kind).get_defaults()
    except ValueError:  # the class of a removed study need not be importable
        return False
    # The sweep's seed replaces a random_state of None.
    is_comparable = parameter in defaults and parameter != "random_state"
    return is_comparable and to_comparison_key(defaults[parameter]) == to_comparison_key(value)


def _get_stored_fingerprints(storage: SweepStorage, study: Study) -> dict[str, str]:
    if study.code_fingerprints is not None:
        return study.code_fingerprints
    # Release 0.2.0 stored them per revision. Those of objects, named MODULE:NAME, had another definition.
    revisions = (each for each in reversed(storage.revisions) if each.revision >= study.first_revision)
    return {
        key: value for each in revisions for key, value in each.code_fingerprints.items() if ":" not in key
    }


def _describe_edits(stored: dict[str, str], study: Study) -> list[str]:
    return [
        f"{'the code of ' * (' ' not in key)}{key} has changed (was {stored[key]}, now {fingerprint})"
        for key, fingerprint in (study.code_fingerprints or {}).items()
        if stored.get(key, fingerprint) != fingerprint
    ]


def _continue_study(storage: SweepStorage, old: Study, new: Study, search: SearchConfig) -> Study:
    # Compared as text, because 1 and 1.0 are different choices. The old key order determines the points.
    is_same_space = repr(sorted(old.space.items())) == repr(sorted(new.space.items()))
    space = old.space if is_same_space else new.space
    trial_count, kept_count, discarded_count = new.trial_count, 0, 0
    for state in storage.get_repeats(old):
        trials = state.trials | state.discarded_trials
        valid = list(state.trials.values())
        if not is_same_space:
            valid = [trial for trial in trials.values() if is_in_space(space, trial.params)]
        missing_count = max(trials, default=-1) + 1 - len(trials)  # they were running at an interruption
        planned_count = new.trial_count + _count_off_grid(valid, space, search, new.trial_count)
        trial_count = max(trial_count, len(valid) + missing_count, planned_count)
        kept_count, discarded_count = kept_count + len(valid), discarded_count + len(trials) - len(valid)
    if not is_same_space:
        is_budget_spent = kept_count >= trial_count * len(storage.get_repeats(old))
        log.warning(
            "The ranges of study %s changed: %s kept, %d outside the new ranges.%s",
            escape_control_characters(old.id),
            format_count(kept_count, "trial"),
            discarded_count,
            " Raise search.trials to search the new ranges." * is_budget_spent,
        )
    return replace(
        old,
        space=space,
        trial_count=trial_count,
        dataset_index=new.dataset_index,
        label=new.label,
        # Those of a removed choice are kept, since its trials return with it.
        code_fingerprints=_get_stored_fingerprints(storage, old) | (new.code_fingerprints or {}),
        space_revision=old.space_revision if is_same_space else storage.manifest.revision + 1,
    )


def _count_off_grid(
    trials: list[TrialEvent], space: SearchSpace, search: SearchConfig, point_count: int
) -> int:
    """Count the trials of an earlier grid, which come in addition to the current grid's points."""
    if search.sampler != "grid":
        return 0
    points = itertools.islice(iterate_points(space, get_grid_axes(space, search)), point_count)
    keys, enqueued = set(map(to_params_key, points)), list_enqueued(space, search)
    keys.update(map(to_params_key, enqueued))
    name_sets = {frozenset(space), *map(frozenset, enqueued)}  # an enqueued setting may omit parameters

    def is_planned(params: dict[str, Any]) -> bool:
        subsets = ({name: params[name] for name in names & params.keys()} for names in name_sets)
        return any(to_params_key(subset) in keys for subset in subsets)

    return sum(not is_planned(trial.params) for trial in trials)
