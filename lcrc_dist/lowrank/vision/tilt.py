"""Rectification: find the transform under which a window of an image is a low-rank plus a sparse matrix.

Zhang, Ganesh, Liang and Ma, "TILT: Transform Invariant Low-rank Textures". Internally, a transform goes from
the rectified texture to the image, in coordinates centered on the window.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter1d, map_coordinates

from lcrc_dist.errors import InputError
from lcrc_dist.lowrank.vision.descent import (
    LowRankPrior,
    PyramidLevel,
    SamplingGrid,
    average_channels,
    refine_transforms,
)
from lcrc_dist.lowrank.vision.validation import validate_image
from lcrc_dist.lowrank.vision.warps import (
    MATRIX_UNITS,
    get_generators,
    make_center_translation,
    make_translation,
    transform_points,
    warp_image,
)
from lcrc_dist.utils.progress import progress_bar

# Translating or scaling a texture along its axes preserves its rank, so those generators are omitted.
_GENERATORS = {
    "affine": np.array([MATRIX_UNITS[0, 1], MATRIX_UNITS[1, 0]]),
    "projective": np.array([MATRIX_UNITS[0, 1], MATRIX_UNITS[1, 0], MATRIX_UNITS[2, 0], MATRIX_UNITS[2, 1]]),
}
_MIN_SIDE = 16
_POINTS_PER_SIDE = (40, 80, 160)  # one entry per pyramid level
_MAX_PASSES = 12
_DISPLACEMENT_TOLERANCE = 0.05  # of the window's corners in one pass, in units of the grid spacing


@dataclass(frozen=True)
class Rectification:
    """The result of `rectify`.

    Attributes
    ----------
    image : ndarray of float32
        The full rectified image, cropped where it diverges toward the horizon.
    texture : ndarray of float32
        The rectified window, with the window's height and width.
    homography : ndarray of shape (3, 3)
        Maps a pixel (x, y, 1) of the input to its coordinates in `image`.
    corners : ndarray of shape (4, 2)
        The (x, y) input coordinates of the corners of `texture`, clockwise from the top left.
    nuclear_norm_before : float
        The nuclear norm of the window's local contrast divided by its Frobenius norm, before rectification.
        It is 1 for a matrix of rank one.
    nuclear_norm : float
        The same ratio after rectification.
    """

    image: np.ndarray
    texture: np.ndarray
    homography: np.ndarray
    corners: np.ndarray
    nuclear_norm_before: float
    nuclear_norm: float


def rectify(
    image: ArrayLike, window: Sequence[int] | None = None, motion: str = "projective"
) -> Rectification:
    """Remove the perspective distortion of a regular planar texture, such as a façade, by TILT.

    The scale at the window's center is preserved. The true aspect ratio cannot be recovered from a texture.

    Parameters
    ----------
    image : array-like of shape (height, width) or (height, width, 3)
        A grayscale or RGB image, in any units.
    window : sequence of 4 int, default=None
        The (left, top, width, height) of the textured region, at least 16×16 pixels. None means the full
        image.
    motion : {"affine", "projective"}, default="projective"
        The family of transforms.

    Returns
    -------
    Rectification
        The rectified image and window, and the homography.
    """
    pixels = validate_image("image", image)
    generators = get_generators(motion, _GENERATORS)
    left, top, width, height = _validate_window(window, pixels.shape)
    window_shape = (height, width)
    if np.ptp(average_channels(pixels[None, top : top + height, left : left + width]).astype(float)) == 0:
        raise InputError(
            "all pixels in the window are equal: choose a window that contains a regular texture"
        )
    centered_to_pixels = make_translation(left, top) @ make_center_translation(window_shape)
    # The transformed window extends beyond the original one, so the region includes a margin.
    margin = max(window_shape) // 2
    x, y = max(left - margin, 0), max(top - margin, 0)
    region = average_channels(pixels[None, y : top + height + margin, x : left + width + margin])
    spacings = dict.fromkeys(max(1, math.sqrt(width * height) / count) for count in _POINTS_PER_SIDE)
    levels = [
        PyramidLevel(
            region, SamplingGrid(window_shape, spacing), make_translation(-x, -y) @ centered_to_pixels
        )
        for spacing in spacings
    ]

    transform = _find_transform(levels, generators)
    rectified_to_input = centered_to_pixels @ transform
    texture_to_input = rectified_to_input @ np.linalg.inv(make_center_translation(window_shape))
    full_image, homography = _warp_full_image(pixels, rectified_to_input)
    return Rectification(
        image=full_image,
        texture=warp_image(pixels, texture_to_input, window_shape, "constant"),
        homography=homography,
        corners=transform_points(texture_to_input, _get_corners(window_shape)).T,
        nuclear_norm_before=_compute_nuclear_norm(levels[-1], np.eye(3)),
        nuclear_norm=_compute_nuclear_norm(levels[-1], transform),
    )


def _validate_window(window: Sequence[int] | None, image_shape: tuple[int, ...]) -> list[int]:
    box = np.asarray((0, 0, image_shape[1], image_shape[0]) if window is None else window)
    if box.shape != (4,) or box.dtype.kind not in "iu":
        raise InputError(f"window must be four integers (left, top, width, height); got {window!r}")
    left, top, width, height = box.tolist()
    if min(width, height) < _MIN_SIDE:
        raise InputError(f"window must be at least {_MIN_SIDE}×{_MIN_SIDE} pixels; got {width}×{height}")
    if min(left, top) < 0 or left + width > image_shape[1] or top + height > image_shape[0]:
        raise InputError(
            f"window (left={left}, top={top}, width={width}, height={height}) extends outside the image "
            f"(width={image_shape[1]}, height={image_shape[0]})"
        )
    return [left, top, width, height]


def _find_transform(levels: list[PyramidLevel], generators: np.ndarray) -> np.ndarray:
    """Optimize every initial transform on the coarsest level, then the best one on each finer level."""
    objective = partial(_compute_nuclear_norm, levels[-1])
    with progress_bar("rectify") as report_progress:
        initial_transforms = _make_initial_transforms(levels[-1])
        affine = [
            _optimize_transform(levels[0], start, _GENERATORS["affine"]) for start in initial_transforms
        ]
        best = min((_optimize_transform(levels[0], start, generators) for start in affine), key=objective)
        best_initial = min(initial_transforms, key=objective)
        for index, level in enumerate(levels[1:], 1):
            report_progress(index / len(levels), "")
            # A coarse level cannot resolve a fine texture, so its result can be worse than the initial one.
            best = _optimize_transform(level, min(best, best_initial, key=objective), generators)
    return min(best, best_initial, key=objective)


def _find_edge_angles(level: PyramidLevel) -> np.ndarray:
    """Return the three dominant orientations of straight edges, in radians.

    Parallel lines concentrate the power spectrum of the edge map on one ray, whose angle is far more precise
    than the local gradient direction.
    """
    gradient_y, gradient_x = np.gradient(level.sample_rows(np.eye(3)[None])[0].reshape(level.grid.shape))
    edges = np.hypot(gradient_y, gradient_x)
    tapered = (edges - edges.mean()) * np.outer(*map(np.hanning, edges.shape))
    fft_size = 2 * max(edges.shape)
    power = np.abs(np.fft.fft2(tapered, (fft_size, fft_size))) ** 2
    angles, radii = np.radians(np.arange(0, 180, 0.5))[:, None], np.arange(4, fft_size // 2)
    polar_power = map_coordinates(
        power, [radii * np.cos(angles), -radii * np.sin(angles)], order=1, mode="grid-wrap"
    )
    scores = gaussian_filter1d(polar_power @ radii, 2, mode="wrap")
    peaks = np.flatnonzero((scores > np.roll(scores, 1)) & (scores >= np.roll(scores, -1)))
    dominant_angles: list[float] = []
    # Under perspective, one set of parallel lines gives several adjacent peaks. Keep only the highest.
    for angle in angles[peaks[np.argsort(-scores[peaks])], 0]:
        if all(abs(math.sin(angle - other)) > 0.25 for other in dominant_angles):
            dominant_angles.append(angle)
    return np.array(dominant_angles[:3])


def _make_initial_transforms(level: PyramidLevel) -> list[np.ndarray]:
    """Return the identity, and for each pair of dominant orientations a transform with those axes."""
    transforms: list[np.ndarray] = [np.eye(3)]
    for pair in combinations(_find_edge_angles(level), 2):
        # The more horizontal direction becomes the x axis, and neither axis is reflected.
        x_axis, y_axis = sorted((np.array([np.cos(a), np.sin(a), 0]) for a in pair), key=lambda axis: axis[1])
        transform = np.column_stack([math.copysign(1, x_axis[0]) * x_axis, y_axis, [0, 0, 1]])
        if np.linalg.det(transform) > 0.5:
            transforms.append(transform)
    return [_TexturePrior(level.grid).constrain_transforms(transform[None])[0] for transform in transforms]


def _optimize_transform(level: PyramidLevel, initial: np.ndarray, generators: np.ndarray) -> np.ndarray:
    prior = _TexturePrior(level.grid)
    transforms = initial[None]
    for _ in range(_MAX_PASSES):
        previous_corners = transform_points(transforms, prior.corners)
        transforms = refine_transforms(
            level, transforms, generators, prior, lam=max(level.grid.shape) ** -0.5
        )
        displacement = np.abs(transform_points(transforms, prior.corners) - previous_corners).max()
        if displacement < _DISPLACEMENT_TOLERANCE * level.grid.spacing:
            break
    return transforms[0]


def _compute_nuclear_norm(level: PyramidLevel, transform: np.ndarray) -> float:
    rows, mask = level.sample_rows(transform[None])
    singular_values = np.linalg.svdvals((rows * mask).reshape(level.grid.shape))
    return float(singular_values.sum() / (np.linalg.norm(singular_values) + 1e-12))


class _TexturePrior(LowRankPrior):
    """The low-rank matrix is the window itself: the single row, reshaped to the grid."""

    def __init__(self, grid: SamplingGrid) -> None:
        self.matrix_shape = grid.shape
        self.corners = np.linalg.inv(grid.points_to_indices) @ _get_corners(grid.shape)

    def constrain_transforms(self, transforms: np.ndarray) -> np.ndarray:
        """Preserve the window's area and aspect ratio, so that it cannot collapse onto a single edge."""
        transform = transforms[0] / [*np.linalg.norm(transforms[0, :2, :2], axis=0), 1]
        transform[:, :2] /= math.sqrt(max(np.linalg.det(transform[:2, :2]), 0.1))
        # Bounding the perspective terms keeps the horizon outside the window.
        transform[2, :2] /= max(1, np.abs(transform[2, :2] @ self.corners[:2]).max() / 0.7)
        return transform[None]


def _get_corners(shape: tuple[int, ...]) -> np.ndarray:
    right, bottom = shape[1] - 1, shape[0] - 1
    return np.array([[0, right, right, 0], [0, 0, bottom, bottom], [1, 1, 1, 1]])


def _warp_full_image(image: np.ndarray, rectified_to_input: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rectified image, cropped where it diverges toward the horizon, and the homography to it."""
    max_extent = max(image.shape[:2])
    corners = transform_points(np.linalg.inv(rectified_to_input), _get_corners(image.shape))
    corners = corners.clip(-max_extent, max_extent)
    lower, upper = np.floor(corners.min(axis=1)), np.ceil(corners.max(axis=1))
    output_to_input = rectified_to_input @ make_translation(*lower)
    width, height = (upper - lower + 1).astype(int)
    rectified = warp_image(image, output_to_input, (height, width), "constant")
    # Points with negative depth are behind the camera, and would appear as a mirrored copy.
    x_slope, y_slope, offset = output_to_input[2]
    rectified[np.add.outer(y_slope * np.arange(height), x_slope * np.arange(width)) <= -offset] = 0
    homography = np.linalg.inv(output_to_input)
    return rectified, homography / (abs(homography[2, 2]) or 1)
