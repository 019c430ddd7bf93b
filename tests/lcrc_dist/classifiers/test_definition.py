"""The primal and dual forms, evaluated at every step, against the dense definition."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.utils.class_weight import compute_sample_weight

from lcrc_dist import CRC, LCRC, WCRC, ProCRC
from lcrc_dist.utils.linalg import invert_lower
from scripts import dense_trainer
from tests.lcrc_dist.classifiers import definition
from tests.lcrc_dist.classifiers.definition import normalize_rows
from tests.support.samples import CountingCache, make_clusters

lams = st.floats(-5, 2).map(lambda exponent: 10**exponent)


@st.composite
def draw_problem(draw):
    class_sizes = draw(st.lists(st.sampled_from([1, 1, 2, 3, 4, 7, 20]), min_size=2, max_size=7))
    X, y, queries = make_clusters(
        class_sizes, draw(st.sampled_from([2, 3, 5, 12, 30, 90])), draw(st.integers(0, 999))
    )
    X = X.copy()
    if draw(st.booleans()):
        X[1] = X[0]
    if draw(st.booleans()):
        X[-1] = 0
    return X, y, queries


def create_exact(estimator_class, *args, **params):
    return estimator_class(*args, **params | ({"weight_tol": 0} if estimator_class is LCRC else {}))


def assert_weights(model, expected):
    assert_allclose(model.weights_, expected, rtol=1e-6, atol=1e-12)


def assert_decisions(model, queries, scores):
    best, second = np.sort(scores, axis=1)[:, :2].T
    is_unambiguous = second > best * (1 + 1e-4)
    assert_array_equal(
        model.predict(queries)[is_unambiguous], model.classes_[scores.argmin(axis=1)][is_unambiguous]
    )
    expected = 1 / (1 + scores)
    if scores.shape[1] == 2:
        expected = expected[:, 1] - expected[:, 0]
    assert_allclose(model.decision_function(queries), expected, atol=1e-5)


@settings(max_examples=100)
@given(draw_problem(), lams)
def test_crc_matches_the_definition(problem, lam):
    X, y, queries = problem
    scores = definition.compute_scores(normalize_rows(X), y, np.zeros(len(y)), lam, normalize_rows(queries))
    assert_decisions(CRC(lam).fit(X, y), queries, scores)
    assert_decisions(CRC(lam).fit_shared(X, y, CountingCache()), queries, scores)


@settings(max_examples=100)
@given(draw_problem(), lams)
def test_wcrc_matches_the_definition(problem, lam):
    X, y, queries = problem
    model, gamma = WCRC(lam).fit(X, y), definition.compute_wcrc_weights(normalize_rows(X), y, lam)
    assert_weights(model, gamma)
    assert_decisions(
        model, queries, definition.compute_scores(normalize_rows(X), y, gamma, lam, normalize_rows(queries))
    )


@settings(max_examples=100)
@given(draw_problem(), lams, st.sampled_from([0.1, 1, 30]), st.booleans())
def test_lcrc_matches_the_definition(problem, lam, theta2, use_residual):
    X, y, queries = problem
    model = LCRC(lam, theta2, use_residual=use_residual, weight_tol=0).fit(X, y)
    gamma, _ = definition.compute_lcrc_weights(normalize_rows(X), y, lam, theta2, use_residual=use_residual)
    assert_weights(model, gamma)
    assert_decisions(
        model, queries, definition.compute_scores(normalize_rows(X), y, gamma, lam, normalize_rows(queries))
    )


@settings(max_examples=100)
@given(
    draw_problem(), lams, st.sampled_from([CRC, WCRC, LCRC]), st.sampled_from(["balanced", {0: 9, 1: 0.2}])
)
def test_class_weights_match_the_definition(problem, lam, estimator_class, class_weight):
    X, y, queries = problem
    rows, factors = normalize_rows(X), compute_sample_weight(class_weight, y) ** -0.5
    if estimator_class is CRC:
        gamma = np.zeros(len(y))
    elif estimator_class is WCRC:
        gamma = definition.compute_wcrc_weights(rows, y, lam, factors=factors)
    else:
        gamma, _ = definition.compute_lcrc_weights(rows, y, lam, factors=factors)
    model = create_exact(estimator_class, lam, class_weight=class_weight).fit_shared(X, y, CountingCache())
    assert_weights(model, gamma)
    scores = definition.compute_scores(rows, y, gamma, lam, normalize_rows(queries), factors=factors)
    assert_decisions(model, queries, scores)


@pytest.mark.parametrize(
    ("class_sizes", "n_features", "lam"),
    [
        pytest.param([3, 4] * 110, 6, 1e-3, id="more rows than one batch"),
        pytest.param([1] * 80 + [2, 5, 9, 30, 33, 150], 10, 1e-5, id="very unequal classes"),
        pytest.param([7] * 30, 70, 1e-5, id="N×N inverse by block recursion"),
        pytest.param([5, 6] * 14, 150, 1e-5, id="M×M inverse by block recursion"),
    ],
)
def test_lcrc_on_larger_shapes(class_sizes, n_features, lam):
    X, y, queries = make_clusters(class_sizes, n_features)
    model = LCRC(lam, max_iter=3, weight_tol=0).fit(X, y)
    gamma, _ = definition.compute_lcrc_weights(normalize_rows(X), y, lam, max_iter=3)
    assert_weights(model, gamma)
    assert_decisions(
        model, queries, definition.compute_scores(normalize_rows(X), y, gamma, lam, normalize_rows(queries))
    )


@pytest.mark.parametrize("n_features", [4, 60])
def test_every_lcrc_parameter_and_the_history(n_features):
    X, y, _ = make_clusters([3, 5, 8, 2], n_features)
    params = {"lam": 0.3, "theta2": 7, "kappa": 3, "theta1": 0.9, "max_iter": 45, "tol": 0.01}
    model, (gamma, history) = (
        LCRC(**params).fit(X, y),
        definition.compute_lcrc_weights(normalize_rows(X), y, **params),
    )
    assert_weights(model, gamma)
    assert 0 < model.n_iter_ == len(history) < 45
    assert list(model.history_) == ["residual_norm", "negative_norm", "step_size"]
    assert_allclose(np.column_stack(list(model.history_.values())), history, rtol=1e-6)


def test_centered_data_keeps_its_penalty():
    half, y, _ = make_clusters([6, 6], 5)
    X, y = np.vstack([half, -half]), np.tile(y, 2)
    assert_weights(
        LCRC(0.1, weight_tol=0).fit(X, y), definition.compute_lcrc_weights(normalize_rows(X), y, 0.1)[0]
    )


@pytest.mark.parametrize("lam", [1e-5, 0.1])
@pytest.mark.parametrize("n_features", [3, 20])
@pytest.mark.parametrize(("kernel", "metric"), [("gaussian", "sqeuclidean"), ("exponential", "euclidean")])
@pytest.mark.parametrize("estimator_class", [CRC, WCRC, LCRC])
def test_a_kernel_model_is_the_linear_one_on_a_feature_map(estimator_class, kernel, metric, n_features, lam):
    X, y, queries = make_clusters([1, 4, 4, 9, 25, 40], n_features)
    X = np.vstack([X[:-1], X[:1]])
    all_rows = normalize_rows(np.vstack([X, queries]))
    values, vectors = np.linalg.eigh(np.exp(-0.7 * cdist(all_rows, all_rows, metric)))
    mapped, mapped_queries = np.split(vectors * np.sqrt(values.clip(0)), [len(X)])
    if estimator_class is CRC:
        gamma = np.zeros(len(y))
    else:
        gamma = (
            definition.compute_wcrc_weights(mapped, y, lam)
            if estimator_class is WCRC
            else definition.compute_lcrc_weights(mapped, y, lam)[0]
        )
    model = create_exact(estimator_class, lam, kernel=kernel, tau=0.7).fit_shared(X, y, CountingCache())
    assert_weights(model, gamma)
    assert_decisions(model, queries, definition.compute_scores(mapped, y, gamma, lam, mapped_queries))


def assert_procrc_decisions(model, queries, residuals):
    expected = -residuals if residuals.shape[1] > 2 else residuals[:, 0] - residuals[:, 1]
    assert_allclose(model.decision_function(queries), expected, rtol=1e-6, atol=1e-7 * residuals.max())
    best, second = np.sort(residuals, axis=1)[:, :2].T
    is_unambiguous = second > best + 1e-6 * residuals.max()
    assert_array_equal(model.predict(queries)[is_unambiguous], residuals.argmin(axis=1)[is_unambiguous])


@settings(max_examples=150)
@given(draw_problem(), lams, st.sampled_from([0, 1e-3, 1, 100]))
def test_procrc_matches_the_definition(problem, lam, gamma):
    X, y, queries = problem
    residuals = definition.compute_procrc_residuals(normalize_rows(X), y, lam, gamma, normalize_rows(queries))
    assert_procrc_decisions(ProCRC(lam, gamma).fit(X, y), queries, residuals)


@pytest.mark.parametrize("landmarks", [None, 73])
def test_kernel_procrc_is_the_linear_one_on_a_feature_map(landmarks):
    distinct, labels, queries = make_clusters([3, 3, 4], 6)
    X, y = np.tile(distinct, (8, 1)), np.tile(labels, 8)
    all_rows = normalize_rows(np.vstack([X, queries]))
    values, vectors = np.linalg.eigh(np.exp(-cdist(all_rows, all_rows, "sqeuclidean")))
    mapped, mapped_queries = np.split(vectors * np.sqrt(values.clip(0)), [len(X)])
    model = ProCRC(0.01, 2, kernel="gaussian", landmarks=landmarks).fit(X, y)
    assert_procrc_decisions(
        model, queries, definition.compute_procrc_residuals(mapped, y, 0.01, 2, mapped_queries)
    )


def test_nystroem_is_exact_when_the_landmarks_span_the_samples():
    distinct, labels, queries = make_clusters([3, 3, 4], 6)
    X, y = np.tile(distinct, (8, 1)), np.tile(labels, 8)
    exact, mapped = (
        LCRC(0.01, kernel="gaussian", landmarks=count, weight_tol=0).fit(X, y) for count in (None, 73)
    )
    assert_weights(mapped, exact.weights_)
    assert_allclose(mapped.decision_function(queries), exact.decision_function(queries), atol=1e-8)


def test_nystroem_approaches_the_kernel_and_depends_on_its_seed():
    X, y, _ = make_clusters([40] * 5, 4)

    def fit_weights(landmarks, seed=0):
        return WCRC(0.1, kernel="gaussian", landmarks=landmarks, random_state=seed).fit(X, y).weights_

    errors = [abs(fit_weights(count) - fit_weights(None)).mean() for count in (10, 40, 150, 200)]
    assert errors[0] > errors[1] > errors[2] > errors[3] == 0
    assert errors[2] < errors[0] / 10
    assert_array_equal(fit_weights(10), fit_weights(10))
    assert not np.array_equal(fit_weights(10), fit_weights(10, seed=1))


@pytest.mark.parametrize("n_features", [5, 40])
def test_feature_weights_act_as_omega(n_features):
    X, y, queries = make_clusters([4, 6, 9], n_features)
    omega = np.linspace(0.2, 5, n_features)
    model = LCRC(0.05, feature_weights=omega, weight_tol=0).fit(X, y)
    rows, weighted_queries = normalize_rows(X) / np.sqrt(omega), normalize_rows(queries) / np.sqrt(omega)
    gamma, _ = definition.compute_lcrc_weights(rows, y, 0.05)
    assert_weights(model, gamma)
    assert_decisions(model, queries, definition.compute_scores(rows, y, gamma, 0.05, weighted_queries))


def test_dense_trainer_matches_lcrc():
    X, y, queries = make_clusters([3, 4, 8], 6)
    gamma, model = dense_trainer.fit(X, y, 0.01, 2.0), LCRC(0.01, 2.0, weight_tol=0).fit(X, y)
    assert_weights(model, gamma)
    assert_array_equal(dense_trainer.predict(X, y, gamma, 0.01, queries), model.predict(queries))


@pytest.mark.parametrize("order", [1, 64, 65, 201])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 1e-4)])
def test_invert_lower_matches_numpy(order, dtype, tolerance):
    rng = np.random.default_rng(0)
    half, diagonal = rng.normal(size=(order, order // 2)), rng.uniform(0.1, 1, order)
    matrix = np.asfortranarray(half @ half.T)
    expected = np.tril(np.linalg.inv(matrix + np.diag(diagonal)))
    actual = invert_lower(matrix.astype(dtype), diagonal)
    assert actual.dtype == dtype
    assert_allclose(actual, expected, atol=tolerance)
