import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import eigh, orth
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize
from sklearn.utils.estimator_checks import parametrize_with_checks

from lcrc_dist import INNLP, Eigenfaces, InputError, RegularizedLDA
from tests.support.samples import CountingCache, make_clusters

PROJECTION_CLASSES = [Eigenfaces, RegularizedLDA, INNLP]


@parametrize_with_checks([estimator_class() for estimator_class in PROJECTION_CLASSES])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def assert_same_up_to_sign(rows, expected):
    signs = np.sign((rows * expected).sum(axis=1, keepdims=True))
    assert_allclose(rows, signs * expected, atol=1e-7 * abs(expected).max())


@pytest.mark.parametrize("n_features", [8, 80, 100])
def test_eigenfaces_are_principal_axes_applied_to_uncentered_samples(n_features):
    X, _, queries = make_clusters([30] * 3, n_features)
    projection = Eigenfaces(6).fit(X)
    assert_same_up_to_sign(projection.components_, PCA(6, svd_solver="full").fit(X).components_)
    assert_allclose(projection.transform(queries), queries @ projection.components_.T)


def reconstruct_from_class_mean(Z, y, i):
    return Z[y == y[i]].mean(axis=0)


def reconstruct_from_neighbors(Z, y, i):
    others = Z[(y == y[i]) & (np.arange(len(y)) != i)]
    if not len(others):
        return Z[i]
    q, reconstruction = Z[i], 0
    for k in range(1, 15):
        nearest = others[np.linalg.norm(others - q, axis=1).argmin()]
        reconstruction, q = reconstruction + 0.25 / 1.25**k * nearest, q + 0.25 * (q - nearest)
    return reconstruction


@pytest.mark.parametrize(("class_sizes", "n_features"), [([1, 2, 5, 5, 9], 60), ([1, 2, 5, 5, 300], 8)])
@pytest.mark.parametrize(
    ("estimator_class", "reconstruct"),
    [(RegularizedLDA, reconstruct_from_class_mean), (INNLP, reconstruct_from_neighbors)],
)
def test_supervised_projections_solve_their_eigenproblem(
    estimator_class, reconstruct, class_sizes, n_features
):
    X, y, queries = make_clusters(class_sizes, n_features)
    Z = normalize(X) - normalize(X).mean(axis=0)
    E = Z - [reconstruct(Z, y, i) for i in range(len(y))]
    basis = orth(Z.T, rcond=1e-10)
    within, total = (basis.T @ (A.T @ A + 0.02 * np.eye(n_features)) @ basis for A in (E, Z))
    expected = (basis @ eigh(total, within)[1][:, ::-1][:, :4]).T
    projection = estimator_class(4, alpha=0.02).fit(X, y)
    assert_same_up_to_sign(projection.components_, expected)
    assert_allclose(projection.transform(queries), normalize(queries) @ projection.components_.T)


def test_results_do_not_depend_on_the_cache_contents():
    X, y, _ = make_clusters([4] * 8, 50)
    projections = [Eigenfaces(dim) for dim in (7, 2)]
    projections += [
        estimator_class(dim, alpha)
        for estimator_class in PROJECTION_CLASSES[1:]
        for dim in (2, 7)
        for alpha in (0.01, 1)
    ]
    for cache in (CountingCache(), CountingCache(eviction_probability=0.5)):
        for projection in projections * 2:
            cached = clone(projection).fit_shared(X, y, cache)
            assert_array_equal(cached.components_, projection.fit_shared(X, y, CountingCache()).components_)
            assert_allclose(cached.components_, projection.fit(X, y).components_, atol=1e-12)


@pytest.mark.parametrize("estimator_class", PROJECTION_CLASSES)
def test_one_decomposition_covers_every_dim(estimator_class):
    X, y, _ = make_clusters([4] * 8, 50)
    cache = CountingCache()
    small, miss_count = estimator_class(2).fit_shared(X, y, cache), cache.miss_count
    large = estimator_class(7).fit_shared(X, y, cache)
    assert cache.miss_count == miss_count
    assert_allclose(small.components_, large.components_[:2], atol=1e-12)


@pytest.mark.parametrize(("n_features", "bounds"), [(50, [19, 4, 19]), (3, [3, 3, 3])])
def test_dim_none_keeps_the_full_rank_and_a_larger_dim_is_rejected(n_features, bounds):
    X, y, _ = make_clusters([4] * 5, n_features)
    for estimator_class, bound in zip(PROJECTION_CLASSES, bounds, strict=True):
        assert (
            estimator_class().fit_transform(X, y).shape[1]
            == estimator_class().max_dim(20, n_features, 5)
            == bound
        )
        with pytest.raises(InputError, match=f"above {bound}, the rank"):
            estimator_class(bound + 1).fit(X, y)


@pytest.mark.parametrize("n_features", [10, 90])
def test_the_numerical_rank_is_named_in_the_error(n_features):
    rng = np.random.default_rng(0)
    with pytest.raises(InputError, match="above 3, the rank"):
        Eigenfaces(4).fit(100 + rng.normal(size=(30, 3)) @ rng.normal(size=(3, n_features)))
    with pytest.raises(InputError, match="above 0, the rank"):
        Eigenfaces().fit(np.full((30, n_features), 0.1))


@pytest.mark.parametrize(("name", "value"), [("dim", 0), ("dim", 2.5), ("alpha", 0), ("alpha", "big")])
def test_an_invalid_parameter_is_named_in_the_error(name, value):
    with pytest.raises(InputError, match=name):
        INNLP(**{name: value}).check_settings(10, 3)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("estimator_class", PROJECTION_CLASSES)
@pytest.mark.parametrize("n_features", [8, 40])
@pytest.mark.parametrize("scale", [1e-200, 1e-160, 1e160, 1e200])
def test_components_do_not_depend_on_the_units(estimator_class, n_features, scale):
    X, y, _ = make_clusters([6] * 3, n_features)
    expected = estimator_class(2).fit(X, y).components_
    assert_same_up_to_sign(estimator_class(2).fit(X * scale, y).components_, expected)
