import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.covariance import graphical_lasso
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from lcrc_dist.errors import InputError
from lcrc_dist.lowrank import GraphicalLasso, LatentGraphicalLasso, NotConvergedWarning
from lcrc_dist.lowrank.simulate import graphical_model

pytestmark = pytest.mark.filterwarnings("error::lcrc_dist.lowrank.NotConvergedWarning")
for_both_models = pytest.mark.parametrize(
    "model", [GraphicalLasso(), LatentGraphicalLasso()], ids=["(1)", "(2)"]
)


@parametrize_with_checks([GraphicalLasso(), LatentGraphicalLasso()])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("sample_count", [6, 60])
@pytest.mark.parametrize(("lam", "gamma"), [(0.1, None), (0.3, 0.4), (0.1, 2)])
def test_objective_matches_cvxpy(lam, gamma, sample_count, diagonal):
    X, _ = graphical_model(sample_count, 8, hidden=2)
    model = GraphicalLasso(lam) if gamma is None else LatentGraphicalLasso(lam, gamma)
    model.set_params(penalize_diagonal=diagonal).fit(X)
    S = cp.Variable((8, 8), symmetric=True)
    L = np.zeros((8, 8)) if gamma is None else cp.Variable((8, 8), PSD=True)
    l1_norm = cp.sum(cp.abs(S if diagonal else cp.multiply(1 - np.eye(8), S)))
    objective = (
        -cp.log_det(S - L)
        + cp.trace(np.corrcoef(X.T) @ (S - L))
        + lam * ((gamma or 1) * l1_norm + cp.trace(L))
    )
    assert model.objective_ == pytest.approx(cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL), rel=1e-5)
    standardized = model.precision_ * np.outer(X.std(axis=0), X.std(axis=0))
    np.testing.assert_allclose(standardized, (S - L).value, atol=0.02 * standardized.max())


def test_connected_components_match_scikit_learn():
    X = np.hstack([graphical_model(800, 30, seed=seed)[0] for seed in range(4)])
    X = X[:, np.random.default_rng(0).permutation(120)]
    _, expected = graphical_lasso(np.corrcoef(X.T), 0.17, tol=1e-8, enet_tol=1e-10)
    model = GraphicalLasso(0.17, tol=1e-12).fit(X / X.std(axis=0))
    np.testing.assert_allclose(model.precision_, expected, atol=1e-5)
    np.testing.assert_array_equal(model.edges_, np.argwhere(np.triu(expected, 1)))


@pytest.mark.parametrize(("sample_count", "lam", "gamma"), [(1000, 0.6, 0.1), (31, 0.8, 0.2), (300, 0.1, 1)])
def test_optimality_conditions_with_warm_started_eigenvectors(sample_count, lam, gamma):
    X, _ = graphical_model(sample_count, 100, hidden=3)
    model = LatentGraphicalLasso(lam, gamma, tol=1e-8).fit(X / X.std(axis=0))
    Z, off_diagonal = model.covariance_ - np.corrcoef(X.T), model.sparse_ - np.diag(model.sparse_.diagonal())
    assert np.abs(Z).max() < lam * gamma + 1e-4
    np.testing.assert_allclose(
        Z[off_diagonal != 0], lam * gamma * np.sign(off_diagonal[off_diagonal != 0]), atol=1e-4
    )
    assert np.linalg.eigvalsh(Z)[0] > -lam - 1e-4
    assert np.abs((Z + lam * np.eye(100)) @ model.low_rank_).max() < 1e-4
    assert model.rank_ == np.linalg.matrix_rank(model.low_rank_) >= 3


def test_defaults_recover_the_latent_rank_and_the_edges():
    X, edges = graphical_model(4000, 60, hidden=3)
    model = LatentGraphicalLasso().fit(X)
    assert np.argmax(-np.diff(model.eigenvalues_, append=0)) == 2
    assert len({*map(tuple, edges.tolist())} & {*map(tuple, model.edges_.tolist())}) >= 0.9 * len(edges)


@for_both_models
def test_fewer_samples_than_variables_and_a_repeated_column(model):
    X, _ = graphical_model(31, 100)
    X[:, 1] = X[:, 0]
    assert np.linalg.eigvalsh(clone(model).set_params(lam=0.05).fit(X).precision_)[0] > 0


@for_both_models
def test_result_is_scale_equivariant(model):
    X, _ = graphical_model(200, 12, hidden=1)
    scales = np.geomspace(1e-9, 1e4, 12)
    expected = clone(model).fit(X).precision_
    for fit in (
        clone(model).fit((X + 5) * scales),
        clone(model).fit_covariance(np.cov((X * scales).T, bias=True), 200),
    ):
        np.testing.assert_allclose(fit.precision_ * np.outer(scales, scales), expected, atol=1e-7)


@for_both_models
def test_score_is_the_log_likelihood_and_supports_grid_search(model):
    X, _ = graphical_model(200, 6)
    best = GridSearchCV(model, {"lam": [0.05, 5]}, cv=2).fit(X[:150]).best_estimator_
    assert best.lam == 0.05
    density = multivariate_normal(best.location_, best.covariance_)
    assert best.score(X[150:]) == pytest.approx(density.logpdf(X[150:]).mean())


@for_both_models
@pytest.mark.parametrize("labels", [list("uvwxyz"), [50, 40, 30, 20, 10, 0]])
def test_dataframe_labels_appear_in_the_edge_table_and_the_matrices(model, labels):
    table = pd.DataFrame(graphical_model(500, 6).X, columns=labels)
    for fitted in clone(model).fit(table), clone(model).fit_covariance(table.cov(), 500):
        edges = fitted.get_edge_table()
        expected = {(labels[row], labels[column]) for row, column in fitted.edges_}
        assert len(edges) == len(expected) > 0
        assert set(zip(edges.source, edges.target, strict=True)) == expected
        assert edges.partial_correlation.abs().is_monotonic_decreasing
        S = fitted.to_frame("sparse_" if isinstance(model, LatentGraphicalLasso) else "precision_")
        for source, target, actual in edges.itertuples(index=False):
            assert actual == pytest.approx(
                -S.at[source, target] / np.sqrt(S.at[source, source] * S.at[target, target])
            )
    with pytest.raises(InputError, match="Did you mean 'covariance_'"):
        fitted.to_frame("covariance")


def test_unpenalized_partial_correlation_is_the_correlation_of_regression_residuals():
    X, _ = graphical_model(200, 5)
    others = np.column_stack([X[:, 2:], np.ones(200)])
    residuals = X[:, :2] - others @ np.linalg.lstsq(others, X[:, :2])[0]
    edges = GraphicalLasso(0).fit(X).get_edge_table().set_index(["source", "target"])
    assert edges.partial_correlation[0, 1] == pytest.approx(np.corrcoef(residuals.T)[0, 1])


def test_edge_table_of_an_empty_graph():
    edges = GraphicalLasso(2).fit(graphical_model(50, 4).X).get_edge_table()
    assert (len(edges), list(edges)) == (0, ["source", "target", "partial_correlation"])


@for_both_models
def test_one_variable(model):
    assert clone(model).fit([[1], [5]]).precision_ == pytest.approx(0.25)


@for_both_models
def test_reaching_max_iter_warns(model):
    with pytest.warns(NotConvergedWarning):
        assert not clone(model).set_params(max_iter=1).fit(graphical_model(50, 20, 2)[0]).converged_


@for_both_models
@pytest.mark.parametrize(
    ("method", "data", "message"),
    [
        ("fit", pd.DataFrame({"a": [1, 2, 4], "b": [0.1] * 3}), "column 'b' is constant"),
        ("fit", [[1, 2], [np.nan, 3]], r"missing value at \[1, 0\]"),
        ("fit", np.ma.masked_equal([[1, 2], [0, 3]], 0), "missing value"),
        ("fit", [[1, 2]], "at least 2 samples"),
        ("fit_covariance", [[1, 2], [2, 1]], "indefinite"),
        ("fit_covariance", [[1, 0.5], [0, 1]], "not symmetric"),
        ("fit_covariance", [[1, 0], [0, 0]], "variance of 0"),
        ("fit_covariance", np.eye(2), "number of samples"),
    ],
)
def test_invalid_input_is_rejected(model, method, data, message):
    with pytest.raises(InputError, match=message):
        getattr(clone(model), method)(data)


def test_zero_penalty_inverts_a_nonsingular_covariance():
    X, _ = graphical_model(50, 8)
    np.testing.assert_allclose(GraphicalLasso(0).fit(X).covariance_, np.cov(X.T, bias=True))
    with pytest.raises(InputError, match="singular"):
        GraphicalLasso(0).fit(X[:5])
