import numpy as np
import pytest
from scipy.io import loadmat
from skimage import data
from skimage.transform import estimate_transform, resize, warp

from lcrc_dist import InputError
from lcrc_dist.lowrank.vision import align
from scripts.benchmarks.distortions import compute_alignment_errors, misalign_images, occlude_images
from tests.support.research_data import require_data_file


def make_portraits(image_count, shape=(32, 36)):
    """Return one face under a different horizontal illumination gradient per image."""
    face = resize(data.astronaut()[40:200, 140:310].mean(axis=2), shape)
    gradients = np.random.default_rng(0).uniform(-0.8, 0.8, (image_count, 1, 1)) * np.linspace(
        -1, 1, shape[1]
    )
    return face * (1 + gradients)


@pytest.mark.parametrize(
    ("image_count", "shape", "max_shift"),
    [(2, (32, 36), 1.5), (24, (32, 36), 3), (8, (200, 240), 18), (320, (24, 24), 2)],
)
def test_translations_and_rotations_are_corrected_despite_occlusion(image_count, shape, max_shift):
    images, distortions = misalign_images(make_portraits(image_count, shape), max_shift=max_shift)
    result = align(occlude_images(images))
    assert compute_alignment_errors(result.transforms, distortions, shape).max() < 0.5
    assert compute_alignment_errors(np.eye(3), distortions, shape).mean() > 1


@pytest.mark.parametrize("motion", ["translation", "euclidean", "similarity", "affine", "projective"])
def test_each_motion_model_recovers_transforms_of_its_family(motion):
    rng = np.random.default_rng(1)
    corners = np.array([[0, 0], [47, 0], [47, 47], [0, 47]])
    distortions = []
    for jitter in rng.uniform(-4, 4, (12, 4, 2)):
        if motion == "translation":
            distortions.append(np.array([[1, 0, jitter[0, 0]], [0, 1, jitter[0, 1]], [0, 0, 1]]))
        else:
            distortions.append(estimate_transform(motion, corners, corners + jitter).params)
    images = [
        warp(face, np.linalg.inv(distortion), mode="edge")
        for face, distortion in zip(make_portraits(12, (48, 48)), distortions, strict=True)
    ]
    transforms = align(images, motion).transforms

    assert compute_alignment_errors(transforms, np.array(distortions), (48, 48)).max() < 0.3
    if motion != "projective":
        np.testing.assert_allclose(transforms[:, 2, :2], 0, atol=1e-12)
    if motion in ("translation", "euclidean"):
        np.testing.assert_allclose(np.linalg.svdvals(transforms[:, :2, :2]), 1, atol=1e-9)


def test_transforms_reproduce_the_aligned_images_and_the_sparse_part_is_the_occlusion():
    clean = misalign_images(np.stack([make_portraits(15)] * 3, axis=3) * [1, 0.8, 0.5])[0]
    images = occlude_images(clean)
    result = align(images)

    def warp_stack(stack):
        pairs = zip(stack, result.transforms, strict=True)
        return np.array([warp(image, np.linalg.inv(matrix), order=3, mode="edge") for image, matrix in pairs])

    np.testing.assert_allclose(result.aligned, warp_stack(images), atol=0.05)
    occlusion = warp_stack(images) - warp_stack(clean)
    is_occluded, is_visible = np.abs(occlusion) > 30, np.abs(occlusion) < 1
    magnitude = np.abs(occlusion)[is_occluded].mean()
    assert np.abs(result.sparse - occlusion)[is_occluded].mean() < 0.2 * magnitude
    assert np.abs(result.sparse)[is_visible].mean() < 0.05 * magnitude
    assert np.abs(result.low_rank - warp_stack(clean))[is_occluded].mean() < 0.2 * magnitude


def test_transforms_are_invariant_to_intensity_scale_and_offset():
    images = misalign_images(make_portraits(10))[0]
    np.testing.assert_allclose(align(images * 1e-9 - 1e-7).transforms, align(images).transforms, atol=0.01)


def test_constant_images_keep_the_identity_transform():
    np.testing.assert_allclose(align(np.zeros((3, 20, 20))).transforms, [np.eye(3)] * 3, atol=1e-9)
    images, distortions = misalign_images(make_portraits(12))
    images[0] = 7
    transforms = align(images).transforms
    assert compute_alignment_errors(transforms[1:], distortions[1:], (32, 36)).max() < 0.5
    assert np.abs(transforms[0] - np.eye(3)).max() < 3


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.ones((1, 20, 20)), "at least 2"),
        (np.ones((20, 20)), "must have shape"),
        (np.ones((3, 20, 5)), "at least 8×8 pixels"),
        (np.full((3, 20, 20), np.nan), "NaN"),
        (np.ones((3, 20, 20), complex), "real numbers"),
        ([np.ones((20, 20)), np.ones((20, 21))], "differ in size"),
    ],
)
def test_invalid_images_are_rejected(images, message):
    with pytest.raises(InputError, match=message):
        align(images)


def test_yale_b_is_aligned_under_all_illuminations():
    variables = loadmat(require_data_file("faces/YaleB_32x32.mat"))
    images, distortions = misalign_images(
        variables["fea"][variables["gnd"].ravel() == 1].reshape(-1, 32, 32).mT
    )
    assert compute_alignment_errors(align(occlude_images(images)).transforms, distortions, (32, 32)).max() < 1
