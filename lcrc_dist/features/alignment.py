"""Image alignment as a pipeline step before a classifier."""

import math
from collections.abc import Sequence

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from lcrc_dist.features.image_transformer import ImageTransformer
from lcrc_dist.lowrank.vision import rasl
from lcrc_dist.lowrank.vision.descent import average_channels
from lcrc_dist.utils.progress import progress_bar
from lcrc_dist.utils.sample_matrix import SampleMatrix
from lcrc_dist.utils.typing import Array


class Aligner(ImageTransformer):
    """Aligns the training images with each other by RASL, and then any image with them.

    It uses no labels, so all classes must have a common spatial structure, as faces do.

    Parameters
    ----------
    image_shape : (int, int), (int, int, 3) or None, default=None
        The shape of the input images. It must be set before use. RGB images keep their color.
    order : {"C", "F"}, default="C"
        How the images were flattened: row-major, or column-major as in MATLAB.
    motion : {"translation", "euclidean", "similarity", "affine", "projective"}, default="euclidean"
        The family of geometric transforms.

    Attributes
    ----------
    bases_ : list of ndarray
        The scaled singular vectors of the aligned training images, for each level of the image pyramid.
    n_features_in_ : int
        The number of features seen in `fit`.
    """

    _keeps_color = True

    def __init__(
        self, image_shape: Sequence[int] | None = None, order: str = "C", *, motion: str = "euclidean"
    ) -> None:
        self.image_shape = image_shape
        self.order = order
        self.motion = motion

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return math.prod(self._input_shape) * self._channel_count

    def _check_parameters(self) -> None:
        rasl.validate_settings(self._input_shape, self.motion)

    def _fit_rows(self, rows: SampleMatrix) -> None:
        _, self.bases_ = rasl.align_jointly(average_channels(self._reshape_to_images(rows)), self.motion)

    def _transform_images(self, images: np.ndarray) -> Array:
        check_is_fitted(self, "bases_")
        with progress_bar("align") as report_progress:
            transforms = rasl.align_to_bases(
                average_channels(images),
                self.motion,
                self.bases_,
                lambda fraction: report_progress(fraction, ""),
            )
        aligned = rasl.warp_images(images, transforms)
        return (
            (aligned if self.order == "C" else aligned.swapaxes(1, -1)).reshape(len(images), -1).astype(float)
        )
