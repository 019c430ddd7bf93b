import numpy as np
from scipy.stats import uniform
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_selection import SelectKBest, f_classif
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler

from sweeps import SweepSearchCV


def score_by_variance(X, y):
    return X.var(axis=0)


def fit_search(directory, trial_count):
    steps = [("select", SelectKBest(k=3)), ("scale", MinMaxScaler()), ("model", RidgeClassifier())]
    space = {
        "select__score_func": [f_classif, score_by_variance],
        "scale__feature_range": [(0, 1), (-3, 3)],
        "model": [RidgeClassifier(alpha=0.5), ExtraTreesClassifier(n_estimators=3)],
    }
    spaces = [space, {"model__alpha": uniform(0.1, 10)}]
    options = {"cv": 2, "executor": "inline", "out": directory / "lcrc-runs"}
    data = np.load(directory / "blobs.npz")
    return SweepSearchCV(Pipeline(steps), spaces, n_trials=trial_count, **options).fit(data["X"], data["y"])
