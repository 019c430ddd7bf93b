"""Write the golden model files of the current format, on synthetic data: `python -m tests.golden.models`.

They represent users' files, so an existing one is never overwritten. Each format has its own directory.
"""

from pathlib import Path

import numpy as np
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union

from lcrc_dist import CRC, HOG, INNLP, LCRC, SRC, WCRC, Aligner, Eigenfaces, Pixels, ProCRC, RegularizedLDA
from lcrc_dist.features.tabular import Densifier, TableEncoder
from lcrc_dist.saved_model import FORMAT, dump_model
from tests.support.samples import CountingCache

IMAGE_SHAPE = (12, 12)
PIPELINES = {
    "eigenfaces-lcrc": lambda: make_pipeline(Eigenfaces(dim=6), LCRC(lam=0.01)),
    "eigenfaces-small-classes-crc": lambda: make_pipeline(Eigenfaces(dim=12), CRC()),
    "lda-crc": lambda: make_pipeline(RegularizedLDA(dim=2), CRC(constant_feature=1, feature_weights=[1, 2])),
    "innlp-kernel-crc": lambda: make_pipeline(INNLP(dim=4), CRC(kernel="exponential")),
    "kernel-crc-eigenbasis": lambda: make_pipeline(CRC(kernel="gaussian")),
    "pixels-nystroem-lcrc": lambda: make_pipeline(
        Pixels(16, IMAGE_SHAPE), LCRC(kernel="gaussian", landmarks=8)
    ),
    "eigenfaces-small-classes-wcrc": lambda: make_pipeline(Eigenfaces(dim=11), WCRC()),
    "encoder-crc": lambda: make_pipeline(Densifier(), TableEncoder(), CRC()),
    "hog-wcrc": lambda: make_pipeline(HOG(IMAGE_SHAPE, orientations=3), WCRC()),
    "eigenfaces-weighted-lcrc": lambda: make_pipeline(Eigenfaces(dim=11), LCRC(class_weight={"wide": 4})),
    "eigenfaces-procrc": lambda: make_pipeline(Eigenfaces(dim=6), ProCRC(gamma=0.5)),
    "kernel-procrc": lambda: make_pipeline(ProCRC(gamma=0.5, kernel="gaussian")),
    # At a loose tolerance, SRC's scores would depend on its solver.
    "aligner-src": lambda: make_pipeline(
        Aligner(IMAGE_SHAPE, motion="translation"), Pixels(16, IMAGE_SHAPE), SRC(tol=1e-5)
    ),
    "pixels-robust-src": lambda: make_pipeline(Pixels(16, IMAGE_SHAPE), SRC(robust=True, tol=1e-6)),
    "nested-hog-lcrc": lambda: make_pipeline(
        make_union(HOG(IMAGE_SHAPE, orientations=3), Pixels(4, IMAGE_SHAPE)),
        Eigenfaces(dim=5),
        OneVsRestClassifier(LCRC(max_iter=3)),
    ),
}
# These contain scikit-learn's estimators.
NAMES_REQUIRING_TRUST = {"nested-hog-lcrc"}


def make_samples(seed):
    """Return images of noisy Gaussian spots, in three classes of unequal size, and their labels."""
    classes = np.repeat([0, 1, 2], [4, 6, 10])
    rows, columns = np.indices(IMAGE_SHAPE)
    spots = [
        np.exp(-((rows - 5.5) ** 2) / height - (columns - 5.5) ** 2 / width)
        for height, width in [(3, 20), (20, 3), (9, 9)]
    ]
    noise = np.random.default_rng(seed).random((len(classes), *IMAGE_SHAPE))
    images = np.array(spots)[classes] + 0.5 + 0.2 * noise
    return images.reshape(len(classes), -1), np.array(["wide", "tall", "round"])[classes]


def fit_pipeline(name):
    pipeline = PIPELINES[name]()
    if name == "kernel-crc-eigenbasis":  # CRC only uses this form with a cache
        pipeline[-1].fit_shared(*make_samples(0), CountingCache())
        return pipeline
    return pipeline.fit(*make_samples(0))


def main():
    directory = Path(__file__).parent / f"format-{FORMAT}"
    (directory / "models").mkdir(parents=True, exist_ok=True)
    queries, labels = make_samples(1)
    layout = {"n_features": 144, "image_shape": IMAGE_SHAPE, "image_order": "C", "feature_names": None}
    expected_path = directory / "expected.npz"
    expected = (
        dict(np.load(expected_path)) if expected_path.exists() else {"queries": queries, "labels": labels}
    )
    for name in PIPELINES:
        if not (path := directory / "models" / f"{name}.npz").exists():
            pipeline = fit_pipeline(name)
            path.write_bytes(dump_model(pipeline, layout))
            expected[f"{name}.scores"] = pipeline.decision_function(queries)
            expected[f"{name}.labels"] = pipeline.predict(queries)
    np.savez(expected_path, **expected)


if __name__ == "__main__":
    main()
