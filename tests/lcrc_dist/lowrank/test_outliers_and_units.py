"""No certificate may be dominated by an outlier or depend on the units of the data."""

import warnings

import numpy as np
import pytest
from scipy.optimize import linprog

from lcrc_dist import SRC, lowrank
from lcrc_dist.lowrank import NotConvergedWarning, simulate

pytestmark = pytest.mark.filterwarnings(
    "error::lcrc_dist.lowrank.NotConvergedWarning", "error::RuntimeWarning"
)
for_extreme_scales = pytest.mark.parametrize("scale", [1e-200, 1e200])
for_outliers = pytest.mark.parametrize("outlier", [1e6, 1e10, -1e12, 1e20, 1e200])
for_both_recoveries = pytest.mark.parametrize("recover", [lowrank.recover_joint, lowrank.recover_separated])


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def make_measurements():
    rng = np.random.default_rng(0)
    A, X = rng.normal(size=(24, 32)), np.outer(rng.normal(size=8), rng.normal(size=4))
    return A, A @ X.ravel()


@for_outliers
@pytest.mark.parametrize("lam", [None, 1])
def test_regression_is_exact_with_an_outlier(outlier, lam):
    X, y, coef = simulate.corrupted_equations()
    y[0] = outlier
    result = lowrank.robust_regression(X, y, lam)
    np.testing.assert_allclose(result.coef, coef, atol=1e-9)
    np.testing.assert_allclose(X @ result.coef + result.errors, y, rtol=1e-12, atol=1e-9)
    assert result.objective == pytest.approx(abs(outlier), rel=1e-4)


@pytest.mark.parametrize("shape", [(40, 80), (80, 10)])
@pytest.mark.parametrize(("tol", "max_error"), [(1e-7, 1e-5), (1e-3, 0.1)])
def test_regression_batch_with_outliers_of_many_magnitudes_matches_highs(shape, tol, max_error):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=shape) / shape[0] ** 0.5, rng.normal(size=(shape[0], 6))
    A = np.hstack([X, np.eye(len(X))])
    Y[:4] = 1000
    parts = np.array([linprog(np.ones(2 * A.shape[1]), A_eq=np.hstack([A, -A]), b_eq=y).x for y in Y.T]).T
    expected = (parts[: A.shape[1]] - parts[A.shape[1] :])[: shape[1]]
    Y[:4] = np.geomspace(1e4, 1e40, 24).reshape(4, 6)
    assert compute_relative_error(lowrank.robust_regression(X, Y, 1, tol=tol).coef, expected) < max_error


def test_regression_is_exact_if_an_indicator_column_absorbs_the_outlier():
    X, y, coef = simulate.corrupted_equations()
    y[0] = 1e14
    result = lowrank.robust_regression(np.column_stack([X, -2 * np.eye(len(X))[0]]), y, 1)
    np.testing.assert_allclose(result.coef, [*coef, -0.5e14], rtol=1e-12, atol=1e-9)


def test_regression_distinguishes_large_signal_from_an_outlier():
    X, y, coef = simulate.corrupted_equations()
    column = 1.0 * (np.arange(len(X)) < 5)
    y += 1e5 * column
    y[20] = 1e30
    result = lowrank.robust_regression(np.column_stack([X, column]), y, 1)
    np.testing.assert_allclose(result.coef, [*coef, 1e5], atol=1e-6)


def test_regression_warns_if_it_must_fit_an_outlier():
    X, y, _ = simulate.corrupted_equations(30, 60, 3, 0)
    y[0] = 1e20
    with pytest.warns(NotConvergedWarning, match="very large values"):
        assert not lowrank.robust_regression(X, y, np.inf).converged


def test_regression_keeps_the_small_coefficient_of_a_large_column():
    X, y, coef = simulate.corrupted_equations(60, 10, 10, 3)
    X[:, 0] *= 1e11
    result = lowrank.robust_regression(X, y, 1)
    np.testing.assert_allclose(result.coef * [1e11, *[1] * 9], coef, atol=1e-6)


@for_extreme_scales
def test_regression_in_extreme_units(scale):
    X, y, coef = simulate.corrupted_equations()
    np.testing.assert_allclose(lowrank.robust_regression(X, y * scale).coef / scale, coef, atol=1e-9)
    for lam in None, 1 / scale:
        np.testing.assert_allclose(lowrank.robust_regression(X * scale, y, lam).coef * scale, coef, atol=1e-9)
        np.testing.assert_allclose(lowrank.robust_regression(X * scale, y * scale, lam).coef, coef, atol=1e-9)


@for_outliers
@pytest.mark.parametrize(("noise", "missing"), [(0, 0), (0.1, 0.1)])
def test_pca_is_independent_of_an_outlier(outlier, noise, missing):
    M, _ = simulate.corrupted_matrix(60, 50, 2, missing=missing, noise=noise)
    M[0, 0] = np.sign(outlier)
    expected = lowrank.robust_pca(M)
    M[0, 0] = outlier
    result = lowrank.robust_pca(M)
    assert compute_relative_error(result.low_rank, expected.low_rank) < (2e-3 if noise else 1e-5)
    assert result.sparse[0, 0] == pytest.approx(outlier)
    assert result.objective == pytest.approx(expected.objective + result.lam * (abs(outlier) - 1))


def test_pca_distinguishes_large_signal_from_an_outlier():
    _, L = simulate.corrupted_matrix(60, 60, 1)
    L[:25] *= 1e4
    M = L.copy()
    M[40, 3] = 1e30
    assert compute_relative_error(lowrank.robust_pca(M, 0.5).low_rank, L) < 1e-4


@pytest.mark.parametrize("outlier", [1e14, 1e200])
def test_completion_warns_if_it_must_fit_an_outlier(outlier):
    M, _ = simulate.corrupted_matrix(30, 30, 2, 0, missing=0.3)
    M[0, 0] = outlier
    with pytest.warns(NotConvergedWarning, match="very large values"):
        assert not lowrank.robust_pca(M, np.inf, max_iter=500).converged


@for_extreme_scales
def test_pca_in_extreme_units(scale):
    M, L = simulate.corrupted_matrix(60, 50, 2)
    result = lowrank.robust_pca(M * scale)
    assert compute_relative_error(result.low_rank / scale, L) < 1e-5
    assert result.objective / scale == pytest.approx(lowrank.robust_pca(M).objective)
    assert result.rank == 2


@for_both_recoveries
@for_extreme_scales
def test_recovery_in_extreme_units(recover, scale):
    A, y = make_measurements()
    expected = recover(A, y, (8, 4), 1).X
    lam = 1 / scale if recover is lowrank.recover_joint else scale
    for actual in (
        recover(A, y * scale, (8, 4), 1).X / scale,
        recover(A * scale, y, (8, 4), 1).X * scale,
        recover(A, y, (8, 4), lam, W=scale * np.eye(8)).X,
        recover(A, y, (8, 4), lam, F=scale * np.eye(4)).X,
    ):
        assert compute_relative_error(actual, expected) < 1e-4


@for_both_recoveries
@pytest.mark.parametrize("row_scale", [1e8, 1e20])
def test_recovery_with_one_measurement_in_other_units(recover, row_scale):
    A, y = make_measurements()
    expected = recover(A, y, (8, 4)).X
    A[0] *= row_scale
    y[0] *= row_scale
    assert compute_relative_error(recover(A, y, (8, 4)).X, expected) < 1e-4


@for_both_recoveries
@pytest.mark.parametrize("outlier", [1e5, 1e10, 1e20, 1e200])
def test_recovery_with_an_outlier_is_accurate_or_warns(recover, outlier):
    rng = np.random.default_rng(0)
    X, observed = np.outer(rng.normal(size=8), rng.normal(size=4)), rng.random((8, 4)) < 0.7
    X[0, 0], observed[0], observed[:, 0] = outlier, True, True
    lam = 0.1 if recover is lowrank.recover_joint else 1.1
    if recover is lowrank.recover_joint:
        # As X[0, 0] grows, the problem separates into the first row and column, and the remaining block.
        block_mask = observed[1:, 1:]
        expected = recover(np.eye(21)[block_mask.ravel()], X[1:, 1:][block_mask], (7, 3), lam).X
    else:
        # S absorbs X[0, 0], so its magnitude does not affect the other entries.
        expected = recover(np.eye(32)[observed.ravel()], np.minimum(X, 30)[observed], (8, 4), lam).X[1:, 1:]
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = recover(np.eye(32)[observed.ravel()], X[observed], (8, 4), lam, tol=1e-4, max_iter=500)
    assert [warning.category for warning in caught] == [NotConvergedWarning] * (not result.converged)
    assert not result.converged or compute_relative_error(result.X[1:, 1:], expected) < 0.01


@for_extreme_scales
@pytest.mark.parametrize("model_class", [lowrank.GraphicalLasso, lowrank.LatentGraphicalLasso])
def test_graphical_models_in_extreme_units(model_class, scale):
    X, _ = simulate.graphical_model(200, 10, hidden=1)
    expected = model_class().fit(X)
    with pytest.warns(RuntimeWarning, match="precision_ and covariance_ exceed the floating-point range"):
        model = model_class().fit(X * scale)
    np.testing.assert_array_equal(model.edges_, expected.edges_)
    assert model.score(X * scale) + 10 * np.log(scale) == pytest.approx(expected.score(X))
    from_covariance = model_class().fit_covariance(np.cov(X.T, bias=True) * scale, 200)
    np.testing.assert_allclose(from_covariance.precision_ * scale, expected.precision_, atol=1e-6)


def test_graphical_lasso_satisfies_the_optimality_conditions_with_an_outlier():
    X, _ = simulate.graphical_model(200, 10)
    X[0, :3] = 1e12
    model = lowrank.GraphicalLasso(0.1).fit(X)
    dual = model.covariance_ / np.outer(model.scale_, model.scale_) - np.corrcoef(X.T)
    rows, columns = model.edges_.T
    assert np.abs(dual).max() < 0.101
    np.testing.assert_allclose(dual[rows, columns], 0.1 * np.sign(model.precision_[rows, columns]), atol=1e-3)


@for_extreme_scales
def test_clique_is_independent_of_edge_weights(scale):
    adjacency, clique = simulate.graph_with_clique(40, 16)
    weights = adjacency * scale
    weights[clique[0], clique[1]] = weights[clique[1], clique[0]] = 1 / scale
    np.testing.assert_array_equal(lowrank.planted_clique(weights).vertices, clique)


@for_extreme_scales
@pytest.mark.parametrize("robust", [False, True])
def test_src_in_extreme_units(robust, scale):
    X, labels = np.random.default_rng(0).random((40, 12)), np.arange(30) % 3
    expected = SRC(robust=robust).fit(X[:30], labels).decision_function(X[30:])
    actual = SRC(robust=robust).fit(X[:30] * scale, labels).decision_function(X[30:] / scale)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_robust_src_with_an_outlier_in_the_query():
    X, labels = np.random.default_rng(0).normal(size=(30, 60)), np.arange(30) % 3
    queries = X.copy()
    queries[:, 0] = 1e12
    np.testing.assert_array_equal(SRC(robust=True).fit(X, labels).predict(queries), labels)
