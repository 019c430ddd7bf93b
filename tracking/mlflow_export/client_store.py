"""Writing runs through MLflow's client. No write is atomic, so a run's state tag is written last."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Experiment, LoggedModelOutput, Metric, Param, Run, RunTag, ViewType

from tracking.mlflow_export.artifacts import write_files
from tracking.mlflow_export.entities import (
    KEY_TAG,
    MODEL_NAME,
    SUPERSEDED_TAG,
    SWEEP_TAG,
    Files,
    ModelSpec,
    RunSpec,
    RunStatus,
)
from tracking.mlflow_export.mlflow_internals import open_artifact_repository
from tracking.mlflow_export.run_state import STATE_TAG, RunState, StoredRun
from tracking.mlflow_export.store import RunStore, get_experiment_name, get_initial_experiment_tags
from tracking.storage.schema import Manifest

_THREAD_COUNT = 8  # MLflow's connection pool holds 10
_MAX_BATCH_ENTRIES = 100  # the client splits a longer batch into several requests


class ClientStore(RunStore):
    batch_size = 8 * _THREAD_COUNT

    def __init__(self, manifest: Manifest, tracking_uri: str, artifact_root: str | None = None) -> None:
        self._tracking_uri = tracking_uri
        self._client = MlflowClient(tracking_uri)
        self._remote_runs: dict[str, _RemoteRun] = {}  # by run id
        experiment = self._open_experiment(manifest, artifact_root)
        runs = self._read_runs(manifest, experiment.experiment_id)
        super().__init__(experiment.experiment_id, dict(experiment.tags), runs)

    def close(self) -> None:
        """MLflow shares its connections between clients."""

    def _apply_to_each[T](self, function: Callable[[T], None], items: Sequence[T]) -> None:
        with ThreadPoolExecutor(_THREAD_COUNT) as pool:
            list(pool.map(function, items))  # an exception cancels the calls that have not started

    def _check_connection(self) -> None:
        self._client.get_experiment(self.experiment_id)

    def _open_experiment(self, manifest: Manifest, artifact_root: str | None) -> Experiment:
        client = self._client
        if experiment := find_experiment(client, manifest.id):
            if experiment.lifecycle_stage != "active":
                client.restore_experiment(experiment.experiment_id)
            return experiment
        tags = get_initial_experiment_tags(manifest)
        existing = client.get_experiment_by_name(get_experiment_name(manifest))
        # Users create an experiment in advance to choose its permissions and artifact location.
        if existing and existing.lifecycle_stage == "active" and SWEEP_TAG not in existing.tags:
            for key in tags.keys() - existing.tags.keys():
                client.set_experiment_tag(existing.experiment_id, key, tags[key])
            return existing
        name = get_experiment_name(manifest, is_name_taken=existing is not None)
        location = artifact_root and f"{artifact_root}/{manifest.id}"
        return client.get_experiment(client.create_experiment(name, location, tags))

    def _read_runs(self, manifest: Manifest, experiment_id: str) -> dict[str, StoredRun]:
        runs: dict[str, StoredRun] = {}
        filter_string = f"tags.`{KEY_TAG}` LIKE '{manifest.id}%'"
        search = partial(self._client.search_runs, [experiment_id], filter_string, ViewType.ALL)
        runs_with_states = [
            (run, RunState.from_run_data(run.data.tags, run.data.metrics)) for run in iterate_pages(search)
        ]
        # A request that timed out may still have created a second, empty run.
        for run, state in sorted(
            runs_with_states, key=lambda pair: (pair[1] == RunState(), _is_deleted(pair[0]))
        ):
            key, run_id = run.data.tags[KEY_TAG], run.info.run_id
            if key not in runs:
                state = state if state.status == run.info.status else replace(state, revision=None)
                runs[key] = StoredRun(run_id, state, _is_deleted(run))
                self._remote_runs[run_id] = _RemoteRun(run)
            elif not _is_deleted(run) and state == RunState():
                self._client.set_terminated(run_id, RunStatus.KILLED.value)
                self._client.delete_run(run_id)
        return runs

    def _write_run(
        self, run: RunSpec, state: RunState, removed_tag_keys: set[str], removed_metric_keys: set[str]
    ) -> str:
        client, stored = self._client, self.runs.get(run.key)
        if stored is None:
            created = client.create_run(self.experiment_id, run.start_time, run.tags, run.name)
            run_id = created.info.run_id
            self._remote_runs[run_id] = _RemoteRun(created)
        else:
            run_id = stored.id
            if stored.is_deleted:
                client.restore_run(run_id)
        remote = self._remote_runs[run_id]
        for key in removed_tag_keys & remote.tags.keys():
            client.delete_tag(run_id, key)
            del remote.tags[key]
        if run.end_time is None:
            if remote.status != run.status:
                client.update_run(run_id, run.status.value)
        elif (remote.status, remote.end_time) != (run.status, run.end_time):
            client.set_terminated(run_id, run.status.value, run.end_time)
        remote.status, remote.end_time = run.status, run.end_time

        # The client cannot delete a metric, so NaN replaces its latest value.
        cleared_keys = (removed_metric_keys - run.curves.keys()) & remote.metrics.keys()
        values = dict.fromkeys(cleared_keys, math.nan) | run.metrics
        metrics = [
            Metric(key, value, state.timestamp, 0)
            for key, value in values.items()
            if remote.metrics.get(key) != value
        ]
        metrics += [Metric(key, *point) for key, points in run.curves.items() for point in points]
        params = [Param(key, value) for key, value in run.params.items() if key not in remote.param_keys]
        tags = [RunTag(key, value) for key, value in run.tags.items() if remote.tags.get(key) != value]
        # A store writes the tags of one request last.
        if len(metrics) + len(params) + len(tags) < _MAX_BATCH_ENTRIES:
            client.log_batch(run_id, metrics, params, [*tags, RunTag(STATE_TAG, state.encode())], True)
        else:
            client.log_batch(run_id, metrics, params, tags, synchronous=True)
            self._save_state(run_id, state)
        remote.metrics |= values
        remote.tags |= run.tags
        remote.param_keys |= run.params.keys()
        return str(run_id)

    def _save_state(self, run_id: str, state: RunState) -> None:
        self._client.set_tag(run_id, STATE_TAG, state.encode(), synchronous=True)

    def _delete_run(self, run_id: str) -> None:
        self._client.delete_run(run_id)

    def _write_files(self, run_id: str, files: Files) -> None:
        with _stage_files(files) as directory:
            self._open_repository(run_id).log_artifacts(directory)

    def _delete_files(self, run_id: str, names: list[str]) -> None:
        repository = self._open_repository(run_id)
        for parent in {name.rpartition("/")[0] for name in names}:
            for file in repository.list_artifacts(parent or None):
                if file.path in names:
                    repository.delete_artifacts(file.path)

    def _write_model(self, run_id: str, model: ModelSpec, files: Files) -> Files:
        client = self._client
        logged = next((each for each in self._find_models(run_id) if each.tags[KEY_TAG] == model.key), None)
        logged = logged or client.create_logged_model(
            self.experiment_id, MODEL_NAME, run_id, model.tags | {KEY_TAG: model.key}, model.params
        )
        if logged.status != "READY":
            with _stage_files(files) as directory:
                client.log_model_artifacts(logged.model_id, directory)
            outputs = client.get_run(run_id).outputs
            if not (outputs and any(output.model_id == logged.model_id for output in outputs.model_outputs)):
                client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, 0)])
            # These are also added to the run's history, where their older timestamp keeps them from showing.
            state = self.runs[self._remote_runs[run_id].tags[KEY_TAG]].state
            timestamp = min(model.timestamp, state.timestamp - 1)
            metrics = [
                Metric(*item, timestamp, 0, model_id=logged.model_id) for item in model.metrics.items()
            ]
            client.log_batch(run_id, metrics, synchronous=True)
            client.finalize_logged_model(logged.model_id, "READY")
        return files

    def _supersede_models(self, run_id: str, current_key: str | None) -> None:
        for logged in self._find_models(run_id):
            if logged.tags[KEY_TAG] != current_key:
                self._client.set_logged_model_tags(logged.model_id, {SUPERSEDED_TAG: "true"})

    def _set_experiment_tag(self, key: str, value: str | None) -> None:
        if value is None:
            self._client.delete_experiment_tag(self.experiment_id, key)
        else:
            self._client.set_experiment_tag(self.experiment_id, key, value)

    def _find_models(self, run_id: str) -> list[Any]:
        """Return the models that we logged for a run and have not superseded."""
        search = partial(
            self._client.search_logged_models, [self.experiment_id], f"source_run_id = '{run_id}'"
        )
        return [
            logged
            for logged in iterate_pages(search)
            if KEY_TAG in logged.tags and SUPERSEDED_TAG not in logged.tags
        ]

    def _open_repository(self, run_id: str) -> Any:
        return open_artifact_repository(self._remote_runs[run_id].artifact_uri, self._tracking_uri)


class _RemoteRun:
    """The values that the store has for a run, so that only changes are sent."""

    def __init__(self, run: Run) -> None:
        self.artifact_uri = run.info.artifact_uri
        self.status, self.end_time = run.info.status, run.info.end_time
        self.tags, self.metrics = dict(run.data.tags), dict(run.data.metrics)
        self.param_keys = set(run.data.params)


def find_experiment(client: MlflowClient, sweep_id: str) -> Experiment | None:
    experiments = client.search_experiments(ViewType.ALL, filter_string=f"tags.`{SWEEP_TAG}` = '{sweep_id}'")
    return experiments[0] if experiments else None


def _is_deleted(run: Run) -> bool:
    return bool(run.info.lifecycle_stage != "active")


def iterate_pages(search: Callable[..., Any]) -> Iterator[Any]:
    page = search()
    yield from page
    while page.token:
        page = search(page_token=page.token)
        yield from page


@contextmanager
def _stage_files(files: Files) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="lcrc-") as directory:
        write_files(Path(directory), files)
        yield directory
