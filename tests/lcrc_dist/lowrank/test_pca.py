import tracemalloc

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

from lcrc_dist.errors import InputError
from lcrc_dist.lowrank import NotConvergedWarning, robust_pca
from lcrc_dist.lowrank.simulate import corrupted_matrix

pytestmark = pytest.mark.filterwarnings("error::lcrc_dist.lowrank.NotConvergedWarning")


def compute_relative_error(result, expected):
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("shape", [(14, 9), (8, 13), (1, 7)])
@pytest.mark.parametrize(("lam", "missing"), [(None, 0), (0.15, 0), (0.5, 0.25), (np.inf, 0.4)])
def test_objective_matches_cvxpy(shape, lam, missing):
    M, _ = corrupted_matrix(*shape, 2, 0.1, missing, noise=0.3, seed=1)
    observed, zero_filled = ~np.isnan(M), np.nan_to_num(M)
    result = robust_pca(M, lam)
    L = cp.Variable(shape)
    if lam == np.inf:
        problem = cp.Problem(cp.Minimize(cp.normNuc(L)), [L[observed] == M[observed]])
    else:
        errors = cp.sum(cp.abs(cp.multiply(observed, zero_filled - L)))
        problem = cp.Problem(cp.Minimize(cp.normNuc(L) + result.lam * errors))
    optimum = problem.solve(cp.CLARABEL)
    assert result.objective == pytest.approx(optimum, rel=1e-5)
    assert result.objective * (1 - result.gap) <= optimum * (1 + 1e-7)
    penalty = 0 if lam == np.inf else result.lam * np.abs(result.sparse).sum()
    assert np.linalg.norm(result.low_rank, "nuc") + penalty == pytest.approx(optimum, rel=2e-5)
    assert compute_relative_error((result.low_rank + result.sparse) * observed, zero_filled) < 5e-5
    assert not result.sparse[~observed].any()


@pytest.mark.parametrize("corrupt", [0.05, 0.1])
def test_published_experiment_recovers_rank_and_support(corrupt):
    M, L = corrupted_matrix(500, 500, 25, corrupt)
    result = robust_pca(M)
    assert result.rank == 25
    assert np.array_equal(result.sparse != 0, M != L)
    assert compute_relative_error(result.low_rank, L) < 1e-5


# Of the seeds 0 to 9, these and 9 give matrices whose optimum is the planted one.
@pytest.mark.parametrize("seed", [1, 4, 6, 7])
def test_exact_recovery_near_the_phase_transition(seed):
    M, L = corrupted_matrix(200, 200, 40, 0.1, seed=seed)
    assert compute_relative_error(robust_pca(M).low_rank, L) < 1e-5


def test_planted_matrix_is_suboptimal_beyond_the_phase_transition():
    M, L = corrupted_matrix(200, 200, 40, 0.1, seed=2)
    result = robust_pca(M)

    def compute_objective(low_rank):
        return np.linalg.norm(low_rank, "nuc") + result.lam * np.abs(M - low_rank).sum()

    assert compute_objective(result.low_rank) < compute_objective(L)


def test_result_is_independent_of_outlier_magnitude():
    M, L = corrupted_matrix(80, 80, 3)
    assert compute_relative_error(robust_pca(L + 1e6 * (M - L)).low_rank, L) < 1e-5


@pytest.mark.parametrize("scale", [1e-12, 1e9])
def test_result_is_scale_equivariant(scale):
    M, _ = corrupted_matrix(40, 30, 3, noise=0.1)
    expected, scaled = robust_pca(M), robust_pca(M * scale)
    assert compute_relative_error(scaled.low_rank / scale, expected.low_rank) < 1e-8
    assert scaled.rank == expected.rank


def test_nan_mask_and_masked_array_all_mean_missing():
    M, L = corrupted_matrix(70, 60, 2, 0.03, missing=0.2)
    observed = ~np.isnan(M)
    filled, original = np.where(observed, M, 99), M.copy()
    for result in (
        robust_pca(M),
        robust_pca(filled, mask=observed * 1),
        robust_pca(np.ma.masked_array(filled, ~observed)),
    ):
        assert compute_relative_error(result.low_rank, L) < 1e-5
    np.testing.assert_array_equal(M, original)


def test_unobserved_row_warns():
    table = pd.DataFrame([[1, 2], [None, None], [3, 6]], dtype="Int64")
    with pytest.warns(UserWarning, match="row 1 has no observed entry"):
        assert not robust_pca(table).low_rank[1].any()


def test_completion():
    M, L = corrupted_matrix(100, 100, 4, 0, missing=0.6)
    result = robust_pca(M, np.inf)
    assert compute_relative_error(result.low_rank, L) < 1e-5
    assert not result.sparse.any()


@pytest.mark.parametrize(
    ("M", "rank", "nonzeros"), [(np.zeros((6, 4)), 0, 0), (np.ones((6, 6), int), 1, 0), (np.eye(9), 0, 9)]
)
def test_zero_constant_and_identity_matrices(M, rank, nonzeros):
    result = robust_pca(M)
    assert (result.rank, np.count_nonzero(result.sparse)) == (rank, nonzeros)
    np.testing.assert_allclose(result.low_rank + result.sparse, M, atol=1e-5)


def test_peak_memory_is_below_five_copies_of_a_tall_matrix():
    M, L = corrupted_matrix(20_000, 50, 2, 0.02)
    tracemalloc.start()
    result = robust_pca(M)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * M.nbytes
    assert compute_relative_error(result.low_rank, L) < 0.05


def test_reaching_max_iter_warns_and_bounds_the_optimum():
    M, _ = corrupted_matrix(90, 80, 3, noise=0.1)
    with pytest.warns(NotConvergedWarning, match="after 4 iterations"):
        truncated = robust_pca(M, max_iter=4)
    assert not truncated.converged
    assert truncated.objective * (1 - truncated.gap) <= robust_pca(M).objective <= truncated.objective


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"M": [[1, np.inf]]}, r"infinite value at \[0, 1\]"),
        ({"M": [1, 2]}, "2-D"),
        ({"M": [["a"]]}, "numbers"),
        ({"M": [[1j]]}, "complex"),
        ({"M": [[np.nan]]}, "no observed"),
        ({"M": [[1, 2]], "mask": [[1]]}, "mask has shape"),
        ({"M": [[1, 2]], "mask": [[0.5, 1]]}, "True or 1"),
        ({"M": [[1, 2]], "lam": 0}, "lam"),
        ({"M": [[1, 2]], "tol": -1}, "tol"),
        ({"M": [[1, 2]], "max_iter": 0}, "max_iter"),
    ],
)
def test_invalid_input_is_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        robust_pca(**arguments)
