"""Render the illustrations of docs/images.md from scikit-image's samples."""

from pathlib import Path

import numpy as np
from benchmarks.distortions import misalign_images, occlude_images, simulate_video
from PIL import Image
from skimage import data
from skimage.transform import resize

from lcrc_dist.lowrank.vision import align, rectify, separate
from tracking.output.image_files import draw_window, render_image, render_residual, tile_images

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"
DISPLAY_RANGE = (0, 1)


def render_separation() -> np.ndarray:
    frames, _ = simulate_video(resize(data.coffee(), (160, 240)), frame_count=60)
    result = separate(frames)
    panels = [render_image(frames[20], DISPLAY_RANGE), render_image(result.background[20], DISPLAY_RANGE)]
    return np.hstack([*panels, render_residual(result.foreground[20], DISPLAY_RANGE)])


def render_alignment() -> np.ndarray:
    cat = resize(data.chelsea()[:, 100:400], (64, 64))
    gradients = np.random.default_rng(0).uniform(-0.5, 0.5, (30, 1, 1, 1)) * np.linspace(-1, 1, 64)[:, None]
    images = occlude_images(misalign_images(cat * (0.9 + gradients), max_shift=6)[0])
    result = align(images)
    panels = [render_image(stack, DISPLAY_RANGE) for stack in (images, result.aligned, result.low_rank)]
    return np.hstack(
        [tile_images(list(panel[:9])) for panel in [*panels, render_residual(result.sparse, DISPLAY_RANGE)]]
    )


def render_rectification() -> np.ndarray:
    wall = data.brick()
    result = rectify(wall, window=(100, 100, 312, 312))
    before = draw_window(wall, result.corners).resize((256, 256))
    after = Image.fromarray(render_image(result.texture)).convert("RGB").resize((256, 256))
    return np.hstack([np.asarray(before), np.full((256, 16, 3), 255, np.uint8), np.asarray(after)])


if __name__ == "__main__":
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    for name, render in [
        ("separate", render_separation),
        ("align", render_alignment),
        ("rectify", render_rectification),
    ]:
        Image.fromarray(render()).save(OUTPUT_DIRECTORY / f"{name}.jpg", quality=85)
