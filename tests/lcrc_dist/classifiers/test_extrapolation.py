"""LCRC's default, which extrapolates most steps, against the dense definition and the exact steps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.utils.class_weight import compute_sample_weight

from lcrc_dist import LCRC
from lcrc_dist.classifiers import estimators
from lcrc_dist.classifiers.primal_step import PrimalStep
from lcrc_dist.errors import InputError
from tests.lcrc_dist.classifiers import definition
from tests.lcrc_dist.classifiers.definition import normalize_rows
from tests.support.samples import CountingCache, make_clusters

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def make_problem(rng):
    class_count, feature_count = rng.choice([1, 2, 3, 5, 12]), rng.choice([2, 3, 5, 12, 30, 90])
    class_sizes = rng.choice([1, 1, 2, 3, 7, 20], class_count)
    class_sizes[0] += 2
    y = rng.permutation(np.repeat(np.arange(class_count), class_sizes))
    centers = rng.choice([0, 1, 5]) + rng.choice([0, 1, 5]) * rng.normal(size=(class_count, feature_count))
    X = (centers[y] + rng.normal(size=(len(y), feature_count))) * np.geomspace(
        1, rng.choice([1, 0.1, 1e-3]), feature_count
    )
    if rng.random() < 0.2:
        X[:, -1] = X[:, 0]
    if rng.random() < 0.3:
        X[1] = X[0]
    if rng.random() < 0.3:
        X[-1] = 0
    return X, y


def draw_params(rng):
    return {
        "lam": 10 ** rng.uniform(-5, 2),
        "theta2": 10 ** rng.uniform(-1, 3),
        "use_residual": bool(rng.random() < 0.6),
        "kappa": rng.choice([10, 10, 10, 10, 0, 1, 100]),
        "theta1": rng.choice([1] * 9 + [0.9]),
        "max_iter": rng.choice([50] * 6 + [1, 6, 120]),
        "tol": rng.choice([1e-5] * 6 + [0, 1e-3]),
    }


@pytest.fixture
def evaluations(monkeypatch):
    """Record the weights at which the statistics are evaluated."""
    calls, create_function = [], estimators.create_statistics_function

    def create_recording_function(*args):
        function = create_function(*args)
        return lambda weights: calls.append(weights) or function(weights)

    monkeypatch.setattr(estimators, "create_statistics_function", create_recording_function)
    return calls


@pytest.mark.parametrize("seed", range(10))
def test_weights_are_within_the_tolerance_of_the_definition(seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        (X, y), params = make_problem(rng), draw_params(rng)
        class_weight = [None, None, "balanced", {0: 30}][rng.integers(4)]
        factors = compute_sample_weight(class_weight, y) ** -0.5
        expected, _ = definition.compute_lcrc_weights(normalize_rows(X), y, factors=factors, **params)
        actual = LCRC(**params, class_weight=class_weight).fit(X, y).weights_
        assert_allclose(actual, expected, rtol=0, atol=1e-4, err_msg=f"{X.shape} {params} {class_weight}")


@pytest.mark.parametrize("seed", range(3))
def test_kernel_and_nystroem_weights_are_within_the_tolerance(seed):
    rng = np.random.default_rng(seed)
    for _ in range(12):
        (X, y), params = make_problem(rng), draw_params(rng)
        rows = normalize_rows(X)
        values, vectors = np.linalg.eigh(np.exp(-cdist(rows, rows, "sqeuclidean")))
        expected, _ = definition.compute_lcrc_weights(vectors * np.sqrt(values.clip(0)), y, **params)
        assert_allclose(LCRC(**params, kernel="gaussian").fit(X, y).weights_, expected, rtol=0, atol=1e-4)
        model = LCRC(**params, kernel="gaussian", landmarks=len(y) // 2)
        actual = model.fit(X, y).weights_
        assert_allclose(actual, model.set_params(weight_tol=0).fit(X, y).weights_, rtol=0, atol=1e-4)


@pytest.mark.parametrize("weight_tol", [1e-2, 1e-4, 1e-6, 1e-8])
def test_weight_tol_bounds_the_error(weight_tol):
    X, y, _ = make_clusters([4, 5, 9] * 6, 12)
    expected, _ = definition.compute_lcrc_weights(normalize_rows(X), y, 0.01, tol=0)
    assert_allclose(LCRC(0.01, tol=0, weight_tol=weight_tol).fit(X, y).weights_, expected, 0, weight_tol)


@pytest.mark.parametrize("form", [{}, {"kernel": "gaussian"}, {"kernel": "gaussian", "landmarks": 20}])
def test_few_steps_are_evaluated_and_the_history_has_all(form, evaluations):
    X, y, _ = make_clusters([4, 5, 9] * 6, 12)
    model = LCRC(0.01, **form).fit(X, y)
    assert len(evaluations) <= 13
    evaluations.clear()
    exact = LCRC(0.01, weight_tol=0, **form).fit(X, y)
    assert len(evaluations) == exact.n_iter_ == model.n_iter_ == 50
    for name, curve in exact.history_.items():
        assert_allclose(model.history_[name], curve, rtol=0.01)


@pytest.mark.parametrize(
    ("params", "scale", "expected"),
    [
        ({}, 1, {"float32"}),
        ({"weight_tol": 0}, 1, {"float64"}),
        ({"weight_tol": 1e-6, "tol": 0}, 1, {"float64"}),
        ({"theta1": 0.9}, 1, {"float64"}),
        ({"theta2": 1e4}, 1, {"float64"}),
        ({"lam": 1e-15}, 1, {"float64"}),
        ({}, 1e40, {"float64"}),
    ],
)
def test_single_precision_is_used_only_where_it_is_safe(params, scale, expected, monkeypatch):
    dtypes, initialize = set(), PrimalStep.__init__

    def record_dtype(self, blocks, eigenvalues):
        dtypes.add(blocks[0].samples.dtype.name)
        initialize(self, blocks, eigenvalues)

    monkeypatch.setattr(PrimalStep, "__init__", record_dtype)
    X, y, _ = make_clusters([4, 5, 9] * 6, 12)
    LCRC(**params, feature_weights=[scale] * 12).fit(X, y)
    assert dtypes == expected


def test_every_stage_is_within_the_tolerance_and_the_last_is_the_fit():
    X, y, _ = make_clusters([4, 5, 9] * 6, 12)
    actual, expected = (
        np.array([stage.weights_ for stage in LCRC(0.01, weight_tol=each).staged_fit(X, y)])
        for each in (1e-4, 0)
    )
    assert_allclose(actual, expected, rtol=0, atol=1e-4)
    assert_array_equal(actual[-1], LCRC(0.01).fit(X, y).weights_)


def test_weights_do_not_depend_on_the_cache_or_on_earlier_fits():
    X, y, _ = make_clusters([4, 5, 9] * 6, 12)
    cache = CountingCache()
    for lam, theta2 in [(1e-4, 300), (0.01, 1), (3, 10), (0.01, 1)]:
        assert_array_equal(
            LCRC(lam, theta2).fit_shared(X, y, cache).weights_, LCRC(lam, theta2).fit(X, y).weights_
        )


def test_negative_weight_tol_is_rejected():
    with pytest.raises(InputError, match="weight_tol"):
        LCRC(weight_tol=-1).fit([[1, 0], [0, 1]], [0, 1])
