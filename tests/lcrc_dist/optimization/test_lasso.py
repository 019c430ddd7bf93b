import numpy as np
import pytest
from sklearn.linear_model import LassoLars
from sklearn.preprocessing import normalize

from lcrc_dist.optimization.convergence import run_solver
from lcrc_dist.optimization.lasso import create_lasso_solver


@pytest.mark.parametrize("shape", [(200, 30), (200, 300), (2600, 30)])
def test_gap_excludes_an_outlier_that_no_sample_can_fit(shape):
    rng = np.random.default_rng(0)
    rows = np.zeros((shape[0] + 1, shape[1]))
    rows[:, 1:30], rows[-1, 0] = rng.random((len(rows), 29)), 300
    samples, query = normalize(rows)[:-1], normalize(rows)[-1]
    solution, _ = run_solver(
        create_lasso_solver(samples, 0.01).iterate(query[None], 1e-2), "lasso", 1e-2, 20_000
    )
    expected = LassoLars(0.01 / 2 / shape[1], fit_intercept=False).fit(samples.T, query).coef_
    objective, optimum = (
        np.sum((query - coef @ samples)[1:] ** 2) + 0.01 * np.abs(coef).sum()
        for coef in (solution[0][0], expected)
    )
    assert objective <= optimum / (1 - 1e-2)
