"""Files that list the training and test rows of a published split."""

from pathlib import Path

import numpy as np

from lcrc_dist.data.formats.images import natural_sort_key
from lcrc_dist.data.formats.registry import read_arrays
from lcrc_dist.data.inference.variables import TEST_NAME, TRAINING_NAME
from lcrc_dist.data.labels import is_integral
from lcrc_dist.data.variables import describe_variables
from lcrc_dist.errors import InputError


def find_index_files(patterns: list[Path]) -> list[Path]:
    """Expand `patterns`, each of which is a file, a directory or a glob such as "splits/*.mat"."""
    files = []
    for pattern in patterns:
        if pattern.is_dir():
            matches = [path for path in pattern.glob("[!.]*") if path.suffix.lower() in (".mat", ".npz")]
        else:
            matches = [pattern] if pattern.exists() else list(pattern.parent.glob(pattern.name))
        if not matches:
            raise InputError(f"data.index_files: no .mat or .npz file matches {pattern}")
        files += sorted(matches, key=lambda path: natural_sort_key(path.name))
    return files


def read_index_file(path: Path, sample_count: int) -> tuple[tuple[np.ndarray, np.ndarray], int]:
    """Return the zero-based training and test rows, and the file's index base (0 or 1)."""
    arrays = read_arrays(path)
    candidates = [
        [
            array.ravel()
            for name, array in arrays.items()
            if pattern.search(name) and is_integral(array.ravel())
        ]
        for pattern in (TRAINING_NAME, TEST_NAME)
    ]
    if any(len(vectors) != 1 or not vectors[0].size for vectors in candidates):
        raise InputError(
            f"{path} must contain one index vector with 'train' in its name and one with 'test'. "
            f"It contains {describe_variables(arrays)}"
        )
    train, test = (vectors[0].astype(np.intp) for vectors in candidates)
    if all(len(mask) == sample_count and np.isin(mask, (0, 1)).all() for mask in (train, test)):
        train, test, base = np.flatnonzero(train), np.flatnonzero(test), 0
    else:
        indices = np.concatenate([train, test])
        base = int(indices.min() > 0 and (indices.max() == sample_count or path.suffix.lower() == ".mat"))
        if len(invalid := indices[(indices < base) | (indices >= sample_count + base)]):
            raise InputError(f"{path}: index {invalid[0]} is out of range for {sample_count} samples")
    rows, counts = np.unique(np.concatenate([train, test]), return_counts=True)
    if counts.max() > 1:
        raise InputError(
            f"{path} lists sample {rows[counts.argmax()]} twice: training and test data must be disjoint"
        )
    return (np.sort(train) - base, np.sort(test) - base), base
