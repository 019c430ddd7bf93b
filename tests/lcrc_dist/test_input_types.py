"""Sparse and single-precision input gives the results of the same values in a dense float64 array."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csc_array, csr_array, csr_matrix, random_array
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from lcrc_dist import (
    CRC,
    HOG,
    INNLP,
    LCRC,
    SRC,
    WCRC,
    Aligner,
    Eigenfaces,
    InputError,
    Pixels,
    ProCRC,
    RegularizedLDA,
    load_model,
)
from lcrc_dist.saved_model import dump_model
from tests.support.samples import CountingCache, make_clusters, measure_peak_bytes

CONVERTERS = {
    "float32": lambda X: X.astype(np.float32),
    "csr float32": lambda X: csr_matrix(X, dtype=np.float32),
    "csr": csr_array,
    "csc": csc_array,
}


@pytest.fixture(autouse=True)
def disable_densification(monkeypatch):
    """Exercise the sparse code paths at the high density of these small samples."""
    monkeypatch.setattr("lcrc_dist.utils.sample_matrix.MAX_SPARSE_DENSITY", 1.0)


def make_sparse_values(n_features):
    """Return samples, labels and queries with many zeros and a zero row, all exact in float32."""
    X, y, queries = make_clusters([4, 9, 30], n_features)
    X, queries = (np.maximum(rows, 0).astype(np.float32).astype(np.float64) for rows in (X, queries))
    X[3] = 0
    return X, y, queries


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
@pytest.mark.parametrize("n_features", [6, 64])
@pytest.mark.parametrize(
    "model",
    [
        CRC(),
        WCRC(kernel="gaussian"),
        LCRC(max_iter=3, constant_feature=2),
        LCRC(max_iter=3, kernel="exponential", landmarks=9),
        ProCRC(gamma=1),
        SRC(),
    ],
    ids=repr,
)
def test_classifiers_match_dense_input(model, n_features, convert, tmp_path):
    X, y, queries = make_sparse_values(n_features)
    if not isinstance(model, SRC):
        model = clone(model).set_params(feature_weights=np.arange(1, n_features + 1))
    dense_model, converted = clone(model).fit(X, y), convert(X)
    converted_model = clone(model).fit(converted, y)
    assert_array_equal(csr_array(converted).toarray(), X)
    (tmp_path / "model.npz").write_bytes(dump_model(make_pipeline(converted_model), {}))
    for fitted in (dense_model, converted_model, load_model(tmp_path / "model.npz")):
        for rows in (queries, convert(queries)):
            assert_allclose(fitted.decision_function(rows), dense_model.decision_function(queries), atol=1e-7)


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
@pytest.mark.parametrize(
    "transformer",
    [Eigenfaces(5), RegularizedLDA(), INNLP(5), HOG((8, 8)), Pixels(9, (8, 8), "F"), Aligner((8, 8))],
    ids=repr,
)
def test_transformers_match_dense_input(transformer, convert):
    X, y, queries = make_sparse_values(64)
    converted = convert(X)
    expected = clone(transformer).fit(X, y).transform(queries)
    assert_allclose(clone(transformer).fit(converted, y).transform(convert(queries)), expected, atol=1e-9)
    assert_array_equal(csr_array(converted).toarray(), X)


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_the_scale_of_sparse_samples_does_not_matter(factor):
    X, y, _ = make_sparse_values(6)
    assert_allclose(LCRC().fit(csr_array(-X * factor), y).weights_, LCRC().fit(X, y).weights_, atol=1e-12)


@pytest.mark.parametrize("params", [{}, {"kernel": "gaussian"}, {"kernel": "gaussian", "landmarks": 50}])
def test_wide_sparse_samples_are_never_densified(params):
    X, y = random_array((300, 500_000), density=1e-3, format="csr", rng=0), np.arange(300) % 3
    model, cache, labels = LCRC(max_iter=1, **params), CountingCache(), []
    # The dense samples would take 1.2 GB.
    assert measure_peak_bytes(lambda: labels.append(model.fit_shared(X, y, cache).predict(X))) < 50e6
    assert "landmarks" in params or np.array_equal(labels[0], y)


@pytest.mark.parametrize("estimator", [CRC(), Eigenfaces(3), INNLP(3), Pixels(4, (20, 20))], ids=repr)
def test_float32_queries_are_converted_in_batches(estimator):
    X, y, queries = make_clusters([5, 5], 400)
    tiled_queries = np.tile(queries.astype(np.float32), (1000, 1))
    fitted = clone(estimator).fit(X, y)
    apply = fitted.predict if isinstance(fitted, CRC) else fitted.transform
    assert measure_peak_bytes(lambda: apply(tiled_queries)) < tiled_queries.nbytes / 2


@pytest.mark.parametrize("estimator", [Eigenfaces(3), INNLP(3), SRC()], ids=repr)
def test_a_dense_copy_too_large_for_memory_is_rejected(estimator):
    with pytest.raises(InputError, match="GB of memory"):
        estimator.fit(csr_array((100_000, 50_000_000)), np.arange(100_000) % 2)


def test_a_sparse_index_out_of_bounds_in_a_model_file_is_rejected(tmp_path):
    X, y, _ = make_sparse_values(64)
    model = CRC().fit(csr_array(X), y)
    model.rule_.encoder.samples.indices[0] = 64
    (tmp_path / "model.npz").write_bytes(dump_model(make_pipeline(model), {}))
    with pytest.raises(InputError, match="corrupt"):
        load_model(tmp_path / "model.npz")
