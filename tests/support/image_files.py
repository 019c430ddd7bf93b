"""Synthetic image directories."""

from pathlib import Path

import numpy as np
from PIL import Image

_COLORS = {"red": (200, 0, 0), "green": (0, 102, 0)}  # both have a luma of 60


def save_color_classes(root, side, vary_size=True):
    """Save 8 training and 4 test images of each of two classes that differ only in color."""
    rng = np.random.default_rng(0)
    for split, image_count in (("train", 8), ("test", 4)):
        for label, color in _COLORS.items():
            Path(root, split, label).mkdir(parents=True)
            for index in range(image_count):
                shape = side, side + 10 * index * vary_size, 1
                pixels = np.add(color, rng.integers(30, size=shape)).astype(np.uint8)
                Image.fromarray(pixels).save(Path(root, split, label, f"{index}.png"))
