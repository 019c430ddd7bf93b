"""Following a sweep's journal, and passing the runs that changed to a store: the most important first."""

import heapq
import time
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

from tracking.analysis.pareto import find_pareto_front
from tracking.analysis.selection import get_top_study_count, rank_studies
from tracking.mlflow_export.entities import RunSpec, RunStatus, get_trial_key
from tracking.mlflow_export.store import RunStore
from tracking.mlflow_export.study_runs import FIGURES_GROUP, StudyRunBuilder
from tracking.mlflow_export.trial_runs import TrialMarks, build_trial_run
from tracking.mlflow_export.views import build_view_tags
from tracking.output.sweep_file import format_sweep_file
from tracking.storage.reader import SweepStorage
from tracking.storage.schema import Manifest, StatusEvent, TrialEvent, WeightsEvent
from tracking.storage.state import StudyState

# How many of each data set's best studies get figures. Drawing them takes longer than the rest of the export.
_FIGURE_COUNT_WHILE_RUNNING, FIGURE_COUNT_AFTER_RUN = 3, 1
# The delay is about twenty times the time to summarize a trial.
_MAX_UNDELAYED_TRIALS, _SYNC_DELAY_PER_TRIAL = 5000, 1e-4

type TrialId = tuple[str, int, int]  # study id, repeat and number


class RunSynchronizer:
    """After an exception it must be replaced, together with its store."""

    def __init__(self, storage: SweepStorage, store: RunStore, final_figure_count: int | None = None) -> None:
        self.storage, self.store = storage, store
        self._final_figure_count = final_figure_count or get_top_study_count(storage.manifest)
        self._was_stopped = False
        self._load_revision()

    def sync_runs(self, is_stopped: bool) -> bool:
        """Export the studies and one batch of trials, and return whether no trials are left.

        Once the driver `is_stopped`, no run remains RUNNING.
        """
        self._read_events()
        if is_stopped != self._was_stopped:
            self._changed_study_ids.update(self._builders)
            self._was_stopped = is_stopped
        study_runs = self._sync_studies_if_due(is_stopped)
        self._sync_trial_batch()
        self.store.write_artifacts(study_runs, skipped_groups=[FIGURES_GROUP])
        self.store.commit()
        if self._pending_trials or self._pending_artifacts:
            return False
        self._sync_figures(is_stopped)
        return True

    def sync_all_runs(self) -> None:
        """Export everything, after the driver has stopped."""
        while not self.sync_runs(is_stopped=True):
            pass

    def _load_revision(self) -> None:
        storage = self.storage
        self._keep: int | None = storage.manifest.config.get("tracking", {}).get("keep")
        sweep_file = format_sweep_file(storage.manifest.config)
        self._builders = {
            study.id: StudyRunBuilder(storage, study, sweep_file) for study in storage.manifest.studies
        }
        self._changed_study_ids, self._next_study_sync_time = set(self._builders), 0.0
        self._rankings: list[list[str]] = []  # study ids, per data set
        self._marks: dict[tuple[str, int], dict[int, TrialMarks]] = {key: {} for key in storage.states}
        self._pending_trials: dict[TrialId, None] = {}  # an ordered set
        self._urgent_trials: dict[TrialId, None] = {}  # their marks have changed
        self._pending_artifacts: dict[TrialId, None] = {}
        self._kept_numbers: dict[tuple[str, int], set[int]] = {}
        self._pending_figures: dict[str, RunSpec] = {}  # by study id
        archived_keys = set(self.store.runs)
        for state in storage.states.values():
            for trial in state.trials.values():
                archived_keys.discard(self._get_trial_key(state, trial))
                self._queue_trial(state, trial.number)
            if state.trials:
                archived_keys.discard(self._builders[state.study.id].key)
        self.store.evict_runs(archived_keys)

    def _queue_trial(self, state: StudyState, number: int) -> None:
        if (trial := state.trials.get(number)) and self._is_exported(state, trial):
            self._pending_trials[*state.key, number] = None

    def _read_events(self) -> None:
        for event in self.storage.refresh():
            if isinstance(event, Manifest):
                self._load_revision()
            elif not isinstance(event, StatusEvent) and (event.study, event.repeat) in self.storage.states:
                self._changed_study_ids.add(event.study)
                if isinstance(event, TrialEvent | WeightsEvent):
                    self._queue_trial(self.storage.states[event.study, event.repeat], event.number)
                if isinstance(event, TrialEvent):
                    self._evict_replaced_runs(event)

    def _evict_replaced_runs(self, trial: TrialEvent) -> None:
        """A retry in a later revision has another key than the attempt that it replaces."""
        manifest, study = self.storage.manifest, self._builders[trial.study].study
        self.store.evict_runs(
            get_trial_key(manifest, study, replace(trial, revision=revision))
            for revision in range(trial.revision)
        )

    def _sync_studies_if_due(self, is_stopped: bool) -> list[RunSpec]:
        """Summarizing a study reads all its trials, so a long study is updated less often."""
        if not is_stopped and time.monotonic() < self._next_study_sync_time:
            return []
        states = (state for each in self._changed_study_ids for state in self._builders[each].states)
        delay = _SYNC_DELAY_PER_TRIAL * (sum(len(state.trials) for state in states) - _MAX_UNDELAYED_TRIALS)
        runs = self._sync_studies(is_stopped)
        self._next_study_sync_time = time.monotonic() + delay
        return runs

    def _sync_studies(self, is_stopped: bool) -> list[RunSpec]:
        """Write the studies that changed, and return the runs of those that have ended."""
        if not self._changed_study_ids:
            return []
        for study_id in self._changed_study_ids:
            self._builders[study_id].update_summary()
        previous_best_ids = self._get_top_study_ids(1)
        rankings = rank_studies(self.storage.manifest, [each.summary for each in self._builders.values()])
        self._rankings = [[summary.id for summary in ranking] for ranking in rankings]
        best_ids = self._get_top_study_ids(1)
        changed_ids = self._changed_study_ids | (set(best_ids) ^ set(previous_best_ids))
        self._changed_study_ids = set()

        runs = {}
        for study_id in dict.fromkeys([*best_ids, *self._builders]):
            builder = self._builders[study_id]
            if study_id in changed_ids and builder.summary.trials_ended:
                runs[study_id] = builder.build_run(is_stopped, study_id in best_ids)
                for state in builder.states:
                    self._update_marks(state, study_id in best_ids)
                    if self._keep is not None and runs[study_id].status is not RunStatus.RUNNING:
                        self._select_kept_trials(state, self._keep)
        self.store.write_runs(runs.values())
        self.store.remove_outdated_artifacts(runs.values())
        self._update_views()
        self.store.commit()
        self._pending_figures |= runs
        return [run for run in runs.values() if run.status is not RunStatus.RUNNING]

    def _get_top_study_ids(self, count: int) -> list[str]:
        return [study_id for ranking in self._rankings for study_id in ranking[:count]]

    def _update_marks(self, state: StudyState, is_best_study: bool) -> None:
        """Recompute which trials are best or Pareto-optimal, and queue those that changed first."""
        objectives = self.storage.manifest.objectives
        front = find_pareto_front(state, objectives) if len(objectives) > 1 else []
        marks = {trial.number: TrialMarks(is_pareto_optimal=True) for trial in front}
        if best := state.best_trial:
            marks[best.number] = TrialMarks(True, is_best_study, best.number in marks)
        previous, self._marks[state.key] = self._marks[state.key], marks
        for number in marks.keys() | previous.keys():
            if marks.get(number) != previous.get(number):
                self._urgent_trials[*state.key, number] = None

    def _select_kept_trials(self, state: StudyState, count: int) -> None:
        def get_sort_key(trial: TrialEvent) -> tuple[object, ...]:
            return trial is not state.best_trial, state.get_sort_key(trial)

        kept = {trial.number for trial in heapq.nsmallest(count, state.trials.values(), key=get_sort_key)}
        self._kept_numbers[state.key] = kept
        self._pending_trials |= dict.fromkeys((*state.key, number) for number in sorted(kept))
        self.store.evict_runs(
            self._get_trial_key(state, trial) for number, trial in state.trials.items() if number not in kept
        )

    def _sync_trial_batch(self) -> None:
        """Write one batch of scores. Artifacts wait until no scores are left."""
        batch_size = self.store.batch_size
        trial_ids = [*self._urgent_trials, *islice(self._pending_trials, batch_size)]
        self._urgent_trials.clear()
        for trial_id in trial_ids:
            self._pending_trials.pop(trial_id, None)
        runs = self._build_trial_runs(trial_ids)
        self.store.write_runs(runs.values())
        self._pending_artifacts |= dict.fromkeys(runs)
        if not self._pending_trials:
            trial_ids = list(islice(self._pending_artifacts, batch_size))
            runs |= self._build_trial_runs(trial_id for trial_id in trial_ids if trial_id not in runs)
            batch = [runs[trial_id] for trial_id in trial_ids if trial_id in runs]
            self.store.remove_outdated_artifacts(batch)
            self.store.write_artifacts(batch)
            for trial_id in trial_ids:
                del self._pending_artifacts[trial_id]

    def _build_trial_runs(self, trial_ids: Iterable[TrialId]) -> dict[TrialId, RunSpec]:
        runs = {}
        for study_id, repeat, number in trial_ids:
            state = self.storage.states[study_id, repeat]
            if (trial := state.trials.get(number)) and self._is_exported(state, trial):
                marks = self._marks[state.key].get(number, TrialMarks())
                runs[study_id, repeat, number] = build_trial_run(self.storage, trial, marks)
        return runs

    def _is_exported(self, state: StudyState, trial: TrialEvent) -> bool:
        """With `tracking.keep`, runs are created only when the study ends and its best trials are known."""
        return (
            self._keep is None
            or trial.number in self._kept_numbers.get(state.key, ())
            or self.store.is_active(self._get_trial_key(state, trial))
        )

    def _sync_figures(self, is_stopped: bool) -> None:
        """Draw the best studies that have ended. Those that drop out of the ranking keep their figures."""
        is_ending = is_stopped or all(state.is_search_complete for state in self.storage.states.values())
        study_count = self._final_figure_count if is_ending else _FIGURE_COUNT_WHILE_RUNNING
        for study_id in self._get_top_study_ids(study_count):
            run = self._pending_figures.pop(study_id, None)
            if run and run.status is not RunStatus.RUNNING and self._builders[study_id].states[0].refit:
                self.store.write_artifacts([run])
                self.store.commit()
                if not is_stopped:
                    return  # so that the driver's stop is noticed before the next study

    def _update_views(self) -> None:
        builders = [self._builders[study_id] for ranking in self._rankings for study_id in ranking]
        study_runs = [
            (builder.study, self.store.runs[builder.key].id)
            for builder in builders
            if self.store.is_active(builder.key)
        ]
        view_tags = build_view_tags(self.storage.manifest, study_runs, self.store.experiment_tag_keys)
        self.store.update_experiment_tags(view_tags)

    def _get_trial_key(self, state: StudyState, trial: TrialEvent) -> str:
        return get_trial_key(self.storage.manifest, state.study, trial)
