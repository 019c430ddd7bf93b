"""The fits that racing saves and the test score that it costs, beside Optuna and scikit-learn's halving.

usage: python racing_quality.py [SEED_COUNT]

Every method gets the same data, splits, ranges and budget, and refits its best setting for the test set.
A score is an accuracy or an R² in points, that is, times 100.
"""

import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import optuna
import sklearn
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from scipy import stats
from sklearn import datasets
from sklearn.base import clone, is_classifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import ElasticNet
from sklearn.model_selection import (
    HalvingRandomSearchCV,
    ShuffleSplit,
    StratifiedShuffleSplit,
    train_test_split,
)
from sklearn.preprocessing import scale
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits

from lcrc_dist import LCRC
from sweeps import SweepSearchCV

TRIAL_COUNT, EARLY_STOPPING_TRIALS = 50, 16
TRAIN_SIZE = 300
SPLIT_COUNTS = (4, 8)
BASELINE = "Optuna TPE"

type Data = tuple[np.ndarray, np.ndarray]
type Space = dict[str, Any]
log_range = partial(FloatDistribution, log=True)


def load_standardized(load: Callable[..., Data]) -> Data:
    X, y = load(return_X_y=True)
    return scale(X), y


def load_digits() -> Data:
    X, y = datasets.load_digits(return_X_y=True)
    return X / 16, y


def load_diabetes() -> Data:
    X, y = load_standardized(datasets.load_diabetes)
    return X, scale(y)


TASKS: dict[str, tuple[Callable[[], Data], Any, Space]] = {
    "LCRC, digits": (
        load_digits,
        LCRC(max_iter=10),
        {"lam": log_range(1e-5, 100), "theta2": log_range(0.1, 100)},
    ),
    "SVC, digits": (load_digits, SVC(), {"C": log_range(0.01, 1e4), "gamma": log_range(1e-4, 10)}),
    "SVC, breast cancer": (
        partial(load_standardized, datasets.load_breast_cancer),
        SVC(),
        {"C": log_range(0.01, 1e4), "gamma": log_range(1e-5, 10)},
    ),
    "Kernel ridge, diabetes": (
        load_diabetes,
        KernelRidge(kernel="rbf"),
        {"alpha": log_range(1e-4, 100), "gamma": log_range(1e-4, 10)},
    ),
    "Elastic net, synthetic": (
        partial(datasets.make_regression, 3000, 100, n_informative=15, noise=80, random_state=0),
        ElasticNet(),
        {"alpha": log_range(0.01, 100), "l1_ratio": FloatDistribution(0.05, 1)},
    ),
    "SVR, Friedman 1": (
        partial(datasets.make_friedman1, 3000, noise=1, random_state=0),
        SVR(),
        {"C": log_range(0.1, 1000), "gamma": log_range(1e-3, 10), "epsilon": log_range(0.01, 3)},
    ),
    "Polynomial SVC, digits": (
        load_digits,
        SVC(kernel="poly"),
        {
            "C": log_range(0.01, 1000),
            "gamma": log_range(1e-3, 1),
            "degree": IntDistribution(1, 5),
            "coef0": FloatDistribution(0, 3),
        },
    ),
    "Decision tree, synthetic": (
        partial(datasets.make_classification, 3000, 12, n_informative=4, flip_y=0.05, random_state=0),
        DecisionTreeClassifier(random_state=0),
        {
            "max_depth": IntDistribution(1, 15),
            "min_samples_leaf": IntDistribution(1, 40),
            "max_features": FloatDistribution(0.1, 1),
            "ccp_alpha": log_range(1e-4, 0.1),
            "criterion": CategoricalDistribution(["gini", "entropy"]),
        },
    ),
}


@dataclass
class Problem:
    estimator: Any
    space: Space
    X: np.ndarray
    y: np.ndarray
    splits: list[tuple[np.ndarray, np.ndarray]]
    seed: int


class FitCounter:
    """A scorer that counts its calls, of which there is one per fit. Copies of it share the count."""

    count = 0

    def __call__(self, model: Any, X: np.ndarray, y: np.ndarray) -> float:
        FitCounter.count += 1
        return score_model(model, X, y)


def score_model(model: Any, X: np.ndarray, y: np.ndarray) -> float:
    """Return the value of `model.score`, whose validation of the labels would take as long as a fit."""
    predicted = model.predict(X)
    if is_classifier(model):
        return float(np.mean(predicted == y))
    return float(1 - np.mean((predicted - y) ** 2) / np.var(y))


def search_with_optuna(problem: Problem, pruner: optuna.pruners.BasePruner) -> dict[str, Any]:
    sampler = optuna.samplers.TPESampler(seed=problem.seed)
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
    X, y = problem.X, problem.y
    for _ in range(TRIAL_COUNT):
        trial, scores = study.ask(problem.space), []
        model = clone(problem.estimator).set_params(**trial.params)
        for train, validation in problem.splits:
            scores.append(FitCounter()(model.fit(X[train], y[train]), X[validation], y[validation]))
            trial.report(float(np.mean(scores)), len(scores))
            if len(scores) < len(problem.splits) and trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, float(np.mean(scores)))
    return study.best_params


def search_with_halving(problem: Problem) -> dict[str, Any]:
    def convert_distribution(each: Any) -> Any:
        if isinstance(each, CategoricalDistribution):
            return list(each.choices)
        if isinstance(each, IntDistribution):
            return stats.randint(each.low, each.high + 1)
        return (
            stats.loguniform(each.low, each.high)
            if each.log
            else stats.uniform(each.low, each.high - each.low)
        )

    search = HalvingRandomSearchCV(
        problem.estimator,
        {name: convert_distribution(each) for name, each in problem.space.items()},
        n_candidates=TRIAL_COUNT,
        min_resources="exhaust",
        cv=problem.splits,
        scoring=FitCounter(),
        refit=False,
        return_train_score=False,
        random_state=problem.seed,
    )
    return search.fit(problem.X, problem.y).best_params_


def search_with_racing(problem: Problem, **options: Any) -> dict[str, Any]:
    search = SweepSearchCV(
        problem.estimator,
        problem.space,
        n_trials=TRIAL_COUNT,
        cv=problem.splits,
        scoring=FitCounter(),
        sampler="tpe",
        pruner="racing",
        refit=False,
        random_state=problem.seed,
        executor="inline",
        **options,
    )
    return search.fit(problem.X, problem.y).best_params_


METHODS: dict[str, Callable[[Problem], dict[str, Any]]] = {
    BASELINE: partial(search_with_optuna, pruner=optuna.pruners.NopPruner()),
    "Optuna TPE with successive halving": partial(
        search_with_optuna, pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1)
    ),
    "`HalvingRandomSearchCV`": search_with_halving,
    "Racing": search_with_racing,
    "Racing with early stopping": partial(search_with_racing, early_stopping_trials=EARLY_STOPPING_TRIALS),
}


class Outcome(NamedTuple):
    fit_count: int
    test_score: float


def run_methods(task: str, seed: int, split_count: int) -> list[Outcome]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    load_data, estimator, space = TASKS[task]
    X, y = load_data()
    is_stratified = is_classifier(estimator)
    X, test_X, y, test_y = train_test_split(
        X, y, train_size=TRAIN_SIZE, stratify=y if is_stratified else None, random_state=seed
    )
    splitter = StratifiedShuffleSplit if is_stratified else ShuffleSplit
    splits = list(splitter(split_count, test_size=0.5, random_state=seed).split(X, y))
    outcomes = []
    with (
        threadpool_limits(1),
        warnings.catch_warnings(action="ignore"),
        sklearn.config_context(assume_finite=True, skip_parameter_validation=True),
    ):
        for search in METHODS.values():
            FitCounter.count = 0
            params = search(Problem(estimator, space, X, y, splits, seed))
            model = clone(estimator).set_params(**params).fit(X, y)
            outcomes.append(Outcome(FitCounter.count, 100 * score_model(model, test_X, test_y)))
    return outcomes


def format_cell(outcomes: np.ndarray, method_index: int) -> str:
    """`outcomes` has the shape (tasks, seeds, methods, 2). The baseline is the first method."""
    fit_count, baseline_count = outcomes[:, :, [method_index, 0], 0].mean(axis=(0, 1))
    differences = outcomes[:, :, method_index, 1] - outcomes[:, :, 0, 1]
    standard_error = np.sqrt(differences.var(axis=1, ddof=1).mean() / differences.size)
    return (
        f"{fit_count:.0f} ({baseline_count / fit_count:.2f}x) | "
        f"{differences.mean():+.2f} ± {standard_error:.2f}"
    )


def main() -> None:
    seed_count = int(sys.argv[1]) if len(sys.argv) > 1 else 20
    runs = list(product(SPLIT_COUNTS, TASKS, range(seed_count)))
    split_counts, tasks, seeds = zip(*runs, strict=True)
    with ProcessPoolExecutor() as executor:
        outcomes = np.array(list(executor.map(run_methods, tasks, seeds, split_counts)))
    outcomes = outcomes.reshape(len(SPLIT_COUNTS), len(TASKS), seed_count, len(METHODS), 2)
    columns = "".join(f" Fits, {count} splits | Test score |" for count in SPLIT_COUNTS)
    separator = "|---" * (1 + 2 * len(SPLIT_COUNTS)) + "|"
    print(f"| Method |{columns}\n{separator}")
    for index, method in enumerate(METHODS):
        print(f"| {method} | {' | '.join(format_cell(each, index) for each in outcomes)} |")
    for method in ("Racing", "Racing with early stopping"):
        print(f"\n| {method} |{columns}\n{separator}")
        for index, task in enumerate(TASKS):
            cells = (format_cell(each[[index]], list(METHODS).index(method)) for each in outcomes)
            print(f"| {task} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
