import numpy as np
import pytest
from skimage import data
from skimage.transform import downscale_local_mean, resize

from lcrc_dist import HOG, Aligner, InputError, Pixels
from scripts.benchmarks.distortions import misalign_images

IMAGES = misalign_images(np.array([resize(data.coffee(), (24, 32))] * 6), max_shift=1, max_degrees=3)[0]
SHAPE = IMAGES.shape[1:]


def flatten_images(images, order):
    return np.array([image.ravel(order) for image in images])


@pytest.mark.parametrize("order", ["C", "F"])
def test_pixels_downsamples_each_channel(order):
    actual = Pixels((12, 8), SHAPE, order).transform(flatten_images(IMAGES, order))
    np.testing.assert_allclose(actual, flatten_images(downscale_local_mean(IMAGES, (1, 2, 4, 1)), order))


@pytest.mark.parametrize("order", ["C", "F"])
def test_hog_uses_the_luma(order):
    gray = flatten_images(IMAGES @ [0.299, 0.587, 0.114], order)
    actual = HOG(SHAPE, order).transform(flatten_images(IMAGES, order))
    np.testing.assert_allclose(actual, HOG(SHAPE[:2], order).transform(gray), atol=1e-9)


@pytest.mark.parametrize("order", ["C", "F"])
def test_aligner_warps_all_channels_together(order):
    aligned = Aligner(SHAPE, order).fit_transform(flatten_images(IMAGES, order))
    interiors = np.array([row.reshape(SHAPE, order=order)[3:-3, 3:-3] for row in aligned])
    assert interiors.std(axis=0).mean() < 0.3 * IMAGES[:, 3:-3, 3:-3].std(axis=0).mean()
    np.testing.assert_allclose(
        interiors.mean(axis=(0, 1, 2)), IMAGES[:, 3:-3, 3:-3].mean(axis=(0, 1, 2)), atol=0.02
    )


def test_a_color_shape_needs_three_values_per_pixel():
    with pytest.raises(InputError, match="768 pixels of 3 channels"):
        Pixels(image_shape=SHAPE).transform(np.ones((2, 768)))
