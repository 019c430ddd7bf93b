"""The parent run of a study. Its best parameters, refit and model are those of the first repeat."""

import getpass
import json
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from lcrc_dist.errors import InputError, format_error
from lcrc_dist.saved_model import read_layout
from tracking.analysis.arrays import get_training_curves, get_weight_arrays
from tracking.analysis.summaries import StudyStatus, StudySummary, summarize_study
from tracking.analysis.weights import read_weight_columns
from tracking.figures import render_study_figures
from tracking.mlflow_export import entities
from tracking.mlflow_export.entities import (
    RANK_TAG,
    SEARCH_PREFIX,
    TRAINING_PREFIX,
    ArtifactGroup,
    Files,
    MetricPoint,
    ModelSpec,
    RunSpec,
    RunStatus,
    to_milliseconds,
)
from tracking.mlflow_export.model import build_model_files
from tracking.output.tables import format_columns_as_csv
from tracking.storage.reader import MissingFileError, SweepStorage
from tracking.storage.schema import RefitEvent, Study
from tracking.storage.state import StudyState

_MAX_DENSE_CURVE_POINTS = 10_000
_MAX_REPEATED_SWEEP_FILE_LENGTH = 5000  # in characters. A file that lists many studies is not copied to each
FIGURES_GROUP = "figures"


@dataclass
class _RefitDetails:
    """What a run needs from a refit's files, which are read only once."""

    refit: RefitEvent
    curves: dict[str, list[MetricPoint]] = field(default_factory=dict)
    has_weights: bool = False
    layout: dict[str, Any] = field(default_factory=dict)
    model_error: str | None = None


class StudyRunBuilder:
    def __init__(self, storage: SweepStorage, study: Study, sweep_file: str) -> None:
        self.study, self._sweep_file = study, sweep_file
        self.key = entities.get_study_key(storage.manifest, study)
        self.states = storage.get_repeats(study)
        self._storage = storage
        self._details: _RefitDetails | None = None
        self.summary = summarize_study(storage, study)

    def update_summary(self) -> None:
        self.summary = summarize_study(self._storage, self.study)

    def get_status(self, is_stopped: bool) -> RunStatus:
        if self.summary.state is StudyStatus.UNFINISHED:
            return RunStatus.KILLED if is_stopped else RunStatus.RUNNING
        return RunStatus.FAILED if self.summary.state is StudyStatus.FAILED else RunStatus.FINISHED

    def build_run(self, is_stopped: bool, is_best: bool) -> RunSpec:
        """Describe the study, which must have at least one trial."""
        manifest, summary = self._storage.manifest, self.summary
        status, details = self.get_status(is_stopped), self._read_refit_details()
        trials = [trial for state in self.states for trial in state.trials.values()]
        refit_times = [state.refit.ended for state in self.states if state.refit]
        end_time = to_milliseconds(max([trial.ended for trial in trials] + refit_times))
        # These are tags, because a longer search may find better values and params are immutable.
        best_params = {key: value for key, value in summary.params.items() if key in self.study.space}
        tags = {
            "level": "study",
            **entities.get_common_tags(manifest, self.study),
            "state": summary.state.value,
            "metric": manifest.metric,
            "best": is_best or None,
            "best_trial": summary.best_trial,
            **entities.sanitize_params({f"best.{key}": value for key, value in best_params.items()}),
            "fingerprint": manifest.get_dataset(self.study).fingerprint,
            "stop_reason": summary.stop_reason,
            "warning": " ".join(summary.warnings) or None,
            "refit_warning": summary.refit_warning,
            "error": summary.error,
            "export_error": details and (details.refit.export_error or details.model_error),
            "mlflow.user": _get_user_name(),
            "mlflow.source.name": "lcrc",
            RANK_TAG: entities.format_rank(manifest, summary.validation_score, tie_breaker=not is_best),
        }
        metrics = _collect_scores(summary) | entities.convert_params_to_metrics(self.study, summary.params)
        return RunSpec(
            key=self.key,
            name=entities.sanitize_name(self.study.id),
            parent_key=None,
            status=status,
            start_time=to_milliseconds(manifest.created) - 1,  # so that studies sort before all trials
            end_time=None if status is RunStatus.RUNNING else end_time,
            params=entities.sanitize_params(self.study.fixed),
            tags=entities.sanitize_tags(tags),
            metrics=entities.sanitize_metrics(metrics),
            curves=(details.curves if details else {})
            | self._build_search_curves(status is RunStatus.RUNNING),
            artifacts=self._build_artifact_groups(details, f"{end_time}/{len(trials)}", is_best),
            model=self._build_model(details) if details else None,
        )

    def _read_refit_details(self) -> _RefitDetails | None:
        if (refit := self.states[0].refit) is None:
            return None
        if self._details is None or self._details.refit is not refit:
            self._details = _read_refit_details(self._storage, refit)
        return self._details

    def _build_search_curves(self, is_running: bool) -> dict[str, list[MetricPoint]]:
        curves = {}
        for state in self.states:
            suffix = f".repeat_{state.repeat}" if len(self.states) > 1 else ""
            for name, points in _compute_search_curves(state, is_running).items():
                if points:
                    curves[f"{SEARCH_PREFIX}{name}{suffix}"] = points
        return curves

    def _build_artifact_groups(
        self, details: _RefitDetails | None, progress: str, is_best: bool
    ) -> dict[str, ArtifactGroup]:
        revision = self._storage.manifest.revision
        has_sweep_file = is_best or len(self._sweep_file) <= _MAX_REPEATED_SWEEP_FILE_LENGTH
        groups = {
            "provenance": ArtifactGroup(
                str(revision) if has_sweep_file else f"{revision}/no sweep file",
                partial(self._load_provenance_files, has_sweep_file),
            ),
            FIGURES_GROUP: ArtifactGroup(f"{progress}/{revision}", self._load_figure_files),
        }
        if details and not details.refit.error:
            refit_revision = f"{details.refit.number}/{to_milliseconds(details.refit.ended)}"
            groups["refit"] = ArtifactGroup(refit_revision, partial(self._load_refit_files, details))
        return groups

    def _build_model(self, details: _RefitDetails) -> ModelSpec | None:
        refit, storage = details.refit, self._storage
        if (location := refit.model) is None or details.model_error:
            return None
        trial = self.states[0].trials[refit.number]
        # With repeats, the run's scores are means, and these are the scores of this one model.
        scores = {"validation_score": trial.score}
        if self.summary.test_score is not None:
            scores["test_score"] = next(iter(refit.tests.values()), {}).get(storage.manifest.metric)
        tags = {
            **entities.get_common_tags(storage.manifest, self.study),
            "trial": refit.number,
            "n_features": details.layout.get("n_features"),
        }
        return ModelSpec(
            key=f"{self.key}/{refit.number}{f'.{trial.revision}' if trial.revision else ''}",
            timestamp=to_milliseconds(refit.ended),
            params=entities.sanitize_params(self.study.fixed | trial.params),
            tags=entities.sanitize_tags(tags),
            metrics=entities.sanitize_metrics(scores),
            load_files=lambda: build_model_files(storage.get_verified_path(location)),
        )

    def _load_provenance_files(self, has_sweep_file: bool) -> Files:
        manifest = self._storage.manifest
        dataset = manifest.get_dataset(self.study)
        provenance = {
            "fingerprint": dataset.fingerprint,
            "data": dataset.summary,
            "notes": dataset.notes,
            "searched": {key: distribution.to_config() for key, distribution in self.study.space.items()},
            "versions": manifest.versions,
            "code_fingerprints": self.study.code_fingerprints or manifest.code_fingerprints,
        }
        texts = {"provenance.json": json.dumps(provenance, indent=2, ensure_ascii=False)}
        texts |= {"sweep.toml": self._sweep_file} if has_sweep_file else {}
        return {name: text.encode(errors="replace") for name, text in texts.items()}

    def _load_figure_files(self) -> Files:
        if (refit := self.states[0].refit) and refit.arrays:
            self._storage.get_verified_path(refit.arrays)  # otherwise incomplete figures would be final
        try:
            return render_study_figures(self._storage, self.study)
        except Exception as error:  # a user's task may store arrays of any shape
            return {"figures-error.txt": format_error(error).encode(errors="replace")}

    def _load_refit_files(self, details: _RefitDetails) -> Files:
        if details.refit.arrays is None:
            return {}
        files: dict[str, Any] = {"arrays.npz": self._storage.get_verified_path(details.refit.arrays)}
        if details.has_weights:
            columns = read_weight_columns(self._storage, details.refit)
            files["weights.csv"] = format_columns_as_csv(columns).encode(errors="replace")
        return files


def _read_refit_details(storage: SweepStorage, refit: RefitEvent) -> _RefitDetails:
    """A missing file must not block the scores. It is reported when the artifacts are written."""
    details, timestamp = _RefitDetails(refit), to_milliseconds(refit.ended)
    with suppress(MissingFileError):
        arrays = storage.read_arrays(refit)
        details.has_weights = bool(get_weight_arrays(arrays))
        for name, curve in get_training_curves(arrays).items():
            points = [MetricPoint(value, timestamp, step) for step, value in enumerate(curve.tolist())]
            details.curves[TRAINING_PREFIX + entities.sanitize_key(name)] = points
    try:
        details.layout = read_layout(storage.get_verified_path(refit.model)) if refit.model else {}
    except MissingFileError:
        pass
    except InputError as error:  # a user's task may store anything as its model
        details.model_error = format_error(error)
    return details


def _compute_search_curves(state: StudyState, is_running: bool) -> dict[str, list[MetricPoint]]:
    """Return the scores by trial number.

    During a search they end before the first trial without a result, so that points are only appended.
    Of a long search they have every tenth trial, then every hundredth, and each new best trial.
    """
    scores: list[MetricPoint] = []
    best_scores: list[MetricPoint] = []
    select_better, stride = max if state.maximize else min, 1
    for index, number in enumerate(sorted(state.trials)):
        if number != index and is_running:
            break
        while number >= stride * _MAX_DENSE_CURVE_POINTS:
            stride *= 10
        if (score := (trial := state.trials[number]).score) is not None:
            best_score = select_better(score, best_scores[-1].value) if best_scores else score
            if number % stride and best_scores and best_score == best_scores[-1].value:
                continue
            timestamp = to_milliseconds(trial.ended)
            scores.append(MetricPoint(score, timestamp, number))
            best_scores.append(MetricPoint(best_score, timestamp, number))
    return {"trial_score": scores, "best_so_far": best_scores}


def _collect_scores(summary: StudySummary) -> dict[str, float | None]:
    scores = {
        "validation_score": summary.validation_score,
        "validation_std": summary.validation_std,
        "test_score": summary.test_score,
        "test_std": summary.test_std,
        "trials_completed": summary.trials_completed,
        "trials_pruned": summary.trials_pruned or None,
        "trials_failed": summary.trials_failed,
        "trials_total": summary.trials_total,
        **{f"refit.{name}": value for name, value in summary.refit_metrics.items()},
    }
    for name, test in summary.tests.items():
        if len(summary.tests) > 1 or len(test.metrics) > 1:  # otherwise "test_score" is the only value
            prefix = "test" if name == "test" else f"test.{name}"
            scores |= {f"{prefix}.{key}": value for key, value in test.metrics.items()}
    return scores


def _get_user_name() -> str:
    try:
        return getpass.getuser()
    except OSError:  # a container's user id may have no name
        return "unknown"
