import io
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lcrc_dist.lowrank import robust_pca
from lcrc_dist.lowrank.simulate import corrupted_matrix
from lcrc_dist.optimization.proximal import WarmStartedThreshold, soft_threshold, threshold_singular_values
from lcrc_dist.utils import progress


def threshold_by_svd(matrix, threshold):
    U, values, Vh = np.linalg.svd(matrix, full_matrices=False)
    return (U * np.maximum(values - threshold, 0)) @ Vh


@given(
    st.integers(1, 12), st.integers(1, 12), st.sampled_from("fdFD"), st.sampled_from([1e-10, 1e-3, 0.5, 99])
)
def test_singular_value_threshold_matches_the_svd(rows, columns, dtype, threshold):
    real, imaginary = np.random.default_rng(rows).normal(size=(2, rows, columns))
    matrix = (real + 1j * imaginary if dtype in "FD" else real) * np.geomspace(1, 1e-9, columns)
    result, _ = threshold_singular_values(matrix.astype(dtype), threshold)
    assert result.dtype == dtype
    np.testing.assert_allclose(
        result, threshold_by_svd(matrix, threshold), atol=1e-4 if dtype in "fF" else 1e-11
    )


def test_warm_started_threshold_converges_to_the_exact_result():
    matrix, _ = corrupted_matrix(150, 120, 20, 0, noise=0.05)
    threshold = WarmStartedThreshold(120)
    for _ in range(12):
        left, right, values = threshold.apply(matrix, 0.2)
        assert values.sum() == pytest.approx(np.linalg.norm(left @ right, "nuc"))
    assert threshold.basis is not None
    np.testing.assert_allclose(left @ right, threshold_by_svd(matrix, 0.2), atol=1e-10)


def test_soft_threshold_keeps_the_phase():
    np.testing.assert_allclose(soft_threshold(np.array([3 + 4j, 0, 0.5j]), 1), [2.4 + 3.2j, 0, 0])


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_bar_appears_only_on_a_terminal(is_terminal, monkeypatch, capsys):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(progress, "_DISPLAY_DELAY_SECONDS", 0)
    robust_pca(corrupted_matrix(30, 30, 2)[0])
    assert ("robust_pca" in stderr.getvalue()) == is_terminal
    assert not capsys.readouterr().out


def test_robust_pca_does_not_import_scipy():
    code = "import sys; from lcrc_dist.lowrank import robust_pca; sys.exit('scipy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
