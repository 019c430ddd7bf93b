"""The classifiers through their public methods, with and without a cache."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.metrics import balanced_accuracy_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from lcrc_dist import CRC, LCRC, WCRC, InputError, ProCRC
from tests.support.samples import CountingCache, make_clusters, measure_peak_bytes


@parametrize_with_checks(
    [
        CRC(),
        WCRC(),
        LCRC(),
        ProCRC(),
        LCRC(kernel="gaussian", max_iter=3),
        CRC(kernel="exponential", landmarks=15),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "label_values", [np.array(["b", "c", "a"], dtype=object), np.array([7.0, -2.0, 0.0])]
)
@pytest.mark.parametrize("kernel", [None, "gaussian"])
def test_labels_and_row_order_do_not_matter(label_values, kernel):
    X, y, queries = make_clusters([3, 9, 5], 6)
    order = np.random.default_rng(1).permutation(len(y))
    original, renamed = (
        LCRC(kernel=kernel, weight_tol=0).fit(X, y),
        LCRC(kernel=kernel, weight_tol=0).fit(X[order], label_values[y[order]]),
    )
    assert_allclose(renamed.weights_, original.weights_[order], rtol=1e-8)
    assert_array_equal(renamed.predict(queries), label_values[original.predict(queries)])


@pytest.mark.parametrize("n_features", [2, 40])
def test_a_zero_query_ties_and_goes_to_the_first_class(n_features):
    X, y, _ = make_clusters([9, 2, 1], n_features)
    model, zero = LCRC().fit(X, y), np.zeros((1, n_features))
    assert model.predict(zero) == [0]
    assert_array_equal(model.decision_function(zero), [[0, 0, 0]])


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_the_scale_of_the_data_does_not_matter(factor):
    X, y, _ = make_clusters([4, 5], 3)
    assert_allclose(LCRC().fit(X * factor, y).weights_, LCRC().fit(X, y).weights_)


def test_a_constant_feature_preserves_the_norm():
    y = np.repeat([0, 1], 50)
    X = np.random.default_rng(0).normal(0.5 + 2 * y, 0.1)[:, None]
    assert LCRC().fit(X, y).score(X, y) == 0.5
    assert LCRC(constant_feature=True).fit(X, y).score(X, y) == 1


def test_staged_fit_gives_the_model_of_each_step():
    X, y, queries = make_clusters([4, 4, 6], 5)
    stages = [model.decision_function(queries) for model in LCRC(max_iter=4).staged_fit(X, y)]
    assert_array_equal(stages, [LCRC(max_iter=n).fit(X, y).decision_function(queries) for n in range(5)])
    assert_allclose(stages[0], CRC().fit(X, y).decision_function(queries))


@pytest.mark.parametrize("n_features", [6, 70])
def test_results_do_not_depend_on_the_cache_contents(n_features):
    X, y, _ = make_clusters([3, 4, 4, 30], n_features)
    queries = np.random.default_rng(1).normal(size=(3000, n_features))
    parameter_sets = [
        {},
        {"class_weight": "balanced"},
        {"constant_feature": 2},
        {"feature_weights": np.arange(1, n_features + 1)},
        {"kernel": "gaussian"},
        {"kernel": "gaussian", "tau": 3},
        {"kernel": "exponential"},
        {"kernel": "gaussian", "constant_feature": 2},
        {"kernel": "gaussian", "landmarks": 9},
        {"kernel": "gaussian", "landmarks": 9, "random_state": 1},
    ]
    models = [
        clone(model).set_params(**params)
        for model in (CRC(0.1), CRC(1), WCRC(), LCRC(max_iter=3), ProCRC(gamma=1))
        for params in parameter_sets
        if params.keys() <= model.get_params().keys()
    ]

    def fit_and_predict(model, cache):
        fitted = clone(model).fit_shared(X, y, cache)
        return fitted.weights_, fitted.predict_shared(queries, cache), fitted.decision_function(queries[:9])

    expected = [fit_and_predict(model, CountingCache()) for model in models]
    for cache in (CountingCache(), CountingCache(eviction_probability=0.5)):
        for index in np.random.default_rng(0).permutation(len(models)):
            for actual_array, expected_array in zip(
                fit_and_predict(models[index], cache), expected[index], strict=True
            ):
                assert_array_equal(actual_array, expected_array)
    for model, (weights, labels, _) in zip(models, expected, strict=True):
        assert_array_equal(model.fit(X, y).weights_, weights)
        assert_array_equal(model.predict(queries), labels)


@pytest.mark.parametrize("kernel", [None, "gaussian"])
@pytest.mark.parametrize("estimator_class", [CRC, WCRC, LCRC, ProCRC])
def test_another_lam_causes_no_cache_miss(estimator_class, kernel):
    X, y, queries = make_clusters([3, 4, 5], 4)
    cache, miss_counts = CountingCache(), []
    for lam in (0.1, 0.2):
        estimator_class(lam, kernel=kernel).fit_shared(X, y, cache).predict_shared(queries, cache)
        miss_counts.append(cache.miss_count)
    assert miss_counts[0] == miss_counts[1] > 0


def test_many_queries_take_bounded_memory_and_give_the_same_labels():
    X, y, queries = make_clusters([3] * 100, 4)
    cache, tiled_queries, labels = CountingCache(), np.tile(queries, (2000, 1)), []
    model = CRC().fit_shared(X, y, cache)
    # The codes of all the queries at once would take 144 MB.
    assert measure_peak_bytes(lambda: labels.append(model.predict_shared(tiled_queries, cache))) < 15e6
    assert_array_equal(labels[0], np.tile(model.predict(queries), 2000))


@pytest.mark.parametrize(
    ("model", "class_sizes", "n_features"),
    [
        (LCRC(max_iter=1), [10] * 500, 30),
        (LCRC(max_iter=1), [2500] * 2, 30),
        (LCRC(max_iter=1), [5] * 40, 3000),
        (LCRC(max_iter=1, kernel="gaussian"), [250] * 2, 5),
        (ProCRC(), [10] * 500, 30),
        (ProCRC(), [30] * 100, 30),
        (ProCRC(kernel="gaussian"), [250] * 2, 5),
        (CRC(kernel="gaussian"), [5] * 100, 5),
        (LCRC(max_iter=1, kernel="gaussian", landmarks=100), [50] * 100, 20),
    ],
)
def test_memory_needed_is_within_3x_above_the_peak(model, class_sizes, n_features):
    X, y, _ = make_clusters(class_sizes, n_features)
    peak = measure_peak_bytes(lambda: model.fit_shared(X, y, CountingCache()))
    assert peak <= model.memory_needed(*X.shape) < 3 * peak


def test_an_exact_kernel_too_large_for_memory_is_rejected_with_a_hint():
    X, y = np.ones((1_000_000, 1)), np.arange(1_000_000) % 2
    with pytest.raises(InputError, match="landmarks"):
        LCRC(kernel="gaussian").fit(X, y)
    LCRC(kernel="gaussian", landmarks=5).check_settings(*X.shape)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("lam", 0),
        ("lam", -1.0),
        ("lam", float("nan")),
        ("lam", "0.1"),
        ("tau", float("inf")),
        ("kernel", "gauss"),
        ("landmarks", 2.5),
        ("random_state", None),
        ("feature_weights", [1, 2]),
        ("feature_weights", [1, 0, 2]),
        ("feature_weights", ["a", "b", "c"]),
        ("constant_feature", "yes"),
        ("class_weight", "balance"),
        ("class_weight", [1, 2]),
        ("class_weight", {0: 0}),
        ("kappa", -1),
        ("theta1", 0),
        ("theta2", -1),
        ("max_iter", True),
        ("tol", None),
        ("use_residual", "false"),
    ],
)
def test_an_invalid_parameter_is_named_in_the_error(name, value):
    with pytest.raises(InputError, match=name):
        LCRC(**{name: value}).check_settings(10, 3)


def test_a_singular_matrix_is_attributed_to_lam():
    X, y, _ = make_clusters([50, 50], 2)
    with pytest.raises(InputError, match="lam is too small"):
        LCRC(1e-20, kernel="gaussian").fit(X, y)


def test_fit_checks_the_parameters_once(monkeypatch):
    calls = []
    monkeypatch.setattr(CRC, "_check_parameters", lambda self, n_features: calls.append(n_features))
    CRC().fit(*make_clusters([3, 4], 5)[:2])
    assert calls == [5]


def test_balanced_class_weights_recover_a_minority_class():
    X, digits = load_digits(return_X_y=True)
    y = digits == 8
    unweighted, weighted = (
        balanced_accuracy_score(y[1::2], LCRC(0.1, class_weight=option).fit(X[::2], y[::2]).predict(X[1::2]))
        for option in (None, "balanced")
    )
    assert unweighted < 0.7
    assert weighted > 0.88


def test_a_class_weight_key_that_matches_no_label_is_rejected():
    X, y, _ = make_clusters([3, 4], 5)
    with pytest.raises(InputError, match=r"key '1'.*label 0"):
        CRC(class_weight={"1": 5}).fit(X, y)
    complete, with_extra_key = (CRC(class_weight={0: 1, 1: 5} | extra).fit(X, y) for extra in ({}, {2: 3}))
    assert_array_equal(with_extra_key.decision_function(X), complete.decision_function(X))
