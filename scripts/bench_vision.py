"""Benchmark SRC, video separation, alignment and rectification against their peers."""

import contextlib
import io
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from benchmarks.distortions import (
    compute_alignment_errors,
    compute_angle_error,
    make_affine_transform,
    misalign_images,
    occlude_images,
    render_checkerboard,
    simulate_video,
)
from benchmarks.harness import (
    BenchmarkResult,
    compare_with_peer,
    get_data_file,
    main,
    measure_peak_mb,
    measure_seconds,
    register_case,
)
from PIL import Image
from scipy.io import loadmat
from skimage import data
from skimage.transform import resize
from sklearn.linear_model import lars_path
from sklearn.preprocessing import normalize

from lcrc_dist import SRC, Eigenfaces
from lcrc_dist.features.alignment import Aligner
from lcrc_dist.lowrank.vision import align, rectify, separate


def time_call(workload: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return workload(), time.perf_counter() - start


def profile_call(workload: Callable[[], Any]) -> tuple[Any, float, float]:
    """Return the result, seconds and peak memory of a single run, for a workload too slow to repeat."""
    runs = []
    peak_mb = measure_peak_mb(lambda: runs.append(time_call(workload)))
    return *runs[0], peak_mb


@register_case
def video() -> Iterator[BenchmarkResult]:
    from pyrpca import rpca_pcp_ialm

    frames = np.load(get_data_file("lowrank/escalator.npz"))["frames"] / 255
    matrix, lam = frames.reshape(200, -1).T, frames[0].size ** -0.5
    separation, seconds, peak_mb = profile_call(lambda: separate(frames))
    (peer_result, _), peer_seconds = time_call(lambda: rpca_pcp_ialm(matrix, lam, verbose=False))
    our_value, peer_value = (
        np.linalg.svdvals(low_rank).sum() + lam * np.abs(matrix - low_rank).sum()
        for low_rank in (separation.background.reshape(200, -1).T.astype(float), peer_result)
    )
    note = f"objective {our_value:.2f} against {peer_value:.2f}"
    yield BenchmarkResult(
        "`separate`", "escalator, 200 frames of 160×130", "pyrpca", seconds, peer_seconds, peak_mb, note
    )

    long_video = np.concatenate([frames, frames[::-1]] * 5)
    long_video += np.random.default_rng(0).normal(0, 1 / 255, long_video.shape)
    separation, long_seconds, peak_mb = profile_call(lambda: separate(long_video))
    note = f"{long_seconds / seconds:.1f}x the time, in {separation.block_count} blocks"
    yield BenchmarkResult(
        "`separate`", "escalator repeated with noise, 2,000 frames", "", long_seconds, None, peak_mb, note
    )


def align_with_peer(images: np.ndarray) -> np.ndarray:
    import rasl

    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        return np.linalg.inv([estimate.params for estimate in rasl.rasl(images)[2]])


@register_case
def alignment() -> Iterator[BenchmarkResult]:
    dummy = np.load(get_data_file("lowrank/rasl_dummy.npz"))["images"] / 255
    peer_result, peer_seconds = time_call(lambda: align_with_peer(dummy))
    workload = partial(align, dummy, "affine")
    distances = compute_alignment_errors(workload().transforms, np.linalg.inv(peer_result), (49, 49))
    note = f"the transforms differ by {np.median(distances):.2f} pixels (median over images)"
    yield BenchmarkResult(
        "`align`",
        "dummy faces, 100 of 59×59",
        "rasl",
        measure_seconds(workload),
        peer_seconds,
        measure_peak_mb(workload),
        note,
    )

    face = resize(data.astronaut()[40:200, 140:300].mean(axis=2), (48, 48)) / 255
    for image_count in (30, 300):
        illumination = 1 + np.random.default_rng(0).uniform(-0.6, 0.6, (image_count, 1, 1)) * np.linspace(
            -1, 1, 48
        )
        warped, distortions = misalign_images(face * illumination)
        images = occlude_images(warped)
        result, seconds, peak_mb = profile_call(partial(align, images, "affine"))
        peer_result, peer_seconds = time_call(partial(align_with_peer, images))
        our_value, peer_value = (
            compute_alignment_errors(estimate, distortions, (48, 48)).mean()
            for estimate in (result.transforms, peer_result)
        )
        note = f"mean error {our_value:.2f} pixels against {peer_value:.2f}"
        yield BenchmarkResult(
            "`align`",
            f"{image_count} occluded portraits of 48×48",
            "rasl",
            seconds,
            peer_seconds,
            peak_mb,
            note,
        )


@register_case
def aligner() -> Iterator[BenchmarkResult]:
    faces = loadmat(get_data_file("faces/YaleB_32x32.mat"))["fea"].reshape(-1, 32, 32).mT
    rows = misalign_images(faces)[0].reshape(len(faces), -1)
    for image_count in (240, 2400):
        workload = partial(Aligner((32, 32)).fit_transform, rows[:image_count])
        _, seconds, peak_mb = profile_call(workload)
        yield BenchmarkResult(
            "`Aligner.fit_transform`", f"Yale B, {image_count:,} of 32×32", "", seconds, None, peak_mb
        )


@register_case
def rectification() -> Iterator[BenchmarkResult]:
    transform = make_affine_transform(13, 0.25)
    for side in (400, 1270):
        workload = partial(
            rectify,
            render_checkerboard(transform, side, side / 15),
            (side // 4, side // 4, side // 2, side // 2),
        )
        note = f"error {compute_angle_error(workload().corners, transform, side):.2f}°"
        yield compare_with_peer("`rectify`", f"checkerboard, {side}×{side}", "", workload, None, note)


def load_ar_faces() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    variables = loadmat(get_data_file("faces/AR_42_30.mat"))
    return variables["DATA"].T.astype(float), variables["Label"].ravel(), np.arange(2600) % 26 + 1


def fit_and_predict(model: SRC, X: np.ndarray, y: np.ndarray, queries: np.ndarray) -> np.ndarray:
    return model.fit(X, y).predict(queries)


def solve_with_lars(atoms: np.ndarray, queries: np.ndarray, lam: float) -> None:
    """On faces, LARS is several times faster than scikit-learn's coordinate descent."""
    for query in queries:
        lars_path(atoms, query, alpha_min=lam / 2 / len(query), method="lasso", return_path=False)


@register_case
def src() -> Iterator[BenchmarkResult]:
    X, y, position = load_ar_faces()
    train, test = position <= 7, (position >= 14) & (position <= 20)
    pixels = X[train]
    warped = [
        misalign_images(pixels.reshape(-1, 30, 42), seed, 1, 3)[0].reshape(pixels.shape) for seed in range(9)
    ]
    project = Eigenfaces(120).fit(pixels).transform
    queries = normalize(project(X[test]))
    for samples in (pixels, np.vstack([pixels, *warped])):
        samples, labels = normalize(project(samples)), np.resize(y[train], len(samples))
        workload = partial(fit_and_predict, SRC(), samples, labels, queries)
        lars = partial(solve_with_lars, np.asfortranarray(samples.T), queries[::20], lam=0.01)
        peer_seconds = 20 * measure_seconds(lars)
        note = "ours stops at a 1% duality gap; the peer is exact, and timed on every 20th query"
        size = f"AR, {len(samples):,} samples of 120, 700 queries"
        yield BenchmarkResult(
            "`SRC`",
            size,
            "`lars_path`",
            measure_seconds(workload),
            peer_seconds,
            measure_peak_mb(workload),
            note,
        )


@register_case
def robust_src() -> Iterator[BenchmarkResult]:
    X, y, position = load_ar_faces()
    train = np.isin(position, [1, 2, 3, 4, 14, 15, 16, 17])
    samples, occluded = normalize(X[train]), normalize(X[np.isin(position, [8, 9, 10, 21, 22, 23])])
    atoms = np.hstack([samples.T, np.eye(1260)])
    gram = atoms.T @ atoms
    exact = partial(lars_path, atoms, Gram=gram, method="lasso", max_iter=10_000, return_path=False)
    with warnings.catch_warnings(action="ignore"):
        seconds_per_query = np.mean([time_call(partial(exact, query))[1] for query in occluded[::300]])
    for queries in (occluded[::10], occluded):
        _, seconds, peak_mb = profile_call(
            partial(fit_and_predict, SRC(robust=True), samples, y[train], queries)
        )
        size = f"AR, 800 samples of 1,260, {len(queries)} queries"
        note = "ours stops at a 1% duality gap; the peer is exact, and timed on 2 queries"
        yield BenchmarkResult(
            "`SRC(robust=True)`",
            size,
            "`lars_path`",
            seconds,
            seconds_per_query * len(queries),
            peak_mb,
            note,
        )


@register_case
def commands() -> Iterator[BenchmarkResult]:
    scene = resize(data.camera(), (64, 80))
    with tempfile.TemporaryDirectory() as directory:
        for image_count, side in [(60, 400), (600, 1270)]:
            np.save(f"{directory}/clip.npy", simulate_video(scene, image_count)[0])
            np.save(f"{directory}/batch.npy", misalign_images(np.array([scene[:48, 16:64]] * image_count))[0])
            board = render_checkerboard(make_affine_transform(13, 0.25), side, side / 15)
            Image.fromarray((255 * board).astype(np.uint8)).save(f"{directory}/board.png")
            for command_name, file, size in [
                ("separate", "clip.npy", f"{image_count} frames of 80×64"),
                ("align", "batch.npy", f"{image_count} images of 48×48"),
                ("rectify", "board.png", f"{side}×{side}"),
            ]:
                command = [
                    Path(sys.executable).with_name("lcrc"),
                    command_name,
                    file,
                    "--out",
                    f"{command_name}{image_count}",
                ]
                _, seconds = time_call(
                    partial(subprocess.run, command, cwd=directory, check=True, capture_output=True)
                )
                yield BenchmarkResult(
                    f"`lcrc {command_name}`", size, "", seconds, None, note="whole process, files written"
                )


if __name__ == "__main__":
    main()
