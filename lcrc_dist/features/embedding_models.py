"""Locate, download and run a pretrained image model. PyTorch is imported only when a model is run."""

import functools
import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lcrc_dist.errors import InputError, format_error

if TYPE_CHECKING:
    from PIL.Image import Image

# Increase it when a change to decoding, preprocessing or pooling alters embeddings. Saved models store it.
EMBEDDING_VERSION = 2
DEFAULT_MODEL = "facebook/dinov2-small"
INSTALL_COMMAND = "pip install 'lcrc-dist[vision]'"
REQUIRED_MODULES = ("huggingface_hub", "timm", "torch", "torchvision", "transformers")
# Neither pickled weights nor Python files are downloaded.
_FILE_PATTERNS = [
    "config.json",
    "*processor_config.json",
    "model*.safetensors",
    "model.safetensors.index.json",
]
_CLASS_TOKEN_PARAMETER = re.compile(r"(^|\.)(cls_token|class_token|class_embedding)$")


@dataclass(frozen=True)
class ModelSnapshot:
    """One revision of a model on the local disk."""

    name: str
    directory: Path
    revision: str  # the commit on the Hub, or a hash of the files of a local model


def locate_model(name: str, revision: str | None) -> ModelSnapshot:
    """Return the snapshot of a local directory or a Hub model. The Hub is contacted only on a cache miss."""
    if not all(map(find_spec, REQUIRED_MODULES)):
        raise InputError(f"image embeddings require the vision extra: {INSTALL_COMMAND}")
    is_local = name.startswith((".", "~")) or Path(name).is_absolute() or Path(name).is_dir()
    directory = Path(name).expanduser() if is_local else _download_model(name, revision)
    if not directory.is_dir():
        raise InputError(f"model {name!r}: no such directory")
    if not (directory / "config.json").is_file() or not any(directory.glob("model*.safetensors")):
        raise InputError(
            f"model {name!r} must have config.json and model.safetensors. "
            "Weights in other formats are pickles, which can run code, and are not loaded"
        )
    if not is_local:
        return ModelSnapshot(name, directory, directory.name)
    paths = sorted({path for pattern in _FILE_PATTERNS for path in directory.glob(pattern)})
    # Every write changes ctime, whereas copying tools preserve mtime, and new weights have the same size.
    actual = _hash_files(tuple((path, path.stat().st_ino, path.stat().st_ctime_ns) for path in paths))
    if revision not in (None, actual):
        raise InputError(f"model {name!r} has changed: its files have revision {actual}; expected {revision}")
    return ModelSnapshot(name, directory, actual)


def _download_model(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    download = functools.partial(snapshot_download, name, revision=revision, allow_patterns=_FILE_PATTERNS)
    try:
        with suppress(FileNotFoundError):  # not in the cache, or incomplete
            return Path(download(local_files_only=True))
        return Path(download())
    except Exception as error:  # the Hub client and its HTTP library raise many unrelated types
        raise InputError(
            f"model {name!r} is not a local directory, and cannot be downloaded from the Hugging Face Hub: "
            f"{format_error(error):.300}"
        ) from None


@functools.cache
def _hash_files(files: tuple[tuple[Path, int, int], ...]) -> str:
    """Hash the contents. The inodes and change times in `files` only invalidate the memoized result."""
    digest = hashlib.sha256()
    for path, _, _ in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40]


@functools.lru_cache(maxsize=1)
def load_encoder(snapshot: ModelSnapshot, device: str | None, version: int) -> ImageEncoder:
    """Load a model. The most recent one stays in memory, so that repeated predictions do not reload it."""
    with _translate_model_errors(snapshot.name):
        return ImageEncoder(snapshot, device, version)


class ImageEncoder:
    """A Transformers or timm model without its classification head, and its preprocessing."""

    def __init__(self, snapshot: ModelSnapshot, device: str | None, version: int) -> None:
        import torch
        from transformers import AutoImageProcessor, AutoModel

        self._name = snapshot.name
        self._device = device or torch.accelerator.current_accelerator(check_available=True) or "cpu"
        options = {"local_files_only": True, "trust_remote_code": False}
        with _silence_transformers():
            self._processor = AutoImageProcessor.from_pretrained(snapshot.directory, **options)
            model, report = AutoModel.from_pretrained(
                snapshot.directory,
                use_safetensors=True,
                dtype=torch.float32,
                output_loading_info=True,
                **options,
            )
        # Transformers initializes missing weights at random. ViT classification checkpoints lack the pooler.
        if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
            raise InputError(f"model {self._name!r} lacks {len(missing)} weights, such as {missing[0]!r}")
        self._has_trained_pooler = not report["missing_keys"]
        # Version 1 took the first token of every model, and the classifiers saved with it expect that.
        self._uses_first_token = version == 1 or any(map(_CLASS_TOKEN_PARAMETER.search, model.state_dict()))
        if hasattr(model.config, "mask_ratio"):  # a masked autoencoder drops patches, also in eval mode
            model.config.mask_ratio = 0.0
        self._model = model.to(self._device).eval()

    def preprocess(self, image: Image) -> Any:
        """Resize, crop and normalize an RGB image to a tensor of shape (1, 3, height, width)."""
        with _translate_model_errors(self._name):
            return self._processor(images=image, return_tensors="pt")["pixel_values"]

    def encode(self, tensors: Sequence[Any]) -> np.ndarray:
        """Return one float32 row for each result of `preprocess`."""
        import torch

        if len({tensor.shape for tensor in tensors}) > 1:  # padding would make a row depend on its batch
            return np.concatenate([self.encode([tensor]) for tensor in tensors])
        # Image-text models, such as CLIP, have a separate method for their image branch.
        forward = getattr(self._model, "get_image_features", self._model)
        with _translate_model_errors(self._name), torch.inference_mode():
            output = forward(pixel_values=torch.cat(list(tensors)).to(self._device))
            if self._has_trained_pooler and getattr(output, "pooler_output", None) is not None:
                features = output.pooler_output.flatten(1)
            elif output.last_hidden_state.ndim == 4:  # a feature map
                features = output.last_hidden_state.mean(dim=(2, 3))
            elif self._uses_first_token:
                features = output.last_hidden_state[:, 0]
            else:  # every token is a patch
                features = output.last_hidden_state.mean(dim=1)
            return features.cpu().numpy().copy()


@contextmanager
def _translate_model_errors(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each architecture raises its own types
        raise InputError(f"model {name!r} cannot embed images: {format_error(error):.400}") from error


@contextmanager
def _silence_transformers() -> Iterator[None]:
    """Hide the progress bar of loading, and the report of the unused classification head."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    previous_hook = logging.set_tqdm_hook(
        lambda factory, args, kwargs: factory(*args, **kwargs | {"disable": True})
    )
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(previous_hook)
