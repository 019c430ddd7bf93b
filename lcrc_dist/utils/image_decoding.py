"""Decode image files to Pillow images, with one convention for orientation, transparency and bit depth."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from lcrc_dist.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])  # ITU-R 601, as in Pillow's conversion to grayscale
# Pillow supports more formats, and runs external programs for some of them.
_FORMATS = ("PPM", "JPEG", "TIFF", "PNG", "BMP", "GIF", "WEBP")
_GRAYSCALE_MODES = ("1", "L", "LA", "La")
_TIFF_SUBFILE_TYPE, _TIFF_BITS_PER_SAMPLE, _TIFF_SAMPLE_FORMAT = 254, 258, 339


class MultiPageError(InputError):
    """A file that was to be read as one image has several pages."""


@dataclass(frozen=True, slots=True)
class ImageFile:
    """An image on disk. `page` is a zero-based index in a multi-page file, or None for a single image."""

    path: str
    page: int | None = None

    def __str__(self) -> str:
        return self.path if self.page is None else f"{self.path} (page {self.page + 1})"

    def read_bytes(self) -> bytes:
        # Pillow would read the file in many small chunks, or map it into memory.
        with translate_image_errors(self.path), io.FileIO(self.path) as file:
            return file.readall()


@contextmanager
def translate_image_errors(name: object) -> Iterator[None]:
    """Convert a failure to read or decode the image `name` to InputError."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # on corrupt input, the decoders raise exceptions of any type
        from PIL.Image import DecompressionBombError

        if isinstance(error, MemoryError | DecompressionBombError):
            raise InputError(f"{name} is too large to decode. {error}".strip()) from None
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{name} cannot be read: {error.strerror.lower()}") from None
        detail = re.sub(r"\s*<[^>]* at 0x\w+>", "", str(error)) or type(error).__name__
        raise InputError(f"{name} is corrupt, truncated or not an image: {detail!r:.200}") from error


def open_image(source: bytes | str) -> Image:
    """Parse the header of an image, given its content or its path. The pixels are not decoded yet."""
    from PIL import Image

    return Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=_FORMATS)


def open_single_image(content: bytes, name: object) -> Image:
    """Parse the header of an image, and raise MultiPageError if it has several pages."""
    image = open_image(content)
    if (page_count := len(list_pages(image))) > 1:
        raise MultiPageError(f"{name} has {page_count} pages")
    return image


def list_pages(image: Any) -> list[int]:
    """Return the indices of the pages or animation frames of an open image, excluding thumbnails."""
    # The additional frames of MPO, the JPEG variant of many cameras, are previews or depth maps.
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return [0]
    if image.format != "TIFF":
        return list(range(image.n_frames))
    pages = []
    for page in range(image.n_frames):
        image.seek(page)
        if page == 0 or not image.tag_v2.get(_TIFF_SUBFILE_TYPE, 0) & 1:
            pages.append(page)
    image.seek(0)
    return pages


def decode_pixels(image: Image, color: bool) -> np.ndarray:
    """Return the current page as (height, width), or (height, width, 3) if it has color and `color` is set.

    The EXIF orientation is applied, and transparency is composited on white. 8-bit and 16-bit values are on
    a scale of 0 to 255. 32-bit values have no standard range, and are returned as stored.
    """
    from PIL import Image, ImageOps

    tiff_tags = getattr(image, "tag_v2", {})
    image.load()
    if "exif" in image.info:
        image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        return np.asarray(image)
    if image.mode.startswith("I"):
        if tiff_tags.get(_TIFF_BITS_PER_SAMPLE) != (32,):
            return np.asarray(image) / 257
        # Pillow stores unsigned 32-bit values in signed integers.
        return np.asarray(image).view(np.int32 if tiff_tags.get(_TIFF_SAMPLE_FORMAT) == (2,) else np.uint32)
    mode = "RGB" if color and image.mode not in _GRAYSCALE_MODES else "L"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == mode else image.convert(mode))
