"""Embeddings of images from a pretrained model, as a scikit-learn transformer."""

import hashlib
import math
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from lcrc_dist.errors import InputError
from lcrc_dist.features.embedding_cache import EmbeddingCache
from lcrc_dist.features.embedding_models import DEFAULT_MODEL, EMBEDDING_VERSION, load_encoder, locate_model
from lcrc_dist.utils.batch_mapper import BatchMapper
from lcrc_dist.utils.image_decoding import (
    ImageFile,
    decode_pixels,
    open_image,
    open_single_image,
    translate_image_errors,
)
from lcrc_dist.utils.progress import progress_bar
from lcrc_dist.utils.validation import check_count, check_flag, check_positive

if TYPE_CHECKING:
    from PIL.Image import Image

_MAX_DECODE_THREADS = 8


class ImageEmbedder(TransformerMixin, BaseEstimator):
    """Embeds each image with a pretrained Hugging Face Transformers or timm model.

    It requires the `vision` extra. Only safetensors weights are loaded, and no code from the model's
    repository is run. Each image is resized and normalized as the model's own configuration specifies.

    Parameters
    ----------
    model : str, default="facebook/dinov2-small"
        The name of a model on the Hugging Face Hub, such as ``"timm/resnet18.a1_in1k"``, or a directory.
    revision : str, default=None
        A commit, tag or branch on the Hub. None means the downloaded copy, or else the latest.
    image_shape : (int, int) or (int, int, 3), default=None
        The shape of an image, if the samples are rows of pixels.
    order : {"C", "F"}, default="C"
        How such rows were flattened: row-major, or column-major as in MATLAB.
    max_value : float, default=None
        The value of white in pixel arrays and 32-bit files. None means 255.
    batch_size : int, default=16
        The number of images per forward pass.
    device : str, default=None
        A PyTorch device, such as ``"cpu"`` or ``"cuda:1"``. None means a GPU if there is one.
    cache : bool, default=True
        Whether to store the embeddings on disk, by image content and model revision, and to reuse them.

    Attributes
    ----------
    revision_ : str
        The commit of the model, or a hash of the files of a local model. `transform` uses this revision.
    version_ : int
        The version of the preprocessing and pooling rules. A saved model keeps those it was fitted with.

    Examples
    --------
    >>> pipeline = make_pipeline(ImageEmbedder("facebook/dinov2-small"), LCRC())  # doctest: +SKIP
    >>> pipeline.fit(["cat1.jpg", "dog1.jpg"], ["cat", "dog"]).predict(["new.jpg"])  # doctest: +SKIP
    """

    version_ = 1  # of a model that was saved without this attribute

    def __init__(
        self,
        model: str = DEFAULT_MODEL,
        *,
        revision: str | None = None,
        image_shape: Sequence[int] | None = None,
        order: str = "C",
        max_value: float | None = None,
        batch_size: int = 16,
        device: str | None = None,
        cache: bool = True,
    ) -> None:
        self.model = model
        self.revision = revision
        self.image_shape = image_shape
        self.order = order
        self.max_value = max_value
        self.batch_size = batch_size
        self.device = device
        self.cache = cache

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Download the model if necessary, and record its revision. Nothing is learned from the images.

        Parameters
        ----------
        X, y : object, default=None
            Ignored.

        Returns
        -------
        self
            The fitted transformer.
        """
        if not isinstance(self.model, str | os.PathLike) or not self.model:
            raise InputError(f"model must be the name of a model or a directory; got {self.model!r}")
        if self.order not in ("C", "F"):
            raise InputError(f"order must be 'C' (row-major) or 'F' (column-major); got {self.order!r}")
        if self.max_value is not None:
            check_positive("max_value", self.max_value)
        check_count("batch_size", self.batch_size)
        check_flag("cache", self.cache)
        self.revision_ = locate_model(os.fspath(self.model), self.revision).revision
        self.version_ = EMBEDDING_VERSION
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Compute the embedding of each image.

        Parameters
        ----------
        X : sequence of images, or ndarray
            Paths, file contents as bytes, Pillow images or pixel arrays, which may differ in size. An ndarray
            has the shape (n_samples, height, width), (n_samples, height, width, 3), or (n_samples, n_pixels)
            if `image_shape` is set.

        Returns
        -------
        ndarray of float32, of shape (n_samples, n_features_out)
            The model's pooled output.
        """
        check_is_fitted(self)
        return embed_images(self, X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = []
        return tags


@dataclass(frozen=True)
class _ImagePayload:
    """An image in a form that can be sent to a worker without access to the file."""

    name: str  # for messages
    content: bytes | np.ndarray  # an encoded file, or pixels

    def compute_key(self, max_value: float | None) -> bytes:
        content = self.content
        layout = None if isinstance(content, bytes) else (content.shape, content.dtype.str)
        digest = hashlib.sha256(repr((layout, max_value and float(max_value))).encode())
        digest.update(content if isinstance(content, bytes) else content.tobytes())
        return digest.digest()


def embed_images(embedder: ImageEmbedder, X: Any, map_batches: BatchMapper = map) -> np.ndarray:
    """Embed `X` with a fitted `embedder`. `map_batches` runs the batches of images that are not cached.

    The images are streamed, so only the result grows with their number.
    """
    images = _list_images(X, embedder.image_shape, embedder.order)
    embeddings = np.empty((len(images), 0), np.float32)
    finished_count = 0
    pending_batches: deque[list[bytes]] = deque()  # the keys of each submitted batch
    pending_rows: dict[bytes, list[int]] = {}  # the rows of each submitted key

    def store_vector(rows: list[int], vector: np.ndarray) -> None:
        nonlocal embeddings, finished_count
        if not finished_count:
            embeddings = np.empty((len(images), len(vector)), np.float32)
        embeddings[rows] = vector
        finished_count += len(rows)
        report_progress(finished_count / len(images), f"{finished_count:,} of {len(images):,} images")

    def generate_batches() -> Iterator[list[_ImagePayload]]:
        batch: dict[bytes, _ImagePayload] = {}
        for row, image in enumerate(images):
            payload = _load_payload(image, row)
            if (key := payload.compute_key(embedder.max_value)) in pending_rows:
                pending_rows[key].append(row)
            elif (vector := cache.read(key)) is not None:
                store_vector([row], vector)
            else:
                batch[key], pending_rows[key] = payload, [row]
            if batch and (len(batch) == embedder.batch_size or row == len(images) - 1):
                pending_batches.append(list(batch))
                yield list(batch.values())
                batch = {}

    with (
        closing(EmbeddingCache(embedder.revision_, embedder.version_, embedder.cache)) as cache,
        progress_bar("embed") as report_progress,
    ):
        for vectors in map_batches(partial(_embed_batch, embedder), generate_batches()):
            keys = pending_batches.popleft()
            cache.write(keys, vectors)
            for key, vector in zip(keys, vectors, strict=True):
                store_vector(pending_rows.pop(key), vector)
    return embeddings


def _list_images(X: Any, image_shape: Sequence[int] | None, order: Any) -> Sequence[Any] | np.ndarray:
    if isinstance(X, str | bytes | os.PathLike) or not hasattr(X, "__len__") or hasattr(X, "toarray"):
        raise InputError(f"X must be a sequence of images, such as a list of paths; got {type(X).__name__}")
    images = X if isinstance(X, list | tuple) else np.asarray(X)
    if not len(images):
        raise InputError("X contains no images")
    if not isinstance(images, np.ndarray) or images.ndim != 2:
        return images
    if images.dtype.kind in "OU" and images.shape[1] == 1:  # a column of paths
        return images[:, 0]
    if image_shape is None or math.prod(image_shape) != images.shape[1]:
        raise InputError(
            f"the samples are rows of {images.shape[1]} values, so image_shape must be the shape of an "
            f"image with that many; got {image_shape}"
        )
    return images.reshape(len(images), *image_shape, order=order)


def _load_payload(image: Any, row: int) -> _ImagePayload:
    if isinstance(image, str | os.PathLike):
        image = ImageFile(os.fspath(image))
    if isinstance(image, ImageFile):
        if image.page is None:
            return _ImagePayload(str(image), image.read_bytes())
        with translate_image_errors(image), open_image(image.path) as pages:
            pages.seek(image.page)
            return _ImagePayload(str(image), decode_pixels(pages, color=True))
    name = f"image {row} of X"
    if isinstance(image, bytes):
        return _ImagePayload(name, image)
    with translate_image_errors(name):
        pixels = decode_pixels(image, color=True) if hasattr(image, "getbands") else np.asarray(image)
    if (
        pixels.dtype.kind not in "buif"
        or pixels.ndim < 2
        or pixels.shape[2:] not in ((), (3,))
        or not pixels.size
    ):
        raise InputError(
            f"{name} must be a path, a Pillow image, or numbers of shape (height, width[, 3]); "
            f"got dtype {pixels.dtype} and shape {pixels.shape}"
        )
    return _ImagePayload(name, pixels)


def _embed_batch(embedder: ImageEmbedder, batch: list[_ImagePayload]) -> np.ndarray:
    model, max_value = os.fspath(embedder.model), embedder.max_value
    encoder = load_encoder(locate_model(model, embedder.revision_), embedder.device, embedder.version_)
    # Each thread reduces its image to the model's input size at once, so few full-size images are in memory.
    with ThreadPoolExecutor(min(os.process_cpu_count() or 1, _MAX_DECODE_THREADS)) as pool:
        tensors = list(pool.map(lambda payload: encoder.preprocess(_decode_rgb(payload, max_value)), batch))
    vectors = encoder.encode(tensors)
    if not np.isfinite(vectors).all():
        raise InputError(f"model {model!r} returned NaN or infinity")
    return vectors


def _decode_rgb(payload: _ImagePayload, max_value: float | None) -> Image:
    from PIL import Image

    pixels = payload.content
    if isinstance(pixels, bytes):
        with translate_image_errors(payload.name):
            pixels = decode_pixels(open_single_image(pixels, payload.name), color=True)
        if pixels.itemsize != 4:  # 8-bit and 16-bit files are decoded to values from 0 to 255
            max_value = 255
    if pixels.dtype != np.uint8 or max_value not in (None, 255):
        pixels = _quantize_pixels(payload.name, pixels, max_value)
    return Image.fromarray(pixels).convert("RGB")


def _quantize_pixels(name: str, pixels: np.ndarray, max_value: float | None) -> np.ndarray:
    low, high, white = float(pixels.min()), float(pixels.max()), max_value or 255
    # The tolerance allows for the rounding errors of resizing and grayscale conversion.
    if not (low >= 0 and high <= 1.001 * white) or (max_value is None and 0 < high <= 1.001):
        raise InputError(
            f"{name} has values from {low:g} to {high:g}, but the range is taken to be 0 to {white:g}. "
            "Set max_value to the value of white, such as 1 or 255; values must not be negative"
        )
    return np.rint(pixels * (255 / white)).clip(0, 255).astype(np.uint8)
