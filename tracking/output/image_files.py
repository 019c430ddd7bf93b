"""Output files of the vision commands: float32 arrays, and 8-bit previews."""

import json
import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from lcrc_dist.data.formats.image_stacks import ImageStack
from lcrc_dist.lowrank.vision.rasl import Alignment
from lcrc_dist.lowrank.vision.tilt import Rectification
from lcrc_dist.lowrank.vision.video import Separation

_MAX_OVERVIEW_IMAGES = 25
_MAX_OVERVIEW_SIDE = 2400


def write_separation(output_directory: Path, stack: ImageStack, separation: Separation) -> None:
    np.save(output_directory / "background.npy", separation.background)
    np.save(output_directory / "foreground.npy", separation.foreground)

    def render_frame(index: int) -> np.ndarray:
        panels = [
            render_image(stack.images[index], stack.display_range),
            render_image(separation.background[index], stack.display_range),
            render_residual(separation.foreground[index], stack.display_range),
        ]
        return np.hstack(panels)

    frames = map(render_frame, range(len(stack.images)))
    if stack.frame_rate:
        _write_video(output_directory / "side-by-side.mp4", frames, stack.frame_rate)
    else:
        _write_gif(output_directory / "side-by-side.gif", frames)


def write_alignment(output_directory: Path, stack: ImageStack, alignment: Alignment) -> None:
    stems = [Path(name).stem for name in stack.names]
    if len({stem.lower() for stem in stems}) < len(stems):
        stems = stack.names
    panels = [[render_image(image, stack.display_range) for image in stack.images[:_MAX_OVERVIEW_IMAGES]]]
    for part_name, images, render in [
        ("aligned", alignment.aligned, render_image),
        ("low_rank", alignment.low_rank, render_image),
        ("sparse", alignment.sparse, render_residual),
    ]:
        np.save(output_directory / f"{part_name}.npy", images)
        (output_directory / part_name).mkdir()
        panels.append([render(image, stack.display_range) for image in images])
        for stem, preview in zip(stems, panels[-1], strict=True):
            Image.fromarray(preview).save(output_directory / part_name / f"{stem}.png", compress_level=1)
    transforms = dict(zip(stack.names, alignment.transforms.tolist(), strict=True))
    (output_directory / "transforms.json").write_text(json.dumps(transforms) + "\n")
    overview = Image.fromarray(np.hstack([tile_images(panel[:_MAX_OVERVIEW_IMAGES]) for panel in panels]))
    overview.thumbnail((_MAX_OVERVIEW_SIDE, _MAX_OVERVIEW_SIDE))
    overview.save(output_directory / "overview.png")


def write_rectification(output_directory: Path, image: np.ndarray, result: Rectification) -> None:
    for name, preview in [
        ("rectified", Image.fromarray(render_image(result.image))),
        ("texture", Image.fromarray(render_image(result.texture))),
        ("window", draw_window(image, result.corners)),
    ]:
        preview.save(output_directory / f"{name}.png", compress_level=1)
    np.savetxt(output_directory / "homography.txt", result.homography)


def render_image(image: np.ndarray, display_range: tuple[float, float] = (0, 255)) -> np.ndarray:
    """Convert to uint8, mapping `display_range` to 0-255."""
    black, white = display_range
    scaled = (image.astype(np.float32) - black) * (255 / (white - black or 1))
    return np.rint(scaled).clip(0, 255).astype(np.uint8)


def render_residual(residual: np.ndarray, display_range: tuple[float, float] = (0, 255)) -> np.ndarray:
    """Convert absolute values to uint8: zero is black, and half the width of `display_range` is white."""
    return render_image(np.abs(residual), (0, (display_range[1] - display_range[0]) / 2))


def tile_images(images: list[np.ndarray]) -> np.ndarray:
    """Arrange uint8 images in a square grid, with a white margin on the right."""
    column_count = math.ceil(math.sqrt(len(images)))
    cells = images + [np.full_like(images[0], 255)] * (-len(images) % column_count)
    rows = [np.hstack(cells[start : start + column_count]) for start in range(0, len(cells), column_count)]
    grid = np.vstack(rows)
    return np.hstack([grid, np.full_like(grid[:, : images[0].shape[1] // 4], 255)])


def draw_window(image: np.ndarray, corners: np.ndarray) -> Image.Image:
    preview = Image.fromarray(render_image(image)).convert("RGB")
    outline = [*corners.ravel(), *corners[0]]
    ImageDraw.Draw(preview).line(outline, fill="red", width=max(max(preview.size) // 250, 1))
    return preview


def _write_gif(path: Path, frames: Iterable[np.ndarray]) -> None:
    images = (Image.fromarray(frame) for frame in frames)
    # Pillow's default quantization method is ten times slower.
    images = (
        image if image.mode == "L" else image.quantize(method=Image.Quantize.FASTOCTREE) for image in images
    )
    next(images).save(path, save_all=True, append_images=images, duration=40, loop=0, optimize=False)


def _write_video(path: Path, frames: Iterable[np.ndarray], frame_rate: float) -> None:
    import imageio.v2 as imageio

    # H.264 requires an even width and height.
    ffmpeg_options = ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-preset", "veryfast"]
    with imageio.get_writer(
        path.resolve(), fps=frame_rate, macro_block_size=1, output_params=ffmpeg_options
    ) as writer:
        for frame in frames:
            writer.append_data(frame)
