"""What Optuna computes from a sweep's recorded trials: parameter importances, and a storage for its tools."""

import random
import shlex
import tempfile
from dataclasses import replace
from pathlib import Path

import optuna
from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend
from sqlalchemy import URL

from lcrc_dist.errors import InputError
from lcrc_dist.utils.thread_warnings import ignore_warnings
from sweeps.search.optuna_studies import silence_optuna, to_optuna_study
from tracking.analysis.statistics import compute_mean
from tracking.storage.reader import SweepStorage
from tracking.storage.schema import Study, TrialState

_MIN_TRIALS = 10  # PED-ANOVA compares the best tenth of the trials with all of them
_MAX_TRIALS = 20_000
_SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")


def compute_importances(storage: SweepStorage, study: Study) -> dict[str, float]:
    """Return the PED-ANOVA importances for the first objective, averaged over the repeats, largest first.

    The result is empty if no repeat has enough trials with different scores.
    """
    results = []
    for state in storage.get_repeats(study):
        # Optuna ignores pruned trials, without which only the good region of the space would be left.
        numbers = sorted(number for number, trial in state.trials.items() if trial.values)
        if len(numbers) > _MAX_TRIALS:  # at random, since every nth Sobol point lies in a part of the space
            numbers = random.Random(0).sample(numbers, _MAX_TRIALS)
        trials = {
            trial.number: replace(trial, state=TrialState.COMPLETE, values=trial.values[:1])
            for trial in map(state.trials.__getitem__, numbers)
        }
        if len(trials) >= _MIN_TRIALS and len({trial.values[0] for trial in trials.values()}) > 1:
            with ignore_warnings():  # about conditional parameters with few trials
                optuna_study = to_optuna_study(replace(state, trials=trials), storage.manifest.objectives[:1])
                importances = optuna.importance.get_param_importances(optuna_study, normalize=False)
            # Optuna would normalize all zeros to equal importances.
            if total := sum(importances.values()):
                results.append({name: float(value / total) for name, value in importances.items()})
    if not results:
        return {}
    means = {name: compute_mean([result.get(name, 0.0) for result in results]) for name in study.space}
    return dict(sorted(means.items(), key=lambda item: -item[1]))


def write_optuna_storage(storage: SweepStorage, path: Path) -> str:
    """Write one Optuna study per study and repeat to `path`, and return the command that opens it."""
    is_sqlite = path.suffix.lower() in _SQLITE_SUFFIXES
    try:
        # A failed export leaves no partial file.
        with tempfile.TemporaryDirectory(prefix=".optuna-", dir=path.parent) as directory, silence_optuna():
            temporary_path = Path(directory, "storage")
            if is_sqlite:
                database = RDBStorage(_get_sqlite_url(temporary_path))
                _copy_studies(storage, database)
                database.engine.dispose()
            else:
                _copy_studies(storage, JournalStorage(JournalFileBackend(str(temporary_path))))
            temporary_path.rename(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    return f"optuna-dashboard {shlex.quote(_get_sqlite_url(path) if is_sqlite else str(path))}"


def _copy_studies(storage: SweepStorage, destination: BaseStorage) -> None:
    manifest = storage.manifest
    for state in storage.states.values():
        source = to_optuna_study(state, manifest.objectives)
        has_repeats = manifest.get_dataset(state.study).repeat_count > 1
        name = f"{state.study.id} (repeat {state.repeat})" if has_repeats else state.study.id
        copy = optuna.create_study(storage=destination, study_name=name, directions=source.directions)
        with ignore_warnings(optuna.exceptions.ExperimentalWarning):
            copy.set_metric_names([objective.metric for objective in manifest.objectives])
        copy.set_user_attr("fixed", state.study.fixed)
        copy.add_trials(source.get_trials(deepcopy=False))


def _get_sqlite_url(path: Path) -> str:
    return URL.create("sqlite", database=str(path)).render_as_string()
