import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from lcrc_dist.errors import InputError
from lcrc_dist.lowrank import NotConvergedWarning, complete_matrix, robust_pca
from lcrc_dist.lowrank.simulate import corrupted_matrix

pytestmark = pytest.mark.filterwarnings(
    "error::lcrc_dist.lowrank.NotConvergedWarning", "error::RuntimeWarning", "ignore:.*no observed entry"
)


def convert_to_observations(M):
    indices = np.nonzero(~np.isnan(M))
    return sparse.coo_array((M[indices], indices), shape=M.shape)


def predict_all(completion):
    return completion.predict(*np.indices(completion.sparse.shape, sparse=True))


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def solve_with_cvxpy(M, lam, mu, offsets):
    L, S = cp.Variable(M.shape), cp.Variable(M.shape)
    fitted, objective = L, cp.normNuc(L)
    if offsets:
        row_offsets, column_offsets = cp.Variable((len(M), 1)), cp.Variable((1, M.shape[1]))
        fitted = (
            L + cp.Variable() + row_offsets @ np.ones((1, M.shape[1])) + np.ones((len(M), 1)) @ column_offsets
        )
        objective += 5 * (cp.sum_squares(row_offsets) + cp.sum_squares(column_offsets)) / (2 * mu)
    noise = np.nan_to_num(M) - fitted
    if lam < np.inf:
        noise, objective = noise - S, objective + lam * cp.sum(cp.abs(S))
    objective += cp.sum_squares(cp.multiply(~np.isnan(M), noise)) / (2 * mu)
    return cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)


@pytest.mark.parametrize("offsets", [False, True])
@pytest.mark.parametrize("shape", [(14, 9), (8, 13), (1, 7)])
@pytest.mark.parametrize(("lam", "mu", "missing"), [(0.3, 0.1, 0), (0.4, 0.02, 0.3), (np.inf, 0.2, 0.4)])
def test_objective_matches_cvxpy(shape, lam, mu, missing, offsets):
    M = corrupted_matrix(*shape, 2, 0.1, missing, noise=0.3, seed=1).M + 0.5
    optimum = solve_with_cvxpy(M, lam, mu, offsets)
    dense = robust_pca(M, lam, mu=mu, offsets=offsets)
    completion = complete_matrix(convert_to_observations(M), mu, lam, offsets=offsets)
    for result in dense, completion:
        assert result.objective == pytest.approx(optimum, rel=1e-5)
        assert result.objective * (1 - result.gap) <= optimum * (1 + 1e-7)
    for result, fitted, S in (
        (dense, dense.fitted, dense.sparse),
        (completion, predict_all(completion), completion.sparse.toarray()),
    ):
        L = fitted - result.intercept - result.row_offsets[:, None] - result.column_offsets
        squares = np.nansum((M - fitted - S) ** 2) + 5 * np.sum(
            np.r_[result.row_offsets, result.column_offsets] ** 2
        )
        penalty = lam * np.abs(S).sum() if S.any() else 0
        assert np.linalg.norm(L, "nuc") + penalty + squares / (2 * mu) == pytest.approx(result.objective)


@given(st.integers(1, 7), st.integers(1, 7), st.sampled_from([0.2, 2]), st.booleans(), st.integers(0, 99))
def test_ties_zeros_and_empty_rows_match_cvxpy(row_count, column_count, lam, offsets, seed):
    M = np.random.default_rng(seed).choice([np.nan, 0, 1, 1, 3], (row_count, column_count))
    M[0, 0] = seed % 2
    result = complete_matrix(convert_to_observations(M), 0.5, lam, offsets=offsets)
    assert result.objective == pytest.approx(solve_with_cvxpy(M, lam, 0.5, offsets), rel=2e-5, abs=1e-6)


@pytest.mark.parametrize("shape", [(700, 450), (450, 700)])
def test_optimality_conditions_with_a_lanczos_certificate(shape):
    M, _ = corrupted_matrix(*shape, 3, 0, missing=0.9, noise=0.2)
    mu = 0.012 * 700 / shape[0]
    result = complete_matrix(convert_to_observations(M), mu, tol=1e-6)
    residual = np.nan_to_num(M - predict_all(result))
    assert result.rank >= 3
    assert np.linalg.norm(residual, 2) <= mu * (1 + 1e-5)
    np.testing.assert_allclose(residual @ result.right_vectors, mu * result.left_vectors, atol=1e-3 * mu)


def test_noise_term_recovers_the_rank_and_the_gross_errors():
    M, L = corrupted_matrix(300, 100, 4, noise=0.1)
    result = robust_pca(M, mu=0.1 * L.std() * (300**0.5 + 100**0.5))
    assert result.rank == 4
    assert compute_relative_error(result.low_rank, L) < 0.06
    np.testing.assert_array_equal(np.abs(result.sparse) > 0.5, np.abs(M - L) > 0.5)


@pytest.mark.parametrize("offsets", [False, True])
@pytest.mark.parametrize(("scale", "outlier"), [(1e-200, 1), (1e200, 1), (1, 1e12), (1, 1e200)])
def test_result_is_independent_of_units_and_outlier_magnitude(scale, outlier, offsets):
    M, _ = corrupted_matrix(40, 30, 2, missing=0.1, noise=0.1)
    M[0, 0] = 1
    expected = robust_pca(M, mu=0.05, offsets=offsets).fitted
    M[0, 0] = outlier
    dense = robust_pca(M * scale, mu=0.05 * scale, offsets=offsets)
    completion = complete_matrix(convert_to_observations(M * scale), 0.05 * scale, dense.lam, offsets=offsets)
    for actual in dense.fitted, predict_all(completion):
        assert compute_relative_error(actual / scale, expected) < 1e-3


def test_intercept_absorbs_a_large_constant():
    M, _ = corrupted_matrix(40, 30, 2, missing=0.1, noise=0.1)
    expected, shifted = (robust_pca(M + shift, mu=0.05, offsets=True).fitted for shift in (0, 1e8))
    assert compute_relative_error(shifted - 1e8, expected) < 1e-3


def test_completion_does_not_allocate_the_dense_matrix():
    rng = np.random.default_rng(0)
    M = sparse.random_array((8000, 5000), density=0.002, rng=rng)
    M.data = 3 + rng.normal(size=8000)[M.row] + 0.1 * rng.normal(size=M.nnz)
    tracemalloc.start()
    result = complete_matrix(M, 2.5, offsets=True, offset_penalty=0.5)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 8000 * 5000  # one byte per entry
    assert np.std(result.predict(M.row, M.col) - M.data) < 0.15


def test_gathered_and_block_products_give_the_same_result():
    M, _ = corrupted_matrix(40, 30, 2, missing=0.3, noise=0.1)
    observations = convert_to_observations(M)
    expected = complete_matrix(observations, 0.5)
    observations.resize((400, 300))  # a density below 1%
    result = complete_matrix(observations, 0.5, tol=1e-5)
    assert result.rank == expected.rank > 0
    assert compute_relative_error(predict_all(result)[:40, :30], predict_all(expected)) < 1e-3


@pytest.mark.parametrize("max_iter", [1, 3, 12])
def test_reaching_max_iter_warns_and_bounds_the_optimum(max_iter):
    M, _ = corrupted_matrix(90, 80, 3, missing=0.3, noise=0.1)
    with pytest.warns(NotConvergedWarning, match=f"after {max_iter} iterations"):
        truncated = robust_pca(M, mu=0.02, offsets=True, max_iter=max_iter)
    optimum = robust_pca(M, mu=0.02, offsets=True).objective
    assert truncated.objective * (1 - truncated.gap) <= optimum <= truncated.objective


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"M": np.eye(2)}, "use robust_pca"),
        ({"M": sparse.coo_array((2, 2))}, "no observed"),
        ({"M": sparse.coo_array(([1, 2], ([0, 0], [1, 1])))}, "1 duplicate"),
        ({"M": sparse.coo_array([[1, np.nan]])}, r"nan at \[0, 1\]"),
        ({"M": sparse.coo_array([[1j]])}, "complex"),
        ({"mu": 0}, "mu must be a finite, positive"),
        ({"offsets": "yes"}, "offsets must be"),
        ({"offset_penalty": 0}, "offset_penalty"),
        ({"max_iter": 0}, "max_iter"),
    ],
)
def test_invalid_input_is_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        complete_matrix(**{"M": sparse.coo_array(np.eye(2)), "mu": 1} | overrides)


def test_offsets_require_a_noise_term():
    with pytest.raises(InputError, match="requires a positive mu"):
        robust_pca(np.eye(2), offsets=True)


@pytest.mark.parametrize("rows", [-1, 2, 0.5])
def test_predict_rejects_invalid_indices(rows):
    with pytest.raises(InputError, match="rows must be integers from 0 to 1"):
        complete_matrix(sparse.coo_array(np.eye(2)), 1).predict(rows, 0)


def test_predict_explains_index_arrays_of_different_lengths():
    completion, rows, columns = complete_matrix(sparse.coo_array(np.eye(3)), 0.1), [0, 1, 2], [0, 2]
    with pytest.raises(InputError, match=r"got \(3,\) and \(2,\).*np.ix_"):
        completion.predict(rows, columns)
    np.testing.assert_allclose(
        completion.predict(*np.ix_(rows, columns)), predict_all(completion)[:, columns]
    )
