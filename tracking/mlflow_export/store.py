"""Bringing stored runs up to date with their specs. Subclasses provide the writes."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from tracking.mlflow_export.artifacts import compute_checksum
from tracking.mlflow_export.entities import (
    KEY_TAG,
    PARENT_TAG,
    SWEEP_TAG,
    ArtifactGroup,
    Files,
    MetricPoint,
    ModelSpec,
    RunSpec,
    sanitize_name,
    to_milliseconds,
)
from tracking.mlflow_export.ledger import Ledger
from tracking.mlflow_export.run_state import MODEL_GROUP, RunState, StoredGroup, StoredRun
from tracking.storage.schema import Manifest

_MAX_CONSECUTIVE_UPLOAD_ERRORS = 8  # then the artifact store is considered unavailable
_MAX_LISTED_METRICS = 80  # the length of the state tag is limited


class RunStore(ABC):
    """A sweep's experiment.

    A failed write may have taken effect, so it is not repeated until a new instance has read the store again.

    Attributes
    ----------
    runs : dict
        The StoredRun of each key.
    errors : list of Exception
        The failures that affected single runs. A failure of the whole store is raised.
    write_count : int
        The number of successful writes.
    """

    batch_size: int  # the runs that it writes in about a second

    def __init__(
        self, experiment_id: str, experiment_tags: dict[str, str], runs: dict[str, StoredRun]
    ) -> None:
        self.experiment_id, self.runs = experiment_id, runs
        self.errors: list[Exception] = []
        self.write_count = 0
        self._experiment_tags = experiment_tags
        self._ledger = Ledger(experiment_tags)
        for key, stored in runs.items():
            self._ledger.set_exported(key, not stored.state.is_evicted)
        self._written_curves: dict[str, dict[str, list[MetricPoint]]] = {}
        self._failed_keys: set[str] = set()
        self._failed_groups: set[tuple[str, str, str]] = set()
        self._upload_error_count = 0

    def is_active(self, key: str) -> bool:
        return key in self.runs and not self.runs[key].is_deleted

    def write_runs(self, runs: Iterable[RunSpec]) -> None:
        """Create, update or restore `runs`, without their artifacts. Parents must be written first."""
        outdated = [run for run in runs if self._is_outdated(run)]
        self._apply_to_each(self._update_run, outdated)
        for run in outdated:
            if run.key in self.runs:
                self._ledger.set_exported(run.key, True)

    def remove_outdated_artifacts(self, runs: Iterable[RunSpec]) -> None:
        outdated = [run for run in runs if self.is_active(run.key) and self._find_outdated_groups(run)]
        self._apply_to_each(self._remove_outdated_groups, outdated)

    def write_artifacts(self, runs: Iterable[RunSpec], skipped_groups: Collection[str] = ()) -> None:
        """Write the artifact groups and models that the stored `runs` lack."""
        pending = [
            (run, groups)
            for run in runs
            if self.is_active(run.key) and (groups := self._find_missing_groups(run, skipped_groups))
        ]
        self._apply_to_each(lambda item: self._write_groups(*item), pending)

    def evict_runs(self, keys: Iterable[str]) -> None:
        """Soft-delete runs, in such a way that `write_runs` can restore them."""
        active_keys = [key for key in keys if self.is_active(key)]
        self._apply_to_each(self._evict_run, active_keys)
        for key in active_keys:
            self._ledger.set_exported(key, False)

    def update_experiment_tags(self, tags: Mapping[str, str | None]) -> None:
        """Set the tags that differ, and delete those whose value is None."""
        changed = {key: value for key, value in tags.items() if self._experiment_tags.get(key) != value}
        self._apply_to_each(lambda tag: self._update_experiment_tag(*tag), list(changed.items()))

    @property
    def experiment_tag_keys(self) -> Collection[str]:
        return self._experiment_tags.keys()

    def commit(self) -> None:
        """Make the writes so far durable."""
        self.update_experiment_tags(self._ledger.pop_changed_tags())

    def _update_experiment_tag(self, key: str, value: str | None) -> None:
        try:
            self._set_experiment_tag(key, value)
        except Exception as error:  # such as a view that exceeds a server's length limit
            self._handle_error(error)
        if value is None:
            del self._experiment_tags[key]
        else:
            self._experiment_tags[key] = value

    def _is_outdated(self, run: RunSpec) -> bool:
        if run.key in self._failed_keys:
            return False
        if (stored := self.runs.get(run.key)) is None:
            is_parent_missing = run.parent_key in self._failed_keys and run.parent_key not in self.runs
            return run.key not in self._ledger and not is_parent_missing
        return stored.state.is_evicted if stored.is_deleted else stored.state.revision != run.revision

    def _update_run(self, run: RunSpec) -> None:
        stored = self.runs.get(run.key)
        previous = stored.state if stored else RunState()
        # A study's metrics change, so their timestamps must increase, also after a clock was set back.
        timestamp = run.end_time if run.parent_key and run.end_time else to_milliseconds(time.time())
        state = RunState(
            revision=run.revision,
            status=run.status.value,
            timestamp=max(timestamp, previous.timestamp + 1),
            tag_keys=[key for key in run.tags if not key.startswith("mlflow.")],
            metric_keys=[] if run.parent_key else [*run.metrics, *run.curves][:_MAX_LISTED_METRICS],
            groups=previous.groups,
        )
        tags = {**run.tags, KEY_TAG: run.key}
        if run.parent_key in self.runs:
            tags[PARENT_TAG] = self.runs[run.parent_key].id
        curves, removed_metric_keys = self._diff_curves(run)
        removed_metric_keys |= set(previous.metric_keys) - run.metrics.keys() - run.curves.keys()
        update = replace(run, tags=tags, curves=curves)
        try:
            run_id = self._write_run(update, state, set(previous.tag_keys) - tags.keys(), removed_metric_keys)
        except Exception as error:
            self._failed_keys.add(run.key)
            self._handle_error(error)
        else:
            self.runs[run.key] = StoredRun(run_id, state)
            self.write_count += 1
            if run.curves:
                self._written_curves[run.key] = run.curves

    def _diff_curves(self, run: RunSpec) -> tuple[dict[str, list[MetricPoint]], set[str]]:
        """Return the points to add, and the keys of the curves to remove first."""
        new_points, replaced_keys = {}, set()
        for key, points in run.curves.items():
            written = self._written_curves.get(run.key, {}).get(key)
            if written and points[: len(written)] == written:
                new_points[key] = points[len(written) :]
            else:
                new_points[key] = points
                replaced_keys.add(key)
        return new_points, replaced_keys

    def _evict_run(self, key: str) -> None:
        stored = self.runs[key]
        try:
            groups = dict(stored.state.groups)
            if groups.pop(MODEL_GROUP, None):
                self._supersede_models(stored.id, None)
            state = replace(stored.state, revision=None, is_evicted=True, groups=groups)
            self._save_state(stored.id, state)
            self._delete_run(stored.id)
        except Exception as error:
            self._handle_error(error)
        else:
            self.runs[key] = StoredRun(stored.id, state, is_deleted=True)

    def _find_outdated_groups(self, run: RunSpec) -> list[str]:
        groups = _get_groups(run)
        return [
            name
            for name, stored in self.runs[run.key].state.groups.items()
            if name not in groups or stored.revision not in (None, groups[name].revision)
        ]

    def _find_missing_groups(self, run: RunSpec, skipped_groups: Collection[str]) -> dict[str, ArtifactGroup]:
        stored_groups = self.runs[run.key].state.groups
        return {
            name: group
            for name, group in _get_groups(run).items()
            if not (name in stored_groups and stored_groups[name].revision == group.revision)
            and (name not in skipped_groups or name in stored_groups)
            and (run.key, name, group.revision) not in self._failed_groups
        }

    def _remove_outdated_groups(self, run: RunSpec) -> None:
        stored = self.runs[run.key]
        groups = dict(stored.state.groups)
        outdated = {name: groups.pop(name) for name in self._find_outdated_groups(run)}

        def remove_groups() -> None:
            if outdated.pop(MODEL_GROUP, None):
                self._supersede_models(stored.id, run.model.key if run.model else None)
            if names := [name for group in outdated.values() for name in group.checksums]:
                self._delete_files(stored.id, names)
            self._set_groups(stored, groups)

        self._try_upload(remove_groups)

    def _write_groups(self, run: RunSpec, groups: dict[str, ArtifactGroup]) -> None:
        stored = self.runs[run.key]
        written = dict(stored.state.groups)

        def write_group(name: str, files: Files) -> None:
            if name == MODEL_GROUP and run.model:
                self._supersede_models(stored.id, run.model.key)
                files = self._write_model(stored.id, run.model, files)
            elif files:
                self._write_files(stored.id, files)
            checksums = {path: compute_checksum(source) for path, source in files.items()}
            written[name] = StoredGroup(groups[name].revision, checksums)

        for name, group in groups.items():
            if self._upload_error_count >= _MAX_CONSECUTIVE_UPLOAD_ERRORS:
                break
            try:
                files = group.load_files()
            except Exception as error:  # such as a missing file of the sweep, which must not block the others
                self.errors.append(error)
            else:
                if self._try_upload(write_group, name, files):
                    self._upload_error_count = 0
                    continue
            self._failed_groups.add((run.key, name, group.revision))
        if written != stored.state.groups:
            try:
                self._set_groups(stored, written)
            except Exception as error:
                self._handle_error(error)

    def _try_upload[**P](self, upload: Callable[P, None], *args: P.args, **kwargs: P.kwargs) -> bool:
        if self._upload_error_count >= _MAX_CONSECUTIVE_UPLOAD_ERRORS:
            return False
        try:
            upload(*args, **kwargs)
        except Exception as error:  # artifact stores and their plugins raise any type
            self._upload_error_count += 1
            self._handle_error(error)
            return False
        return True

    def _set_groups(self, stored: StoredRun, groups: dict[str, StoredGroup]) -> None:
        state = replace(stored.state, groups=groups)
        self._save_state(stored.id, state)
        stored.state = state
        self.write_count += 1

    def _handle_error(self, error: Exception) -> None:
        self.errors.append(error)
        self._check_connection()

    def _apply_to_each[T](self, function: Callable[[T], None], items: Sequence[T]) -> None:
        for item in items:
            function(item)

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _check_connection(self) -> None:
        """Raise if the whole store is unavailable."""

    @abstractmethod
    def _write_run(
        self, run: RunSpec, state: RunState, removed_tag_keys: set[str], removed_metric_keys: set[str]
    ) -> str:
        """Create, update or restore a run, add the points of `run.curves`, and return the run's id."""

    @abstractmethod
    def _save_state(self, run_id: str, state: RunState) -> None: ...

    @abstractmethod
    def _delete_run(self, run_id: str) -> None: ...

    @abstractmethod
    def _write_files(self, run_id: str, files: Files) -> None: ...

    @abstractmethod
    def _delete_files(self, run_id: str, names: list[str]) -> None: ...

    @abstractmethod
    def _write_model(self, run_id: str, model: ModelSpec, files: Files) -> Files:
        """Create or complete the logged model, and return the files to verify later."""

    @abstractmethod
    def _supersede_models(self, run_id: str, current_key: str | None) -> None:
        """Mark the run's other logged models. They are never deleted, since users may be serving them."""

    @abstractmethod
    def _set_experiment_tag(self, key: str, value: str | None) -> None: ...


def get_initial_experiment_tags(manifest: Manifest) -> dict[str, str]:
    return {SWEEP_TAG: manifest.id, "mlflow.experimentKind": "custom_model_development"}


def get_experiment_name(manifest: Manifest, is_name_taken: bool = False) -> str:
    return sanitize_name(manifest.name) + (f" ({manifest.id[:8]})" if is_name_taken else "")


def _get_groups(run: RunSpec) -> dict[str, ArtifactGroup]:
    if run.model is None:
        return run.artifacts
    return {MODEL_GROUP: ArtifactGroup(run.model.key, run.model.load_files), **run.artifacts}
