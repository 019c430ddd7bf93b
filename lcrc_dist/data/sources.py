"""One source of samples: a file, a directory of images, or arrays passed from Python."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lcrc_dist.data.config import DataTable, SourceTable, is_name
from lcrc_dist.data.dataset import Layout, TargetType
from lcrc_dist.data.errors import MissingLabelsError
from lcrc_dist.data.formats.registry import IMAGE, IMAGE_DIRECTORY, LIBSVM, MATLAB, SPREADSHEET
from lcrc_dist.data.frames import FeatureParser
from lcrc_dist.data.image_sources import ImageReader
from lcrc_dist.data.inference.columns import choose_label_column
from lcrc_dist.data.inference.joins import count_matches, join_labels
from lcrc_dist.data.inference.libsvm import align_libsvm_features
from lcrc_dist.data.inference.targets import TargetParser
from lcrc_dist.data.inference.variables import choose_labels, choose_matrix, choose_pair, orient_samples
from lcrc_dist.data.labels import convert_to_labels, find_one_hot_axis
from lcrc_dist.data.reader import DataReader, is_frame, read_frame
from lcrc_dist.data.samples import Samples
from lcrc_dist.data.table import Table
from lcrc_dist.data.table_samples import TableSampleParser
from lcrc_dist.data.variables import Variables, get_variable
from lcrc_dist.data.weights import convert_to_weights
from lcrc_dist.errors import InputError

# Labels from outside the samples' source. A table may still need a join, so it is parsed after the samples.
type ExternalLabels = np.ndarray | Table | None


class SampleReader(DataReader[DataTable]):
    """Reads the training samples first, and then test samples or queries in the same layout."""

    def __init__(
        self,
        config: DataTable,
        base_directory: Path,
        *,
        default_target_type: TargetType | None = None,
        is_labeled: bool = True,
        decode_images: bool = True,
    ) -> None:
        super().__init__(config, base_directory)
        self.is_labeled = is_labeled
        self.layout: Layout | None = None  # of the training data, once it is read
        self.targets = TargetParser(config, default_target_type)
        self.features = FeatureParser(config.missing_values, config.case_sensitive, config.day_first, {})
        self.images = ImageReader(config, decode_images)
        self._unmatched_file_names: dict[str, dict[int, str]] = {}  # by label table and row

    def expand_image_splits(self) -> DataTable:
        """Return the config with the training and held-out directories of an image directory filled in."""
        config = self.config
        if config.path is None or self.get_format(config.path) is not IMAGE_DIRECTORY:
            return config
        labels, _ = self._read_external_labels(config, "data.")
        if labels is None or (isinstance(labels, Table) and len(labels.names) > 1):
            return self.images.expand_splits(self.resolve_path(config.path), labels)
        return config  # labels that are matched by position cover every image

    def check_file_names_matched(self) -> None:
        """Raise InputError if a label table names a file that none of the image sources contains."""
        for origin, names in self._unmatched_file_names.items():
            if names:
                raise InputError(
                    f"{len(names)} file names in {origin}, such as {names[min(names)]!r}, match no image. "
                    "Add the images, or remove those rows"
                )

    def read_samples(self, source: SourceTable, prefix: str) -> Samples:
        """Read `source`. `prefix` starts its keys in messages, as in "data.test_"."""
        labels, label_notes = self._read_external_labels(source, prefix)
        if source.path is not None:
            samples = self._read_path(source, labels, prefix)
        elif is_frame(source.x):
            samples = self._parse_table(read_frame(source.x, f"{prefix}x"), None, source.y, labels, prefix)
        elif labels is None and self.is_labeled:
            raise MissingLabelsError(f"{prefix}y: give the labels as an array with one value per sample")
        else:
            orientation = self.config.samples or "rows"
            samples = orient_samples(source.x, f"{prefix}x", _count_labels(labels), orientation, self.layout)
        samples.notes += label_notes
        if labels is not None:
            samples.y = (
                self._join_labels(samples, labels, source.y, prefix) if isinstance(labels, Table) else labels
            )
        samples.check_lengths()
        return samples

    def exclude_annotations(self, variables: Variables, y: Any = None) -> Variables:
        """Return `variables` without the groups and the weights, unless they are also the labels `y`."""
        names = set(filter(is_name, (self.config.groups, self.config.sample_weight))) - {y}
        return variables.select(lambda name: name not in names)

    def _read_external_labels(self, source: SourceTable, prefix: str) -> tuple[ExternalLabels, list[str]]:
        is_array = source.y is not None and not is_name(source.y)
        if source.y_path is None:
            return self.targets.parse_array(source.y, f"{prefix}y") if is_array else None, []
        if is_array:
            raise InputError(
                f"{prefix}y: with {prefix}y_path, it must name a variable or a column of that file"
            )
        contents = self.read_file(source.y_path, replace(self.options, sheet=None))
        origin = Path(source.y_path).name
        if isinstance(contents, Variables):
            return self._parse_label_variable(
                contents, source.y or choose_labels(contents, origin, f"{prefix}y"), origin
            )
        if source.y is None and not any(map(contents.is_text, contents.indices)):
            matrix = contents.build_matrix(contents.indices)
            if find_one_hot_axis(matrix) is not None or len(matrix) == 1:
                return self.targets.parse_array(matrix, origin), [_describe_labels(matrix, origin)]
        return contents, contents.notes

    def _parse_label_variable(
        self, variables: Variables, name: str, origin: str
    ) -> tuple[np.ndarray, list[str]]:
        array, origin = get_variable(variables, name, origin), f"{name!r} in {origin}"
        return self.targets.parse_array(array, origin, name), [_describe_labels(array, origin)]

    def _join_labels(self, samples: Samples, table: Table, y: Any, prefix: str) -> np.ndarray:
        join = join_labels(
            replace(samples, sources=samples.file_names) if samples.image_files else samples, table
        )
        free = [index for index in table.indices if not join or index != join.key_index]
        index = choose_label_column(table, y, free, f"{prefix}y")
        matching = (
            f"joined on column {table.get_reference(join.key_index)!r}" if join else "matched by position"
        )
        samples.notes.append(
            f"The labels are column {table.get_reference(index)!r} of {table.origin}, {matching}."
        )
        order: Any = slice(None)
        if join:
            used_rows, order = np.unique(join.rows, return_inverse=True)
            if samples.image_files:  # the other rows may belong to another image source
                names = dict(enumerate(table.get_text(join.key_index).decode().tolist()))
                unmatched = self._unmatched_file_names.setdefault(table.origin, names)
                for row in used_rows.tolist():
                    unmatched.pop(row, None)
            if unused_count := table.row_count - len(used_rows):
                if not samples.image_files:
                    samples.warnings.append(
                        f"{unused_count} rows of {table.origin} match no sample of {samples.origin}."
                    )
                table = table.select_rows(np.isin(np.arange(table.row_count), used_rows), "")
        if (is_missing := self.targets.find_missing(table, index)).any():
            raise InputError(f"{table.format_cell(int(is_missing.argmax()), index)} has no label")
        return self.targets.parse_column(table, index)[order]

    def _read_path(self, source: SourceTable, labels: ExternalLabels, prefix: str) -> Samples:
        assert source.path is not None
        path = self.resolve_path(source.path)
        file_format = self.get_format(source.path)
        needs_labels = self.is_labeled and labels is None
        if file_format in (IMAGE_DIRECTORY, IMAGE, LIBSVM) and (
            source.x is not None or (labels is None and source.y is not None)
        ):
            raise InputError(f"{path} has no variables or columns for {prefix}x or {prefix}y to name")
        if file_format is IMAGE and needs_labels:
            raise MissingLabelsError(
                f"{path} is a single image file. Give a directory with one subdirectory per class, "
                f"or set {prefix}y_path to the labels of its pages"
            )
        if file_format in (IMAGE_DIRECTORY, IMAGE):
            return self.images.read_samples(path, needs_labels, self.layout)
        x, options = source.x, self.options
        if file_format is SPREADSHEET and not self.is_labeled:  # the --x option of `lcrc predict`
            x, options = None, replace(options, sheet=x)
        contents = self.read_file(source.path, options)
        if isinstance(contents, Table):
            return self._parse_table(contents, x, source.y, labels, prefix)
        if file_format is LIBSVM:
            samples = align_libsvm_features(contents["x"], path.name, self.config.index_base, self.layout)
            if needs_labels:
                samples.y = self.targets.parse_array(contents["y"], f"the first field of {path.name}")
            return samples
        samples = self._parse_variables(contents, path.name, source, labels, prefix)
        samples.order = "F" if file_format is MATLAB else "C"
        return samples

    def _parse_variables(
        self, variables: Variables, origin: str, source: SourceTable, labels: ExternalLabels, prefix: str
    ) -> Samples:
        x = source.x
        if x is not None and not isinstance(x, str):
            raise InputError(f"{prefix}x must name one variable of {origin}; got {x!r:.60}")
        groups = weights = None
        if self.layout is None and is_name(name := self.config.groups):
            groups = convert_to_labels(get_variable(variables, name, origin), f"{name!r} in {origin}")
        # In the training file, the variable has the weights of the training samples only.
        if is_name(name := self.config.sample_weight) and (
            self.layout is None or (source.path != self.config.path and name in variables)
        ):
            weights = convert_to_weights(get_variable(variables, name, origin), f"{name!r} in {origin}")
        variables = self.exclude_annotations(variables, source.y if is_name(source.y) else None)
        y, notes = None, list[str]()
        if labels is None and self.is_labeled:
            x, label_name = choose_pair(variables, x, source.y, origin, prefix)
            y, notes = self._parse_label_variable(variables, label_name, origin)
        sample_count = _count_labels(labels if y is None else y)
        x = x or choose_matrix(variables, sample_count, self.layout, origin, f"{prefix}x")
        orientation = self.config.samples
        if self.layout and self.is_labeled:
            orientation = orientation or ("columns" if self.layout.transposed else "rows")
        array = get_variable(variables, x, origin)
        samples = orient_samples(array, f"{x!r} in {origin}", sample_count, orientation, self.layout)
        samples.is_finite = x in variables.finite_names
        return replace(samples, y=y, groups=groups, sample_weight=weights, notes=samples.notes + notes)

    def _parse_table(self, table: Table, x: Any, y: Any, labels: ExternalLabels, prefix: str) -> Samples:
        parser = TableSampleParser(self.config, self.targets, self.features, self.layout, prefix)
        has_labels = self.is_labeled and labels is None
        if self._has_samples_in_columns(table, labels):
            return parser.parse_columns(table, y, has_labels)
        return parser.parse_rows(table, x, y, has_labels)

    def _has_samples_in_columns(self, table: Table, labels: ExternalLabels) -> bool:
        if isinstance(labels, Table) and table.has_header and not self.config.samples:
            if 2 * count_matches(table.header, labels) > len(table.header):
                return True
            if any(
                count_matches(table.columns[i].strings.tolist(), labels) > 2
                for i in filter(table.is_text, table.indices)
            ):
                return False
        if self.layout is None and self.config.samples:
            return self.config.samples == "columns"
        if (count := _count_labels(labels)) not in (None, table.row_count):
            return count == sum(not table.is_row_names(index) for index in table.indices)
        if not (self.layout and self.layout.transposed):
            return False
        if self.layout.feature_names:
            return table.get_index(self.layout.feature_names[-1]) is None and any(
                map(table.is_text, table.indices)
            )
        return table.row_count == self.layout.n_features


def _count_labels(labels: ExternalLabels) -> int | None:
    return None if labels is None else labels.row_count if isinstance(labels, Table) else len(labels)


def _describe_labels(array: np.ndarray, origin: str) -> str:
    encoding = "" if find_one_hot_axis(array) is None else ", one-hot; classes are numbered from 0"
    return f"The labels are {origin}{encoding}."
