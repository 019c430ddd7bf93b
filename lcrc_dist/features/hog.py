"""Histograms of oriented gradients for a batch of images, as `skimage.feature.hog` defines them for one.

After Dalal and Triggs, "Histograms of Oriented Gradients for Human Detection".
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lcrc_dist.errors import InputError, suggest_name
from lcrc_dist.features.image_transformer import ImageTransformer, validate_shape
from lcrc_dist.utils.linalg import dot_rows
from lcrc_dist.utils.memory import reserve_heap
from lcrc_dist.utils.typing import Array
from lcrc_dist.utils.validation import check_count, check_flag

_BLOCK_NORMS = ("L1", "L1-sqrt", "L2", "L2-Hys")
_EPSILON = 1e-5
# The number of pixels in a batch of images, whose temporary arrays should fit in the CPU cache.
_BATCH_PIXELS = 2**14


class HOG(ImageTransformer):
    """Histograms of oriented gradients: the values of `skimage.feature.hog`, in batches. It needs no fit.

    Parameters
    ----------
    image_shape : (int, int), (int, int, 3) or None, default=None
        The shape of the input images. It must be set before use. RGB images are converted to grayscale.
    order : {"C", "F"}, default="C"
        How the images were flattened: row-major, or column-major as in MATLAB.
    orientations : int, default=9
        The number of histogram bins between 0° and 180°.
    cell : int or (int, int), default=4
        The height and width of a cell in pixels, or one number for both.
    block : int or (int, int), default=2
        The height and width of a block in cells, or one number for both.
    block_norm : {"L1", "L1-sqrt", "L2", "L2-Hys"}, default="L2-Hys"
        The normalization of each block.
    sqrt : bool, default=True
        Take the square root of each pixel first, which reduces the effect of lighting. Pixels must then be
        non-negative.

    Attributes
    ----------
    n_features_in_ : int
        The number of features seen in `fit`.
    """

    def __init__(
        self,
        image_shape: Sequence[int] | None = None,
        order: str = "C",
        *,
        orientations: int = 9,
        cell: int | Sequence[int] = 4,
        block: int | Sequence[int] = 2,
        block_norm: str = "L2-Hys",
        sqrt: bool = True,
    ) -> None:
        self.image_shape = image_shape
        self.order = order
        self.orientations = orientations
        self.cell = cell
        self.block = block
        self.block_norm = block_norm
        self.sqrt = sqrt

    def _check_parameters(self) -> None:
        check_count("orientations", self.orientations)
        check_flag("sqrt", self.sqrt)
        if self.block_norm not in _BLOCK_NORMS:
            hint = suggest_name(str(self.block_norm), _BLOCK_NORMS)
            raise InputError(f"Unknown block_norm {self.block_norm!r}. {hint}")
        block_height, block_width = np.multiply(self._cell_shape, self._block_shape)
        height, width = self._input_shape
        if block_height > height or block_width > width:
            raise InputError(
                f"A block covers {block_height}×{block_width} pixels, but the images have only "
                f"{height}×{width}: make cell or block smaller."
            )

    @property
    def _cell_shape(self) -> tuple[int, int]:
        return validate_shape("cell", self.cell)

    @property
    def _block_shape(self) -> tuple[int, int]:
        return validate_shape("block", self.block)

    @property
    def _n_features_out(self) -> int:
        block_counts = np.floor_divide(self._input_shape, self._cell_shape) - self._block_shape + 1
        return int(np.prod(block_counts * self._block_shape)) * self.orientations

    def _transform_images(self, images: np.ndarray) -> Array:
        if self.sqrt and images.min() < 0:
            raise InputError("HOG cannot take the square root of negative pixels: set sqrt to false.")
        batch_size = max(_BATCH_PIXELS // images[0].size, 1)
        reserve_heap(16 * 8 * batch_size * images[0].size)
        cell_shape, block_shape = self._cell_shape, self._block_shape
        features = np.empty((len(images), self._n_features_out))
        for start in range(0, len(images), batch_size):
            batch = slice(start, start + batch_size)
            pixels = images[batch].astype(np.float64, order="C")
            if self.sqrt:
                np.sqrt(pixels, out=pixels)
            histograms = _compute_cell_histograms(pixels, self.orientations, cell_shape)
            features[batch] = _normalize_blocks(histograms, block_shape, self.block_norm)
        return features


def _compute_cell_histograms(images: Array, orientations: int, cell_shape: tuple[int, int]) -> Array:
    """Return the mean gradient magnitudes, with shape (images, cell rows, cell columns, orientations)."""
    dy, dx = np.zeros((2, *images.shape))
    np.subtract(images[:, 2:], images[:, :-2], out=dy[:, 1:-1])
    np.subtract(images[:, :, 2:], images[:, :, :-2], out=dx[:, :, 1:-1])
    image_count, (cell_height, cell_width) = len(images), cell_shape
    row_count, column_count = images.shape[1] // cell_height, images.shape[2] // cell_width
    height, width = row_count * cell_height, column_count * cell_width
    dy, dx = dy[:, :height, :width], dx[:, :height, :width]

    degrees = np.arctan2(dy, dx)
    degrees *= 180 / np.pi
    magnitudes = np.sqrt(dy * dy + dx * dx)
    degrees -= 180.0 * (degrees == 180)
    degrees += 180.0 * (degrees < 0)
    # An angle just below zero rounds to 180, which falls in an extra last bin that is discarded.
    degrees /= 180 / orientations
    bins = degrees.astype(np.intp)
    cell_indices = (np.arange(height) // cell_height * column_count)[:, None] + np.arange(width) // cell_width
    bins += cell_indices * (orientations + 1)
    bins_per_image = row_count * column_count * (orientations + 1)
    bins += np.arange(image_count)[:, None, None] * bins_per_image
    sums = np.bincount(bins.ravel(), magnitudes.ravel(), image_count * bins_per_image)
    return sums.reshape(image_count, row_count, column_count, -1)[..., :-1] / (cell_height * cell_width)


def _normalize_blocks(histograms: Array, block_shape: tuple[int, int], norm: str) -> Array:
    """Return every window of `block_shape` cells, normalized, in one row per image."""
    windows = np.moveaxis(sliding_window_view(histograms, block_shape, axis=(1, 2)), 3, -1)
    blocks = windows.copy().reshape(-1, block_shape[0] * block_shape[1] * histograms.shape[-1])
    if norm.startswith("L1"):
        blocks /= blocks.sum(axis=1, keepdims=True) + _EPSILON
        if norm == "L1-sqrt":
            np.sqrt(blocks, out=blocks)
    else:
        _normalize_l2_in_place(blocks)
        if norm == "L2-Hys":
            _normalize_l2_in_place(np.minimum(blocks, 0.2, out=blocks))
    return blocks.reshape(len(histograms), -1)


def _normalize_l2_in_place(blocks: Array) -> None:
    blocks *= (1 / np.sqrt(dot_rows(blocks, blocks) + _EPSILON**2))[:, None]
