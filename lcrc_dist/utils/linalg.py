"""Row norms, and the inverse of a positive definite matrix, which dominates LCRC and graphical models."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from lcrc_dist.errors import InputError
from lcrc_dist.utils.memory import reserve_heap
from lcrc_dist.utils.typing import Array

# Above this matrix order, block recursion is faster than LAPACK.
_MAX_LAPACK_ORDER = 64


class NotPositiveDefiniteError(InputError):
    """A Cholesky factorization failed."""


class Routines(NamedTuple):
    """BLAS and LAPACK routines of one precision."""

    symm: Callable[..., Array]
    syrk: Callable[..., Array]
    trmm: Callable[..., Array]
    lauum: Callable[..., Any]
    potrf: Callable[..., Any]
    trtri: Callable[..., Any]


@cache
def get_routines(dtype: np.dtype) -> Routines:
    names = Routines._fields
    return Routines(*get_blas_funcs(names[:3], dtype=dtype), *get_lapack_funcs(names[3:], dtype=dtype))


def dot_rows(left: Array, right: Array) -> Array:
    return np.einsum("...j,...j->...", left, right)


def normalize_rows(rows: Array) -> Array:
    """Return a copy with each row scaled to unit length. A zero row stays zero."""
    norms = np.sqrt(dot_rows(rows, rows))
    # The squares of these rows overflow or underflow; hypot is safe but slow.
    is_extreme = (norms < 1e-140) | (norms > 1e140)
    norms[is_extreme] = np.hypot.reduce(rows[is_extreme], axis=1, initial=0.0)
    norms[norms == 0] = 1
    return rows / norms[:, None]


def invert_lower(matrix: Array, diagonal: Array | None = None) -> Array:
    """Return the lower triangle of (matrix + diag(diagonal))⁻¹ from that of `matrix`, in Fortran order."""
    return get_routines(matrix.dtype).lauum(_invert_cholesky_factor(matrix, diagonal), 1, 1)[0]


def invert_with_log_det(matrix: Array) -> tuple[Array, float]:
    """Return the inverse and the log-determinant of a symmetric positive definite matrix."""
    reserve_heap(16 * matrix.nbytes)
    factor = _invert_cholesky_factor(matrix.T, None)
    log_det = -2 * float(np.log(factor.diagonal()).sum())
    lower = get_routines(matrix.dtype).lauum(factor, 1, 1)[0]
    inverse = np.add(lower, lower.T, order="C")
    np.fill_diagonal(inverse, lower.diagonal())
    return inverse, log_det


def _invert_cholesky_factor(matrix: Array, diagonal: Array | None) -> Array:
    """Return L⁻¹, where LLᵀ = matrix + diag(diagonal).

    The flop count is that of LAPACK's potrf and trtri, but nearly all of it is in matrix products, which run
    three times as fast as triangular solves. With L = [[A, 0], [B, C]], L⁻¹ = [[A⁻¹, 0], [−C⁻¹BA⁻¹, C⁻¹]].
    """
    order, routines = len(matrix), get_routines(matrix.dtype)
    if order <= _MAX_LAPACK_ORDER:
        factor = matrix.copy("F")
        if diagonal is not None:
            factor.ravel("F")[:: order + 1] += diagonal
        factor, error_code = routines.potrf(factor, 1, 1, 1)
        if error_code:
            raise NotPositiveDefiniteError(
                "lam is too small for these samples: the regularized matrix is numerically singular."
            )
        return routines.trtri(factor, 1, 0, 1)[0]

    half = (order + 8) // 16 * 8  # a multiple of the widest SIMD register
    head, tail = slice(half), slice(half, None)
    head_inverse = _invert_cholesky_factor(matrix[head, head], None if diagonal is None else diagonal[head])
    off_diagonal = routines.trmm(1.0, head_inverse, matrix[tail, head], side=1, lower=1, trans_a=1)
    schur_complement = routines.syrk(-1.0, off_diagonal, 1.0, matrix[tail, tail], lower=1)
    tail_inverse = _invert_cholesky_factor(schur_complement, None if diagonal is None else diagonal[tail])
    off_diagonal = routines.trmm(1.0, head_inverse, off_diagonal, side=1, lower=1, overwrite_b=1)
    inverse = np.empty((order, order), matrix.dtype, "F")
    inverse[head, head], inverse[head, tail] = head_inverse, 0
    inverse[tail, head] = routines.trmm(-1.0, tail_inverse, off_diagonal, lower=1, overwrite_b=1)
    inverse[tail, tail] = tail_inverse
    return inverse
