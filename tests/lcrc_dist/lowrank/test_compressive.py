import cvxpy as cp
import numpy as np
import pytest
import pywt
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from lcrc_dist.errors import InputError
from lcrc_dist.lowrank import (
    NotConvergedWarning,
    TotalVariation,
    UndersampledFourier,
    Wavelets,
    fourier_in_time,
    recover_joint,
    recover_separated,
    sampling_mask,
)
from lcrc_dist.lowrank.compressive import terms
from lcrc_dist.lowrank.simulate import beating_phantom

pytestmark = pytest.mark.filterwarnings("error::lcrc_dist.lowrank.NotConvergedWarning")
for_both_models = pytest.mark.parametrize("recover", [recover_joint, recover_separated])
SHAPE = (8, 4)


def make_problem(kind):
    rng = np.random.default_rng(0)
    A, W, F = (
        rng.normal(size=(18, 32)),
        Wavelets((4, 2), "haar") @ np.eye(8),
        fourier_in_time(4) @ np.eye(4),
    )
    if kind == "fourier":
        A = UndersampledFourier(rng.random((4, 4, 2)) < 0.6) @ np.eye(32)
    elif kind == "complex":
        A = A + 1j * rng.normal(size=A.shape)
    elif kind == "ill-conditioned":
        A *= np.geomspace(1, 1000, 18)[:, None]
    elif kind == "differences":
        W, F = np.diff(np.eye(8), axis=0), rng.normal(size=(4, 5))
    X = np.outer(rng.normal(size=8), rng.normal(size=4)) + 0.3 * rng.normal(size=SHAPE)
    return A, A @ X.ravel(), W, F


def solve_with_cvxpy(recover, A, y, W, F, lam, eps):
    L, S = (cp.Variable(SHAPE, complex=np.iscomplexobj(A)) for _ in range(2))
    if recover is recover_joint:
        X, objective = L, cp.normNuc(L) + lam * cp.sum(cp.abs(W @ L @ F))
    else:
        X, objective = L + S, lam * cp.normNuc(L) + cp.sum(cp.abs(W @ S @ F))
    residual = A @ cp.vec(X, order="C") - y
    return cp.Problem(cp.Minimize(objective), [cp.norm(residual) <= eps if eps else residual == 0]).solve(
        cp.CLARABEL
    )


@for_both_models
@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("kind", ["fourier", "real", "complex", "ill-conditioned", "differences", "large"])
def test_objective_matches_cvxpy(recover, kind, noise, monkeypatch):
    if kind == "large":
        monkeypatch.setattr(terms, "_MAX_DECOMPOSED_MEASUREMENTS", 0)
    A, y, W, F = make_problem(kind)
    lam, eps = 0.3 if recover is recover_joint else 2.2, noise * np.linalg.norm(y)
    result = recover(aslinearoperator(A), y, SHAPE, lam, W=W, F=F, eps=eps)
    assert result.objective == pytest.approx(solve_with_cvxpy(recover, A, y, W, F, lam, eps), rel=1e-5)
    assert np.linalg.norm(A @ result.X.ravel() - y) <= eps + 1e-5 * np.linalg.norm(y)
    nuclear = np.linalg.norm(result.low_rank, "nuc")
    if recover is recover_joint:
        assert nuclear + lam * np.abs(W @ result.X @ F).sum() == pytest.approx(result.objective)
    else:
        assert lam * nuclear + np.abs(W @ result.sparse @ F).sum() == pytest.approx(result.objective)


@for_both_models
def test_result_is_scale_equivariant(recover):
    A, y, W, F = make_problem("real")
    expected = recover(A, y, SHAPE, W=W, F=F, eps=1).X
    np.testing.assert_allclose(
        recover(A * 1e5, y * 1e-20, SHAPE, W=W, F=F, eps=1e-20).X * 1e25, expected, atol=1e-6
    )


@for_both_models
def test_recovers_frames_from_a_third_of_k_space(recover):
    frames = beating_phantom(12, 32)
    mask = sampling_mask(frames.shape, 1 / 3)
    y = np.fft.fft2(frames, norm="ortho")[mask]
    result = recover(UndersampledFourier(mask), y, W=Wavelets((32, 32)), F=fourier_in_time(12))
    assert np.linalg.norm(result.X.T.reshape(frames.shape) - frames) < 0.02 * np.linalg.norm(frames)


@for_both_models
def test_solution_is_zero_if_zero_is_feasible(recover):
    A, y, _, _ = make_problem("real")
    assert not recover(A, 0 * y, SHAPE).X.any()
    assert not recover(A, y, SHAPE, eps=2 * np.linalg.norm(y)).X.any()


@for_both_models
def test_reaching_max_iter_warns(recover):
    A, y, _, _ = make_problem("real")
    with pytest.warns(NotConvergedWarning):
        assert recover(A, y, SHAPE, max_iter=3).iterations == 3


@for_both_models
@pytest.mark.parametrize(("kind", "noise"), [("real", 0), ("real", 0.1), ("fourier", 0)])
def test_total_variation_objective_matches_cvxpy(recover, kind, noise):
    A, y, _, _ = make_problem(kind)
    lam, eps = 0.3 if recover is recover_joint else 2.2, noise * np.linalg.norm(y)
    L, S = (cp.Variable(SHAPE, complex=np.iscomplexobj(A)) for _ in range(2))

    def compute_total_variation(matrix):
        # Row 2i + j of the matrix is pixel (i, j) of a 4×2 image.
        return sum(
            cp.sum(
                cp.norm(
                    cp.vstack(
                        [
                            matrix[2 * min(i + 1, 3) + j] - matrix[2 * i + j],
                            matrix[2 * i + 1] - matrix[2 * i + j],
                        ]
                    ),
                    axis=0,
                )
            )
            for i in range(4)
            for j in range(2)
        )

    if recover is recover_joint:
        X, objective = L, cp.normNuc(L) + lam * compute_total_variation(L)
    else:
        X, objective = L + S, lam * cp.normNuc(L) + compute_total_variation(S)
    residual = A @ cp.vec(X, order="C") - y
    problem = cp.Problem(cp.Minimize(objective), [cp.norm(residual) <= eps if eps else residual == 0])
    result = recover(A, y, SHAPE, lam, W=TotalVariation((4, 2)), eps=eps)
    assert result.objective == pytest.approx(problem.solve(cp.CLARABEL), rel=1e-5)
    assert np.linalg.norm(A @ result.X.ravel() - y) <= eps + 1e-5 * np.linalg.norm(y)


def test_total_variation_recovers_a_piecewise_constant_hyperspectral_image():
    materials = np.zeros((32, 32), int)
    materials[4:18, 6:20], materials[14:28, 16:30] = 1, 2
    bands = np.random.default_rng(0).random((12, 3))[:, materials]
    mask = sampling_mask(bands.shape, 0.2)
    A, y = UndersampledFourier(mask), np.fft.fft2(bands, norm="ortho")[mask]
    total_variation_error, wavelet_error = (
        np.linalg.norm(recover_joint(A, y, W=W).X.T.reshape(bands.shape) - bands) / np.linalg.norm(bands)
        for W in (TotalVariation((32, 32)), Wavelets((32, 32)))
    )
    assert total_variation_error < 0.01 < wavelet_error


@pytest.mark.parametrize("shape", [(3, 4), (1, 5)])
def test_total_variation_adjoint_is_the_transpose(shape):
    W = TotalVariation(shape)
    np.testing.assert_array_equal(W.H @ np.eye(W.shape[0]), (W @ np.eye(W.shape[1])).T)


def test_wavelets_match_pywavelets():
    image = np.random.default_rng(0).normal(size=(32, 64))
    expected, _ = pywt.coeffs_to_array(pywt.wavedec2(image, "db2", "periodization", 3))
    np.testing.assert_allclose(Wavelets((32, 64), "db2") @ image.ravel(), expected.ravel(), atol=1e-12)


@pytest.mark.parametrize("shape", [(7, 10), (1, 5), (12, 12)])
def test_wavelets_are_orthonormal_for_any_shape(shape):
    W, identity = Wavelets(shape), np.eye(shape[0] * shape[1])
    np.testing.assert_allclose(W.H @ (W @ (1j * identity)), 1j * identity, atol=1e-10)
    np.testing.assert_allclose(W.H @ identity, (W @ identity).T, atol=1e-12)


def test_sampling_density():
    density = sampling_mask((2000, 32, 32), 0.25).mean(axis=0)
    assert density.mean() == pytest.approx(0.25, abs=0.003)
    assert density[0, 0] == 1
    assert density[0, 7] / density[0, 15] == pytest.approx(2, rel=0.15)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"shape": None}, "shape must be"),
        ({"y": [1.0]}, "4 measurements but y has 1"),
        ({"y": [1, np.nan, 1, 1]}, "missing value"),
        ({"W": np.eye(3)}, "W has 3 columns"),
        ({"F": np.eye(3)}, "F has 3 rows"),
        ({"eps": -1}, "eps"),
        ({"A": np.ones((4, 4))}, "no X matches y"),
        ({"A": np.zeros((4, 4))}, "only zeros"),
        ({"A": LinearOperator((4, 4), lambda x: x)}, "rmatvec"),
    ],
)
def test_invalid_input_is_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        recover_joint(**{"A": np.eye(4), "y": [1, 2, 3, 4], "shape": (2, 2)} | overrides)


@for_both_models
@pytest.mark.parametrize("W", [TotalVariation((4, 8)), Wavelets((4, 8), "haar")])
def test_a_transposed_image_shape_is_rejected(recover, W):
    A = UndersampledFourier(np.ones((2, 8, 4), bool))
    with pytest.raises(InputError, match=r"image_shape=\(4, 8\).*shape \(8, 4\)"):
        recover(A, np.ones(64), W=W)
