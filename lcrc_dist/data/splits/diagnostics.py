"""Notes and warnings about a data set's partitions: duplicates, overlap and unseen classes."""

from collections.abc import Iterator, Sequence

import numpy as np

from lcrc_dist.data.dataset import Dataset
from lcrc_dist.data.inference.image_layout import format_names
from lcrc_dist.data.splits.duplicates import Duplicates
from lcrc_dist.data.splits.protocols import Repeat

_MAX_LISTED_CLASSES = 5


def describe_duplicates(dataset: Dataset, duplicates: Duplicates | None) -> list[str]:
    """Return a note that counts the duplicates in the training file, if it has any."""
    total = dataset.n_training
    if duplicates is None or not (count := total - len(np.unique(duplicates.first_rows[:total]))):
        return []
    treatment = (
        "That is expected with a few discrete columns, so they are split as independent samples."
        if duplicates.are_coincidental
        else "The built-in random splits keep identical samples on the same side."
    )
    return [f"Duplicates: {count:,} of {total:,} samples have the features of an earlier sample. {treatment}"]


def list_split_warnings(
    dataset: Dataset, repeats: Sequence[Repeat], duplicates: Duplicates | None
) -> list[str]:
    """Return the caveats that apply to the scores of `repeats`. Counts are summed over the repeats."""
    warnings = []
    scope = f" (over {len(repeats)} repeats)" if len(repeats) > 1 else ""
    for name in repeats[0].tests:
        pairs = [(repeat.train, repeat.tests[name]) for repeat in repeats]
        subject = f"of {sum(len(test) for _, test in pairs):,} samples in test set {name!r}{scope}"
        if count := _count_overlap(pairs, duplicates):
            warnings.append(
                f"{count:,} {subject} are identical to a training sample, which inflates its score."
            )
        warnings += _describe_unseen_classes(dataset, pairs, subject)
    splits = [split for repeat in repeats for split in repeat.splits]
    subject = f"of {sum(len(validation) for _, validation in splits):,} validation samples (over all splits)"
    if not all(repeat.has_validation_data for repeat in repeats):
        warnings.append(
            "Each class has one training sample, so none can be held out: "
            "the validation score is measured on the training data. Use the test score."
        )
    elif count := _count_overlap(splits, duplicates):
        warnings.append(
            f"{count:,} {subject} are identical to a fitted sample, which inflates the validation score."
        )
    return [*warnings, *_describe_unseen_classes(dataset, splits, subject)]


def _count_overlap(pairs: Sequence[tuple[np.ndarray, np.ndarray]], duplicates: Duplicates | None) -> int:
    """Count the held-out rows that duplicate a fitted row."""
    if duplicates is None:
        return 0
    count = 0
    for pair in pairs:
        fitted, held_out = (np.sort(duplicates.first_rows[rows]) for rows in pair)
        # Coincidence explains common rows, but not a copy of the training set.
        if not duplicates.are_coincidental or np.array_equal(fitted, held_out):
            count += int(np.isin(held_out, fitted).sum())
    return count


def _describe_unseen_classes(
    dataset: Dataset, pairs: Sequence[tuple[np.ndarray, np.ndarray]], subject: str
) -> Iterator[str]:
    if dataset.target_type != "classes":
        return
    classes, codes = np.unique(dataset.y, return_inverse=True)
    unseen = np.concatenate([codes[test][~np.isin(codes[test], codes[train])] for train, test in pairs])
    if labels := classes[np.unique(unseen)].tolist():
        yield (
            f"{len(unseen):,} {subject} count as errors, because their class is not in the training data: "
            f"{format_names(labels, _MAX_LISTED_CLASSES)}."
        )
