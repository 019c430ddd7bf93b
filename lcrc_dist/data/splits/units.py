"""The units that a random split assigns to one side: samples, sets of duplicates, or groups."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lcrc_dist.data.dataset import Dataset
from lcrc_dist.data.splits.sampling import (
    assign_folds,
    encode_by_appearance,
    sample_groups,
    sample_stratified,
)
from lcrc_dist.errors import InputError

MIN_UNITS_PER_CLASS = 2  # one for each part of a validation split


@dataclass(frozen=True, eq=False)
class SplitUnits:
    """The classes and groups of the distinct samples among some rows. Duplicates follow their original."""

    classes: np.ndarray
    groups: np.ndarray | None
    sample_indices: np.ndarray  # for each row, the index of its distinct sample

    def __len__(self) -> int:
        return len(self.classes)

    def sample_holdout(
        self, count: int, rng: np.random.Generator, min_remaining: int, key: str
    ) -> np.ndarray:
        """Return a mask of the rows that holds out `count` distinct samples."""
        if self.groups is None:
            mask = sample_stratified(self.classes, count, rng, min_remaining=min_remaining, key=key)
        else:
            mask = sample_groups(self.classes, self.groups, count, rng, min_remaining=min_remaining, key=key)
        return mask[self.sample_indices]

    def make_fold_masks(self, fold_count: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Return a mask of the rows for each fold."""
        folds = assign_folds(self.classes, self.groups, fold_count, rng)[self.sample_indices]
        return [folds == fold for fold in range(fold_count)]

    def count_per_class(self) -> np.ndarray:
        """Return the number of units in each class."""
        return np.bincount(
            self.classes if self.groups is None else np.unique([self.classes, self.groups], axis=1)[0]
        )


def encode_strata(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Return the class codes of `rows`. A continuous target is a single stratum."""
    if dataset.target_type == "continuous":
        return np.zeros(len(rows), dtype=np.intp)
    return encode_by_appearance(dataset.y[rows])


def make_split_units(dataset: Dataset, rows: np.ndarray, split_keys: np.ndarray | None) -> SplitUnits:
    """Return the units of `rows`. Rows with equal `split_keys` are duplicates.

    Duplicates stay separate units where a class would otherwise be too small to split.
    """
    classes, positions = encode_strata(dataset, rows), np.arange(len(rows))
    groups = None if dataset.groups is None else encode_by_appearance(dataset.groups[rows])
    units = SplitUnits(classes, groups, positions)
    if split_keys is None:
        return units
    _, first_positions, inverse = np.unique(split_keys[rows], return_index=True, return_inverse=True)
    originals = first_positions[inverse]
    if groups is not None:
        merged = SplitUnits(classes, _merge_groups(groups, groups[originals]), positions)
        return merged if merged.count_per_class().min() >= MIN_UNITS_PER_CLASS else units
    is_small_class = np.bincount(classes[first_positions], minlength=classes.max() + 1) < MIN_UNITS_PER_CLASS
    distinct, sample_indices = np.unique(
        np.where(is_small_class[classes], positions, originals), return_inverse=True
    )
    return SplitUnits(classes[distinct], None, sample_indices)


def make_inner_folds(
    dataset: Dataset,
    rows: np.ndarray,
    split_keys: np.ndarray | None,
    fold_count: int,
    rng: np.random.Generator,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the rows to fit and to hold out in up to `fold_count` folds. Every fit has every class."""
    units, classes = make_split_units(dataset, rows, split_keys), encode_strata(dataset, rows)
    unit_count = len(units) if units.groups is None else units.groups.max() + 1
    has_folds = False
    for mask in units.make_fold_masks(min(fold_count, unit_count), rng):
        is_held_out = mask & np.isin(classes, classes[~mask])
        if is_held_out.any():
            has_folds = True
            yield rows[~is_held_out], rows[is_held_out]
    if not has_folds:
        raise InputError(
            "calibration needs a class with at least 2 samples to fit. Lower splits.validation_fraction"
        )


def _merge_groups(groups: np.ndarray, linked_groups: np.ndarray) -> np.ndarray:
    """Return `groups`, with `groups[i]` and `linked_groups[i]` merged for every i."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(groups)), (groups, linked_groups)), shape=(groups.max() + 1,) * 2)
    return encode_by_appearance(connected_components(links, directed=False)[1][groups])
