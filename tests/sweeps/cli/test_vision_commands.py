import json
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from scipy.io import savemat
from skimage import data
from skimage.transform import resize

from scripts.benchmarks.distortions import (
    compute_alignment_errors,
    compute_angle_error,
    make_affine_transform,
    misalign_images,
    render_checkerboard,
    simulate_video,
)
from sweeps.cli import main

FRAMES, BACKGROUND = (
    np.rint(255 * part).astype(np.uint8) for part in simulate_video(resize(data.coffee(), (32, 48)), 30)
)
GRAY_FRAMES = FRAMES[..., 0]


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def assert_input_error(*arguments):
    before = sorted(Path().rglob("*"))
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert (result.exit_code, result.stdout) == (2, "")
    assert sorted(Path().rglob("*")) == before
    return result.stderr


def save_directory(name, images):
    Path(name).mkdir()
    Path(name, "README.txt").write_text("not an image")
    for index, image in enumerate(images):
        Image.fromarray(image).save(f"{name}/frame{index}.PNG")


def save_pages(name, images):
    first, *rest = map(Image.fromarray, images)
    first.save(name, save_all=True, append_images=rest)


@pytest.mark.parametrize(
    ("name", "save", "frames", "options"),
    [
        ("clip", save_directory, FRAMES, []),
        ("clip", save_directory, GRAY_FRAMES, []),
        ("clip.npy", np.save, FRAMES, []),
        (
            "clip.npy",
            lambda name, frames: np.save(name, np.moveaxis(frames, 0, -1)),
            GRAY_FRAMES,
            ["--axis", "last"],
        ),
        (
            "clip.npz",
            lambda name, frames: np.savez(name, a=frames[:3], b=frames),
            GRAY_FRAMES,
            ["--variable", "b"],
        ),
        (
            "clip.MAT",
            lambda name, frames: savemat(name, {"v": np.moveaxis(frames, 0, -1), "n": 3}),
            FRAMES,
            [],
        ),
        ("clip.gif", save_pages, GRAY_FRAMES, []),
        ("clip.tif", save_pages, GRAY_FRAMES.astype(np.uint16) * 200, []),
    ],
)
def test_separate_reads_the_same_frames_from_every_format(name, save, frames, options):
    save(name, frames)
    summary = run_command("separate", name, *options)

    assert (summary["folder"], summary["frames"], summary["converged"]) == ("clip-separated", 30, True)
    parts = [np.load(f"clip-separated/{part}.npy") for part in ("background", "foreground")]
    np.testing.assert_allclose(sum(parts), frames, atol=0.01)
    with Image.open("clip-separated/side-by-side.gif") as animation:
        assert (animation.size, animation.n_frames) == ((3 * 48, 32), 30)


def test_separate_writes_a_video_for_video_input():
    imageio.mimwrite("a clip.mp4", FRAMES, fps=12, quality=10)
    run_command("separate", "a clip.mp4", "--out", "-parts", "--scale", "0.9")

    expected = resize(BACKGROUND, (30, 29, 43), preserve_range=True)
    assert np.abs(np.load("-parts/background.npy") - expected).mean() < 5
    with imageio.get_reader(Path("-parts/side-by-side.mp4").resolve()) as video:
        assert (video.get_meta_data()["fps"], video.count_frames()) == (12, 30)


def test_align_writes_images_and_transforms_by_name():
    images, distortions = misalign_images(np.array([resize(data.camera(), (40, 40))] * 11))
    save_directory("shots", np.rint(255 * images).astype(np.uint8))
    assert run_command("align", "shots", "--motion", "Euclidean")["images"] == 11

    transforms = json.loads(Path("shots-aligned/transforms.json").read_text())
    assert list(transforms) == [f"frame{index}.PNG" for index in range(11)]
    assert compute_alignment_errors(np.array(list(transforms.values())), distortions, (40, 40)).max() < 0.3
    for part in ("aligned", "low_rank"):
        expected = np.load(f"shots-aligned/{part}.npy")[10]
        np.testing.assert_allclose(Image.open(f"shots-aligned/{part}/frame10.png"), expected, atol=0.51)
    assert len(list(Path("shots-aligned/sparse").iterdir())) == 11


def test_rectify_preserves_color_and_writes_the_homography():
    transform = make_affine_transform(15, 0.3)
    Image.fromarray((render_checkerboard(transform)[..., None] * [255, 100, 0]).astype(np.uint8)).save(
        "wall.jpg"
    )
    summary = run_command("rectify", "wall.jpg", "--window", "30", "40", "90", "80")

    assert compute_angle_error(np.array(summary["corners"]), transform) < 1
    np.testing.assert_array_equal(np.loadtxt("wall-rectified/homography.txt"), summary["homography"])
    with Image.open("wall-rectified/texture.png") as texture:
        assert (texture.size, texture.mode) == ((90, 80), "RGB")
    assert "outside the image" in assert_input_error(
        "rectify", "wall.jpg", "--window", "90", "0", "90", "80", "--out", "b"
    )


@pytest.mark.parametrize("command", ["separate", "align", "rectify"])
@pytest.mark.parametrize("name", ["clip.mp4", "clip.gif", "clip.npz", "clip.txt"])
def test_missing_and_unreadable_files_are_named_in_the_error(command, name):
    assert "no such" in assert_input_error(command, name)
    Path(name).write_text("not an image")
    message = assert_input_error(command, name)
    assert name in message
    assert len(message.splitlines()) == 1


def test_invalid_stacks_are_rejected_with_the_cause():
    save_directory("mixed", [GRAY_FRAMES[0], GRAY_FRAMES[1, :30]])
    assert "'frame0.PNG' is 48×32 and 'frame1.PNG' is 48×30" in assert_input_error("align", "mixed")
    assert "at least 2" in assert_input_error("separate", "mixed/frame0.PNG")
    assert "only to array files" in assert_input_error("separate", "mixed", "--axis", "last")
    assert "scale must be" in assert_input_error("separate", "mixed", "--scale", "nan")
    save_directory("empty", [])
    assert "no images" in assert_input_error("separate", "empty")
    np.savez("two.npz", a=GRAY_FRAMES, b=GRAY_FRAMES)
    assert "--variable" in assert_input_error("separate", "two.npz")


def test_existing_files_are_never_overwritten():
    save_directory("clip", GRAY_FRAMES)
    assert "not empty" in assert_input_error("align", "clip", "--out", "clip")
    assert "cannot write to the directory" in assert_input_error(
        "separate", "clip", "--out", "clip/frame0.PNG"
    )
