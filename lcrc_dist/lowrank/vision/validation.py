"""Validation of image arrays."""

from typing import Any

import numpy as np

from lcrc_dist.errors import InputError
from lcrc_dist.utils.memory import get_available_memory


def validate_image(name: str, values: Any) -> np.ndarray:
    """Return `values` as an array of shape (height, width) or (height, width, 3), without conversion."""
    return _validate_pixels(name, values, ("height", "width"), copy_count=8)


def validate_image_stack(name: str, values: Any, copy_count: int) -> np.ndarray:
    """Return `values` as an array of shape (count, height, width[, 3]), without conversion.

    The available memory must hold `copy_count` float32 copies of it.
    """
    if isinstance(values, list | tuple):
        for index, image in enumerate(values):
            if np.shape(image) != np.shape(values[0]):
                raise InputError(
                    f"{name} differ in size: {name}[0] has shape {np.shape(values[0])} "
                    f"and {name}[{index}] has shape {np.shape(image)}"
                )
    stack = _validate_pixels(name, values, ("count", "height", "width"), copy_count)
    if len(stack) < 2:
        raise InputError(f"at least 2 {name} are required; got {len(stack)}")
    return stack


def _validate_pixels(name: str, values: Any, axis_names: tuple[str, ...], copy_count: int) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "buif":
        raise InputError(f"{name} must contain real numbers; got dtype {array.dtype}")
    if array.ndim < len(axis_names) or array.shape[len(axis_names) :] not in [(), (3,)] or not array.size:
        expected = ", ".join(axis_names)
        raise InputError(f"{name} must have shape ({expected}) or ({expected}, 3); got {array.shape}")
    required_bytes, available_bytes = 4 * copy_count * array.size, get_available_memory()
    if required_bytes > available_bytes:
        raise InputError(
            f"{name} of shape {array.shape} would require {required_bytes / 1e9:,.1f} GB of memory, "
            f"but {available_bytes / 1e9:,.1f} GB are available"
        )
    if np.ma.is_masked(values) or not np.isfinite([array.min(), array.max()]).all():
        raise InputError(f"{name} must not contain masked, NaN or infinite pixels")
    return array
