import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import loadmat
from scipy.optimize import linprog
from sklearn.datasets import load_digits
from sklearn.linear_model import LassoLars
from sklearn.preprocessing import normalize
from sklearn.utils.estimator_checks import check_estimator

from lcrc_dist import CRC, SRC, InputError
from lcrc_dist.lowrank import NotConvergedWarning
from lcrc_dist.optimization.convergence import run_solver
from lcrc_dist.optimization.lasso import create_lasso_solver
from tests.support.research_data import require_data_file


def solve_with_lars(X, query, lam):
    return LassoLars(lam / 2 / len(query), fit_intercept=False, precompute=False).fit(X.T, query).coef_


def compute_class_residuals(X, y, code, target):
    return [np.linalg.norm(target - code[y == label] @ X[y == label]) for label in np.unique(y)]


@given(
    st.integers(2, 30) | st.just(2600),
    st.integers(2, 30),
    st.sampled_from([1e-3, 0.01, 0.3, 3]),
    st.integers(0, 99),
)
def test_lasso_is_within_its_gap_of_the_optimum(n_samples, n_features, lam, seed):
    rng = np.random.default_rng(seed)
    X, queries = (normalize(rng.normal(0.5, 1, (rows, n_features))) for rows in (n_samples, 3))
    (codes, _), certificate = run_solver(
        create_lasso_solver(X, lam).iterate(queries, 1e-2), "lasso", 1e-2, 20_000
    )

    assert certificate.converged
    for code, query in zip(codes, queries, strict=True):
        objective, optimum = (
            np.sum((query - b @ X) ** 2) + lam * np.abs(b).sum()
            for b in (code, solve_with_lars(X, query, lam))
        )
        assert objective - optimum <= 1e-2 * objective


@pytest.mark.parametrize("n_features", [8, 40])
@pytest.mark.parametrize("robust", [False, True])
def test_scores_are_those_of_the_definition(n_features, robust):
    rng = np.random.default_rng(0)
    y = rng.permutation(list("aaaaaaaaaaaabbbbbbbc"))
    X, queries = rng.normal(size=(20, n_features)), rng.normal(size=(4, n_features))
    lam = 0.7 if robust else 0.1
    scores = SRC(lam, robust=robust, tol=1e-6).fit(X, y).decision_function(queries)

    X = normalize(X)
    for score, query in zip(scores, normalize(queries), strict=True):
        if robust:
            dictionary, costs = (
                np.hstack([X.T, np.eye(n_features)]),
                np.r_[np.full(20, lam), np.ones(n_features)],
            )
            split_solution = linprog(
                np.tile(costs, 2), A_eq=np.hstack([dictionary, -dictionary]), b_eq=query
            ).x
            code, errors = np.split(np.subtract(*split_solution.reshape(2, -1)), [20])
        else:
            code, errors = solve_with_lars(X, query, lam), 0
        np.testing.assert_allclose(-score, compute_class_residuals(X, y, code, query - errors), atol=2e-3)


def test_robust_coding_tolerates_corrupted_features():
    rng = np.random.default_rng(0)
    y = np.arange(120) % 10
    X = np.einsum("ik,ikj->ij", rng.random((120, 3)), rng.normal(size=(10, 3, 100))[y])
    corrupted = X[80:] + 30 * rng.normal(size=(40, 100)) * (rng.random((40, 100)) < 0.2)
    assert SRC(robust=True).fit(X[:80], y[:80]).score(corrupted, y[80:]) >= 0.95
    assert max(model.fit(X[:80], y[:80]).score(corrupted, y[80:]) for model in (SRC(), CRC())) < 0.6


def test_digits_over_several_batches():
    X, y = load_digits(return_X_y=True)
    model = SRC().fit(X[:1000], y[:1000])
    predicted = model.predict(X[1000:])
    assert np.mean(predicted == y[1000:]) > 0.95
    np.testing.assert_array_equal(model.predict(X[-20:]), predicted[-20:])


@pytest.mark.parametrize("robust", [False, True])
def test_zero_and_repeated_samples(robust):
    X = np.array([[0, 0, 0], [1, 0, 0], [1, 0, 0], [0, 1, 1.0]])
    model = SRC(0.5, robust=robust).fit(X, ["zero", "x", "x", "yz"])
    assert model.predict(X).tolist() == ["x", "x", "x", "yz"]


def test_reaching_max_iter_warns(monkeypatch):
    monkeypatch.setattr("lcrc_dist.classifiers.sparse_representation._MAX_ITER", 1)
    X, y = load_digits(return_X_y=True)
    with pytest.warns(NotConvergedWarning):
        SRC(tol=1e-6).fit(X[:100], y[:100]).predict(X[100:105])


@pytest.mark.parametrize("setting", [{"lam": 0}, {"robust": "yes"}, {"tol": -1}])
def test_an_invalid_parameter_is_named_in_the_error(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        SRC(**setting).fit(np.eye(2), [0, 1])


@pytest.mark.parametrize("robust", [False, True])
def test_scikit_learn_checks(robust):
    check_estimator(SRC(robust=robust), on_skip=None)


def test_sunglasses_on_ar():
    content = loadmat(require_data_file("faces/AR_42_30.mat"))
    X, y, image_number = content["DATA"].T, content["Label"].ravel(), np.arange(2600) % 26 + 1
    train, test = np.isin(image_number, [1, 2, 3, 4, 14, 15, 16, 17]), np.isin(image_number, [8, 21])
    assert SRC(robust=True).fit(X[train], y[train]).score(X[test], y[test]) >= 0.87
