"""Background subtraction for a static camera: robust PCA with one frame per column."""

import math
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from numpy.typing import ArrayLike

from lcrc_dist.lowrank.pca import robust_pca
from lcrc_dist.lowrank.vision.validation import validate_image_stack
from lcrc_dist.optimization.convergence import Certificate
from lcrc_dist.utils.progress import progress_bar
from lcrc_dist.utils.validation import validate_positive

_MAX_BLOCK_FRAMES = 250
_MAX_BLOCK_ENTRIES = 20_000_000


@dataclass(frozen=True, kw_only=True)
class Separation(Certificate):
    """The result of `separate`.

    Attributes
    ----------
    background : ndarray of float32
        The low-rank part, with the shape and units of the input.
    foreground : ndarray of float32
        The sparse part: the input minus `background`.
    lam : float
        The weight of the ℓ₁ norm that was used.
    rank : int
        The largest rank of the background of any block.
    block_count : int
        The number of blocks that were solved independently.
    objective : float
        The sum of the blocks' objective values.
    iterations : int
        The largest iteration count of any block.
    gap : float
        The largest relative duality gap of any block.
    converged : bool
        Whether every block reached `tol`.
    """

    background: np.ndarray
    foreground: np.ndarray
    lam: float
    rank: int
    block_count: int


def separate(frames: ArrayLike, lam: float | None = None, *, tol: float = 3e-4) -> Separation:
    """Separate the frames of a static camera into a low-rank background and a sparse foreground.

    Minimizes ‖L‖_* + lam·‖M − L‖₁, where each column of M is a frame.

    Parameters
    ----------
    frames : array-like of shape (count, height, width) or (count, height, width, 3)
        At least two grayscale or RGB frames, in any units.
    lam : float, default=None
        The weight of the ℓ₁ norm. A larger value gives a sparser foreground. None means
        1/√max(values per frame, frames per block).
    tol : float, default=3e-4
        The relative duality gap at which the solver stops.

    Returns
    -------
    Separation
        The background, the foreground and the solver's certificate.

    Notes
    -----
    More than 250 frames are solved in blocks of consecutive frames, so the time is linear in their number.
    A block of more than 20 million values is split into k blocks of every k-th value of a frame, which bounds
    the solver's memory.
    """
    stack = validate_image_stack("frames", frames, copy_count=2)
    matrix = stack.reshape(len(stack), -1)
    frame_count, frame_size = matrix.shape
    boundaries = np.linspace(0, frame_count, math.ceil(frame_count / _MAX_BLOCK_FRAMES) + 1).astype(int)
    stride = math.ceil(boundaries[1] * frame_size / _MAX_BLOCK_ENTRIES)
    blocks = [
        np.s_[start:stop, offset::stride]
        for (start, stop), offset in product(pairwise(boundaries), range(stride))
    ]
    lam = validate_positive("lam", max(frame_size, boundaries[1]) ** -0.5 if lam is None else lam)
    # Subsampling divides the nuclear norm by √stride and the ℓ₁ norm by stride.
    block_lam = lam * math.sqrt(stride)

    background = np.empty(matrix.shape, np.float32)
    statistics = []
    with progress_bar("separate") as report_progress:
        for block in blocks:
            result = robust_pca(matrix[block], block_lam, tol=tol)
            background[block] = result.low_rank
            statistics.append(
                (result.objective, result.iterations, result.gap, result.rank, result.converged)
            )
            report_progress(len(statistics) / len(blocks), f"block {len(statistics)} of {len(blocks)}")
    objectives, iterations, gaps, ranks, converged = zip(*statistics, strict=True)
    return Separation(
        background=background.reshape(stack.shape),
        foreground=np.subtract(matrix, background, dtype=np.float32).reshape(stack.shape),
        objective=sum(objectives),
        iterations=max(iterations),
        gap=max(gaps),
        converged=all(converged),
        lam=lam,
        rank=max(ranks),
        block_count=len(blocks),
    )
