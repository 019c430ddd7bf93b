"""The base class of transformers whose input rows are flattened images."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import validate_data

from lcrc_dist.errors import InputError
from lcrc_dist.utils.image_decoding import LUMA_WEIGHTS
from lcrc_dist.utils.memory import MAX_NUMBERS, check_available_memory
from lcrc_dist.utils.sample_matrix import SampleMatrix
from lcrc_dist.utils.typing import Array
from lcrc_dist.utils.validation import check_count


class ImageTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):
    """Takes rows that are grayscale or RGB images of `image_shape`, flattened in `order` "C" or "F"."""

    image_shape: Sequence[int] | None
    order: str
    _keeps_color: ClassVar[bool] = False  # otherwise RGB input is converted to grayscale

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Check the parameters against the images, and fit the transformer if it has anything to learn.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, height * width)
            Flattened images.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted transformer.
        """
        rows = validate_data(self, X, accept_sparse="csr")
        self._check_rows(rows)
        self._fit_rows(rows)
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Compute the features of each image.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, height * width)
            Flattened images.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
            The features, in double precision.
        """
        # Without a fit there are no column names to compare, and validate_data would warn about that.
        if hasattr(self, "n_features_in_"):
            rows = validate_data(self, X, accept_sparse="csr", reset=False)
        else:
            rows = check_array(X, accept_sparse="csr")
        self._check_rows(rows)
        return self._transform_images(self._reshape_to_images(rows))

    def check_settings(self, n_samples: int, n_features: int) -> None:
        """Check the parameters, without fitting.

        Parameters
        ----------
        n_samples, n_features : int
            The shape of the input.

        Raises
        ------
        InputError
            If a parameter is invalid, `image_shape` does not have `n_features` pixels, or the images exceed
            the size limit or the available memory.
        """
        if (value_count := n_samples * n_features) > MAX_NUMBERS:
            raise InputError(
                f"{n_samples:,} images of image_shape {self.image_shape} have "
                f"{value_count:,} values, and the limit is {MAX_NUMBERS:,}."
            )
        self._check_input_shape(n_samples, n_features)

    def _check_rows(self, rows: SampleMatrix) -> None:
        # A dense array is in memory already, so the size limit only applies to expanding a sparse one.
        if issparse(rows):
            self.check_settings(*rows.shape)
        else:
            self._check_input_shape(*rows.shape)

    def _check_input_shape(self, n_samples: int, n_features: int) -> None:
        if self.image_shape is None:
            raise InputError(f"{type(self).__name__} needs image_shape, the images' height and width.")
        height, width = self._input_shape
        if height * width * self._channel_count != n_features:
            is_rgb_size = 3 * height * width == n_features
            hint = f" For RGB images, use image_shape=({height}, {width}, 3)." if is_rgb_size else ""
            raise InputError(
                f"image_shape {height}×{width} has {height * width} pixels"
                f"{' of 3 channels' if self._channel_count == 3 else ''}, "
                f"but a sample has {n_features} features.{hint}"
            )
        if self.order not in ("C", "F"):
            raise InputError(f"order must be 'C' (row-major) or 'F' (column-major); got {self.order!r}.")
        self._check_parameters()
        check_available_memory(
            f"{type(self).__name__}'s output of {n_samples:,}×{self._n_features_out:,} features",
            8 * n_samples * self._n_features_out,
            "Use smaller images or fewer features.",
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.sparse = True
        return tags

    @property
    def _input_shape(self) -> tuple[int, int]:
        shape: Any = self.image_shape
        if isinstance(shape, list | tuple | np.ndarray) and len(shape) > 2 and self._channel_count != 3:
            raise InputError(f"image_shape must be (height, width) or (height, width, 3); got {shape!r}.")
        return validate_shape("image_shape", shape[:2] if self._channel_count == 3 else shape)

    @property
    def _channel_count(self) -> int:
        shape = self.image_shape
        return 3 if isinstance(shape, Sequence | np.ndarray) and tuple(shape[2:]) == (3,) else 1

    def _reshape_to_images(self, rows: SampleMatrix) -> np.ndarray:
        height, width = self._input_shape
        if issparse(rows):
            action = f"Converting {rows.shape[0]:,} sparse images of {height}×{width} to a dense array"
            check_available_memory(action, math.prod(rows.shape) * rows.dtype.itemsize, "Use smaller images.")
            rows = rows.toarray()
        shape = (height, width, 3) if self._channel_count == 3 else (height, width)
        if self.order == "C":
            images = rows.reshape(-1, *shape)
        else:
            images = rows.reshape(-1, *shape[::-1]).swapaxes(1, -1)
        return images if images.ndim == 3 or self._keeps_color else images @ LUMA_WEIGHTS

    def _fit_rows(self, rows: SampleMatrix) -> None:
        """Learn from validated rows. By default there is nothing to learn."""

    @property
    @abstractmethod
    def _n_features_out(self) -> int: ...

    @abstractmethod
    def _check_parameters(self) -> None:
        """Raise InputError if a parameter of the subclass is invalid."""

    @abstractmethod
    def _transform_images(self, images: np.ndarray) -> Array:
        """Return one row of features per image, for `images` of shape (count, height, width[, 3])."""


def validate_shape(name: str, value: Any) -> tuple[int, int]:
    """Return (height, width) from two positive integers, or from one that is used for both."""
    lengths = list(value) if isinstance(value, list | tuple | np.ndarray) else [value, value]
    if len(lengths) != 2:
        raise InputError(f"{name} must be a height and a width; got {value!r}.")
    for length in lengths:
        check_count(name, length)
    return int(lengths[0]), int(lengths[1])
