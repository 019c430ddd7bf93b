"""A pytest plugin that runs scikit-learn's tests of its searches with SweepSearchCV in their place."""

import inspect

import numpy as np
import sklearn.model_selection

from sweeps import SweepSearchCV

_DEFAULTS = {
    name: parameter.default
    for name, parameter in list(inspect.signature(SweepSearchCV).parameters.items())[2:]
}


def _create_alias(name):
    return property(lambda self: getattr(self, name), lambda self, value: setattr(self, name, value))


class GridSearchCV(SweepSearchCV):
    """Only renames the arguments."""

    param_distributions = _create_alias("param_grid")

    def __init__(
        self,
        estimator,
        param_grid,
        *,
        scoring=None,
        n_jobs=None,
        refit=True,
        cv=None,
        verbose=0,
        pre_dispatch="2*n_jobs",
        error_score=np.nan,
        return_train_score=False,
    ):
        arguments = {name: value for name, value in locals().items() if name != "self"}
        vars(self).update(_DEFAULTS | arguments)


class RandomizedSearchCV(SweepSearchCV):
    """Only renames the arguments, and selects the random sampler."""

    n_trials = _create_alias("n_iter")

    def __init__(
        self,
        estimator,
        param_distributions,
        *,
        n_iter=10,
        scoring=None,
        n_jobs=None,
        refit=True,
        cv=None,
        verbose=0,
        pre_dispatch="2*n_jobs",
        random_state=None,
        error_score=np.nan,
        return_train_score=False,
    ):
        arguments = {name: value for name, value in locals().items() if name != "self"}
        vars(self).update(_DEFAULTS | arguments | {"sampler": "random"})


sklearn.model_selection.GridSearchCV = GridSearchCV
sklearn.model_selection.RandomizedSearchCV = RandomizedSearchCV
