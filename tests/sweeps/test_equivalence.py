"""Random pipelines and grids have the same split scores on every path, and in GridSearchCV."""

import itertools
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.ensemble import BaggingClassifier, VotingClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import RidgeClassifier, SGDClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ParameterGrid
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.random_projection import GaussianRandomProjection
from sklearn.tree import ExtraTreeClassifier
from threadpoolctl import threadpool_limits

import sweeps
from lcrc_dist import CRC, Eigenfaces
from lcrc_dist.utils.cache import LRUCache
from sweeps import SweepSearchCV
from tests.support.pipeline_parts import InPlaceShift
from tests.support.sweep_helpers import close_idle_ray, make_blobs

X, Y = make_blobs(classes=3, each=20, features=6)
SPLIT_COUNT = 3


def make_transformer(rng, is_first):
    """Return a step, and a grid whose key "" replaces the step itself."""
    options = [
        (StandardScaler(copy=False), {"with_mean": [True, False]}),
        (InPlaceShift(), {"offset": [1.0, 2.0]}),
        (PCA(svd_solver="randomized", iterated_power=0, n_oversamples=1), {"n_components": [2, 3]}),
        (RBFSampler(n_components=8), {"gamma": [0.05, 0.1]}),
        (Eigenfaces(dim=2), {}),
        (
            SelectFromModel(ExtraTreeClassifier(), threshold=-1.0, max_features=2),
            {"estimator__max_depth": [1, 4]},
        ),
        (FunctionTransformer(), {"func": [lambda X, power=power: X**power for power in (1, 2, 3)]}),
        (
            FeatureUnion([(name, GaussianRandomProjection(2)) for name in "ab"]),
            {"b__n_components": [1, 2]},
        ),
        (
            Pipeline([("a", RBFSampler(n_components=5, gamma=0.1)), ("b", PCA(2))]),
            {"b__whiten": [True, False]},
        ),
    ]
    if is_first:
        frozen = [FrozenEstimator(PCA(4).fit(rng.normal(size=X.shape))) for _ in range(2)]
        options += [(frozen[0], {"": [*frozen, "passthrough"]})] * 2
    return options[rng.integers(len(options))]


def make_model(rng, is_weighted):
    options = [
        (RidgeClassifier(), {"alpha": [0.1, 30.0]}),
        (SGDClassifier(loss="log_loss", max_iter=5, tol=None), {"alpha": [0.01, 0.1]}),
        (ExtraTreeClassifier(), {"max_depth": [2, 4]}),
        (BaggingClassifier(ExtraTreeClassifier(), n_estimators=2), {"estimator__max_depth": [1, 3]}),
        (VotingClassifier([(name, ExtraTreeClassifier()) for name in "abc"]), {"b__max_depth": [1, 3]}),
    ]
    options += [] if is_weighted else [(CRC(), {"lam": [0.01, 1.0]})] * 2
    return options[rng.integers(len(options))]


@dataclass
class Case:
    pipeline: Pipeline
    grid: dict
    X: object
    fit_params: dict
    cv: object
    scoring: str
    seed: int
    config: dict


def make_case(seed):
    rng = np.random.default_rng(seed)
    is_weighted, has_groups, is_frame, has_pandas_output = rng.random(4) < 0.35
    parts = {f"step{index}": make_transformer(rng, index == 0) for index in range(rng.integers(1, 4))}
    parts["model"] = make_model(rng, is_weighted)
    grid = {
        f"{name}__{key}".strip("_"): values
        for name, (_, table) in parts.items()
        for key, values in table.items()
    }
    grid = {key: grid[key] for key in rng.permutation(list(grid))[:3].tolist()}
    fit_params = {"sample_weight": rng.integers(1, 4, len(Y)).astype(float)} if is_weighted else {}
    fit_params |= {"groups": rng.integers(7, size=len(Y))} if has_groups else {}
    return Case(
        Pipeline([(name, step) for name, (step, _) in parts.items()]),
        grid,
        pd.DataFrame(X, columns=list("uvwxyz")) if is_frame else X,
        fit_params,
        GroupKFold(SPLIT_COUNT) if has_groups else KFold(SPLIT_COUNT, shuffle=True, random_state=seed),
        str(rng.choice(["accuracy", "f1_macro", "matthews_corrcoef"])),
        int(rng.integers(1000)),
        {"transform_output": "pandas"} if has_pandas_output else {},
    )


def set_documented_seeds(estimator, seeds):
    """The rule of the docs, through scikit-learn's own interface."""
    if isinstance(estimator, list | tuple):
        for item in estimator:
            set_documented_seeds(item, seeds)
    elif hasattr(estimator, "get_params") and not isinstance(estimator, FrozenEstimator):
        params = estimator.get_params(deep=False)
        if params.get("random_state", 0) is None:
            estimator.set_params(random_state=next(seeds))
        set_documented_seeds([params[name] for name in sorted(params)], seeds)
    return estimator


def read_split_scores(search, part="test"):
    return np.array([search.cv_results_[f"split{index}_{part}_score"] for index in range(SPLIT_COUNT)]).T


def run_grid_search(case):
    """Each seeded candidate is one choice, since a choice of step can shift the seeds of later steps."""

    def iterate_seeds():
        yield case.seed
        for index in itertools.count(1):
            yield int(np.random.SeedSequence([case.seed, index]).generate_state(1)[0]) >> 1

    # Otherwise GridSearchCV scores training samples that a step has overwritten.
    copy_step = "copy", FunctionTransformer(lambda X: X.copy())
    candidates = [
        [copy_step, *set_documented_seeds(clone(case.pipeline).set_params(**params), iterate_seeds()).steps]
        for params in ParameterGrid(case.grid)
    ]
    options = {"cv": case.cv, "scoring": case.scoring, "return_train_score": True, "refit": False}
    search = GridSearchCV(case.pipeline, {"steps": candidates}, error_score="raise", **options)
    fit_params = dict(case.fit_params)
    if "sample_weight" not in fit_params:
        return search.fit(case.X.copy(), Y, **fit_params)
    # Without routing, GridSearchCV cannot weight both a Pipeline's final step and the scores.
    weights = fit_params.pop("sample_weight")
    scorer = sklearn.metrics.get_scorer(case.scoring)
    weight_by_row = dict(zip(X[:, 0].tolist(), weights, strict=True))
    search.scoring = lambda model, X, y: scorer(
        model, X.copy(), y, sample_weight=[weight_by_row[value] for value in np.asarray(X)[:, 0].tolist()]
    )
    return search.fit(case.X.copy(), Y, model__sample_weight=weights, **fit_params)


def run_search(case, executor="inline"):
    options = {"cv": case.cv, "scoring": case.scoring, "return_train_score": True, "refit": False}
    search = SweepSearchCV(case.pipeline, case.grid, random_state=case.seed, executor=executor, **options)
    return search.fit(case.X.copy(), Y, **case.fit_params)


def to_table(estimator, grid, prefix):
    """Return a step as a sweep file writes it. Raises TypeError if it has no such form."""
    table = {"kind": f"{type(estimator).__module__}:{type(estimator).__name__}"}
    for name, value in estimator.get_params(deep=False).items():
        if hasattr(value, "get_params") and not isinstance(estimator, FrozenEstimator):
            table[name] = to_table(value, grid, f"{prefix}__{name}")
        elif not isinstance(value, str | int | float | None) or isinstance(estimator, FunctionTransformer):
            raise TypeError(f"{name} has no form in a sweep file")
        elif (key := f"{prefix}__{name}") in grid:
            table[name] = {"choices": grid[key]}
        else:
            table[name] = {"python": repr(value)}
    return table


def run_sweep_file(case, directory, executor="inline"):
    """Return the split scores in the order of ParameterGrid, or None if `case` has no sweep file."""
    try:
        tables = {name: to_table(step, case.grid, name) for name, step in case.pipeline.steps}
    except TypeError:
        return None
    sweep = {
        "seed": case.seed,
        "data": {"x": case.X, "y": Y, **case.fit_params},
        "splits": {"kind": case.cv},
        "model": tables.pop("model"),
        "steps": tables,
        "search": {"sampler": "grid", "metric": case.scoring},
        "tracking": {"mlflow": False},
    }
    [state] = sweeps.run(sweep, directory, executor=executor, quiet=True).storage.states.values()
    scores = {
        frozenset((name.replace(".", "__"), value) for name, value in trial.params.items()): [
            metrics[case.scoring] for metrics in trial.split_metrics
        ]
        for trial in state.trials.values()
    }
    return np.array([scores[frozenset(params.items())] for params in ParameterGrid(case.grid)])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(40))
def test_split_scores_are_equal_on_every_path(seed, tmp_path):
    case = make_case(seed)
    with sklearn.config_context(**case.config), threadpool_limits(1):
        expected, cached = run_grid_search(case), run_search(case)
        with patch.object(LRUCache, "get_or_compute", lambda self, key, compute: compute()):
            uncached = run_search(case)
        file_scores = run_sweep_file(case, tmp_path)
    for search, part in itertools.product((cached, uncached), ("test", "train")):
        np.testing.assert_array_equal(read_split_scores(search, part), read_split_scores(expected, part))
    if file_scores is not None:
        np.testing.assert_array_equal(file_scores, read_split_scores(expected))


def test_the_cases_cover_every_feature():
    cases = list(map(make_case, range(40)))
    texts = [str([case.pipeline.steps, case.grid, list(case.fit_params), case.config]) for case in cases]
    for feature in ("Frozen", "lambda", "FeatureUnion", "Voting", "pandas", "sample_weight", "groups", "CRC"):
        assert sum(feature in text for text in texts) >= 3, feature


@pytest.mark.filterwarnings("ignore")
def test_split_scores_are_equal_on_ray(tmp_path):
    cases = list(map(make_case, range(40)))
    with_config = [case for case in cases if case.config]
    try:
        for case in [*cases[:5], *with_config[:3]]:
            with sklearn.config_context(**case.config), threadpool_limits(1):
                actual, expected = run_search(case, "ray"), run_grid_search(case)
            np.testing.assert_array_equal(read_split_scores(actual), read_split_scores(expected))
    finally:
        close_idle_ray()
    for case in with_config:
        with sklearn.config_context(**case.config), threadpool_limits(1):
            if (scores := run_sweep_file(case, tmp_path, "ray")) is not None:
                np.testing.assert_array_equal(scores, read_split_scores(run_grid_search(case)))
                return
    pytest.fail("no case has a sweep file")
