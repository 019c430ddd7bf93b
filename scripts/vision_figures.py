"""Measure the accuracy figures of docs/images.md: `python scripts/vision_figures.py [FIGURE ...]`."""

import sys
import tempfile
from itertools import product

import numpy as np
from benchmarks.distortions import (
    compute_alignment_errors,
    compute_angle_error,
    make_affine_transform,
    misalign_images,
    occlude_images,
    render_checkerboard,
)
from benchmarks.harness import get_data_file
from scipy.io import loadmat

import sweeps
from lcrc_dist.lowrank.vision import align, rectify


def load_faces(name: str) -> tuple[np.ndarray, np.ndarray]:
    variables = loadmat(get_data_file(f"faces/{name}_32x32.mat"))
    return variables["fea"].reshape(-1, 32, 32).mT.astype(float), variables["gnd"].ravel()


def measure_alignment() -> None:
    images, person_ids = load_faces("YaleB")
    before, after = [], []
    for person in np.unique(person_ids):
        warped, distortions = misalign_images(images[person_ids == person], seed=person)
        before.append(compute_alignment_errors(np.eye(3), distortions, (32, 32)))
        after.append(
            compute_alignment_errors(
                align(occlude_images(warped, seed=person)).transforms, distortions, (32, 32)
            )
        )
    for name, by_person in [("before", before), ("after", after)]:
        errors = np.concatenate(by_person)
        print(
            f"Yale B {name} aligning: mean error {errors.mean():.2f} pixels, worst person's mean "
            f"{max(map(np.mean, by_person)):.2f}, {np.mean(errors < 1):.1%} of images under 1 pixel, "
            f"all of them for {sum(person.max() < 1 for person in by_person)} of {len(by_person)} people"
        )


def measure_rectification() -> None:
    transforms = [
        make_affine_transform(*case) for case in product(range(-20, 21, 5), np.linspace(-0.4, 0.4, 9))
    ]
    for motion in ("affine", "projective"):
        errors = np.array(
            [
                compute_angle_error(
                    rectify(render_checkerboard(transform), (40, 40, 80, 80), motion).corners, transform
                )
                for transform in transforms
            ]
        )
        print(
            f"Checkerboard, {motion}: {np.sum(errors < 1)} of {len(transforms)} within 1°, "
            f"largest error {errors.max():.2f}°"
        )


def measure_recognition() -> None:
    for (name, per_class), is_misaligned in product([("ORL", 5), ("YaleB", 20)], [False, True]):
        images, labels = load_faces(name)
        sweep = {
            "name": "alignment",
            "data": {
                "x": (misalign_images(images)[0] if is_misaligned else images).reshape(len(images), -1),
                "y": labels,
                "image_shape": [32, 32],
                "image_order": "C",
                "train_per_class": per_class,
                "repeats": 3,
            },
            "splits": {"count": 1},
            "preprocess": [{"kind": "none"}, {"kind": "align"}],
            "model": {"kind": "crc"},
            "search": {"trials": 8, "sampler": "qmc"},
            "tracking": {"mlflow": False},
        }
        with tempfile.TemporaryDirectory() as directory:
            studies = sweeps.run(sweep, directory, executor="inline", quiet=True).studies
        rates = dict(zip(studies["preprocess.kind"], (100 * studies["test_score"]).round(1), strict=True))
        print(f"{name}, {'misaligned' if is_misaligned else 'as published'}: {rates}", flush=True)


if __name__ == "__main__":
    figures = {
        "alignment": measure_alignment,
        "rectification": measure_rectification,
        "recognition": measure_recognition,
    }
    for name in sys.argv[1:] or figures:
        figures[name]()
