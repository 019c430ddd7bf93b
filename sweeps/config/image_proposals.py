"""What `lcrc init` proposes for images: embeddings for photos, and color pixels for small color images."""

from pathlib import Path
from typing import Any

import numpy as np

from lcrc_dist.data import Dataset, DataTable, load_dataset
from lcrc_dist.data.formats.images import select_probe_images
from lcrc_dist.features.embedding_models import DEFAULT_MODEL, INSTALL_COMMAND
from lcrc_dist.utils.image_decoding import open_image, translate_image_errors

DEFAULT_MODEL_DIM = 384
EMBEDDING_LINES = [
    f"# These images are photos. Embedding them requires the vision extra: {INSTALL_COMMAND}",
    "# For a sweep on their pixels instead, run `lcrc init` with --set data.image_shape=[32,32].",
    "[preprocess]",
    'kind = "embedding"',
    f'model = "{DEFAULT_MODEL}"  # downloaded on first use; or any Hugging Face or timm image model',
    "",
]
_MIN_PHOTO_SIDE = 100


def load_for_proposal(data: dict[str, Any]) -> tuple[Dataset, dict[str, Any]]:
    """Load the [data] table `data`, and return it with the keys that are proposed. Photos are not decoded."""
    table = DataTable.parse(data, "data")
    dataset = load_dataset(table, Path(), decode_images=table.image_shape is not None or table.color is False)
    if not dataset.has_features and _are_photos(dataset):
        return dataset, data
    if dataset.has_color and table.color is None:
        data = data | {"color": True}
    elif dataset.has_features:
        return dataset, data
    return load_dataset(DataTable.parse(data, "data"), Path()), data


def _are_photos(dataset: Dataset) -> bool:
    assert dataset.image_files is not None
    short_sides = []
    for file in select_probe_images(dataset.image_files):
        with translate_image_errors(file), open_image(file.path) as image:
            short_sides.append(min(image.size))
    return dataset.has_color and bool(np.median(short_sides) >= _MIN_PHOTO_SIDE)
