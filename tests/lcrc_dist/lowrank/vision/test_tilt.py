from itertools import product

import numpy as np
import pytest
from skimage.transform import ProjectiveTransform, warp

from lcrc_dist import InputError
from lcrc_dist.data import read_image
from lcrc_dist.lowrank.vision import rectify
from scripts.benchmarks.distortions import compute_angle_error, make_affine_transform, render_checkerboard
from tests.support.research_data import require_data_file

WINDOW = (40, 40, 80, 80)
PERSPECTIVE = make_affine_transform(12, -0.2) + np.array([[0, 0, 0], [0, 0, 0], [0.003, -0.002, 0]])


@pytest.mark.parametrize("motion", ["affine", "projective"])
def test_checkerboards_are_rectified_under_rotation_and_skew(motion):
    for transform in (make_affine_transform(*case) for case in product([-20, 7, 20], [-0.4, 0, 0.4])):
        assert (
            compute_angle_error(rectify(render_checkerboard(transform), WINDOW, motion).corners, transform)
            < 1
        )


def test_perspective_is_corrected_despite_noise_shading_and_occlusion():
    image = render_checkerboard(PERSPECTIVE) * np.linspace(0.4, 1, 160)
    image += np.random.default_rng(0).normal(0, 0.05, image.shape)
    image[50:75, 85:110] = 0.5
    result = rectify(image, WINDOW)
    assert compute_angle_error(result.corners, PERSPECTIVE) < 1
    assert result.nuclear_norm < result.nuclear_norm_before
    assert compute_angle_error(rectify(image, WINDOW, "affine").corners, PERSPECTIVE) > 3


def test_texture_finer_than_the_coarsest_level_is_rectified():
    transform = make_affine_transform(-20, 0.4)
    assert compute_angle_error(rectify(render_checkerboard(transform, square_size=8)).corners, transform) < 1


def test_homography_reproduces_the_image_and_maps_the_window_to_a_rectangle():
    image = render_checkerboard(PERSPECTIVE)[..., None] * [255, 128, 0]
    result = rectify(image, (40, 50, 80, 60))
    to_output = ProjectiveTransform(result.homography)

    expected = warp(image, to_output.inverse, output_shape=result.image.shape[:2], order=3)
    np.testing.assert_allclose(result.image, expected, atol=0.5)
    corners = to_output(result.corners)
    np.testing.assert_allclose(corners - corners[0], [[0, 0], [79, 0], [79, 59], [0, 59]], atol=1e-6)
    singular_values = np.linalg.svdvals(result.texture[..., 0])
    assert result.texture.shape == (60, 80, 3)
    assert singular_values[2] < 0.1 * singular_values[1]


@pytest.mark.parametrize(
    ("window", "message"),
    [
        ((100, 0, 61, 50), "outside the image"),
        ((0, -1, 50, 50), "outside the image"),
        ((0, 0, 50, 5), "at least 16×16 pixels"),
        ((0, 0, 50), "four integers"),
        ((0, 0, 50.5, 50), "four integers"),
        ((0, 0, 20, 20), "pixels in the window are equal"),
    ],
)
def test_invalid_windows_are_rejected(window, message):
    with pytest.raises(InputError, match=message):
        rectify(np.pad(render_checkerboard(np.eye(3), side=120), 20), window)


def test_two_windows_agree_on_a_real_facade():
    image = read_image(require_data_file("lowrank/tilt_building1.jpg"))
    first, second = (rectify(image, window) for window in [(350, 250, 300, 250), (600, 300, 250, 300)])
    (x0, y0), (x1, y1), (x2, y2), _ = ProjectiveTransform(first.homography)(second.corners)
    assert max(abs((y1 - y0) / (x1 - x0)), abs((x2 - x1) / (y2 - y1))) < np.tan(np.radians(2))
    assert first.nuclear_norm < 0.8 * first.nuclear_norm_before
