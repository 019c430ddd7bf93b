"""Equations (5) and (6)."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lcrc_dist.errors import InputError
from lcrc_dist.lowrank.compressive.operators import check_image_shapes_match
from lcrc_dist.lowrank.compressive.primal_dual import PrimalDualSolver
from lcrc_dist.lowrank.compressive.terms import MeasurementConstraint, SparsifyingTransform, validate_operator
from lcrc_dist.optimization.convergence import (
    Certificate,
    create_certificate,
    find_final_iterate,
    tighten_tolerance,
)
from lcrc_dist.utils.validation import validate_array, validate_positive


@dataclass(frozen=True, kw_only=True)
class Recovery(Certificate):
    """The result of `recover_joint` and `recover_separated`.

    Attributes
    ----------
    X : ndarray
        The recovered matrix.
    low_rank, sparse : ndarray of the shape of X
        The components L and S of equation (6). For equation (5), `low_rank` is X and `sparse` is 0.
    singular_values : ndarray
        The nonzero singular values of `low_rank` in descending order.
    lam : float
        The penalty that was used.
    objective : float
        Objective value.
    iterations : int
        Number of iterations run.
    gap : float
        Relative residual of the optimality conditions.
    converged : bool
        Whether `gap` is at most `tol`.
    """

    X: np.ndarray
    low_rank: np.ndarray
    sparse: np.ndarray
    singular_values: np.ndarray
    lam: float


def compute_default_lam(separated: bool, shape: tuple[int, int], transformed: bool = True) -> float:
    """Weight the norms as robust PCA does. A transform also sparsifies L, so (6) then penalizes L less."""
    if separated:
        return math.sqrt(max(shape)) / (8 if transformed else 1)
    return 0.5 / math.sqrt(max(shape))


def recover_joint(
    A: Any,
    y: ArrayLike,
    shape: tuple[int, int] | None = None,
    lam: float | None = None,
    *,
    W: Any = None,
    F: Any = None,
    eps: float = 0.0,
    tol: float | None = None,
    max_iter: int = 20_000,
) -> Recovery:
    """Solve equation (5): minimize ‖X‖_* + lam·‖WXF‖₁ subject to ‖A(X) − y‖ ≤ eps.

    Parameters
    ----------
    A : array-like, sparse matrix or LinearOperator of shape (n_measurements, X.size)
        The measurement operator, which acts on `X.ravel()`. X is complex if A or y is.
    y : array-like of shape (n_measurements,)
        The measurements.
    shape : tuple of int, default=None
        The shape of X. Required unless A is an `UndersampledFourier`.
    lam : float, default=None
        Penalty on ‖WXF‖₁. None means 0.5/√max(shape).
    W, F : array-like, sparse matrix or LinearOperator, default=None
        The sparsifying transforms of the columns and of the rows. None means the identity. With a
        `TotalVariation` as W, the penalty is the sum of the total variations of the columns.
    eps : float, default=0.0
        Upper bound on the norm of the measurement noise.
    tol : float, default=None
        Relative residual of the optimality conditions at which to stop. None means 1e-6, or 1e-3 if X has
        more than 10,000 entries.
    max_iter : int, default=20000
        Maximum number of iterations.

    Returns
    -------
    Recovery
        X, its components and the convergence status.
    """
    return _recover_matrix(False, A, y, shape, lam, W, F, eps, tol, max_iter)


def recover_separated(
    A: Any,
    y: ArrayLike,
    shape: tuple[int, int] | None = None,
    lam: float | None = None,
    *,
    W: Any = None,
    F: Any = None,
    eps: float = 0.0,
    tol: float | None = None,
    max_iter: int = 20_000,
) -> Recovery:
    """Solve equation (6): minimize lam·‖L‖_* + ‖WSF‖₁ subject to ‖A(L + S) − y‖ ≤ eps.

    Parameters
    ----------
    A : array-like, sparse matrix or LinearOperator of shape (n_measurements, X.size)
        The measurement operator, which acts on `X.ravel()`. X is complex if A or y is.
    y : array-like of shape (n_measurements,)
        The measurements.
    shape : tuple of int, default=None
        The shape of X. Required unless A is an `UndersampledFourier`.
    lam : float, default=None
        Penalty on ‖L‖_*. None means √max(shape), divided by 8 if W or F is given.
    W, F : array-like, sparse matrix or LinearOperator, default=None
        The sparsifying transforms of the columns and of the rows. None means the identity. With a
        `TotalVariation` as W, the penalty is the sum of the total variations of the columns.
    eps : float, default=0.0
        Upper bound on the norm of the measurement noise.
    tol : float, default=None
        Relative residual of the optimality conditions at which to stop. None means 1e-6, or 1e-3 if X has
        more than 10,000 entries.
    max_iter : int, default=20000
        Maximum number of iterations.

    Returns
    -------
    Recovery
        X, its components and the convergence status.
    """
    return _recover_matrix(True, A, y, shape, lam, W, F, eps, tol, max_iter)


def _recover_matrix(
    separated: bool,
    A: Any,
    y: ArrayLike,
    shape: Any,
    lam: float | None,
    W: Any,
    F: Any,
    eps: float,
    tol: float | None,
    max_iter: int,
) -> Recovery:
    check_image_shapes_match(A, W)
    shape = getattr(A, "matrix_shape", None) if shape is None else shape
    A, y = validate_operator("A", A), validate_array("y", y, (1,), real=False)
    if np.shape(shape) != (2,) or min(shape) < 1 or math.prod(shape) != A.shape[1]:
        raise InputError(
            f"shape must be the (rows, columns) of X, with a product of {A.shape[1]}; got {shape!r}"
        )
    if len(y) != A.shape[0]:
        raise InputError(f"A produces {A.shape[0]} measurements but y has {len(y)}")
    lam = (
        compute_default_lam(separated, shape, W is not None or F is not None)
        if lam is None
        else validate_positive("lam", lam)
    )
    if tol is None:
        tol = 1e-6 if math.prod(shape) <= 10_000 else 1e-3
    tol = validate_positive("tol", tol)
    constraint = MeasurementConstraint(A, y, validate_positive("eps", eps, or_zero=True), tuple(shape))
    transform = SparsifyingTransform(W, F, constraint.shape, constraint.dtype)
    weight = transform.normalizer / lam if separated else transform.normalizer * lam
    solver = PrimalDualSolver(constraint, transform, weight, separated)
    name = "recover_separated" if separated else "recover_joint"
    solver_tol = tighten_tolerance(tol, constraint.outlier_factor)
    final = find_final_iterate(solver.iterate(solver_tol, max_iter), name, solver_tol, max_iter)
    certificate = create_certificate(final, name, tol, constraint.outlier_factor, stacklevel=4)
    low_rank, sparse, objective = solver.extract_components(final.solution)
    scale = constraint.solution_scale
    return Recovery(
        X=(low_rank + sparse) * scale,
        low_rank=low_rank * scale,
        sparse=sparse * scale,
        singular_values=solver.singular_values.astype(float) * scale,
        lam=lam,
        **asdict(replace(certificate, objective=objective * scale * (lam if separated else 1))),
    )
