import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from lcrc_dist.errors import InputError
from lcrc_dist.lowrank import RobustPCA, robust_pca
from lcrc_dist.lowrank.simulate import corrupted_matrix

pytestmark = pytest.mark.filterwarnings("error::lcrc_dist.lowrank.NotConvergedWarning")


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@parametrize_with_checks([RobustPCA(), RobustPCA(lam=0.5, mu=0.1)])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("lam", "mu"), [(None, 0), (None, 0.02), (np.inf, 0), (np.inf, 0.5)])
def test_training_samples_are_mapped_to_the_low_rank_component(lam, mu):
    M, _ = corrupted_matrix(60, 25, 2, missing=0.1, noise=0.1)
    model = RobustPCA(lam=lam, mu=mu, tol=1e-6)
    reconstruction = model.inverse_transform(model.fit_transform(M))
    assert compute_relative_error(reconstruction, robust_pca(M, lam, mu=mu, tol=1e-6).low_rank) < 2e-3


@pytest.mark.parametrize(("scale", "outlier"), [(1, 1), (1e-200, 1), (1e200, 1), (1, 1e15)])
def test_new_samples_are_recovered_despite_errors_and_missing_values(scale, outlier):
    M, L = corrupted_matrix(260, 80, 3, missing=0.1)
    M = (L + outlier * (M - L)) * scale
    model = RobustPCA().fit(M[:200])
    assert model.n_components_ == 3
    assert compute_relative_error(model.inverse_transform(model.transform(M[200:])) / scale, L[200:]) < 1e-4


@pytest.mark.parametrize("mu", [0, 0.05])
def test_scores_match_cvxpy(mu):
    M, _ = corrupted_matrix(41, 15, 2, noise=0.2)
    model = RobustPCA(mu=mu, tol=1e-6).fit(M[:40])
    scores = cp.Variable(model.rank_)
    residual = M[40] - scores @ model.components_
    loss = cp.sum(cp.huber(residual, model.lam_ * mu)) / (2 * mu) if mu else model.lam_ * cp.norm1(residual)
    cp.Problem(cp.Minimize(cp.sum(cp.square(scores) / model.singular_values_) / 2 + loss)).solve(cp.CLARABEL)
    assert compute_relative_error(model.transform(M[40:])[0], scores.value) < 2e-3


def test_n_components_and_dataframe_output():
    table = pd.DataFrame(corrupted_matrix(60, 40, 3).M).add_prefix("x")
    output = RobustPCA(2).set_output(transform="pandas").fit_transform(table)
    assert list(output) == ["robustpca0", "robustpca1"]
    np.testing.assert_allclose(output, RobustPCA().fit_transform(table)[:, :2])


def test_zero_and_unobserved_samples_have_zero_scores():
    model = RobustPCA().fit(corrupted_matrix(30, 20, 2).M)
    assert not model.transform([[0] * 20, [np.nan] * 20]).any()


def test_fit_without_components_is_rejected():
    with pytest.raises(InputError, match="Increase lam"):
        RobustPCA().fit(np.eye(9))
