import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from skimage.feature import hog
from skimage.transform import resize_local_mean
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from lcrc_dist import HOG, Aligner, InputError, Pixels

orders = st.sampled_from("CF")
shapes = st.tuples(st.integers(15, 40), st.integers(15, 40))


def make_images(shape, order, levels=256, count=3):
    images = np.random.default_rng(0).integers(levels, size=(count, *shape)).astype(float)
    return images, np.array([image.ravel(order) for image in images])


@given(
    shapes,
    orders,
    # Few gray levels put many gradients exactly on the boundary of a bin.
    st.sampled_from([1, 3, 256]),
    st.sampled_from([1, 4, 7, 8, 9, 12]),
    st.tuples(st.integers(2, 5), st.integers(2, 5)),
    st.tuples(st.integers(1, 3), st.integers(1, 3)),
    st.sampled_from(["L1", "L1-sqrt", "L2", "L2-Hys"]),
    st.booleans(),
)
def test_hog_matches_scikit_image(shape, order, levels, orientations, cell, block, norm, sqrt):
    images, rows = make_images(shape, order, levels)
    transformer = HOG(
        shape, order, orientations=orientations, cell=cell, block=block, block_norm=norm, sqrt=sqrt
    )
    expected = [hog(image, orientations, cell, block, norm, transform_sqrt=sqrt) for image in images]
    # scikit-image sums each cell in single precision.
    assert_allclose(transformer.transform(rows), expected, atol=1e-6)


def test_hog_of_an_image_does_not_depend_on_its_batch_or_dtype():
    _, rows = make_images((30, 30), "C", count=50)
    unbatched = np.vstack([HOG((30, 30)).transform([row]) for row in rows])
    assert_array_equal(HOG((30, 30)).transform(rows.astype(np.uint8)), unbatched)


@given(shapes, orders, st.tuples(st.integers(1, 15), st.integers(1, 15)))
def test_pixels_are_area_means(shape, order, size):
    images, rows = make_images(shape, order)
    expected = [resize_local_mean(image, size).ravel(order) for image in images]
    assert_allclose(Pixels(size, shape, order).transform(rows), expected)


@pytest.mark.parametrize(("size", "count"), [(None, 2580), (2580, 2580), (30, 30), (120, 117), (1, 1)])
def test_a_pixel_count_preserves_the_aspect_ratio(size, count):
    assert Pixels(size, (60, 43)).transform(np.ones((2, 2580))).shape == (2, count)


def test_no_fit_is_needed():
    _, rows = make_images((16, 16), "C")
    assert make_pipeline(Pixels((8, 8), (16, 16)), HOG((8, 8))).transform(rows).shape == (3, 36)


@pytest.mark.parametrize(
    ("transformer", "message"),
    [
        (HOG(), "needs image_shape"),
        (HOG((9, 9)), "81 pixels, but a sample has 100"),
        (HOG((10, 10, 1)), r"image_shape must be \(height, width\) or \(height, width, 3\)"),
        (HOG((10, 10), "K"), "order"),
        (HOG((10, 10), cell=6), "make cell or block smaller"),
        (HOG((10, 10), orientations=0), "orientations"),
        (HOG((10, 10), block_norm="l2hys"), "L2-Hys"),
        (HOG((10, 10)), "negative pixels"),
        (Pixels((11, 5), (10, 10)), "larger than the images"),
        (Pixels(0.5, (10, 10)), "size"),
    ],
)
def test_invalid_input_is_named_in_the_error(transformer, message):
    with pytest.raises(InputError, match=message):
        transformer.transform(-np.ones((2, 100)))


@pytest.mark.parametrize("is_fitted", [False, True])
@pytest.mark.parametrize(
    ("transformer", "prefix"), [(HOG((16, 19), cell=(3, 5)), "hog"), (Pixels(30, (16, 19)), "pixels")]
)
def test_set_output_gives_named_columns_and_keeps_the_index(transformer, prefix, is_fitted):
    _, rows = make_images((16, 19), "C")
    frame, expected = pd.DataFrame(rows, index=list("abc")).add_prefix("x"), transformer.transform(rows)
    configured = clone(transformer).set_output(transform="pandas")
    result = configured.fit_transform(frame) if is_fitted else configured.transform(frame)
    assert list(result.index) == list("abc")
    assert list(result.columns) == [f"{prefix}{index}" for index in range(expected.shape[1])]
    assert_allclose(result, expected)


@pytest.mark.parametrize("transformer_class", [HOG, Pixels, Aligner])
def test_images_above_the_size_limit_are_rejected_before_allocation(transformer_class):
    transformer = transformer_class(image_shape=(5000, 5000))
    message = r"\(5000, 5000\) have 525,000,000 values, and the limit is 500,000,000"
    with pytest.raises(InputError, match=message):
        transformer.fit_transform(csr_array((21, 25_000_000)))


def test_an_output_too_large_for_memory_is_rejected():
    with pytest.raises(InputError, match=r"HOG's output .* GB of memory"):
        HOG((1000, 1000), cell=1, block=500).transform(np.ones((2, 1_000_000), np.uint8))


@pytest.mark.parametrize("transformer_class", [HOG, Pixels, Aligner])
def test_color_images_get_one_name_per_output_feature(transformer_class):
    rows = np.random.default_rng(0).random((3, 12 * 12 * 3))
    transformer = transformer_class(image_shape=(12, 12, 3)).fit(csr_array(rows))
    assert len(transformer.get_feature_names_out()) == transformer.transform(rows).shape[1]


def test_rgb_rows_with_a_grayscale_image_shape_get_a_hint():
    with pytest.raises(InputError, match=r"use image_shape=\(4, 5, 3\)"):
        Pixels(image_shape=(4, 5)).transform(np.ones((2, 60)))
