"""Objective functions as a user might write them."""

import math
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from lcrc_dist.tasks.function import Split


def evaluate_bowl(params, split):
    """The minimum is at x = 0.3, y = 0.01, n = 3. Each split adds its own offset."""
    loss = (params["x"] - 0.3) ** 2 + 0.05 * (math.log10(params.get("y", 0.01)) + 2) ** 2
    loss += 0.01 * abs(params.get("n", 3) - 3) + 0.1 * params.get("degree", 0)
    if params.get("mode") == "broken":
        raise ArithmeticError("this mode always fails")
    return loss + 0.02 * math.sin(40 * params["x"] + split.index)


def evaluate_plateau(params, split: Split):
    return 1.0 if 2 <= params["n"] <= 10 else 0.5


def evaluate_trade_off(params, split):
    return {"left": params["x"] ** 2 + params["y"], "right": (params["x"] - 1) ** 2 + params["y"]}


def evaluate_ridge(params, split):
    gram = split.cache.get_or_compute("gram", lambda: split.X_train.T @ split.X_train)
    coef = np.linalg.solve(gram + params["alpha"] * np.eye(len(gram)), split.X_train.T @ split.y_train)
    result = {"mse": np.mean((split.X_validation @ coef - split.y_validation) ** 2), "coef": coef}
    if split.X_test is not None:
        result |= {"test_mse": np.mean((split.X_test @ coef - split.y_test) ** 2), "y_train": split.y_train}
    return result


def evaluate_seed(params, split):
    return {"value": 0, "seed": split.seed, "is_float": isinstance(params["x"], float)}


def evaluate_selection(params, split):
    """Selects the best of many random predictions on the validation data, as early stopping does."""

    def score_draw(seed, y):
        return np.mean(np.random.default_rng(seed).integers(2, size=len(y)) == y)

    best_seed = max(range(300), key=lambda seed: score_draw(seed, split.y_validation))
    result = {"value": score_draw(best_seed, split.y_validation)}
    result |= {"train": split.X_train[:, 0], "validation": split.X_validation[:, 0]}
    if params["scores_test"] and split.X_test is not None:
        result |= {"test_value": score_draw(best_seed, split.y_test), "test": split.X_test[:, 0]}
    return result


def evaluate_masked(params, split):
    losses = np.ma.masked_invalid([params["x"], np.nan] if params["x"] else [np.nan])
    return {"value": losses.mean(), "losses": losses}


def evaluate_weights(params, split):
    return {"value": split.sample_weight_validation.sum(), "val:loss": split.sample_weight_train.sum()}
