"""Infer the training set, the held-out sets and the labels of an image directory from its file names.

All names are paths relative to a directory, with "/" as the separator. Nothing here reads a file.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from lcrc_dist.data.errors import MissingLabelsError
from lcrc_dist.errors import InputError

type SplitRole = Literal["train", "test", "validation", "unlabeled"]

# A role's word may have an affix, as in "train_images", "seg_test", "TrainingSet" and "val2017".
_ROLE_NAME = r"(.*[\W_])?(%s)[\W_]*(set|data|dataset|images?|imgs?|split|dir|files)?[\W_]*\d*"
_ROLE_PATTERNS: dict[SplitRole, re.Pattern[str]] = {
    "train": re.compile(_ROLE_NAME % "train|training|trainval"),
    "test": re.compile(_ROLE_NAME % "test|testing|hold[-_ ]?out|held[-_ ]?out"),
    "validation": re.compile(_ROLE_NAME % "val|valid|validation|validate|dev|eval|evaluation"),
    "unlabeled": re.compile(_ROLE_NAME % "unlabell?ed|unsup|unsupervised"),
}
DIRECTORY_PATTERN = "^([^/]+)/"
_SEPARATOR = "[-_. ]"
_FIELD = "[^-_. ]+"
_MAX_FIELD_COUNT = 8


@dataclass
class ImageSet:
    """The images in the subdirectory `prefix`, which is empty or ends with "/". `names` exclude it."""

    prefix: str
    names: list[str]

    def split_by_directory(self) -> dict[str, ImageSet]:
        """Return the images of each immediate subdirectory. The key "" holds those outside any."""
        subsets: dict[str, ImageSet] = {}
        for name in self.names:
            directory, remainder = name.split("/", 1) if "/" in name else ("", name)
            if directory not in subsets:
                subsets[directory] = ImageSet(f"{self.prefix}{directory}/" if directory else self.prefix, [])
            subsets[directory].names.append(remainder)
        return subsets

    @property
    def paths(self) -> list[str]:
        return [self.prefix + name for name in self.names]

    @property
    def is_flat(self) -> bool:
        return not any("/" in name for name in self.names)


@dataclass
class ImageSplits:
    train: ImageSet
    held_out: dict[str, ImageSet] = field(default_factory=dict)  # test sets first


def get_split_role(directory_name: str) -> SplitRole | None:
    return next(
        (role for role, regex in _ROLE_PATTERNS.items() if regex.fullmatch(directory_name.lower())), None
    )


def find_splits(names: list[str], origin: str, split_directories: bool | None) -> ImageSplits:
    """Find the training directory and the held-out directories. Without them, all images are for training.

    `split_directories` is the config key. If it is None, an ambiguous layout raises InputError.
    """
    root = ImageSet("", names)
    if split_directories is False:
        return ImageSplits(root)
    # An archive often unpacks to a single directory that contains everything.
    while len(subsets := root.split_by_directory()) == 1 and "" not in subsets:
        (child,) = subsets.values()
        if child.is_flat and not get_split_role(*subsets):
            break
        root = child
    subsets.pop("", None)
    roles = {name: get_split_role(name) for name in subsets}
    train = [name for name in roles if roles[name] == "train"]
    held_out = [name for role in ("test", "validation") for name in roles if roles[name] == role]
    others = [name for name in roles if roles[name] is None]
    if not train and not split_directories:
        # "valid" is a class next to "invalid", as "test" is next to "control".
        if held_out and (len(others) != 1 or not all(subsets[name].is_flat for name in held_out)):
            raise InputError(
                f"{origin}: {format_names(held_out)} could be held-out data or classes, and there is no "
                "training directory. Set data.path and data.test_path to the two sets, list directories to "
                "skip in data.ignore, or set data.split_directories = false to read all of them as classes"
            )
        return ImageSplits(root)
    has_flat_train = all(subsets[name].is_flat for name in train)
    if others and has_flat_train and not held_out and not split_directories:
        return ImageSplits(root)  # "train" is a class, next to "bus" and "car"
    if len(train) != 1:
        raise InputError(
            f"{origin} has {len(train)} training directories among {format_names(subsets)}. Set data.path to "
            "the training directory, or set data.split_directories = false to read every directory as a class"
        )
    if others and (has_flat_train or not held_out) and not split_directories:
        raise InputError(
            f"{origin}: {train[0]!r} could be the training set, or a class like {format_names(others)}. "
            "Set data.split_directories to true for the former, or to false for the latter"
        )
    return ImageSplits(
        unwrap_split(subsets[train[0]]), {name: unwrap_split(subsets[name]) for name in held_out}
    )


def unwrap_split(images: ImageSet) -> ImageSet:
    """Descend into an only subdirectory that is not a class, as in train/train/ and train/images/."""
    while len(subsets := images.split_by_directory()) == 1:
        ((name, child),) = subsets.items()
        if name.lower() not in ("images", "imgs") and get_split_role(name) is None:
            break
        images = child
    return images


def infer_label_pattern(images: ImageSet, origin: str) -> tuple[str, ImageSet]:
    """Return the regular expression that extracts the labels from the names, and the images that have one."""
    subsets = images.split_by_directory()
    top_level = subsets.pop("", ImageSet(images.prefix, []))
    classes = {name: subset for name, subset in subsets.items() if get_split_role(name) != "unlabeled"}
    nested = ImageSet(images.prefix, [name for name in images.names if get_top_directory(name) in classes])
    if len(top_level.names) <= len(nested.names):
        return DIRECTORY_PATTERN, nested
    candidates = _find_file_name_patterns(top_level.names)
    if len(classes) > 1:
        if not candidates:
            return DIRECTORY_PATTERN, nested
        candidates[DIRECTORY_PATTERN] = list(classes)
    if not candidates:
        raise MissingLabelsError(
            f"{origin} has no labels: it has no subdirectory per class, and the file names "
            f"({format_names(top_level.names)}) have no field that could be a class. "
            "Set data.y_path to a table of file names and labels, or set data.label_pattern"
        )
    (pattern, labels), *alternatives = candidates.items()
    # A number alone could equally be a date, a camera or a counter.
    if alternatives or _is_numeric(labels):
        choices = "; ".join(
            f"'{pattern}' gives {len(labels)} classes ({format_names(labels)})"
            for pattern, labels in candidates.items()
        )
        raise InputError(
            f"{origin}: it is ambiguous which part of a name such as {top_level.names[0]!r} is the label. "
            f"Set data.label_pattern, or data.y_path for a table of labels. The pattern {choices}"
        )
    return pattern, top_level


def extract_labels(names: Iterable[str], pattern: str) -> list[str | None]:
    """Return the first group of `pattern` in each name without its suffix, or None without a match."""
    regex = re.compile(pattern)
    return [(match[1] or None) if (match := regex.search(remove_suffix(name))) else None for name in names]


def _find_file_name_patterns(names: list[str]) -> dict[str, list[str]]:
    """Return each pattern that divides `names` into plausible classes, with those classes."""
    field_patterns = [
        f"^(?:{_FIELD}{_SEPARATOR}+){{{index}}}({_FIELD})" if index else f"^({_FIELD})"
        for index in range(_MAX_FIELD_COUNT)
    ]
    # The last pattern removes a counter, as in "great_dane_12" and "cat7".
    patterns = [*field_patterns, rf"^(.+?){_SEPARATOR}*\(?\d+\)?$"]
    last_fields = extract_labels(names, f"({_FIELD})$")
    candidates: dict[tuple[int, ...], tuple[str, list[str]]] = {}
    counters = []
    for pattern in patterns:
        labels = extract_labels(names, pattern)
        sizes = Counter(labels)
        if None in sizes or len(sizes) < 2 or 2 * sum(size > 1 for size in sizes.values()) <= len(sizes):
            continue
        classes = [label for label in sizes if label]
        class_indices = {label: index for index, label in enumerate(sizes)}
        partition = tuple(class_indices[label] for label in labels)
        if labels == last_fields and _is_numeric(classes):
            counters.append((pattern, classes))
        # Of patterns with the same partition, the last is preferred if it completes the name: "great_dane".
        elif partition not in candidates or (pattern == patterns[-1] and not _is_numeric(classes)):
            candidates[partition] = pattern, classes
    return dict(candidates.values() or counters)


def get_top_directory(name: str) -> str:
    return name.partition("/")[0] if "/" in name else ""


def remove_suffix(name: str) -> str:
    stem, _, suffix = name.rpartition(".")
    return stem if stem and "/" not in suffix else name


def format_names(names: Iterable[object], limit: int = 3) -> str:
    quoted = list(map(repr, names))
    return ", ".join(quoted[:limit]) + (f" and {len(quoted) - limit} more" if len(quoted) > limit else "")


def _is_numeric(labels: Iterable[str]) -> bool:
    return all(label.strip("()").isdecimal() for label in labels)
