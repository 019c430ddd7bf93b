import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from lcrc_dist import CRC, InputError
from lcrc_dist.features.alignment import Aligner
from lcrc_dist.saved_model import dump_model, load_model
from scripts.benchmarks.distortions import misalign_images

SHAPE = (28, 36)


@pytest.fixture(scope="module")
def faces():
    """Twenty classes with a common spatial structure, and four misaligned images per class."""
    fields = gaussian_filter(np.random.default_rng(0).normal(size=(21, *SHAPE)), 1.5, axes=(1, 2))
    labels = np.arange(80) % 20
    return misalign_images(1 + fields[20] + 0.4 * fields[labels])[0], labels


def test_alignment_restores_recognition_and_is_preserved_by_saving(faces, tmp_path):
    images, y = faces
    X = images.reshape(80, -1)
    model = make_pipeline(Aligner(SHAPE), CRC()).fit(X[:40], y[:40])
    assert CRC().fit(X[:40], y[:40]).score(X[40:], y[40:]) < 0.5
    assert model.score(X[40:], y[40:]) >= 0.95

    (tmp_path / "model.npz").write_bytes(dump_model(model, {}))
    np.testing.assert_array_equal(load_model(tmp_path / "model.npz")[0].transform(X), model[0].transform(X))


def test_c_and_fortran_order_give_the_same_images(faces):
    images = faces[0][:20]
    by_row = Aligner(SHAPE, "C").fit_transform(images.reshape(20, -1))
    by_column = Aligner(SHAPE, "F").fit_transform(images.mT.reshape(20, -1))
    np.testing.assert_allclose(
        by_column.reshape(20, *SHAPE[::-1]).mT, by_row.reshape(images.shape), atol=1e-3
    )


def test_a_query_does_not_depend_on_the_others(faces):
    X = faces[0].reshape(80, -1)
    aligner = Aligner(SHAPE).fit(X[:40])
    np.testing.assert_allclose(aligner.transform(X[50:51]), aligner.transform(X[40:])[10:11], atol=1e-3)
    with pytest.raises(NotFittedError):
        clone(aligner).transform(X)


@pytest.mark.parametrize(
    ("aligner", "message"),
    [
        (Aligner(), "needs image_shape"),
        (Aligner((9, 9)), "81 pixels"),
        (Aligner((4, 25)), "at least 8×8 pixels"),
        (Aligner((10, 10), motion="afine"), "Did you mean 'affine'"),
    ],
)
def test_an_invalid_parameter_is_named_in_the_error(aligner, message):
    with pytest.raises(InputError, match=message):
        aligner.fit(np.ones((3, 100)))
