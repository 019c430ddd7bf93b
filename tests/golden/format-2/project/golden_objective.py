import numpy as np
from sklearn.linear_model import RidgeClassifier


def evaluate(params, split):
    rows = np.random.default_rng(split.seed).permutation(len(split.y_train))[2:]
    model = RidgeClassifier(alpha=params["alpha"]).fit(split.X_train[rows], split.y_train[rows])
    return {"accuracy": model.score(split.X_validation, split.y_validation), "coefficients": model.coef_}
