"""List the image files in a directory, and read them as arrays with values from 0 to 255."""

import hashlib
import math
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import numpy as np

from lcrc_dist.data.limits import check_allocation, translate_parse_errors
from lcrc_dist.errors import InputError
from lcrc_dist.utils.image_decoding import (
    ImageFile,
    decode_pixels,
    list_pages,
    open_image,
    open_single_image,
    translate_image_errors,
)

type PageSelection = Literal["all", "first"]

IMAGE_SUFFIXES = (
    *(".pgm", ".ppm", ".pbm", ".pnm", ".jpg", ".jpeg", ".tif", ".tiff"),
    *(".png", ".bmp", ".gif", ".webp"),
)
# Annotations, which may be as numerous as the images, and copies or sidecars such as "1.png.bak".
_NON_IMAGE_NAME = re.compile(rf"\.(txt|xml|json|csv|md)$|({'|'.join(map(re.escape, IMAGE_SUFFIXES))})[.~]")
_SYSTEM_PREFIXES = (".", "__MACOSX", "@eaDir")
_MIN_THREADED_PIXELS = 128 * 128  # smaller images spend most of their time in Python, holding the GIL
_CHUNK_SIZE = 64
_PROBE_COUNT = 8


def natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a key that sorts "2.png" before "10.png"."""
    parts = re.split(r"(\d+)", name.lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def is_image_file(path: Path | str) -> bool:
    """Return whether a file has an image suffix or, failing that, an image header."""
    name = os.path.basename(path).lower()  # noqa: PTH119  # pathlib would double the time of a listing
    if name.endswith(IMAGE_SUFFIXES):
        return True
    if _NON_IMAGE_NAME.search(name) or not Path(path).is_file():
        return False
    try:
        with translate_image_errors(path), open_image(os.fspath(path)):
            return True
    except InputError:
        return False


def list_images(directory: Path, recursive: bool = True) -> tuple[list[str], list[str]]:
    """Return the images and the other files under `directory`, as relative paths in natural sort order."""
    return _list_images(directory, (directory.resolve(),), recursive)


def _list_images(
    directory: Path, ancestors: tuple[Path, ...], recursive: bool
) -> tuple[list[str], list[str]]:
    images: list[str] = []
    other_files: list[str] = []
    with translate_parse_errors(directory, "a directory"), os.scandir(directory) as listing:
        entries = [entry for entry in listing if not entry.name.startswith(_SYSTEM_PREFIXES)]
        for entry in sorted(entries, key=lambda entry: natural_sort_key(entry.name)):
            if not entry.is_dir():
                (images if is_image_file(entry.path) else other_files).append(entry.name)
            elif recursive:
                target = Path(entry).resolve()
                if any(ancestor.is_relative_to(target) for ancestor in ancestors):  # a symlink cycle
                    continue
                nested_images, nested_files = _list_images(Path(entry), (*ancestors, target), recursive)
                images += [f"{entry.name}/{name}" for name in nested_images]
                other_files += [f"{entry.name}/{name}" for name in nested_files]
    return images, other_files


def expand_pages(files: Sequence[ImageFile], pages: PageSelection) -> tuple[list[ImageFile], np.ndarray]:
    """Replace each multi-page file by its selected pages. Also return each result's index in `files`."""
    expanded: list[ImageFile] = []
    indices: list[int] = []
    for index, file in enumerate(files):
        with translate_image_errors(file), open_image(file.path) as image:
            all_pages = list_pages(image)
        selected = all_pages if pages == "all" else all_pages[:1]
        expanded += [file] if len(all_pages) == 1 else [ImageFile(file.path, page) for page in selected]
        indices += [index] * len(selected)
    return expanded, np.array(indices)


def read_image(path: Path | str, color: bool = False) -> np.ndarray:
    """Read a file that contains one image.

    Parameters
    ----------
    path : path-like
        A PNG, JPEG, TIFF, GIF, BMP, WebP or Netpbm file.
    color : bool, default=False
        Whether a color image keeps its three channels.

    Returns
    -------
    ndarray of shape (height, width) or (height, width, 3)
        Values from 0 to 255, with transparency composited on white. 32-bit values are returned as stored.
    """
    if not Path(path).is_file():
        raise InputError(f"{path}: no such image file")
    return _decode_file(ImageFile(os.fspath(path)), color).astype(float)


def read_image_pages(path: Path) -> np.ndarray:
    """Read a grayscale (height, width) image, or the (count, height, width) pages of a multi-page file."""
    stack = decode_images(expand_pages([ImageFile(os.fspath(path))], "all")[0], str(path))
    return stack[0] if len(stack) == 1 else stack


def read_image_directory(
    path: Path | str, image_shape: Sequence[int] | None = None, color: bool = False
) -> tuple[np.ndarray, list[str]]:
    """Read the images in a directory, excluding its subdirectories. Each page of a file is one image.

    Parameters
    ----------
    path : path-like
        The directory.
    image_shape : (int, int), default=None
        The height and width to resize the images to. If None, all images must have the same size.
    color : bool, default=False
        Whether to read three channels.

    Returns
    -------
    images : ndarray of shape (count, height, width) or (count, height, width, 3)
        The images, in natural sort order of their names.
    names : list of str
        The file names.
    """
    directory = Path(path)
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory")
    if not (names := list_images(directory, recursive=False)[0]):
        raise InputError(f"{directory} contains no images ({', '.join(IMAGE_SUFFIXES)})")
    files, _ = expand_pages([ImageFile(f"{directory}/{name}") for name in names], "all")
    return decode_images(files, str(directory), image_shape, color), get_source_names(files, directory)


def get_source_names(files: Sequence[ImageFile], directory: Path) -> list[str]:
    """Return the names of `files` relative to `directory`, with the page numbers of multi-page files."""
    prefix = f"{directory}/"
    return [str(file).removeprefix(prefix) for file in files]


def decode_images(
    files: Sequence[ImageFile], origin: str, image_shape: Sequence[int] | None = None, color: bool = False
) -> np.ndarray:
    """Decode `files` to a float64 array of shape (count, height, width), or (count, height, width, 3).

    `image_shape` is the size to resize to. `origin` names the source in messages.
    """
    first_image = _decode_file(files[0], color)
    shape = tuple(image_shape or first_image.shape)[:2]
    stack_shape = (len(files), *shape, 3) if color else (len(files), *shape)
    check_allocation(f"{origin}, with data.image_shape = {list(shape)},", math.prod(stack_shape))
    stack = np.empty(stack_shape)

    def decode_chunk(start: int) -> None:
        for index, file in enumerate(files[start : start + _CHUNK_SIZE], start):
            image = _decode_file(file, color) if index else first_image
            if image.shape[:2] != shape and not image_shape:
                first_name, name = get_source_names([files[0], file], Path(origin).absolute())
                raise InputError(
                    f"{origin}: the images differ in size: {first_name!r} is {shape[0]}×{shape[1]} and "
                    f"{name!r} is {image.shape[0]}×{image.shape[1]}. "
                    "Set data.image_shape = [height, width] to resize them"
                )
            image = resize_image(image, shape)
            stack[index] = np.atleast_3d(image) if color else image

    is_threaded = math.prod(first_image.shape[:2]) >= _MIN_THREADED_PIXELS
    with ThreadPoolExecutor(min(os.process_cpu_count() or 1, 8) if is_threaded else 1) as pool:
        list(pool.map(decode_chunk, range(0, len(files), _CHUNK_SIZE)))
    return stack


def hash_images(files: Sequence[ImageFile]) -> np.ndarray:
    """Return the SHA-256 of each file's content and page as eight numbers. Only the headers are decoded."""
    digests = np.empty((len(files), 8))
    file_digest, previous_path = b"", None
    for index, file in enumerate(files):
        if file.path != previous_path:
            content, previous_path = file.read_bytes(), file.path
            file_digest = hashlib.sha256(content).digest()
            if file.page is None:
                with translate_image_errors(file):
                    open_single_image(content, file)
        digests[index] = np.frombuffer(hashlib.sha256(file_digest + str(file.page).encode()).digest(), "<u4")
    return digests


def select_probe_images(images: Sequence[ImageFile] | np.ndarray) -> Sequence[ImageFile] | np.ndarray:
    """Return a few evenly spaced images, from which properties of the whole set are estimated."""
    return images[:: math.ceil(len(images) / _PROBE_COUNT)]


def detect_color(images: Sequence[ImageFile] | np.ndarray) -> bool:
    """Return whether the channels differ in any of a few of `images`, which are files or RGB arrays."""
    for image in select_probe_images(images):
        pixels = _decode_file(image, color=True) if isinstance(image, ImageFile) else image
        if pixels.ndim == 3 and (pixels != pixels[..., :1]).any():
            return True
    return False


def resize_image(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if image.shape[:2] == shape:
        return image
    if image.ndim == 3:
        return np.dstack([resize_image(image[..., channel], shape) for channel in range(3)])
    from PIL import Image

    return np.asarray(
        Image.fromarray(image.astype(np.float32)).resize((shape[1], shape[0]), Image.Resampling.BILINEAR)
    )


def _decode_file(file: ImageFile, color: bool) -> np.ndarray:
    with translate_image_errors(file):
        if file.page is not None:  # reading the whole file for each page would take quadratic time
            with open_image(file.path) as image:
                image.seek(file.page)
                return decode_pixels(image, color)
        return decode_pixels(open_single_image(file.read_bytes(), file), color)
