"""The `SweepSearchCV` estimator."""

import copy
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.model_selection import check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, check_random_state, get_tags, indexable
from sklearn.utils.metadata_routing import process_routing

from lcrc_dist.errors import InputError, SweepError, format_error
from lcrc_dist.search_space import MAX_TRIALS, Choices, count_points, get_finite_axes
from lcrc_dist.tasks.cached_pipeline import get_weight_argument
from lcrc_dist.tasks.estimator import EstimatorTask, SearchCallbacks, observe_fit
from lcrc_dist.tasks.estimator_spec import InstanceSpec
from lcrc_dist.tasks.partition import SampleSet
from lcrc_dist.tasks.scoring import accepts_sample_weight
from lcrc_dist.utils.cache import NULL_CACHE
from lcrc_dist.utils.sklearn_internals import (
    BaseSearchCV,
    MultimetricScorer,
    fit_context,
    index_metadata,
    report_fit_failures,
)
from lcrc_dist.utils.thread_warnings import ignore_warnings
from lcrc_dist.utils.validation import check_count
from lcrc_dist.workers.interruptions import call_with_timeout
from sweeps.config.studies import DEFAULT_TRIAL_COUNT
from sweeps.execution.executors import RunOptions
from sweeps.execution.runner import NO_FEASIBLE_TRIAL
from sweeps.search_cv import results
from sweeps.search_cv.engine import run_estimator_sweep
from sweeps.search_cv.spaces import convert_spaces
from tracking.storage.schema import TrialEvent, TrialState
from tracking.storage.writer import JournalWriter


class SweepSearchCV(BaseSearchCV):
    """A cross-validated hyperparameter search that replaces GridSearchCV and RandomizedSearchCV.

    Each worker holds a split, and fits a pipeline's unchanged leading steps once. The trials are the same
    for every executor. Each `random_state` in the estimator that is None gets a seed of its own.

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
        The seed of the sampler, from which those of the estimator derive. None draws one.
    executor : {"auto", "ray", "inline"}, default="auto"
        "auto" runs jobs in this process until their durations show that Ray repays its startup. A local Ray
        stays up for later searches.
    out : str or pathlib.Path, default=None
        An output directory. With it, the search and its best estimator are saved and logged to MLflow, and
        `fit` continues a stored search. None leaves nothing on disk.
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
    error_score : "raise" or float, default=numpy.nan
        The score of a failed fit, which causes a FitFailedWarning. "raise" raises its exception after the
        search, as also happens if all fits fail.
    return_train_score : bool, default=False
        Whether `cv_results_` includes the scores on the training splits.
    restart : bool, default=False
        Whether to archive a stored search whose estimator, scoring or code has changed, instead of raising.
    verbose : int, default=0
        If positive, progress is printed on stderr.

    Attributes
    ----------
    cv_results_ : dict
        As for GridSearchCV, plus "state": "complete", "pruned", "infeasible" or "failed". Splits that did
        not run are NaN.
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

    _parameter_constraints: ClassVar[dict[str, Any]] = BaseSearchCV._parameter_constraints | {
        "scoring": [*BaseSearchCV._parameter_constraints["scoring"], set]
    }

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

    @fit_context(prefer_skip_nested_validation=False)
    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Run the search, and refit the best setting.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples, in any form that the estimator accepts.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
            The targets. None for an unsupervised estimator.
        **params : dict
            `groups` for the splitter, and arguments of the estimator's `fit`. Those with one entry per sample
            are split with `X`. `sample_weight` also weights the scores, and in a Pipeline it goes to the
            final step. With metadata routing enabled, each goes to the objects that request it.

        Returns
        -------
        SweepSearchCV
            This search.
        """
        if self.n_trials is not None:
            check_count("n_trials", self.n_trials)
        spaces, objects = convert_spaces(self.param_distributions, is_stored=self.out is not None)
        root_context = self._init_callback_context(max_subtasks=1 + (self.refit is not False))
        X, y = indexable(X, y)
        routed = self._get_routed_params_for_fit(index_metadata(X, params))
        task = self._create_task(objects, X, y, routed)
        if y is None and get_tags(self).target_tags.required:
            raise InputError(
                f"{type(self.estimator).__name__} requires y to be passed, but the target y is None"
            )
        for space in spaces:  # raises for a parameter that the estimator lacks
            task.spec.build_estimator({name: each.get_value_at(0) for name, each in space.items()})
        tables = self._get_tables(task, spaces)

        def start_search(job_count: int | None) -> None:
            context = root_context.subcontext("search", max_subtasks=job_count, sequential_subtasks=False)
            context.call_on_fit_task_begin(estimator=self)
            if root_context._callbacks:
                task.callbacks = SearchCallbacks(self, context, routed.callback)

        def finish_search(writer: JournalWriter) -> None:
            if task.callbacks:
                task.callbacks.context.call_on_fit_task_end(estimator=self)
            trial = self._set_results(task, writer)
            if self.refit:
                context = root_context.subcontext("refit-with-best-params")
                estimator = task.spec.build_estimator(trial.params, task.restarts_seeds)
                with observe_fit(self, context, estimator, task.samples, routed.callback):
                    self._refit_estimator(estimator, task.samples)
            if self.refit and self.out is not None:
                from sweeps.search_cv.saving import save_refit

                save_refit(writer, trial, estimator, X, self.refit_time_)

        root_context.call_on_fit_task_begin(
            estimator=self, X=X, y=y, metadata=routed.callback.on_fit_task_begin
        )
        options = RunOptions(executor=self.executor, address=self.address, restart=self.restart)
        run_estimator_sweep(
            task, spaces, tables, self.out, options, bool(self.verbose), start_search, finish_search
        )
        root_context.call_on_fit_task_end(estimator=self, X=X, y=y, metadata=routed.callback.on_fit_task_end)
        return self

    def score(self, X: Any, y: Any = None, **params: Any) -> float:
        """Score `best_estimator_` with the metric that the search optimized.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
            The targets.
        **params : dict
            Arguments of the scorer, if metadata routing is enabled.

        Returns
        -------
        float
            The score. Higher is better.
        """
        search = self
        if self.refit and not isinstance(self.refit, str) and getattr(self, "multimetric_", False):
            search = copy.copy(self).set_params(refit=self._optimized_metric)
        return BaseSearchCV.score(search, X, y, **params)

    def __sklearn_clone__(self) -> Self:
        search = copy.copy(self)
        if not isinstance(self.sampler, str):
            from sweeps.config.optuna_internals import copy_component

            search.sampler = copy_component(self.sampler)  # `clone` cannot copy a genetic sampler's lock
        return BaseSearchCV.__sklearn_clone__(search)

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), copy.deepcopy(get_tags(self.estimator))
        tags.input_tags, tags.target_tags = inner.input_tags, inner.target_tags
        return tags

    def _check_refit_for_multimetric(self, scores: Mapping[str, Any]) -> None:
        if self.refit is not True:  # which selects by the first metric
            super()._check_refit_for_multimetric(scores)

    def _check_scorers_accept_sample_weight(self) -> bool:
        with suppress(AttributeError):  # scikit-learn fails on a plain function among several scorers
            return bool(super()._check_scorers_accept_sample_weight())
        return True

    def _create_task(self, objects: dict[str, Any], X: Any, y: Any, routed: Any) -> EstimatorTask:
        fit_params, is_routed = dict(routed.estimator.fit), get_config()["enable_metadata_routing"]
        if isinstance(self.estimator, Pipeline) and "sample_weight" in fit_params and not is_routed:
            fit_params[get_weight_argument(self.estimator) or "sample_weight"] = fit_params.pop(
                "sample_weight"
            )
        scorers, score_params = self._route_scorers(routed.scorer.score, is_routed)
        splitter = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        pairs = splitter.split(X, y, **routed.splitter.split)
        if not (splits := [(np.asarray(train), np.asarray(test)) for train, test in pairs]):
            raise InputError("cv yields no splits")
        seed = self.random_state
        seed = int(seed) if isinstance(seed, Integral) else int(check_random_state(seed).randint(2**31))
        try:
            spec = InstanceSpec(seed, clone(self.estimator), objects)
        except (AttributeError, RuntimeError) as error:
            raise InputError(
                f"estimator cannot be cloned. Its constructor must store each argument unchanged, under the "
                f"argument's name ({format_error(error)})"
            ) from None
        samples = SampleSet(X, y, None, fit_params, score_params)
        return EstimatorTask(spec, samples, splits, scorers, self.error_score, self.return_train_score)

    def _route_scorers(
        self, params: Mapping[str, Any], is_routed: bool
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the scorers by name, with the one that is optimized first, and the arguments of each."""
        scorer = self._get_scorers()[0]
        if not isinstance(scorer, MultimetricScorer):
            # A callable may return a dict of metrics, of which `refit` names one.
            name = self.refit if callable(self.scoring) and isinstance(self.refit, str) else "score"
            return {name: scorer}, {name: dict(params)}
        names = sorted(scorer._scorers) if isinstance(self.scoring, set) else scorer._scorers
        scorers = {name: scorer._scorers[name] for name in sorted(names, key=lambda name: name != self.refit)}
        if is_routed:
            routed = process_routing(scorer, "score", **params)
            return scorers, {name: dict(routed[name].score) for name in scorers}
        return scorers, {
            name: dict(params) if accepts_sample_weight(each) else {} for name, each in scorers.items()
        }

    def _get_tables(self, task: EstimatorTask, spaces: list[Any]) -> dict[str, Any]:
        sampler = self.sampler
        if sampler in ("auto", "random"):  # a search that tries every point does so in the grid's order
            limit = self.n_trials or (MAX_TRIALS if sampler == "auto" else DEFAULT_TRIAL_COUNT)
            is_grid = all(
                all(isinstance(each, Choices) for each in space.values())
                and count_points(space, get_finite_axes(space) or {}, limit + 1) <= limit
                for space in spaces
            )
            sampler = "grid" if is_grid else "tpe" if sampler == "auto" else sampler
        keys = ("pruner", "in_flight", "early_stopping_trials", "timeout", "trial_timeout")
        return {
            "name": self.name,
            "seed": task.spec.seed,
            "search": {"trials": self.n_trials, "sampler": sampler}
            | {key: getattr(self, key) for key in keys},
            "tracking": {"mlflow": self.out is not None},
            "resources": {"max_workers": self.n_jobs if self.n_jobs and self.n_jobs > 0 else None},
        }

    def _set_results(self, task: EstimatorTask, writer: JournalWriter) -> TrialEvent:
        """Set the attributes that describe the search, and return the selected trial."""
        states = list(writer.states.values())
        is_grid = writer.manifest.config["search"]["sampler"] == "grid"
        trials = [trial for state in states for trial in results.sort_trials(state, is_grid)]
        best_trials = [state.best_trial for state in states if state.best_trial]
        names = results.list_score_names(trials, task)
        jobs = results.list_job_results(trials, task, names)
        if not best_trials or all(job["fit_error"] for job in jobs) or self.error_score == "raise":
            self._raise_failure(task, trials, jobs)
        if not best_trials:
            is_infeasible = any(trial.state is TrialState.INFEASIBLE for trial in trials)
            raise SweepError(
                NO_FEASIBLE_TRIAL if is_infeasible else f"no trial completed within timeout={self.timeout} s"
            )
        report_fit_failures(jobs, self.error_score)
        params = [task.spec.decode_params(trial.params) for trial in trials]
        # It would warn that the scores of pruned trials are NaN.
        with ignore_warnings() if any(each.state is TrialState.PRUNED for each in trials) else nullcontext():
            self.cv_results_ = self._format_results(params, task.split_count, jobs)
        results.add_trial_columns(self.cv_results_, trials, names)
        self._optimized_metric = task.metric if task.metric in names else names[0]
        if callable(self.refit):
            self.best_index_ = self._select_best_index(self.refit, None, self.cv_results_)
        else:
            self.best_index_ = trials.index(max(best_trials, key=lambda trial: trial.values[0]))
        self.best_params_, self.n_splits_ = params[self.best_index_], task.split_count
        self.best_score_ = self.cv_results_[f"mean_test_{self._optimized_metric}"][self.best_index_]
        has_several_scorers = isinstance(self.scoring, list | tuple | set | Mapping)
        self.multimetric_ = has_several_scorers or names != [task.metric]
        self.scorer_ = task.scorers if has_several_scorers else task.scorers[task.metric]
        return trials[self.best_index_]

    def _raise_failure(
        self, task: EstimatorTask, trials: list[TrialEvent], jobs: list[dict[str, Any]]
    ) -> None:
        """If a job has failed, run its trial in this process, for the original exception and traceback."""
        errors = [
            jobs[index * task.split_count]["fit_error"] or each.error for index, each in enumerate(trials)
        ]
        trial, cause = next((pair for pair in zip(trials, errors, strict=True) if pair[1]), (None, None))
        if trial is None:
            return
        task.error_score = "raise"
        try:
            for split_index in () if self.trial_timeout else range(task.split_count):
                metrics = task.evaluate(trial.params, 0, split_index, NULL_CACHE).metrics
                if task.metric not in metrics:
                    self._check_refit_for_multimetric(metrics)
        except Exception as error:
            try:
                if self.error_score != "raise":
                    report_fit_failures(jobs, self.error_score)
            except ValueError as summary:
                error.add_note(str(summary))
            raise
        raise SweepError(f"trial {trial.number} failed: {cause}")

    def _refit_estimator(self, estimator: Any, samples: SampleSet) -> None:
        started = time.perf_counter()
        fit = partial(
            estimator.fit, samples.X, *([] if samples.y is None else [samples.y]), **samples.fit_params
        )
        call_with_timeout(fit, None)  # raises a KeyboardInterrupt that the estimator catches
        self.best_estimator_, self.refit_time_ = estimator, time.perf_counter() - started
        if hasattr(estimator, "feature_names_in_"):
            self.feature_names_in_ = estimator.feature_names_in_
