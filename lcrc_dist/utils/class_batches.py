"""Samples sorted into batches of equally sized classes, so that one NumPy call processes many classes.

A Python loop over the classes would take longer than all the arithmetic.
"""

from dataclasses import dataclass

import numpy as np

from lcrc_dist.utils.typing import Array, Indices

# A batch and its temporary arrays should fit in the CPU cache.
MAX_BATCH_ROWS = 720


@dataclass(frozen=True)
class ClassBatch:
    """Classes that occupy consecutive `rows` of the sorted samples, with `class_size` rows each."""

    class_indices: Indices
    class_size: int
    rows: slice

    def view_by_class(self, values: np.ndarray) -> np.ndarray:
        """Return this batch's rows of `values`, as a view of shape (classes, class_size, ...)."""
        return values[self.rows].reshape(len(self.class_indices), self.class_size, *values.shape[1:])

    def view_diagonal_blocks(self, matrix: Array) -> Array:
        """Return each class's diagonal block of `matrix`, with shape (classes, class_size, class_size)."""
        shape = (len(self.class_indices), self.class_size)
        return np.einsum("aiaj->aij", matrix[self.rows, self.rows].reshape(*shape, *shape))


@dataclass(frozen=True)
class ClassLayout:
    """The sorted labels and their sizes, the batches by ascending size, and each sample's row in them."""

    classes: np.ndarray
    class_sizes: Indices
    batches: list[ClassBatch]
    row_indices: Indices

    @property
    def row_count(self) -> int:
        """The number of rows, including padding."""
        return self.batches[-1].rows.stop

    def sort_samples(self, samples: Array) -> Array:
        """Return the samples in batch order. Rows that pad a class to its batch's class size are zero."""
        sorted_samples = np.zeros((self.row_count, samples.shape[1]))
        sorted_samples[self.row_indices] = samples
        return sorted_samples


def build_class_layout(labels: np.ndarray, max_padding: int = 0) -> ClassLayout:
    """Batch classes of similar size, with up to `max_padding` zero rows per batch to avoid another batch."""
    classes, sample_classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    size_order = np.argsort(sizes, kind="stable")
    start_rows = np.empty(len(classes), dtype=np.intp)
    batches, start = [], 0
    for class_indices in np.split(size_order, _find_batch_starts(sizes[size_order].tolist(), max_padding)):
        class_size = int(sizes[class_indices[-1]])
        stop = start + class_size * len(class_indices)
        start_rows[class_indices] = np.arange(start, stop, class_size)
        batches.append(ClassBatch(class_indices, class_size, slice(start, stop)))
        start = stop

    class_order = np.argsort(sample_classes, kind="stable")
    row_indices = np.empty(len(labels), dtype=np.intp)
    row_indices[class_order] = np.arange(len(labels)) + np.repeat(start_rows - sizes.cumsum() + sizes, sizes)
    return ClassLayout(classes, sizes, batches, row_indices)


def _find_batch_starts(ascending_sizes: list[int], max_padding: int) -> list[int]:
    starts, class_count, sample_count = [], 0, 0
    for index, size in enumerate(ascending_sizes):
        padding = class_count * size - sample_count
        if class_count and (padding > max_padding or (class_count + 1) * size > MAX_BATCH_ROWS):
            starts.append(index)
            class_count = sample_count = 0
        class_count += 1
        sample_count += size
    return starts
