"""Read a stack of images from a video, a directory, a multi-page image or an array file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from lcrc_dist.data.formats.images import IMAGE_SUFFIXES, list_images, read_image, resize_image
from lcrc_dist.data.formats.registry import read_arrays
from lcrc_dist.data.limits import check_size, translate_parse_errors
from lcrc_dist.data.variables import describe_variables, get_variable
from lcrc_dist.errors import InputError
from lcrc_dist.lowrank.vision.validation import validate_image_stack
from lcrc_dist.utils.validation import validate_positive

VIDEO_SUFFIXES = (".avi", ".h264", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv")
ARRAY_SUFFIXES = (".mat", ".npy", ".npz")


@dataclass(frozen=True)
class ImageStack:
    """Equally sized images and their names."""

    images: np.ndarray
    names: list[str]
    display_range: tuple[float, float] = (0, 255)  # the values that previews show as black and as white
    frame_rate: float | None = None  # of a video

    def __str__(self) -> str:
        image_count, height, width = self.images.shape[:3]
        mode = "color" if self.images.ndim == 4 else "grayscale"
        return f"{image_count} {mode} images (width {width}, height {height})"


def read_image_stack(
    path: Path, variable: str | None = None, axis: str | None = None, scale: float = 1
) -> ImageStack:
    """Read the images at `path`, and resize them by the factor `scale`.

    In an array file, `variable` selects the array, and `axis` ("first" or "last") indexes the images.
    """
    validate_positive("scale", scale)
    suffix = path.suffix.lower()
    if not path.exists():
        raise InputError(f"{path}: no such file or directory")
    if suffix in ARRAY_SUFFIXES and not path.is_dir():
        return _read_array(path, variable, axis or ("last" if suffix == ".mat" else "first"), scale)
    if variable or axis:
        raise InputError(
            f"--variable and --axis apply only to array files ({', '.join(ARRAY_SUFFIXES)}), not to {path}"
        )
    if path.is_dir():
        if not (names := list_images(path, recursive=False)[0]):
            raise InputError(
                f"{path} contains no images ({', '.join(IMAGE_SUFFIXES)}); subdirectories are not read"
            )
        named_images = ((name, read_image(path / name, color=True).astype(np.float32)) for name in names)
        return ImageStack(*_stack_images(path, named_images, len(names), scale))
    if suffix in VIDEO_SUFFIXES:
        return _read_video(path, scale)
    if suffix in IMAGE_SUFFIXES:
        return _read_pages(path, scale)
    raise InputError(
        f"{path} is not a directory of images, an animated GIF, a multi-page TIFF, "
        f"a video ({', '.join(VIDEO_SUFFIXES)}) or an array file ({', '.join(ARRAY_SUFFIXES)})"
    )


def _read_array(path: Path, variable: str | None, axis: str, scale: float) -> ImageStack:
    arrays = read_arrays(path)
    if variable is None:
        if len(candidates := [name for name, array in arrays.items() if array.ndim > 2]) != 1:
            cause = (
                "several image stacks: select one with --variable" if candidates else "no 3-D or 4-D array"
            )
            raise InputError(f"{path} contains {cause}. Its variables are {describe_variables(arrays)}")
        variable = candidates[0]
    array = get_variable(arrays, variable, path.name)
    if array.ndim > 2 and axis == "last":
        array = np.moveaxis(array, -1, 0)
    array = validate_image_stack("images", array, copy_count=1)
    display_range = (0, 255) if array.dtype == np.uint8 else _compute_display_range(array)
    return ImageStack(*_stack_images(path, _name_by_index(array), len(array), scale), display_range)


def _read_video(path: Path, scale: float) -> ImageStack:
    if not find_spec("imageio_ffmpeg"):
        raise InputError(f"reading {path} requires the video extra: pip install 'lcrc-dist[video]'")
    import imageio.v2 as imageio

    # A file with a video suffix may be a playlist, whose URLs ffmpeg must not fetch.
    options = {"input_params": ["-protocol_whitelist", "file"]}
    with translate_parse_errors(path, "a video"):
        try:
            reader = imageio.get_reader(path.resolve(), "FFMPEG", **options)  # type: ignore[arg-type]
        except OSError as error:
            # The cause is the last line of ffmpeg's output.
            raise OSError(str(error).strip().splitlines()[-1]) from None
        with reader:
            metadata = reader.get_meta_data()
            frame_count = round(metadata["duration"] * metadata["fps"])
            images, names = _stack_images(path, _name_by_index(reader), frame_count, scale)
    return ImageStack(images, names, frame_rate=metadata["fps"] or 25)


def _read_pages(path: Path, scale: float) -> ImageStack:
    from PIL import Image, ImageSequence

    with (
        translate_parse_errors(path, "an image"),
        Image.open(path, formats=["GIF", "PNG", "TIFF", "WEBP", "JPEG"]) as file,
    ):
        is_8_bit = not file.mode.startswith(("I", "F"))
        pages = (
            np.asarray(page.convert("RGB") if is_8_bit else page) for page in ImageSequence.Iterator(file)
        )
        images, names = _stack_images(path, _name_by_index(pages), getattr(file, "n_frames", 1), scale)
    return ImageStack(images, names, (0, 255) if is_8_bit else _compute_display_range(images))


def _compute_display_range(images: np.ndarray) -> tuple[float, float]:
    return min(float(images.min()), 0), float(images.max())


def _name_by_index(images: Iterable[np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    return ((f"{index:04}", image) for index, image in enumerate(images))


def _stack_images(
    path: Path, named_images: Iterable[tuple[str, np.ndarray]], expected_count: int, scale: float
) -> tuple[np.ndarray, list[str]]:
    """Return the resized images as one array, grayscale unless one of them has color, and their names."""
    images: dict[str, np.ndarray] = {}
    for name, image in named_images:
        if not images:
            first_name, input_shape = name, image.shape[:2]
        if image.shape[:2] != input_shape:
            raise InputError(
                f"{path}: the images differ in size: {first_name!r} is {input_shape[1]}×{input_shape[0]} "
                f"and {name!r} is {image.shape[1]}×{image.shape[0]}"
            )
        channels = list(np.moveaxis(np.atleast_3d(image), 2, 0))
        if all(np.array_equal(channel, channels[0]) for channel in channels[1:]):
            channels = channels[:1]
        output_shape = tuple(max(round(side * scale), 1) for side in input_shape)
        images[name] = np.dstack([resize_image(channel, output_shape) for channel in channels])
        check_size(f"{path} (reduce it with --scale)", max(expected_count, len(images)) * images[name].size)
    if len(images) < 2:
        raise InputError(f"at least 2 images are required, but {path} contains {len(images)}")
    stack = np.stack(np.broadcast_arrays(*images.values()))
    return (stack[..., 0] if stack.shape[3] == 1 else stack), list(images)
