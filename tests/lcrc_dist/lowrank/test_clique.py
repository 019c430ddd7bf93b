import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

from lcrc_dist.errors import InputError
from lcrc_dist.lowrank import planted_clique
from lcrc_dist.lowrank.simulate import graph_with_clique

pytestmark = pytest.mark.filterwarnings("error::lcrc_dist.lowrank.NotConvergedWarning")


@pytest.mark.parametrize("size", [2, 5, 8])
def test_objective_matches_cvxpy_and_the_result_is_a_clique(size):
    adjacency, _ = graph_with_clique(14, size, seed=size)
    is_adjacent = adjacency | np.eye(14, dtype=bool)
    X = cp.Variable((14, 14))
    optimum = cp.Problem(cp.Minimize(cp.normNuc(X)), [X[~is_adjacent] == 0, cp.sum(X) == 14]).solve(
        cp.CLARABEL
    )
    result = planted_clique(sparse.csr_array(adjacency))
    assert result.objective == pytest.approx(optimum, rel=1e-5)
    assert is_adjacent[np.ix_(result.vertices, result.vertices)].all()
    assert result.size_limit >= max(size, len(result.vertices))


def test_unrounded_solution_is_the_clique():
    adjacency, clique = graph_with_clique(200, 22)
    result, is_in_clique = planted_clique(adjacency), np.isin(np.arange(200), clique)
    assert np.abs(result.X * 22**2 / 200 - np.outer(is_in_clique, is_in_clique)).max() < 1e-3
    np.testing.assert_array_equal(result.vertices, clique)
    assert result.is_maximum


def test_size_truncates_the_clique_or_warns():
    adjacency, clique = graph_with_clique(40, 16)
    assert len(np.intersect1d(planted_clique(adjacency, 10).vertices, clique)) == 10
    with pytest.warns(UserWarning, match="none of size=17: no such clique exists"):
        assert len(planted_clique(adjacency, 17).vertices) == 16


@pytest.mark.parametrize(
    ("adjacency", "size"),
    [(np.zeros((5, 5)), 1), (np.ones((5, 5)), 5), (np.kron(np.eye(2), np.ones((4, 4))), 4)],
)
def test_empty_complete_and_tied_graphs(adjacency, size):
    result = planted_clique(adjacency)
    assert len(result.vertices) == result.size_limit == size


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones((2, 3)),), "square"),
        ((np.tri(3),), "symmetric"),
        ((-np.ones((2, 2)),), "negative"),
        ((np.full((2, 2), np.nan),), "missing"),
        ((np.ones((2, 2)), 3), "2 vertices"),
    ],
)
def test_invalid_input_is_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        planted_clique(*arguments)
