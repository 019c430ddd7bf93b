"""Steps, factories and scorers as a user might write them, for sweep files to name."""

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.ensemble import VotingClassifier
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import ExtraTreeClassifier

from lcrc_dist import CRC

score_f2 = make_scorer(fbeta_score, beta=2, average="macro")
score_rare = make_scorer(fbeta_score, beta=1, pos_label="rare")


def score_margin(estimator, X, y):
    return estimator.decision_function(X).max(axis=1).mean()


def compute_error(y_true, y_pred):
    return np.mean(y_true != y_pred)


def make_long_transformer(dim=2):
    """Its repr is abbreviated in the middle, where `dim` is."""
    padding = [(f"unused_{index}", "drop", [0]) for index in range(60)]
    return make_pipeline(
        ColumnTransformer([*padding[:30], ("pca", PCA(dim), list(range(64))), *padding[30:]])
    )


def make_voting(tree_count=15):
    return VotingClassifier([(f"tree_{index}", ExtraTreeClassifier()) for index in range(tree_count)])


def make_random_pipeline():
    return make_pipeline(StandardScaler(), ExtraTreeClassifier())


class InPlaceShift(TransformerMixin, BaseEstimator):
    def __init__(self, offset=1.0):
        self.offset = offset

    def fit(self, X, y=None):
        self.is_fitted_ = True
        return self

    def transform(self, X):
        X += self.offset
        return X


class ForgetfulTransformer(TransformerMixin, BaseEstimator):
    def __init__(self, factor=1):
        self.scale = factor

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X * self.scale


class ForgetfulClassifier(ClassifierMixin, BaseEstimator):
    def __init__(self, label=0):
        self.constant = label

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return np.full(len(X), self.constant)


class ConstantCRC(CRC):
    def predict(self, X):
        return np.zeros(len(X), int)
