"""Planar transforms, and image interpolation under them.

A transform is a 3×3 matrix that acts on homogeneous points (x, y, 1), with x to the right and y down.
"""

from typing import Literal

import numpy as np

from lcrc_dist.errors import InputError, suggest_name

# MATRIX_UNITS[i, j] is the 3×3 matrix with a single 1, in row i and column j.
MATRIX_UNITS = np.eye(9).reshape(3, 3, 3, 3)
_TRANSLATION = [MATRIX_UNITS[0, 2], MATRIX_UNITS[1, 2]]
_EUCLIDEAN = [*_TRANSLATION, MATRIX_UNITS[1, 0] - MATRIX_UNITS[0, 1]]
_AFFINE = [*_TRANSLATION, MATRIX_UNITS[0, 0], MATRIX_UNITS[0, 1], MATRIX_UNITS[1, 0], MATRIX_UNITS[1, 1]]
# Near the identity, the transforms of a motion model are I + Σ stepᵢ·generatorᵢ.
GENERATORS = {
    "translation": np.array(_TRANSLATION),
    "euclidean": np.array(_EUCLIDEAN),
    "similarity": np.array([*_EUCLIDEAN, MATRIX_UNITS[0, 0] + MATRIX_UNITS[1, 1]]),
    "affine": np.array(_AFFINE),
    "projective": np.array([*_AFFINE, MATRIX_UNITS[2, 0], MATRIX_UNITS[2, 1]]),
}


def get_generators(motion: str, generators_by_motion: dict[str, np.ndarray] = GENERATORS) -> np.ndarray:
    if not isinstance(motion, str) or motion not in generators_by_motion:
        raise InputError(f"unknown motion {motion!r}. {suggest_name(str(motion), generators_by_motion)}")
    return generators_by_motion[motion]


def make_translation(x: float, y: float) -> np.ndarray:
    return np.eye(3) + x * MATRIX_UNITS[0, 2] + y * MATRIX_UNITS[1, 2]


def make_rotation(degrees: float) -> np.ndarray:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def make_center_translation(shape: tuple[int, ...]) -> np.ndarray:
    """Return the transform from centered coordinates to pixel coordinates of a (height, width) image."""
    return make_translation((shape[1] - 1) / 2, (shape[0] - 1) / 2)


def transform_points(transforms: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply `transforms` (..., 3, 3) to homogeneous `points` (3, count), and return (..., 2, count)."""
    homogeneous = transforms @ points
    # The lower bound gives a point on or beyond the horizon large, finite coordinates.
    return homogeneous[..., :2, :] / np.maximum(homogeneous[..., 2:, :], 1e-6)


def sample_bilinear(
    images: np.ndarray, transforms: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate each image at its transformed `points`. A single image is broadcast over the transforms.

    Returns the values and a soft mask, both of shape (transforms, points). The mask is 1 inside the image
    and decreases linearly to 0 over the first pixel outside, where the values are those of the nearest edge.
    """
    image_count, height, width = images.shape
    x, y = transform_points(transforms.astype(np.float32), points).swapaxes(0, 1)
    mask = (np.minimum(np.minimum(x, width - 1 - x), np.minimum(y, height - 1 - y)) + 1).clip(0, 1)
    x, y = x.clip(0, width - 1), y.clip(0, height - 1)
    left, top = np.minimum(np.floor(x), width - 2), np.minimum(np.floor(y), height - 2)
    x -= left
    y -= top
    indices = (top * width + left).astype(np.intp) + height * width * np.arange(image_count)[:, None]
    pixels = images.ravel()
    upper, lower = pixels.take(indices), pixels[width:].take(indices)
    upper += x * (pixels[1:].take(indices) - upper)
    lower += x * (pixels[width + 1 :].take(indices) - lower)
    return upper + y * (lower - upper), mask


def warp_image(
    image: np.ndarray,
    output_to_input: np.ndarray,
    output_shape: tuple[int, ...],
    padding: Literal["edge", "constant"],
) -> np.ndarray:
    """Return the image whose pixel p is `image` at output_to_input·p, by bicubic interpolation.

    Outside `image`, `padding="edge"` repeats the nearest pixel and `padding="constant"` gives zeros.
    """
    from skimage.transform import warp

    pixels = image.astype(np.float32)
    return warp(pixels, output_to_input, output_shape=output_shape[:2], order=3, mode=padding)
