"""scikit-learn's estimator checks on the image transformers.

The checks choose their own numbers of features, which no fixed `image_shape` matches. The subclasses here
tile each row to one image, and inherit all validation, fitting and transformation.
"""

import numpy as np
from sklearn.utils.estimator_checks import parametrize_with_checks

from lcrc_dist import HOG, Aligner, Pixels

IMAGE_SHAPE = (8, 8)
PIXEL_COUNT = 64


class TilingMixin:
    def _check_input_shape(self, n_samples, n_features):
        super()._check_input_shape(n_samples, PIXEL_COUNT)

    def _reshape_to_images(self, rows):
        return super()._reshape_to_images(rows[:, np.arange(PIXEL_COUNT) % rows.shape[1]])


class TilingHOG(TilingMixin, HOG):
    pass


class TilingPixels(TilingMixin, Pixels):
    pass


class TilingAligner(TilingMixin, Aligner):
    pass


def get_expected_failures(estimator):
    # test_alignment.py checks the same property at a tolerance that suits single precision.
    reason = "Aligner computes in single precision, and the check's tolerance is 1e-7"
    return {"check_methods_subset_invariance": reason} if isinstance(estimator, Aligner) else {}


@parametrize_with_checks(
    [
        TilingHOG(IMAGE_SHAPE, sqrt=False),
        TilingPixels((4, 4), IMAGE_SHAPE),
        TilingAligner(IMAGE_SHAPE, motion="translation"),
    ],
    expected_failed_checks=get_expected_failures,
    xfail_strict=False,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
