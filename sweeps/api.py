"""Running and reading sweeps from Python."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lcrc_dist.errors import InputError, SweepError
from sweeps.execution.console import log_to_stderr
from tracking.analysis.selection import select_model, select_refit, select_state
from tracking.analysis.summaries import summarize_studies, summarize_trials
from tracking.output.records import to_frame
from tracking.storage.reader import SweepStorage

if TYPE_CHECKING:
    import optuna
    import pandas as pd
    from sklearn.pipeline import Pipeline

__all__ = ["InputError", "SweepError", "SweepResult", "load", "run"]


class SweepResult:
    """The results of a sweep, as returned by `run` and `load`.

    Parameters
    ----------
    storage : SweepStorage
        The opened sweep directory.

    Attributes
    ----------
    folder : pathlib.Path
        The sweep directory.
    """

    def __init__(self, storage: SweepStorage) -> None:
        self.storage = storage
        self.folder = storage.directory

    def __repr__(self) -> str:
        return f"SweepResult({str(self.folder)!r}, status={self.status!r})"

    @property
    def status(self) -> str:
        """The sweep's status, such as "finished", "finished with failures", "timeout" or "running"."""
        return self.storage.status.value

    @cached_property
    def studies(self) -> pd.DataFrame:
        """One row per study. Each parameter has a column, such as "model.lam"."""
        return to_frame(self.storage, summarize_studies(self.storage))

    @cached_property
    def trials(self) -> pd.DataFrame:
        """One row per trial. Each parameter has a column, such as "model.lam"."""
        return to_frame(self.storage, summarize_trials(self.storage))

    def model(self, study: str | None = None, repeat: int = 0, trust: bool = False) -> Pipeline:
        """Load a study's refitted model.

        Parameters
        ----------
        study : str, default=None
            The study's id. None selects the study with the best validation score.
        repeat : int, default=0
            The index of the repeat.
        trust : bool, default=False
            Whether to load steps that are not part of lcrc-dist, which can run code.

        Returns
        -------
        sklearn.pipeline.Pipeline
            A pipeline that takes raw samples and predicts the original labels.
        """
        from lcrc_dist.saved_model import load_model

        return load_model(select_model(self.storage, study, repeat)[1], trust=trust)

    def arrays(self, study: str | None = None, repeat: int = 0, trial: int | None = None) -> dict[str, Any]:
        """Load what a study's refit learned and predicted.

        Parameters
        ----------
        study : str, default=None
            The study's id. None selects the study with the best validation score.
        repeat : int, default=0
            The index of the repeat.
        trial : int, default=None
            The number of a trial, to load the arrays that a swept function returned, named NAME.SPLIT.
            None selects the refit.

        Returns
        -------
        dict of numpy.ndarray
            Weights, predictions and training curves, or the matrices of a low-rank model.
        """
        if trial is not None:
            return self._read_trial_arrays(study, repeat, trial)
        return self.storage.read_arrays(select_refit(self.storage, study, repeat))

    def weights(self, study: str | None = None, repeat: int = 0, trial: int | None = None) -> pd.DataFrame:
        """Load the learned sample weights.

        Parameters
        ----------
        study : str, default=None
            The study's id. None selects the study with the best validation score.
        repeat : int, default=0
            The index of the repeat.
        trial : int, default=None
            The number of a trial. None selects the refit on all training data.

        Returns
        -------
        pandas.DataFrame
            For the refit, one row per training sample. For a trial, one row per split and sample.
        """
        import pandas as pd

        from tracking.analysis.weights import read_weight_columns

        if trial is None:
            return pd.DataFrame(read_weight_columns(self.storage, select_refit(self.storage, study, repeat)))
        return pd.DataFrame(self._read_trial_arrays(study, repeat, trial))

    def _read_trial_arrays(self, study: str | None, repeat: int, trial: int) -> dict[str, Any]:
        state = select_state(self.storage, study, repeat)
        if trial not in state.weights:
            raise InputError(f"there are no stored weights or arrays of trial {trial}")
        if (arrays := self.storage.read_weights(state.trials[trial])) is None:
            raise InputError(
                f"the weights of trial {trial} are missing or corrupt. Run the sweep again to rebuild them"
            )
        return arrays

    def optuna_study(self, study: str | None = None, repeat: int = 0) -> optuna.Study:
        """Convert a study's trials to an in-memory Optuna study, for its plots and importances.

        Parameters
        ----------
        study : str, default=None
            The study's id. None selects the study with the best validation score.
        repeat : int, default=0
            The index of the repeat.

        Returns
        -------
        optuna.Study
            One Optuna trial per trial, with our trial number in `user_attrs["number"]`.
        """
        from sweeps.search.optuna_studies import to_optuna_study

        return to_optuna_study(select_state(self.storage, study, repeat), self.storage.manifest.objectives)


def run(
    sweep: str | Path | Mapping[str, Any],
    out: str | Path = "lcrc-runs",
    *,
    overrides: Mapping[str, Any] | None = None,
    executor: str = "auto",
    address: str | None = None,
    quiet: bool = False,
    verbose: bool = False,
    restart: bool = False,
    retry_failed: bool = False,
    strict: bool = False,
) -> SweepResult:
    """Run or continue a sweep.

    Parameters
    ----------
    sweep : str, pathlib.Path or dict
        A sweep file, or a dict of the same shape whose data may be arrays or DataFrames.
    out : str or pathlib.Path, default="lcrc-runs"
        The output directory. It holds one directory per sweep, and the MLflow store.
    overrides : dict, default=None
        Values by dotted key, such as ``{"search.trials": 200}``, that replace those of `sweep`.
    executor : {"auto", "ray", "inline"}, default="auto"
        Whether trials run on Ray actors or in this process. "auto" is "ray", except that a short sweep of
        built-in models starts in this process, and moves to Ray if that saves time.
    address : str, default=None
        The HOST:PORT of a Ray cluster, or "auto". None uses RAY_ADDRESS, the Ray that this process is
        connected to, or a new local Ray.
    quiet : bool, default=False
        Whether to hide progress. Warnings are always printed.
    verbose : bool, default=False
        Whether to print the output of Ray's workers, which is also kept in the sweep's workers.log.
    restart : bool, default=False
        Whether to archive and rerun the studies whose code has changed, instead of raising InputError.
    retry_failed : bool, default=False
        Whether to rerun failed trials.
    strict : bool, default=False
        Whether to raise SweepError if any study fails, and not only if all do.

    Returns
    -------
    SweepResult
        The results.

    Raises
    ------
    InputError
        If the input is invalid. No trial has run.
    SweepError
        If the sweep cannot continue, or its studies fail. Finished trials are kept.
    Stopped
        On SIGINT or SIGTERM.
    """
    from sweeps.execution.executors import RunOptions
    from sweeps.execution.messages import log_export_result
    from sweeps.execution.runner import raise_on_failure, run_sweep

    options = RunOptions(
        executor=executor, address=address, restart=restart, retry_failed=retry_failed, verbose=verbose
    )
    with log_to_stderr(quiet):
        storage, export_result = run_sweep(sweep, out, overrides or {}, options)
        log_export_result(export_result)
    raise_on_failure(storage, strict)
    return SweepResult(storage)


def load(folder: str | Path) -> SweepResult:
    """Open a sweep without running or modifying it.

    Parameters
    ----------
    folder : str or pathlib.Path
        The sweep directory, such as "lcrc-runs/digits".

    Returns
    -------
    SweepResult
        The results so far.
    """
    return SweepResult(SweepStorage(folder))
