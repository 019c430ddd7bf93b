"""Stratified sampling that keeps every class in the training part and never divides a group.

scikit-learn's shuffle splitters guarantee neither, and take a second to import. `classes` and `groups` are
integer codes in order of first appearance, so renaming a class does not change a split.
"""

import numpy as np

from lcrc_dist.errors import InputError


def encode_by_appearance(labels: np.ndarray) -> np.ndarray:
    """Encode `labels` as integers from 0, in order of first appearance."""
    _, first_indices, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return first_indices.argsort().argsort()[inverse]


def rank_within_class(classes: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
    """Return each sample's zero-based index within its class, after shuffling if `rng` is given."""
    order = np.arange(len(classes)) if rng is None else rng.permutation(len(classes))
    class_sizes = np.bincount(classes)
    # NumPy uses radix sort for small integer dtypes.
    compact_classes = classes.astype(np.min_scalar_type(len(class_sizes)))
    order = order[compact_classes[order].argsort(kind="stable")]
    ranks = np.empty(len(classes), dtype=np.intp)
    ranks[order] = np.arange(len(classes)) - np.repeat(class_sizes.cumsum() - class_sizes, class_sizes)
    return ranks


def sample_stratified(
    classes: np.ndarray, sample_count: int, rng: np.random.Generator, *, min_remaining: int, key: str
) -> np.ndarray:
    """Return a mask of `sample_count` samples that leaves at least `min_remaining` of each class.

    `key` is the config key that an error names.
    """
    class_sizes = np.bincount(classes)
    max_quotas = np.maximum(class_sizes - min_remaining, 0)
    if sample_count > max_quotas.sum():
        raise InputError(
            f"{key}: cannot hold out {sample_count} of {len(classes)} samples. The maximum is "
            f"{max_quotas.sum()}, because training needs {min_remaining} per class"
        )
    exact_quotas = class_sizes * sample_count / len(classes)
    quotas = np.minimum(exact_quotas.astype(np.intp), max_quotas)
    while shortfall := sample_count - quotas.sum():
        candidates = rng.permutation(np.flatnonzero(quotas < max_quotas))
        quotas[candidates[(quotas - exact_quotas)[candidates].argsort(kind="stable")[:shortfall]]] += 1
    return rank_within_class(classes, rng) < quotas[classes]


def sample_groups(
    classes: np.ndarray,
    groups: np.ndarray,
    sample_count: int,
    rng: np.random.Generator,
    *,
    min_remaining: int,
    key: str,
) -> np.ndarray:
    """Return a mask of entire groups, with about `sample_count` samples in total.

    At least `min_remaining` groups of each class stay unselected.
    """
    class_count = classes.max() + 1
    pairs, pair_sizes = np.unique(groups * class_count + classes, return_counts=True)
    group_offsets = np.searchsorted(pairs // class_count, np.arange(groups.max() + 2))
    pair_classes = pairs % class_count
    remaining_groups = np.bincount(pair_classes)
    remaining_quotas = np.bincount(classes) * sample_count / len(classes)
    selected: list[int] = []
    for group in rng.permutation(groups.max() + 1):
        group_slice = slice(group_offsets[group], group_offsets[group + 1])
        group_classes, sizes = pair_classes[group_slice], pair_sizes[group_slice]
        reduces_quota_error = sizes @ (2 * remaining_quotas[group_classes] - sizes) >= 0
        if (reduces_quota_error or not selected) and remaining_groups[group_classes].min() > min_remaining:
            selected.append(group)
            remaining_quotas[group_classes] -= sizes
            remaining_groups[group_classes] -= 1
    if not selected:
        raise InputError(
            f"{key}: cannot hold out any group, because training needs {min_remaining} per class"
        )
    return np.isin(groups, selected)


def assign_folds(
    classes: np.ndarray, groups: np.ndarray | None, fold_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the fold index of each sample."""
    unit_count, unit_name = (len(classes), "samples") if groups is None else (groups.max() + 1, "groups")
    if fold_count > unit_count:
        raise InputError(
            f"splits.folds must be at most the number of training {unit_name}, {unit_count}; got {fold_count}"
        )
    if groups is None:
        class_sizes = np.bincount(classes)
        return ((class_sizes.cumsum() - class_sizes)[classes] + rank_within_class(classes, rng)) % fold_count

    counts = np.zeros((unit_count, classes.max() + 1))
    np.add.at(counts, (groups, classes), 1)
    group_fractions = counts / counts.sum(axis=0)
    fold_fractions = np.zeros((fold_count, counts.shape[1]))
    fold_of_group = np.empty(unit_count, dtype=np.intp)
    shuffled = rng.permutation(unit_count)
    for group in shuffled[(-counts.sum(axis=1)[shuffled]).argsort(kind="stable")]:
        # Largest group first, into the fold with the fewest samples of its classes. Fold size breaks ties.
        fold = np.lexsort((fold_fractions.sum(axis=1), fold_fractions @ group_fractions[group]))[0]
        fold_of_group[group] = fold
        fold_fractions[fold] += group_fractions[group]
    return fold_of_group[groups]
