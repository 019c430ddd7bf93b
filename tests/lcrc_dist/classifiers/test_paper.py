"""Table 1 of "Learned Collaborative Representations for Image Classification", on the paper's AR split."""

import csv
from functools import cache, partial

import numpy as np
import pytest
from scipy.io import loadmat

from lcrc_dist import CRC, INNLP, LCRC, WCRC, Eigenfaces, RegularizedLDA
from tests.support.research_data import require_data_file
from tests.support.samples import CountingCache

DIMS = [5, 10, 30, 54, 99, 120, 300]
PROJECTIONS = {"eigenfaces": Eigenfaces, "lda": RegularizedLDA, "innlp": INNLP}
MODELS = {"crc": CRC, "wcrc": WCRC, "lcrc": LCRC}
MODELS |= {
    f"k{name}": partial(estimator_class, kernel="gaussian") for name, estimator_class in MODELS.items()
}


@pytest.fixture(scope="module")
def ar():
    content, split_cache = loadmat(require_data_file("faces/AR_DAT.mat")), CountingCache()
    train, test = (np.ascontiguousarray(content[name].T, float) for name in ("NewTrain_DAT", "NewTest_DAT"))
    y, test_y = content["trainlabels"].ravel(), content["testlabels"].ravel()

    @cache
    def project_samples(features, dim):
        projection = PROJECTIONS[features](dim).fit_shared(train, y, split_cache)
        return (projection.transform(train), y), (projection.transform(test), test_y)

    return project_samples


def compute_rates(ar, features, method, dim):
    """Return our recognition rate and the published one, in percent, at the paper's λ."""
    with require_data_file("ar_table1.csv").open() as file:
        cells = {(row["features"], row["method"], int(row["dim"])): row for row in csv.DictReader(file)}
    cell, (train, test) = cells[features, method, dim], ar(features, dim)
    return 100 * MODELS[method](float(cell["lam"])).fit(*train).score(*test), float(cell["rate"])


@pytest.mark.parametrize("dim", DIMS)
@pytest.mark.parametrize("method", ["crc", "wcrc", "lcrc"])
def test_eigenfaces_rates_match_to_the_printed_digit(ar, method, dim):
    actual, published = compute_rates(ar, "eigenfaces", method, dim)
    assert round(actual, 1) == published


@pytest.mark.parametrize("dim", DIMS)
@pytest.mark.parametrize("method", ["kcrc", "kwcrc", "klcrc"])
def test_kernel_eigenfaces_rates_are_within_tolerance(ar, method, dim):
    actual, published = compute_rates(ar, "eigenfaces", method, dim)
    assert actual == pytest.approx(published, abs=0.8)


@pytest.mark.parametrize("dim", [30, 54, 99])
@pytest.mark.parametrize("features", ["lda", "innlp"])
def test_lcrc_on_the_reconstructed_projections_is_within_tolerance(ar, features, dim):
    actual, published = compute_rates(ar, features, "lcrc", dim)
    assert actual == pytest.approx(published, abs=2)


def test_mean_weight_matches_the_reference_value(ar):
    train, _ = ar("eigenfaces", 54)
    assert LCRC(0.002, weight_tol=0).fit(*train).weights_.mean() == pytest.approx(0.716676, abs=1e-6)
    assert LCRC(0.002).fit(*train).weights_.mean() == pytest.approx(0.716676, abs=1e-5)
