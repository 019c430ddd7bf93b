"""Print the tables of docs/methods.md on imbalanced classes and on mislabeled samples."""

import sys
from collections.abc import Callable

import numpy as np
import pandas as pd
from benchmarks.harness import MissingDataError, get_data_file
from scipy.io import arff
from sklearn.base import BaseEstimator
from sklearn.datasets import load_digits, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from lcrc_dist import LCRC

type LabeledSamples = tuple[np.ndarray, np.ndarray]

PENALTIES = np.logspace(-4, 2, 7)
LCRC_GRID = {"lam": PENALTIES, "constant_feature": [0, 1, 10]}
MODELS: dict[str, tuple[BaseEstimator, dict]] = {
    "LCRC": (LCRC(), LCRC_GRID),
    "LCRC, balanced": (LCRC(class_weight="balanced"), LCRC_GRID),
    "Logistic regression, balanced": (
        LogisticRegression(class_weight="balanced", max_iter=2000),
        {"alpha": np.logspace(-3, 3, 21)},
    ),
}


def load_digit_eight() -> LabeledSamples:
    X, digits = load_digits(return_X_y=True)
    return X, digits == 8


def load_good_wines() -> LabeledSamples:
    table = pd.read_csv(get_data_file("tables/winequality-red.csv"), sep=";", decimal=",", index_col="Id")
    return table.drop(columns="quality").to_numpy(), table["quality"].to_numpy() >= 7


def load_diabetes() -> LabeledSamples:
    table = pd.DataFrame(arff.loadarff(get_data_file("tables/diabetes.arff"))[0])
    return table.iloc[:, :-1].to_numpy(), table.iloc[:, -1].to_numpy() == b"tested_positive"


LOADERS: dict[str, Callable[[], LabeledSamples]] = {
    "Digit 8 against the rest": load_digit_eight,
    "`make_classification`": lambda: make_classification(2000, weights=[0.95], random_state=0),
    "Red wine, quality 7 or more": load_good_wines,
    "Pima diabetes": load_diabetes,
}


def score_balanced_accuracy(model: BaseEstimator, grid: dict, X: np.ndarray, y: np.ndarray) -> float:
    """Return the mean over five outer folds, each with a grid search on three inner folds."""
    search = GridSearchCV(
        Pipeline([("scale", StandardScaler()), ("model", model)]),
        {f"model__{name}": values for name, values in grid.items()},
        scoring="balanced_accuracy",
        cv=StratifiedKFold(3, shuffle=True, random_state=0),
    )
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    return cross_val_score(search, X, y, scoring="balanced_accuracy", cv=folds).mean()


def print_imbalance_table() -> None:
    print(f"| Data set | Positives | {' | '.join(MODELS)} |\n" + "|---" * (len(MODELS) + 2) + "|")
    for name, load_samples in LOADERS.items():
        try:
            X, y = load_samples()
        except MissingDataError as error:
            print(f"skipped {name}: {error}", file=sys.stderr)
            continue
        cells = [f"{100 * score_balanced_accuracy(model, grid, X, y):.1f}" for model, grid in MODELS.values()]
        print(f"| {name} | {y.mean():.0%} | {' | '.join(cells)} |", flush=True)


def print_mislabeling_table() -> None:
    """Change a tenth of the digits' labels, and measure how well a low weight identifies those samples."""
    X, y = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    is_mislabeled = rng.permutation(len(y)) < len(y) // 10
    y = np.where(is_mislabeled, (y + rng.integers(1, 10, len(y))) % 10, y)
    print("| `lam` | `theta2` | Mislabeled among the lowest 10% of weights | ROC AUC |\n|---|---|---|---|")
    for lam, theta2 in [(1e-3, 1), (1e-3, 100), (1, 1), (1, 100), (100, 1)]:
        weights = LCRC(lam, theta2).fit(X, y).weights_
        precision = is_mislabeled[np.argsort(weights)[: is_mislabeled.sum()]].mean()
        print(f"| {lam:g} | {theta2} | {precision:.0%} | {roc_auc_score(is_mislabeled, -weights):.2f} |")


if __name__ == "__main__":
    with threadpool_limits(1):
        print_imbalance_table()
        print()
        print_mislabeling_table()
