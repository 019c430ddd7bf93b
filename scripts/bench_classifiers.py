"""The classifiers and features, compared with the dense trainer, scikit-learn, scikit-image and Pillow."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial

import dense_trainer
import numpy as np
from benchmarks.harness import (
    BenchmarkResult,
    compare_with_peer,
    get_data_file,
    main,
    measure_seconds,
    register_case,
)
from PIL import Image
from scipy.io import loadmat
from skimage.feature import hog
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import normalize

from lcrc_dist import CRC, HOG, INNLP, LCRC, Eigenfaces, Pixels, RegularizedLDA
from lcrc_dist.utils.cache import Cache, LRUCache

DENSE_PEER = "dense Cholesky"
LAM = 0.002


@cache
def load_ar(dim: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the training samples, their labels and test samples, as Eigenfaces."""
    content = loadmat(get_data_file("faces/AR_DAT.mat"))
    train, test = content["NewTrain_DAT"].T, content["NewTest_DAT"].T
    projection = Eigenfaces(dim).fit(train)
    return projection.transform(train), content["trainlabels"].ravel(), projection.transform(test)


def make_clusters(class_sizes: list[int], n_features: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    y = rng.permutation(np.repeat(np.arange(len(class_sizes)), class_sizes))
    return 1 + rng.normal(size=(len(class_sizes), n_features))[y] + rng.normal(size=(len(y), n_features)), y


def benchmark_fit(description: str, X: np.ndarray, y: np.ndarray, with_peer: bool = True) -> BenchmarkResult:
    model = LCRC(LAM)
    peer = partial(dense_trainer.fit, X, y, LAM, 1.0) if with_peer else None
    result = compare_with_peer(
        "LCRC.fit", description, DENSE_PEER if peer else "", partial(model.fit, X, y), peer
    )
    result.note = f"{model.n_iter_} steps"
    return result


@register_case
def fit_ar() -> Iterator[BenchmarkResult]:
    for dim in (5, 54, 99, 120, 300):
        X, y, _ = load_ar(dim)
        yield benchmark_fit(f"AR, M = 700, N = {dim}", X, y)


@register_case
def trial() -> Iterator[BenchmarkResult]:
    """One split of one trial, on a worker that has the split cached."""

    def workload(X: np.ndarray, y: np.ndarray, queries: np.ndarray, split_cache: Cache) -> None:
        LCRC(LAM).fit_shared(X, y, split_cache).predict_shared(queries, split_cache)

    def run_dense(X: np.ndarray, y: np.ndarray, queries: np.ndarray) -> None:
        dense_trainer.predict(X, y, dense_trainer.fit(X, y, LAM, 1.0), LAM, queries)

    for dim in (5, 54):
        samples, labels, _ = load_ar(dim)
        X, queries, y, _ = train_test_split(samples, labels, test_size=0.5, stratify=labels, random_state=0)
        split_cache = LRUCache(math.inf)
        fit_seconds = measure_seconds(partial(LCRC(LAM).fit_shared, X, y, split_cache))
        yield compare_with_peer(
            "LCRC trial: fit and predict",
            f"AR, M = 350, N = {dim}",
            DENSE_PEER,
            partial(workload, X, y, queries, split_cache),
            partial(run_dense, X, y, queries),
            f"the fit takes {fit_seconds * 1e3:.2f} ms",
        )


@register_case
def scaling() -> Iterator[BenchmarkResult]:
    for size in (2, 20, 100, 1000):
        yield benchmark_fit(
            f"100 classes, M = {100 * size:,}, N = 54", *make_clusters([size] * 100, 54), size <= 20
        )


@register_case
def unbalanced_shapes() -> Iterator[BenchmarkResult]:
    for size in (100, 1000):
        yield benchmark_fit(f"2 classes, M = {2 * size:,}, N = 54", *make_clusters([size] * 2, 54))
    for count in (500, 5000):
        X, y = make_clusters([1 + count // (2 * rank) for rank in range(1, count + 1)], 54)
        description = f"{count:,} classes of 1 to {1 + count // 2:,}, M = {len(X):,}, N = 54"
        yield benchmark_fit(description, X, y, count == 500)
    for n_features in (1000, 10_000):
        yield benchmark_fit(f"M = 200, N = {n_features:,}", *make_clusters([5] * 40, n_features))


@register_case
def predict() -> Iterator[BenchmarkResult]:
    X, y = make_clusters([7] * 100, 54)
    model = LCRC(LAM).fit(X, y)
    for count in (10_000, 100_000, 1_000_000):
        queries = np.random.default_rng(1).normal(1, 1.4, size=(count, 54))
        peer = partial(dense_trainer.predict, X, y, model.weights_, LAM, queries) if count < 1e6 else None
        description = f"{count:,} queries, M = 700, N = 54"
        yield compare_with_peer(
            "LCRC.predict", description, DENSE_PEER if peer else "", partial(model.predict, queries), peer
        )


@register_case
def kernel() -> Iterator[BenchmarkResult]:
    for description, (X, y) in {
        "M = 70": make_clusters([7] * 10, 54),
        "AR, M = 700": load_ar(54)[:2],
    }.items():
        values, vectors = np.linalg.eigh(rbf_kernel(normalize(X), gamma=1.0))
        peer = partial(dense_trainer.fit, vectors * np.sqrt(values.clip(0)), y, LAM, 1.0)
        workload = partial(LCRC(LAM, kernel="gaussian").fit, X, y)
        yield compare_with_peer(
            "Kernel LCRC.fit", description, f"{DENSE_PEER} on an explicit feature map", workload, peer
        )


@register_case
def nystroem() -> Iterator[BenchmarkResult]:
    for size in (50, 500):
        workload = partial(LCRC(LAM, kernel="gaussian", landmarks=100).fit, *make_clusters([size] * 100, 54))
        yield compare_with_peer("Nyström LCRC.fit", f"M = {100 * size:,}, 100 landmarks", "", workload, None)


@register_case
def crc_path() -> Iterator[BenchmarkResult]:
    lams = np.geomspace(1e-5, 100, 100)

    def run_cached(X: np.ndarray, y: np.ndarray, queries: np.ndarray, kernel: str | None) -> None:
        split_cache = LRUCache(math.inf)
        for lam in lams:
            CRC(lam, kernel=kernel).fit_shared(X, y, split_cache).predict_shared(queries, split_cache)

    def run_uncached(X: np.ndarray, y: np.ndarray, queries: np.ndarray, kernel: str | None) -> None:
        for lam in lams:
            CRC(lam, kernel=kernel).fit(X, y).predict(queries)

    def run_dense(X: np.ndarray, y: np.ndarray, queries: np.ndarray, kernel: None) -> None:
        for lam in lams:
            dense_trainer.predict(X, y, np.zeros(len(X)), lam, queries)

    peers: dict[str, Callable[..., None]] = {
        "100 of our own fits and predictions": run_uncached,
        DENSE_PEER: run_dense,
    }
    for dim, name in ((54, None), (300, None), (54, "gaussian")):
        feature = "Kernel CRC, 100 λ" if name else "CRC, 100 λ"
        for label, peer in peers.items():
            if peer is run_uncached or name is None:
                description = f"AR, N = {dim}, 699 queries"
                yield compare_with_peer(
                    feature,
                    description,
                    label,
                    partial(run_cached, *load_ar(dim), name),
                    partial(peer, *load_ar(dim), name),
                )


@register_case
def projections() -> Iterator[BenchmarkResult]:
    for size, n_features, solver in ((3, 2580, "full"), (30, 1024, "covariance_eigh")):
        X, y = make_clusters([size] * 120, n_features)
        description = f"{len(X):,}×{n_features:,} to 54"
        pca, lda = PCA(54, svd_solver=solver), LinearDiscriminantAnalysis(n_components=54)
        for workload, label, peer in (
            (Eigenfaces(54), f"scikit-learn PCA, {solver}", partial(pca.fit, X)),
            (RegularizedLDA(54), "scikit-learn LDA, svd", partial(lda.fit, X, y)),
            (INNLP(54), "", None),
        ):
            yield compare_with_peer(
                f"{type(workload).__name__}.fit", description, label, partial(workload.fit, X, y), peer
            )


@register_case
def images() -> Iterator[BenchmarkResult]:
    def compute_hog_per_image(image_stack: np.ndarray) -> np.ndarray:
        return np.array([hog(image, 9, (4, 4), (2, 2), transform_sqrt=True) for image in image_stack])

    def resize_per_image(image_stack: np.ndarray) -> np.ndarray:
        return np.array(
            [Image.fromarray(image).resize((11, 15), Image.Resampling.BOX) for image in image_stack]
        )

    for count in (200, 2000):
        image_stack = np.random.default_rng(0).integers(256, size=(count, 60, 43)).astype(float)
        description, rows = f"{count:,} images of 60×43", image_stack.reshape(count, -1)
        for workload, label, peer in (
            (HOG((60, 43)), "scikit-image hog", compute_hog_per_image),
            (Pixels((15, 11), (60, 43)), "Pillow resize", resize_per_image),
        ):
            yield compare_with_peer(
                type(workload).__name__,
                description,
                label,
                partial(workload.transform, rows),
                partial(peer, image_stack),
            )


if __name__ == "__main__":
    main()
