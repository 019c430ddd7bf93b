"""Batch alignment: find the transforms under which a stack of images is low-rank plus sparse.

Peng, Ganesh, Wright, Xu and Ma, "RASL: Robust Alignment by Sparse and Low-rank Decomposition for Linearly
Correlated Images". Internally, a transform goes from the aligned frame to an image, in centered coordinates.

A basis holds the right singular vectors of the aligned stack at one pyramid level, each multiplied by its
singular value.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from lcrc_dist.errors import InputError
from lcrc_dist.lowrank.vision.descent import (
    FINAL_THRESHOLD,
    LowRankPrior,
    PyramidLevel,
    SamplingGrid,
    average_channels,
    refine_transforms,
)
from lcrc_dist.lowrank.vision.validation import validate_image_stack
from lcrc_dist.lowrank.vision.video import Separation, separate
from lcrc_dist.lowrank.vision.warps import (
    GENERATORS,
    get_generators,
    make_center_translation,
    make_rotation,
    make_translation,
    sample_bilinear,
    warp_image,
)
from lcrc_dist.utils.progress import progress_bar

_MIN_SIDE = 8
_MAX_JOINT_IMAGES = 200  # joint alignment is cubic in the number of images
_MAX_BASIS_RANK = 40
_SEARCH_RANK = 4
_POINTS_PER_BATCH = 100_000


@dataclass(frozen=True)
class Alignment:
    """The result of `align`.

    Attributes
    ----------
    aligned : ndarray of float32
        The aligned images, with the shape and units of the input.
    transforms : ndarray of shape (count, 3, 3)
        `transforms[i]` maps a pixel (x, y, 1) of image i to its coordinates in `aligned[i]`.
    separation : Separation
        The robust PCA of `aligned`, with its rank and certificate.
    low_rank : ndarray of float32
        The low-rank part of `aligned`.
    sparse : ndarray of float32
        The sparse part: `aligned` minus `low_rank`.
    """

    aligned: np.ndarray
    transforms: np.ndarray
    separation: Separation

    @property
    def low_rank(self) -> np.ndarray:
        """The low-rank part of `aligned`."""
        return self.separation.background

    @property
    def sparse(self) -> np.ndarray:
        """The sparse part of `aligned`."""
        return self.separation.foreground


def align(images: ArrayLike, motion: str = "similarity") -> Alignment:
    """Align images of one subject with each other by RASL.

    The search is local: it corrects translations of about 15% of the side and rotations of about 15°.
    The aligned frame is the mean position of the images.

    Parameters
    ----------
    images : array-like of shape (count, height, width) or (count, height, width, 3)
        At least two grayscale or RGB images of at least 8×8 pixels, in any units.
    motion : {"translation", "euclidean", "similarity", "affine", "projective"}, default="similarity"
        The family of transforms.

    Returns
    -------
    Alignment
        The aligned images, their transforms, and their low-rank and sparse parts.
    """
    stack = validate_image_stack("images", images, copy_count=3)
    validate_settings(stack.shape[1:3], motion)
    gray = average_channels(stack)
    with progress_bar("align") as report_progress:
        transforms, bases = align_jointly(
            gray, motion, lambda fraction: report_progress(0.4 * fraction, "aligning jointly")
        )
        if len(transforms) < len(gray):
            transforms = align_to_bases(
                gray, motion, bases, lambda fraction: report_progress(0.4 + 0.3 * fraction, "aligning all")
            )
        aligned = warp_images(stack, transforms)
        report_progress(0.7, "separating")
        separation = separate(aligned, tol=1e-2)
    center = make_center_translation(gray.shape[1:])
    pixel_transforms = center @ np.linalg.inv(center @ transforms)
    return Alignment(aligned, pixel_transforms / pixel_transforms[:, 2:, 2:], separation)


def validate_settings(image_shape: tuple[int, ...], motion: str) -> None:
    """Raise InputError if `motion` is unknown or the images are too small to align."""
    get_generators(motion)
    if min(image_shape) < _MIN_SIDE:
        raise InputError(
            f"alignment requires images of at least {_MIN_SIDE}×{_MIN_SIDE} pixels; "
            f"got {image_shape[0]}×{image_shape[1]}"
        )


def align_jointly(
    images: np.ndarray, motion: str, report_progress: Callable[[float], None] = lambda fraction: None
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Align the images, or a random subset of 200, and return their transforms and one basis per level."""
    if len(images) > _MAX_JOINT_IMAGES:
        images = images[np.random.default_rng(0).choice(len(images), _MAX_JOINT_IMAGES, replace=False)]
    shape = images.shape[1:]
    center = make_center_translation(shape)
    levels = [PyramidLevel(images, grid, center) for grid in _make_pyramid_grids(shape)]
    coarse = PyramidLevel(images, _make_grid(shape, 16), center)
    translation = GENERATORS["translation"]
    rigid = translation if motion == "translation" else GENERATORS["euclidean"]
    transforms = np.tile(np.eye(3), (len(images), 1, 1))
    for level, generators in [(coarse, translation), (coarse, rigid), (coarse, rigid), (levels[0], rigid)]:
        transforms = _refine_at_level(level, transforms, generators, _JointPrior())
    # Most images are aligned now. A grid search against their basis moves the others out of local minima.
    search = _TransformSearch(levels[0].grid, _compute_basis(levels[0], transforms), motion)
    transforms = search.find_transforms(levels[0], len(images))
    bases = []
    for level_number, level in enumerate(levels, 1):
        report_progress(level_number / (len(levels) + 1))
        for _ in range(2):
            transforms = _refine_at_level(level, transforms, GENERATORS[motion], _JointPrior())
        bases.append(_compute_basis(level, transforms))
    return transforms, bases


def align_to_bases(
    images: np.ndarray, motion: str, bases: list[np.ndarray], report_progress: Callable[[float], None]
) -> np.ndarray:
    """Return the transforms that align each image independently with the `bases` of `align_jointly`."""
    shape = images.shape[1:]
    grids = _make_pyramid_grids(shape)
    search = _TransformSearch(grids[0], bases[0], motion)
    batch_size = max(_POINTS_PER_BATCH // grids[-1].size, 1)
    all_transforms: list[np.ndarray] = []
    for batch in np.array_split(images, math.ceil(len(images) / batch_size)):
        levels = [PyramidLevel(batch, grid, make_center_translation(shape)) for grid in grids]
        transforms = search.find_transforms(levels[0], len(batch))
        for level, basis in zip(levels, bases, strict=True):
            for _ in range(2):
                transforms = _refine_at_level(level, transforms, GENERATORS[motion], _FixedBasisPrior(basis))
        all_transforms.extend(transforms)
        report_progress(len(all_transforms) / len(images))
    return np.array(all_transforms)


def warp_images(images: np.ndarray, transforms: np.ndarray) -> np.ndarray:
    """Resample the images in the aligned frame."""
    center = make_center_translation(images.shape[1:])
    aligned = np.empty(images.shape, np.float32)
    for index, output_to_input in enumerate(center @ transforms @ np.linalg.inv(center)):
        aligned[index] = warp_image(images[index], output_to_input, images.shape[1:], "edge")
    return aligned


def _make_grid(shape: tuple[int, ...], points_per_side: int) -> SamplingGrid:
    return SamplingGrid(shape, max(1, math.sqrt(math.prod(shape)) / points_per_side))


def _make_pyramid_grids(shape: tuple[int, ...]) -> list[SamplingGrid]:
    medium, fine = _make_grid(shape, 32), _make_grid(shape, 96)
    return [medium, fine] if fine.size > 2 * medium.size else [medium]


def _refine_at_level(
    level: PyramidLevel, transforms: np.ndarray, generators: np.ndarray, prior: LowRankPrior
) -> np.ndarray:
    return refine_transforms(level, transforms, generators, prior, lam=1.5 / math.sqrt(level.grid.size))


def _compute_basis(level: PyramidLevel, transforms: np.ndarray) -> np.ndarray:
    rows, mask = level.sample_rows(transforms)
    rows *= mask
    eigenvalues, eigenvectors = np.linalg.eigh(rows @ rows.T)
    leading_vectors = eigenvectors[:, eigenvalues >= FINAL_THRESHOLD**2 * eigenvalues[-1]]
    return leading_vectors.T[::-1][:_MAX_BASIS_RANK] @ rows


class _JointPrior(LowRankPrior):
    """The low-rank matrix has one row per image."""

    def constrain_transforms(self, transforms: np.ndarray) -> np.ndarray:
        """Keep the mean transform at the identity, so that the images cannot all zoom in on a flat region."""
        mean = transforms.mean(axis=0)
        # The mean of rotation matrices has a determinant below 1, so its scale is corrected separately.
        scales = np.sqrt(np.abs(np.linalg.det(transforms[:, :2, :2])))
        mean[:2, :2] *= scales.mean() / np.sqrt(abs(np.linalg.det(mean[:2, :2])))
        return transforms @ np.linalg.inv(mean)


class _FixedBasisPrior(LowRankPrior):
    """Each image is an additional row of a large aligned stack, whose SVD is treated as constant."""

    def __init__(self, basis: np.ndarray) -> None:
        self._singular_values = np.linalg.norm(basis, axis=1) + 1e-12
        self._singular_vectors = basis / self._singular_values[:, None]

    def compute_spectral_norm(self, rows: np.ndarray) -> float:
        return float(self._singular_values[0])

    def shrink_singular_values(self, rows: np.ndarray, threshold: float) -> np.ndarray:
        shrinkage = np.maximum(1 - threshold / self._singular_values, 0)
        return (rows @ self._singular_vectors.T * shrinkage) @ self._singular_vectors


class _TransformSearch:
    """Grid search over translations and rotations.

    The basis is warped instead of the images, so that scoring all candidates is a matrix product.
    """

    def __init__(self, grid: SamplingGrid, basis: np.ndarray, motion: str) -> None:
        offsets = np.array([0, -1, 1, -2, 2, -3, 3, -4, 4]) * grid.spacing * math.sqrt(grid.size) / 26
        angles = [0] if motion == "translation" else [0, -7, 7, -14, 14]
        translations = np.array([make_translation(x, y) for x, y in product(offsets, offsets)])
        self._candidates = np.concatenate([translations @ make_rotation(angle) for angle in angles])
        image_to_basis = grid.points_to_indices @ np.linalg.inv(self._candidates)
        self._warped_basis = [
            np.multiply(*sample_bilinear(vector.reshape(1, *grid.shape), image_to_basis, grid.points))
            for vector in basis[:_SEARCH_RANK]
        ]

    def find_transforms(self, level: PyramidLevel, image_count: int) -> np.ndarray:
        """Return, for each image, the candidate with the largest projection onto the basis."""
        rows, _ = level.sample_rows(np.tile(np.eye(3), (image_count, 1, 1)))
        scores = sum((rows @ vectors.T) ** 2 for vectors in self._warped_basis)
        return self._candidates[np.argmax(scores, axis=1)]
