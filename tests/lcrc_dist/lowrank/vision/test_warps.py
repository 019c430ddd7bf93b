import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from lcrc_dist.lowrank.vision.descent import SamplingGrid
from lcrc_dist.lowrank.vision.warps import (
    GENERATORS,
    make_center_translation,
    sample_bilinear,
    transform_points,
)


def test_sampling_is_bilinear_and_repeats_the_edge():
    rng = np.random.default_rng(0)
    images = rng.random((3, 9, 13), dtype=np.float32)
    transforms = make_center_translation((9, 13)) @ (np.eye(3) + 0.03 * rng.normal(size=(3, 3, 3)))
    points = SamplingGrid((12, 16), 0.7).points
    values, masks = sample_bilinear(images, transforms, points)

    for image, matrix, row, mask in zip(images, transforms, values, masks, strict=True):
        x, y = (matrix @ points)[:2] / (matrix @ points)[2]
        np.testing.assert_allclose(row, map_coordinates(image, [y, x], order=1, mode="nearest"), atol=1e-4)
        np.testing.assert_array_equal(mask == 1, (x >= 0) & (x <= 12) & (y >= 0) & (y <= 8))


@pytest.mark.parametrize("motion", GENERATORS)
def test_flows_are_the_derivatives_of_the_transforms(motion):
    grid, step = SamplingGrid((10, 14), 2), 1e-7
    displacement = transform_points(np.eye(3) + step * GENERATORS[motion], grid.points) - grid.points[:2]
    np.testing.assert_allclose(
        np.stack(grid.compute_flows(GENERATORS[motion]), axis=1), displacement / step / 2, atol=1e-4
    )
