"""The `SweepSearchCV` estimator."""

import copy
import time
from collections.abc import Callable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, check_random_state, get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from lcrc_dist.errors import InputError, SweepError
from lcrc_dist.search_space import MAX_TRIALS, Choices, count_points, get_finite_axes
from lcrc_dist.tasks.estimator import EstimatorTask
from lcrc_dist.utils.cache import NULL_CACHE
from lcrc_dist.utils.signatures import get_parameters
from lcrc_dist.utils.validation import check_count
from sweeps.execution.runner import RunOptions
from sweeps.search_cv.engine import run_estimator_sweep
from sweeps.search_cv.results import build_cv_results
from sweeps.search_cv.spaces import convert_spaces
from tracking.storage.reader import SweepStorage


def _delegate_method(name: str) -> Any:
    def is_available(search: SweepSearchCV) -> bool:
        return bool(search.refit) and hasattr(getattr(search, "best_estimator_", search.estimator), name)

    def method(self: SweepSearchCV, X: Any) -> Any:
        check_is_fitted(self)
        return getattr(self.best_estimator_, name)(X)

    method.__name__ = name
    method.__doc__ = f"""Call `{name}` of `best_estimator_`.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The samples, in any form that the estimator accepts.

    Returns
    -------
    numpy.ndarray
        The estimator's result.
    """
    return available_if(is_available)(method)


class SweepSearchCV(MetaEstimatorMixin, BaseEstimator):
    """A cross-validated hyperparameter search that replaces GridSearchCV and RandomizedSearchCV.

    Each worker holds a split, and fits a pipeline's unchanged leading steps once. The trials are the same
    for every executor. Each `random_state` of the estimator that is None gets this search's seed.

    Parameters
    ----------
    estimator : estimator
        Any scikit-learn estimator or Pipeline.
    param_distributions : dict or list of dict
        For each parameter name, such as "svc__C", a list of values, a frozen SciPy distribution or an
        Optuna distribution. Each dict of a list is searched separately.
    n_trials : int, default=None
        The number of settings to try for each dict. None tries a whole grid, and otherwise 50.
    cv : int, splitter or iterable of (train, test) indices, default=None
        As for GridSearchCV. None is 5-fold cross-validation, stratified for a classifier.
    scoring : str, callable, list or dict, default=None
        As for GridSearchCV. None uses the estimator's `score`. Of several metrics, the one that `refit`
        names is optimized, or else the first.
    sampler : str or optuna.samplers.BaseSampler, default="auto"
        "grid", "tpe", "rustuna", "cmaes", "nsga2", "qmc", "random", an import path or an Optuna sampler.
        "auto" is "grid" if all values are lists whose combinations fit in `n_trials`, and otherwise "tpe".
    pruner : str or optuna.pruners.BasePruner, default=None
        "racing", an import path or an Optuna pruner, to stop a trial after some of its splits.
    refit : bool, str or callable, default=True
        Whether to fit `best_estimator_` to all the data. With several metrics, the name of the one to
        select by. A callable takes `cv_results_` and returns `best_index_`.
    random_state : int, RandomState or None, default=0
        The seed of the sampler. None draws one.
    executor : {"auto", "ray", "inline"}, default="auto"
        "auto" runs jobs in this process until their durations show that Ray repays its startup. A local Ray
        stays up for later searches.
    out : str or pathlib.Path, default=None
        An output directory. With it, the search is logged to MLflow, and `fit` continues a stored search.
        None leaves nothing on disk.
    name : str, default="search"
        The name of the sweep in `out`.
    n_jobs : int, default=None
        The maximum number of workers. None and negative values use every core.
    address : str, default=None
        The HOST:PORT of a Ray cluster. None uses RAY_ADDRESS, a connected Ray, or a local one.
    in_flight : int, default=8
        How many trials of an adaptive search may run at once.
    early_stopping_trials : int, default=None
        End the search after this many trials without improvement.
    timeout : float, default=None
        Seconds after which the search ends with the best trial so far.
    trial_timeout : float, default=None
        Seconds after which one fit and its scoring fail.
    error_score : "raise" or numpy.nan, default=numpy.nan
        Whether a failed fit raises its exception after the search, or scores NaN. If all fail, it is raised.
    return_train_score : bool, default=False
        Whether `cv_results_` includes the scores on the training splits.
    restart : bool, default=False
        Whether to archive a stored search whose estimator, scoring or code has changed, instead of raising.
    verbose : int, default=0
        If positive, progress is printed on stderr.

    Attributes
    ----------
    cv_results_ : dict
        As for GridSearchCV, plus "state": "complete", "pruned" or "failed". Splits that did not run are NaN.
    best_estimator_ : estimator
        The refitted estimator, unless `refit` is False.
    best_params_ : dict
        The best setting. Of tied settings, it is the one nearest to their center.
    best_score_ : float
        Its mean validation score.
    best_index_ : int
        Its row in `cv_results_`.
    scorer_ : callable or dict of callable
        The scorer, or with several metrics the scorers by name.
    multimetric_ : bool
        Whether `scoring` names several metrics.
    n_splits_ : int
        The number of splits.
    refit_time_ : float
        The seconds that the refit took.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.svm import SVC
    >>> from sweeps import SweepSearchCV
    >>> SweepSearchCV(SVC(), {"C": [0.01, 10]}).fit(*load_iris(return_X_y=True)).best_params_
    {'C': 10}
    """

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        n_trials: int | None = None,
        cv: Any = None,
        scoring: Any = None,
        sampler: Any = "auto",
        pruner: Any = None,
        refit: bool | str | Callable[[dict[str, Any]], int] = True,
        random_state: Any = 0,
        executor: str = "auto",
        out: str | Path | None = None,
        name: str = "search",
        n_jobs: int | None = None,
        address: str | None = None,
        in_flight: int = 8,
        early_stopping_trials: int | None = None,
        timeout: float | None = None,
        trial_timeout: float | None = None,
        error_score: Any = np.nan,
        return_train_score: bool = False,
        restart: bool = False,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.param_distributions = param_distributions
        self.n_trials = n_trials
        self.cv = cv
        self.scoring = scoring
        self.sampler = sampler
        self.pruner = pruner
        self.refit = refit
        self.random_state = random_state
        self.executor = executor
        self.out = out
        self.name = name
        self.n_jobs = n_jobs
        self.address = address
        self.in_flight = in_flight
        self.early_stopping_trials = early_stopping_trials
        self.timeout = timeout
        self.trial_timeout = trial_timeout
        self.error_score = error_score
        self.return_train_score = return_train_score
        self.restart = restart
        self.verbose = verbose

    predict = _delegate_method("predict")
    predict_proba = _delegate_method("predict_proba")
    predict_log_proba = _delegate_method("predict_log_proba")
    decision_function = _delegate_method("decision_function")
    score_samples = _delegate_method("score_samples")
    transform = _delegate_method("transform")
    inverse_transform = _delegate_method("inverse_transform")

    def fit(self, X: Any, y: Any = None, *, groups: Any = None, **fit_params: Any) -> Self:
        """Run the search, and refit the best setting.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples, in any form that the estimator accepts.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
            The targets. None for an unsupervised estimator.
        groups : array-like of shape (n_samples,), default=None
            Group labels for the splitter.
        **fit_params : dict
            Arguments of the estimator's `fit`. Those with one entry per sample are split with `X`.
            `sample_weight` also weights the scores, and in a Pipeline it goes to the final step.

        Returns
        -------
        SweepSearchCV
            This search.
        """
        if y is None and hasattr(self.estimator, "__sklearn_tags__") and get_tags(self).target_tags.required:
            raise InputError(
                f"{type(self.estimator).__name__} requires y to be passed, but the target y is None"
            )
        if fit_params and get_config()["enable_metadata_routing"]:
            raise InputError(
                f"Metadata routing is not supported, so fit cannot route {', '.join(fit_params)}. "
                "Call fit inside sklearn.config_context(enable_metadata_routing=False)"
            )
        if self.n_trials is not None:
            check_count("n_trials", self.n_trials)
        spaces, decoder = convert_spaces(self.param_distributions)
        X, y, groups = indexable(X, y, groups)
        task = self._create_task(decoder, X, y, groups, fit_params)
        for space in spaces:  # raises for a parameter that the estimator lacks
            task.build_estimator({name: each.get_value_at(0) for name, each in space.items()})
        options = RunOptions(executor=self.executor, address=self.address, restart=self.restart)
        tables = self._get_tables(task, spaces)
        storage = run_estimator_sweep(task, spaces, tables, self.out, options, bool(self.verbose))
        best_params = self._set_results(task, storage)
        if self.refit:
            started = time.perf_counter()
            estimator = task.build_estimator(best_params)
            estimator.fit(task.X, *([] if y is None else [task.y]), **task.fit_params)
            self.best_estimator_, self.refit_time_ = estimator, time.perf_counter() - started
        return self

    def score(self, X: Any, y: Any = None) -> float:
        """Score `best_estimator_` with the metric that the search optimized.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
            The targets.

        Returns
        -------
        float
            The score. Higher is better.
        """
        check_is_fitted(self)
        scorer = next(iter(self.scorer_.values())) if isinstance(self.scorer_, dict) else self.scorer_
        score = scorer(self.best_estimator_, X, *([] if y is None else [y]))
        return float(score[self.refit] if isinstance(score, Mapping) else score)

    @property
    def classes_(self) -> np.ndarray:
        """The class labels of `best_estimator_`."""
        classes: np.ndarray = self.best_estimator_.classes_
        return classes

    @property
    def n_features_in_(self) -> int:
        """The number of features that `best_estimator_` was fitted with."""
        return int(self.best_estimator_.n_features_in_)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the features that `best_estimator_` was fitted with."""
        names: np.ndarray = self.best_estimator_.feature_names_in_
        return names

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), copy.deepcopy(get_tags(self.estimator))
        tags.estimator_type, tags.input_tags, tags.target_tags = (
            inner.estimator_type,
            inner.input_tags,
            inner.target_tags,
        )
        tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
        return tags

    def _create_task(
        self, decoder: Any, X: Any, y: Any, groups: Any, fit_params: dict[str, Any]
    ) -> EstimatorTask:
        if not (
            self.error_score == "raise"
            or (isinstance(self.error_score, float) and np.isnan(self.error_score))
        ):
            raise InputError(f'error_score must be "raise" or numpy.nan; got {self.error_score!r}')
        scorers = self._create_scorers()
        splitter = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        splits = [(np.asarray(train), np.asarray(test)) for train, test in splitter.split(X, y, groups)]
        if not splits:
            raise InputError("cv yields no splits")
        fit_params, weights = dict(fit_params), fit_params.get("sample_weight")
        if weights is not None:
            weights = fit_params["sample_weight"] = indexable(X, weights)[1]
        if isinstance(self.estimator, Pipeline) and "sample_weight" in fit_params:
            fit_params[f"{self.estimator.steps[-1][0]}__sample_weight"] = fit_params.pop("sample_weight")
        score_params = {
            name: {"sample_weight": weights} if weights is not None and _accepts_weights(scorer) else {}
            for name, scorer in scorers.items()
        }
        seed = self.random_state
        seed = int(seed) if isinstance(seed, Integral) else int(check_random_state(seed).randint(2**31))
        return EstimatorTask(
            clone(self.estimator),
            decoder,
            X,
            y,
            splits,
            scorers,
            fit_params,
            score_params,
            seed,
            self.return_train_score,
        )

    def _create_scorers(self) -> dict[str, Any]:
        """Return the scorers by name, with the one that is optimized first."""
        scoring = self.scoring
        if not isinstance(scoring, list | tuple | set | Mapping):
            # A callable may return a dict of metrics, of which `refit` names one.
            name = self.refit if callable(scoring) and isinstance(self.refit, str) else "score"
            return {name: check_scoring(self.estimator, scoring)}
        if not isinstance(scoring, Mapping):
            scoring = {name: name for name in (sorted(scoring) if isinstance(scoring, set) else scoring)}
        if not scoring or (isinstance(self.refit, str) and self.refit not in scoring):
            raise InputError(f"refit must name one of the metrics {list(scoring)}; got {self.refit!r}")
        names = sorted(scoring, key=lambda name: name != self.refit)
        return {name: check_scoring(self.estimator, scoring[name]) for name in names}

    def _get_tables(self, task: EstimatorTask, spaces: list[Any]) -> dict[str, Any]:
        sampler = self.sampler
        if sampler == "auto":
            limit = self.n_trials or MAX_TRIALS
            is_grid = all(
                all(isinstance(each, Choices) for each in space.values())
                and count_points(space, get_finite_axes(space) or {}, limit + 1) <= limit
                for space in spaces
            )
            sampler = "grid" if is_grid else "tpe"
        keys = ("pruner", "in_flight", "early_stopping_trials", "timeout", "trial_timeout")
        return {
            "name": self.name,
            "seed": task.seed,
            "search": {"trials": self.n_trials, "sampler": sampler}
            | {key: getattr(self, key) for key in keys},
            "tracking": {"mlflow": self.out is not None},
            "resources": {"max_workers": self.n_jobs if self.n_jobs and self.n_jobs > 0 else None},
        }

    def _set_results(self, task: EstimatorTask, storage: SweepStorage) -> dict[str, Any]:
        """Set the attributes that describe the search, and return the best trial's stored parameters."""
        states = list(storage.states.values())
        trials = [trial for state in states for _, trial in sorted(state.trials.items())]
        best_trials = [state.best_trial for state in states if state.best_trial]
        failed = next((trial for trial in trials if trial.error), None)
        if failed and (self.error_score == "raise" or not best_trials):
            for index in range(task.split_count):  # in this process, for the original exception and traceback
                if not self.trial_timeout:
                    task.evaluate(failed.params, 0, index, NULL_CACHE)
            raise SweepError(f"trial {failed.number} failed: {failed.error}")
        if not best_trials:
            raise SweepError(f"no trial completed within timeout={self.timeout} s")
        params = [task.decoder.decode_params(trial.params) for trial in trials]
        self.cv_results_ = build_cv_results(trials, params, task.split_count)
        if callable(self.refit):
            self.best_index_ = int(self.refit(self.cv_results_))
        else:
            self.best_index_ = trials.index(max(best_trials, key=lambda trial: trial.values[0]))
        self.best_params_ = params[self.best_index_]
        self.best_score_ = float(self.cv_results_[f"mean_test_{task.metric}"][self.best_index_])
        self.multimetric_ = isinstance(self.scoring, list | tuple | set | Mapping)
        self.scorer_ = task.scorers if self.multimetric_ else task.scorers[task.metric]
        self.n_splits_ = task.split_count
        return trials[self.best_index_].params


def _accepts_weights(scorer: Any) -> bool:
    if type(scorer).__module__.startswith("sklearn.metrics"):
        # Its routing lists the metadata that the metric or the estimator's `score` accepts.
        requests = getattr(scorer.get_metadata_routing(), "score", None)
        return requests is None or "sample_weight" in requests.requests  # a Pipeline has a router
    return "sample_weight" in get_parameters(scorer)
