"""Ranking studies, and selecting the study, refit or model that a command uses."""

import math
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path

from lcrc_dist.errors import InputError, suggest_name
from tracking.analysis.summaries import StudySummary, group_by_dataset, summarize_studies
from tracking.storage.reader import SweepStorage
from tracking.storage.schema import Manifest, RefitEvent, Study
from tracking.storage.state import StudyState

_TOP_STUDY_COUNT = 3


def rank_studies(manifest: Manifest, summaries: Sequence[StudySummary]) -> list[list[StudySummary]]:
    """Return one ranking per data set: its studies that have a validation score, best first.

    Tied studies keep the manifest's order. Scores on different data sets are never compared.
    """
    get_score = attrgetter("validation_score")
    scored = [each for each in summaries if get_score(each) is not None and not math.isnan(get_score(each))]
    scored.sort(key=get_score, reverse=manifest.maximize)
    return group_by_dataset(manifest, scored)


def find_best_studies(manifest: Manifest, summaries: Sequence[StudySummary]) -> list[StudySummary]:
    """Return the best study by validation score of each data set that has one."""
    return [ranking[0] for ranking in rank_studies(manifest, summaries) if ranking]


def get_top_study_count(manifest: Manifest) -> int:
    """Return how many studies of each data set get figures by default."""
    return _TOP_STUDY_COUNT if len(manifest.datasets) == 1 else 1


def find_top_studies(manifest: Manifest, summaries: Sequence[StudySummary]) -> list[StudySummary]:
    count = get_top_study_count(manifest)
    return [summary for ranking in rank_studies(manifest, summaries) for summary in ranking[:count]]


def select_study(storage: SweepStorage, study_id: str | None = None, repeat: int = 0) -> Study:
    """Return the study `study_id`, or by default the best one that has not failed in `repeat`.

    A study whose refit failed remains a candidate if its model was saved before the failure.
    """
    studies = {study.id: study for study in storage.manifest.studies}
    if study_id is not None:
        if study_id not in studies:
            raise InputError(
                f"no study {study_id!r} in {storage.directory}. {suggest_name(study_id, studies)}"
            )
        return studies[study_id]
    defaults = [
        next((each.id for each in ranking if not _is_unusable(storage, each.id, repeat)), ranking[0].id)
        for ranking in rank_studies(storage.manifest, summarize_studies(storage))
        if ranking
    ]
    if not defaults:
        raise InputError(f"no trial in {storage.directory} has completed")
    if len(storage.manifest.datasets) > 1:
        raise InputError(
            f"the sweep has {len(storage.manifest.datasets)} data sets, so specify a study (--study). "
            f"The best of each data set: {', '.join(defaults)}"
        )
    return studies[defaults[0]]


def select_state(storage: SweepStorage, study_id: str | None, repeat: int) -> StudyState:
    """Return the state in `repeat` of the study that `select_study` returns."""
    states = storage.get_repeats(select_study(storage, study_id, repeat))
    if not 0 <= repeat < len(states):
        raise InputError(f"repeat must be between 0 and {len(states) - 1}; got {repeat}")
    return states[repeat]


def select_refit(storage: SweepStorage, study_id: str | None, repeat: int) -> RefitEvent:
    """Return the refit in `repeat` of the study that `select_study` returns."""
    state = select_state(storage, study_id, repeat)
    if state.is_search_complete and not state.best_trial:
        raise InputError(f"every trial of study {state.study.id!r} failed; `lcrc results` shows the errors")
    if not state.refit:
        raise InputError(f"study {state.study.id!r} has not been refitted yet: let `lcrc run` finish it")
    if state.refit.error and not state.refit.model:
        raise InputError(f"the refit of study {state.study.id!r} failed: {state.refit.error}")
    return state.refit


def select_model(storage: SweepStorage, study_id: str | None, repeat: int) -> tuple[str, Path]:
    """Return the study id and the model file of the refit that `select_refit` returns."""
    refit = select_refit(storage, study_id, repeat)
    if refit.export_error:
        raise InputError(f"the model of study {refit.study!r} could not be saved: {refit.export_error}")
    if not refit.model:
        raise InputError(f"study {refit.study!r} has no model that predicts")
    return refit.study, storage.get_verified_path(refit.model)


def _is_unusable(storage: SweepStorage, study_id: str, repeat: int) -> bool:
    state = storage.states.get((study_id, repeat))
    return state is not None and state.has_failed and not (state.refit and state.refit.model)
