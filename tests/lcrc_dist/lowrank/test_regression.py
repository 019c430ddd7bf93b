import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lcrc_dist.errors import InputError
from lcrc_dist.lowrank import NotConvergedWarning, robust_regression
from lcrc_dist.lowrank.simulate import corrupted_equations

pytestmark = pytest.mark.filterwarnings("error::lcrc_dist.lowrank.NotConvergedWarning")


def solve_with_cvxpy(X, Y, lam):
    B = cp.Variable((X.shape[1], Y.shape[1]))
    if lam == np.inf:
        return cp.Problem(cp.Minimize(cp.sum(cp.abs(B))), [X @ B == Y]).solve(cp.CLARABEL)
    return cp.Problem(cp.Minimize(cp.sum(cp.abs(B)) + lam * cp.sum(cp.abs(Y - X @ B)))).solve(cp.CLARABEL)


@pytest.mark.parametrize(
    ("shape", "lam"), [((20, 50), 3), ((20, 50), np.inf), ((60, 15), 0.5), ((25, 25), 9)]
)
@pytest.mark.parametrize(("target_count", "tol"), [(1, 1e-7), (12, 1e-7), (12, 1e-2)])
def test_objective_matches_cvxpy(shape, lam, target_count, tol):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=shape), rng.normal(size=(shape[0], target_count))
    result = robust_regression(X, Y, lam, tol=tol)
    assert result.objective == pytest.approx(solve_with_cvxpy(X, Y, lam), rel=max(tol, 1e-6))
    np.testing.assert_allclose(X @ result.coef + result.errors, Y, atol=1e-6)
    penalty = 0 if lam == np.inf else lam * np.abs(result.errors).sum()
    assert np.abs(result.coef).sum() + penalty == pytest.approx(result.objective)


@given(st.integers(1, 12), st.integers(1, 12), st.sampled_from([1, 6]), st.integers(0, 99))
def test_ties_and_duplicate_or_zero_columns(equation_count, unknown_count, target_count, seed):
    rng = np.random.default_rng(seed)
    X, Y = (
        rng.integers(-1, 2, (equation_count, unknown_count)),
        rng.integers(-2, 3, (equation_count, target_count)),
    )
    assert robust_regression(X, Y, 1).objective == pytest.approx(
        solve_with_cvxpy(X, Y, 1), rel=1e-6, abs=1e-7
    )


@pytest.mark.parametrize(
    ("x_scale", "y_scale"), [(1, 1), (1e-8, 1e6), (1e7, 1e-9), (np.geomspace(1e-3, 1e3, 300), 1)]
)
def test_exact_recovery_at_any_scale(x_scale, y_scale):
    X, y, coef = corrupted_equations()
    result = robust_regression(X * x_scale, y * y_scale)
    np.testing.assert_allclose(result.coef * x_scale / y_scale, coef, atol=1e-9)
    assert np.count_nonzero(result.coef) == np.count_nonzero(result.errors) == 10


@pytest.mark.parametrize("shape", [(100, 150), (150, 100)])
def test_gap_bounds_the_optimum_in_single_precision(shape):
    rng = np.random.default_rng(0)
    X, Y = rng.random(shape), rng.random((shape[0], 6))
    Y[:, 2] = 0
    approximate, exact = robust_regression(X, Y, tol=5e-3), robust_regression(X, Y)
    assert exact.objective <= approximate.objective <= exact.objective / (1 - approximate.gap)
    assert not approximate.coef[:, 2].any()


def test_reaching_max_iter_warns():
    X, y, _ = corrupted_equations()
    with pytest.warns(NotConvergedWarning):
        assert not robust_regression(X, y, max_iter=2).converged


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.eye(2), [1, np.nan]), "missing value"),
        ((np.eye(2), [1, 2, 3]), "2 rows but y has 3"),
        ((np.ones((3, 2)), [1, 2, 3], np.inf), "independent"),
        ((np.eye(2), [1, 2], -1), "lam"),
    ],
)
def test_invalid_input_is_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        robust_regression(*arguments)
