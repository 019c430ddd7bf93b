"""Raw pixels as features, optionally downsampled."""

import math
from collections.abc import Sequence

import numpy as np
from sklearn.utils import gen_batches

from lcrc_dist.errors import InputError
from lcrc_dist.features.image_transformer import ImageTransformer, validate_shape
from lcrc_dist.utils.typing import Array
from lcrc_dist.utils.validation import check_count

# The number of pixels that are converted to double precision at a time.
_BATCH_PIXELS = 2**18


class Pixels(ImageTransformer):
    """Raw pixels, downsampled by area averaging and flattened in the input's `order`. It needs no fit.

    Parameters
    ----------
    size : int, (int, int) or None, default=None
        The output's height and width, or its number of pixels, which is approximated at the input's aspect
        ratio. None keeps the input's size.
    image_shape : (int, int), (int, int, 3) or None, default=None
        The shape of the input images. It must be set before use. RGB images keep their color.
    order : {"C", "F"}, default="C"
        How the images were flattened: row-major, or column-major as in MATLAB.

    Attributes
    ----------
    n_features_in_ : int
        The number of features seen in `fit`.
    """

    _keeps_color = True

    def __init__(
        self,
        size: int | Sequence[int] | None = None,
        image_shape: Sequence[int] | None = None,
        order: str = "C",
    ) -> None:
        self.size = size
        self.image_shape = image_shape
        self.order = order

    def _check_parameters(self) -> None:
        (height, width), (new_height, new_width) = self._input_shape, self._output_shape
        if new_height > height or new_width > width:
            raise InputError(f"size {new_height}×{new_width} is larger than the images, {height}×{width}.")

    @property
    def _output_shape(self) -> tuple[int, int]:
        if self.size is None:
            return self._input_shape
        if isinstance(self.size, Sequence | np.ndarray):
            return validate_shape("size", self.size)
        check_count("size", self.size)
        (height, width), pixel_count = self._input_shape, self.size
        new_height = min(max(round(math.sqrt(pixel_count * height / width)), 1), pixel_count)
        return new_height, max(round(pixel_count / new_height), 1)

    @property
    def _n_features_out(self) -> int:
        return math.prod(self._output_shape) * self._channel_count

    def _transform_images(self, images: np.ndarray) -> Array:
        vertical, horizontal = map(_compute_area_weights, self._input_shape, self._output_shape, strict=True)
        if images.ndim == 4:
            channels = vertical @ np.moveaxis(images, 3, 1) @ horizontal.T
            return (np.moveaxis(channels, 1, 3) if self.order == "C" else channels.mT).reshape(
                len(images), -1
            )
        if self.order == "F":
            images, vertical, horizontal = images.mT, horizontal, vertical
        resized = np.empty((len(images), len(vertical), len(horizontal)))
        for batch in gen_batches(len(images), max(_BATCH_PIXELS // images[0].size, 1)):
            np.matmul(vertical @ images[batch], horizontal.T, out=resized[batch])
        return resized.reshape(len(images), -1)


def _compute_area_weights(input_length: int, output_length: int) -> Array:
    """Return the fraction of each output pixel that each input pixel covers, with shape (output, input)."""
    coverage = np.clip(
        np.linspace(0, input_length, output_length + 1)[:, None] - np.arange(input_length), 0, 1
    )
    return np.diff(coverage, axis=0) * (output_length / input_length)
