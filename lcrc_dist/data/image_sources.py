"""Samples from image files: the split directories, the labels, and the pixels or references to the files."""

import os
from collections import Counter
from pathlib import Path

import numpy as np

from lcrc_dist.data.config import TEST_PROTOCOL_KEYS, DataTable, NamedTestTable
from lcrc_dist.data.dataset import Layout
from lcrc_dist.data.formats.images import (
    IMAGE_SUFFIXES,
    decode_images,
    detect_color,
    expand_pages,
    get_source_names,
    hash_images,
    list_images,
)
from lcrc_dist.data.inference.image_layout import (
    DIRECTORY_PATTERN,
    ImageSet,
    extract_labels,
    find_splits,
    format_names,
    get_top_directory,
    infer_label_pattern,
    remove_suffix,
    unwrap_split,
)
from lcrc_dist.data.labels import format_shape
from lcrc_dist.data.samples import Samples
from lcrc_dist.data.table import Table
from lcrc_dist.errors import InputError
from lcrc_dist.utils.image_decoding import ImageFile, MultiPageError


class ImageReader:
    """Reads the image sources of one [data] table. The training source determines how labels are named.

    Without `decode_pixels`, a sample's values are the hash of its file, which identifies it for the
    fingerprint and for the detection of duplicates.
    """

    def __init__(self, config: DataTable, decode_pixels: bool = True) -> None:
        self._config, self._decode_pixels = config, decode_pixels
        self._training_pattern: str | None = None
        self._listings: dict[Path, tuple[Path, ImageSet]] = {}  # by source: its root, and its images
        self._notes: list[str] = []  # for the next source that is read

    def expand_splits(self, root: Path, label_table: Table | None) -> DataTable:
        """Return the config with `path` and `tests` set to the split directories of `root`, if it has any."""
        config, all_images = self._config, self._list_source(root)[1]
        splits = find_splits(all_images.names, str(root), config.split_directories)
        if not splits.train.prefix:
            return config
        held_out = {
            name: images
            for name, images in splits.held_out.items()
            if not config.test_sets and self._has_labels(images, splits.train, str(root), label_table)
        }
        if held_out and (key := next((key for key in TEST_PROTOCOL_KEYS if getattr(config, key)), None)):
            raise InputError(
                f"data.{key}: {root} has its own held-out data in {format_names(held_out)}. "
                f"Remove the key, or set data.path to {str(root / splits.train.prefix)!r}"
            )
        self._notes.append(f"The training images are in {splits.train.prefix!r}.")
        if not config.test_sets and (unlabeled := [name for name in splits.held_out if name not in held_out]):
            self._notes.append(f"Skipped {format_names(unlabeled)}, whose images have no training label.")
        reported = [splits.train, *(() if config.test_sets else splits.held_out.values())]
        self._note_skipped_images(all_images, reported)

        def register_source(images: ImageSet) -> str:
            self._listings[root / images.prefix] = root, images
            return os.path.join(config.path or "", images.prefix)  # noqa: PTH118  # the config holds strings

        tests = {
            name: NamedTestTable(path=register_source(images), y=config.y, y_path=config.y_path)
            for name, images in held_out.items()
        }
        return config.model_copy(
            update={"path": register_source(splits.train), "tests": tests or config.tests}
        )

    def read_samples(self, path: Path, needs_labels: bool, layout: Layout | None) -> Samples:
        """Read a directory or one file. `layout` is the training data's, or None when reading that data."""
        root, images = self._list_source(path)
        labels = None
        if needs_labels:
            images, labels = self._read_labels(images, path, is_training=layout is None)
        files = [ImageFile(f"{root.absolute()}/{name}") for name in images.paths]
        indices = np.arange(len(files))
        try:
            values, description = self._read_values(files, path, layout)
        except MultiPageError as error:  # counting the pages first would slow down the usual case
            # The pages of a file that is given on its own can only be samples.
            if not (pages := self._config.pages or (None if path.is_dir() else "all")):
                raise InputError(
                    f'{error}. Set data.pages to "all" if each page is a sample, or otherwise to "first"'
                ) from None
            files, indices = expand_pages(files, pages)
            values, description = self._read_values(files, path, layout)
        notes, self._notes = [f"{path.name} has {len(files)} images{description}.", *self._notes], []
        has_color = layout is None and detect_color(files)
        return Samples(
            values,
            path.name,
            None if labels is None else labels[indices],
            sources=get_source_names(files, root.absolute()),
            notes=notes,
            image_files=files,
            file_names=np.array(images.paths)[indices].tolist() if path.is_dir() else None,
            has_color=has_color,
        )

    def list_query_files(self, path: Path) -> tuple[list[ImageFile], list[str], list[str]]:
        """Return every page of the images at `path`, their names, and notes. No pixels are decoded."""
        root, images = self._list_source(path)
        files, _ = expand_pages([ImageFile(f"{root}/{name}") for name in images.paths], "all")
        return files, get_source_names(files, root), self._notes

    def _list_source(self, path: Path) -> tuple[Path, ImageSet]:
        if not path.is_dir():
            return path.parent, ImageSet("", [path.name])
        if path in self._listings:
            return self._listings[path]
        names, other_files = list_images(path)
        if ignored := tuple(f"/{str(name).strip('/')}/" for name in self._config.ignore or ()):
            names = [name for name in names if not any(directory in f"/{name}" for directory in ignored)]
        if not names:
            raise InputError(f"{path} contains no images ({', '.join(IMAGE_SUFFIXES)})")
        if other_files:
            self._notes.append(f"Skipped files that are not images: {format_names(other_files)}.")
        self._listings[path] = path, ImageSet("", names)
        return self._listings[path]

    def _has_labels(self, images: ImageSet, train: ImageSet, origin: str, label_table: Table | None) -> bool:
        if label_table:
            # A name that both directories use, such as "1.png", must occur twice in the table.
            train_stems = Counter(map(_get_stem, train.names))
            columns = (label_table.get_text(index).decode().tolist() for index in label_table.indices)
            stems = set(map(_get_stem, images.names))
            key_column = max(columns, key=lambda cells: len(train_stems.keys() & set(map(_get_stem, cells))))
            return not stems.isdisjoint(Counter(map(_get_stem, key_column)) - train_stems)
        pattern = self._config.label_pattern or infer_label_pattern(train, origin)[0]
        classes = set(extract_labels(train.names, pattern)) - {None}
        if not self._config.label_pattern and not images.is_flat:
            pattern = DIRECTORY_PATTERN
        known_count = sum(label in classes for label in extract_labels(images.names, pattern))
        # In numbered files, a few names may equal a numeric label by coincidence.
        return known_count > (0 if pattern == DIRECTORY_PATTERN else len(images.names) / 2)

    def _read_labels(self, images: ImageSet, path: Path, is_training: bool) -> tuple[ImageSet, np.ndarray]:
        if not is_training:
            images = unwrap_split(images)
        labeled, pattern = images, self._config.label_pattern
        if not pattern and images.is_flat and self._training_pattern != DIRECTORY_PATTERN:
            pattern = self._training_pattern
        if not pattern:
            pattern, labeled = infer_label_pattern(images, str(path))
            self._note_skipped_images(images, [labeled])
        labels = extract_labels(labeled.names, pattern)
        if unmatched := [name for name, label in zip(labeled.paths, labels, strict=True) if label is None]:
            raise InputError(
                f"{path}: the label pattern '{pattern}' does not match {format_names(unmatched)}. "
                "It is applied to the relative path without the suffix"
            )
        if is_training:
            self._training_pattern = pattern
            self._notes.append(
                "The labels are the names of the subdirectories."
                if pattern == DIRECTORY_PATTERN
                else f"The labels are part of the file names: {labeled.names[0]!r} is {labels[0]!r}."
            )
        if self._config.target_type != "continuous":
            return labeled, np.array(labels)
        try:
            return labeled, np.array(labels, dtype=float)
        except ValueError as error:
            raise InputError(f"{path}: a continuous target must be numeric: {error}") from None

    def _note_skipped_images(self, images: ImageSet, used_sets: list[ImageSet]) -> None:
        used = {path for subset in used_sets for path in subset.paths}
        if skipped := [name for name in images.names if images.prefix + name not in used]:
            entries = dict.fromkeys(images.prefix + (get_top_directory(name) or name) for name in skipped)
            self._notes.append(f"Skipped {len(skipped)} images outside the classes: {format_names(entries)}.")

    def _read_values(
        self, files: list[ImageFile], path: Path, layout: Layout | None
    ) -> tuple[np.ndarray, str]:
        if layout.takes_image_files if layout else not self._decode_pixels:
            return hash_images(files), ""
        shape = layout.image_shape if layout else self._config.image_shape
        color = len(shape or ()) == 3 if layout else bool(self._config.color)
        stack = decode_images(files, str(path), shape, color)
        return stack, f", read as {format_shape(stack.shape[1:3])} {'color' if color else 'grayscale'} pixels"


def _get_stem(name: str) -> str:
    return remove_suffix(name.replace("\\", "/").rpartition("/")[2])
