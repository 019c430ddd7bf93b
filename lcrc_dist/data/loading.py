"""From a [data] table to a data set."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lcrc_dist.data.config import TEST_PROTOCOL_KEYS, DataTable, NamedTestTable, SourceTable, is_name
from lcrc_dist.data.dataset import Dataset, Layout, TargetType, count_bytes, get_container, take_rows
from lcrc_dist.data.formats.builtins import load_builtin
from lcrc_dist.data.formats.registry import HDF5, MATLAB, NUMPY
from lcrc_dist.data.inference.variables import find_train_test_pairs
from lcrc_dist.data.labels import concatenate_labels, convert_to_labels, format_shape
from lcrc_dist.data.limits import check_memory, translate_memory_errors
from lcrc_dist.data.samples import Samples, build_feature_matrix, convert_to_frame, infer_layout
from lcrc_dist.data.sources import SampleReader
from lcrc_dist.data.splits.index_files import find_index_files, read_index_file
from lcrc_dist.data.variables import Variables, convert_to_dense
from lcrc_dist.data.weights import check_total_weight, convert_to_weights
from lcrc_dist.errors import InputError


def load_dataset(
    table: DataTable,
    base_directory: Path | str,
    default_target_type: TargetType | None = None,
    *,
    decode_images: bool = True,
) -> Dataset:
    """Read and validate the training and test samples that a ``[data]`` table names.

    Parameters
    ----------
    table : DataTable
        The sources, and the keys that resolve ambiguous input.
    base_directory : str or Path
        The directory that the paths in `table` are relative to.
    default_target_type : {"classes", "continuous"}, default=None
        The type of a numeric target whose values are plausible as both classes and measurements, such as
        ages. If None, such a target needs ``table.target_type``.
    decode_images : bool, default=True
        If False, image files are not decoded and may differ in size. Their rows of ``X`` are then hashes of
        their contents, and ``image_files`` refers to the images.

    Returns
    -------
    Dataset
        The samples of the training source, followed by those of each test source.

    Raises
    ------
    InputError
        If the input is invalid, too large or ambiguous. The message names the key to set.
    """
    reader = SampleReader(
        table, Path(base_directory), default_target_type=default_target_type, decode_images=decode_images
    )
    with translate_memory_errors(table.path or "data.x"):
        return _read_dataset(reader)


def _read_dataset(reader: SampleReader) -> Dataset:
    reader.config = reader.expand_image_splits()
    config = reader.config = _infer_test_variables(reader)
    training = _read_training_samples(reader)
    layout = infer_layout(training, config.image_shape, config.image_order, config.color)
    layout = reader.layout = replace(layout, transposed=training.transposed)
    dataset = _build_dataset(training, layout, reader)
    if config.min_per_class:
        dataset = _drop_small_classes(dataset, config.min_per_class)
    dataset = _check_training_data(dataset, training.origin)
    if training.weight_column is not None:  # a test table may have its columns in another order
        reader.config = config.model_copy(update={"sample_weight": training.weight_column})
    for name, test in config.test_sets.items():
        if test.positions is None:
            prefix = f"data.tests.{name}." if config.tests else "data.test_"
            samples = reader.read_samples(_resolve_test_source(test, training, reader), prefix)
            dataset = _append_test_set(dataset, name, _build_dataset(samples, layout, reader))
    reader.check_file_names_matched()
    return _add_index_files(dataset, reader) if config.index_files else dataset


def _infer_test_variables(reader: SampleReader) -> DataTable:
    """Return the config with the variables filled in, if the file has a training set and a test set."""
    config = reader.config
    has_sources = config.y_path or config.test_sets or config.x is not None or config.y is not None
    if config.path is None or has_sources:
        return config
    if reader.get_format(config.path) not in (MATLAB, NUMPY, HDF5):
        return config
    path, variables = Path(config.path), reader.read_file(config.path)
    assert isinstance(variables, Variables)
    if not (pairs := find_train_test_pairs(reader.exclude_annotations(variables), path.name)):
        return config
    (x, y), (test_x, test_y) = pairs
    for key in TEST_PROTOCOL_KEYS:
        if getattr(config, key):
            raise InputError(
                f"data.{key}: {path.name} has its own test set, {test_x!r}. "
                f"Remove the key, or set data.x to {x!r} to use only that variable"
            )
    return config.model_copy(update={"x": x, "y": y, "test_x": test_x, "test_y": test_y})


def _read_training_samples(reader: SampleReader) -> Samples:
    config = reader.config
    if config.builtin:
        images, labels = load_builtin(config.builtin, config.min_per_class)
        note = f"The built-in {config.builtin} has {len(images)} images of {format_shape(images.shape[1:])}."
        samples = Samples(images, config.builtin, labels, notes=[note])
    else:
        samples = reader.read_samples(config, "data.")
    for key, convert in (("groups", convert_to_labels), ("sample_weight", convert_to_weights)):
        if (value := getattr(config, key)) is not None and not is_name(value):
            setattr(samples, key, convert(value, f"data.{key}"))
        elif value is not None and getattr(samples, key) is None:
            raise InputError(f"data.{key}: {samples.origin} has no column or variable {value!r}")
    samples.check_lengths()
    reader.targets.target_type = reader.targets.target_type or "classes"
    if reader.targets.target_type == "continuous" and samples.y is not None:
        samples.y = reader.targets.parse_array(samples.y, f"the target of {samples.origin}")
        samples.notes.append(f"The target is continuous, from {samples.y.min():g} to {samples.y.max():g}.")
    return samples


def _resolve_test_source(test: NamedTestTable, training: Samples, reader: SampleReader) -> SourceTable:
    """Fill in the defaults of a test set: the training file, and a table's label and feature columns."""
    path = test.path or (reader.config.path if is_name(test.x) else None)
    if path is None and is_name(test.x):
        raise InputError(f"data: the test set {test.x!r} names a variable, but data.path is not set")
    x, y = test.x, test.y
    inherits_columns = y is None and test.y_path is None and training.label_column is not None
    if inherits_columns and (path is None or reader.get_format(path).content == "table"):
        y = training.label_column
        if x is None and isinstance(reader.config.x, list):
            x = reader.config.x
    return SourceTable(path=path, x=x, y=y, y_path=test.y_path)


def _build_dataset(samples: Samples, layout: Layout, reader: SampleReader) -> Dataset:
    X = build_feature_matrix(samples, layout)
    if get_container(X) == "frame" and (missing_count := np.count_nonzero(X.isna().to_numpy())):
        samples.notes.append(f"{samples.origin} has {missing_count} missing values in its features.")
    assert samples.y is not None and reader.targets.target_type
    options = reader.config.model_dump(include={"header", "decimal", "missing_values", "case_sensitive"})
    return Dataset(
        X,
        samples.y,
        samples.groups,
        samples.get_source_names(),
        layout.image_shape,
        layout.image_order,
        layout.feature_names,
        tuple(samples.notes),
        tuple(samples.warnings),
        reader.targets.target_type,
        source_layout=replace(layout, table_options=options | {"day_first": reader.features.day_first}),
        label_source=reader.targets.label_source,
        image_files=np.array(samples.image_files, dtype=object) if samples.image_files else None,
        has_color=samples.has_color,
        sample_weight=samples.sample_weight,
    )


def _check_training_data(dataset: Dataset, origin: str) -> Dataset:
    """Reject a constant target and zero weights, and add a warning if all samples are identical."""
    check_total_weight(dataset.sample_weight, origin)
    if (dataset.y == dataset.y[0]).all():
        noun = "class" if dataset.target_type == "classes" else "target value"
        raise InputError(f"{origin} has only one {noun}, {dataset.y[0].item()!r}; at least two are required")
    # Comparing a few rows decides it for almost all data.
    if not (_are_rows_identical(take_rows(dataset.X, slice(8))) and _are_rows_identical(dataset.X)):
        return dataset
    warning = (
        f"All {len(dataset.y)} samples of {origin} are identical, so no model can do better than chance."
    )
    return replace(dataset, warnings=(*dataset.warnings, warning))


def _are_rows_identical(X: Any) -> bool:
    if get_container(X) == "frame":
        return all(column.nunique(dropna=False) == 1 for _, column in X.items())
    return not abs(X.max(axis=0) - X.min(axis=0)).max()


def _drop_small_classes(dataset: Dataset, min_count: int) -> Dataset:
    if dataset.target_type != "classes":
        raise InputError("data.min_per_class needs classes, but the target is continuous")
    _, class_indices, counts = np.unique(dataset.y, return_inverse=True, return_counts=True)
    if counts.max() < min_count:
        raise InputError(
            f"data.min_per_class: no class has {min_count} samples; the largest has {counts.max()}"
        )
    rows = np.flatnonzero(counts[class_indices] >= min_count)
    note = (
        f"Kept the {(counts >= min_count).sum()} of {len(counts)} classes with at least {min_count} samples."
    )
    return replace(
        dataset,
        X=take_rows(dataset.X, rows),
        y=dataset.y[rows],
        groups=None if dataset.groups is None else dataset.groups[rows],
        sample_weight=None if dataset.sample_weight is None else dataset.sample_weight[rows],
        sources=dataset.sources[rows],
        image_files=None if dataset.image_files is None else dataset.image_files[rows],
        notes=(*dataset.notes, note),
    )


def _append_test_set(dataset: Dataset, name: str, test: Dataset) -> Dataset:
    start = len(dataset.y)
    y = concatenate_labels(dataset.y, test.y)
    if dataset.target_type == "classes" and not np.isin(y[start:], y[: dataset.n_training]).any():
        raise InputError(
            f"data: no label of test set {name!r} (such as {y[start].item()!r}) "
            f"is among the training labels (such as {y[0].item()!r})"
        )
    files = [part.image_files for part in (dataset, test) if part.image_files is not None]
    groups = dataset.groups
    if groups is not None:
        # A group is never empty text, so "" marks a test sample whose group is unknown.
        groups = concatenate_labels(groups, np.full(len(test.y), "") if test.groups is None else test.groups)
    notes = [*test.notes, f"These {len(test.y)} samples are the test set {name!r}."]
    if (weights := dataset.sample_weight) is not None:
        check_total_weight(test.sample_weight, f"test set {name!r}")
        if (test_weights := test.sample_weight) is None:
            test_weights = np.ones(len(test.y))
            notes.append(f"Test set {name!r} has no sample weights, so each of its samples has the weight 1.")
        weights = np.concatenate([weights, test_weights])
    return replace(
        dataset,
        X=_concatenate_rows(dataset.X, test.X, dataset.feature_names),
        y=y,
        groups=groups,
        sample_weight=weights,
        image_files=np.concatenate(files) if len(files) == 2 else None,
        sources=np.concatenate([dataset.sources, np.strings.add(f"{name}: ", test.sources)]),
        notes=(*dataset.notes, *notes),
        warnings=(*dataset.warnings, *test.warnings),
        given_tests={**dataset.given_tests, name: np.arange(start, len(y))},
    )


def _concatenate_rows(first: Any, second: Any, feature_names: tuple[str, ...] | None) -> Any:
    """Stack two feature matrices in the container of `first`, or in a DataFrame if either is one."""
    check_memory("the training and test data together", count_bytes(first) + count_bytes(second))
    if "frame" in (get_container(first), get_container(second)):
        import pandas as pd

        first = convert_to_frame(first, feature_names)
        second = convert_to_frame(second, feature_names).set_axis(first.columns, axis=1)
        categories = dict.fromkeys(first.select_dtypes("category"), "category")
        return pd.concat([first, second], ignore_index=True).astype(categories)
    if get_container(first) == "sparse":
        from scipy.sparse import csr_array, vstack

        return vstack([first, csr_array(second)], format="csr")
    return np.concatenate([first, convert_to_dense(second, "the test set")])


def _add_index_files(dataset: Dataset, reader: SampleReader) -> Dataset:
    config = reader.config
    files = find_index_files([reader.resolve_path(name) for name in config.index_files or ()])
    if config.repeats and config.repeats > len(files):
        raise InputError(f"data.repeats is {config.repeats}, but there are only {len(files)} index files")
    splits, bases = zip(
        *(read_index_file(path, len(dataset.y)) for path in files[: config.repeats]), strict=True
    )
    first_indices = " or ".join(map(str, set(bases)))
    note = f"Each of {len(splits)} index files is a repeat; indices start at {first_indices}."
    return replace(dataset, given_splits=splits, notes=(*dataset.notes, note))
