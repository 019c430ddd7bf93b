"""The [data] and [splits] tables of a sweep file."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from lcrc_dist.config import ConfigModel


def _wrap_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | os.PathLike) else value


def _convert_path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _convert_to_strings(value: Any) -> Any:
    return list(map(str, value)) if isinstance(value := _wrap_in_list(value), list) else value


def _check_label_pattern(pattern: str) -> str:
    try:
        if re.compile(pattern).groups:
            return pattern
    except re.error as error:
        raise ValueError(f"invalid regular expression: {error}") from None
    raise ValueError("the pattern needs a group around the label, as in '^([a-z]+)_'")


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):  # which would be read as a column's number
        raise ValueError(f"should name a column or a variable, not {str(value).lower()}")
    return value


def _check_import_path(kind: Any) -> Any:
    if isinstance(kind, str) and ":" not in kind:
        raise ValueError(f'should be an import path such as "sklearn.model_selection:KFold", not {kind!r}')
    return kind


MAX_SPLITS = 1000  # per repeat
Builtin = Literal["digits", "olivetti", "lfw"]
BUILTINS = get_args(Builtin)
Count = Annotated[int, Field(ge=1)]
Fraction = Annotated[float, Field(gt=0, lt=1)]
FileName = Annotated[str, Field(min_length=1), BeforeValidator(_convert_path)]
Positions = Annotated[list[Count], Field(min_length=1), BeforeValidator(_wrap_in_list)]


class ReaderConfig(ConfigModel):
    """The keys that determine how a table is parsed, for every task."""

    ignore: Annotated[list[str | int], BeforeValidator(_wrap_in_list)] | None = None
    header: bool | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | int | None = None
    missing_values: Annotated[list[str], BeforeValidator(_convert_to_strings)] | None = None


class MatrixSourceConfig(ReaderConfig):
    """The location of an unlabeled matrix. `x` names a variable or columns, or is an array."""

    path: FileName | None = None
    x: Any = None


class SourceTable(ConfigModel):
    """The location of one set of samples. `x` and `y` name variables or columns, or are arrays."""

    path: FileName | None = None
    x: Any = None
    y: Any = None
    y_path: FileName | None = None


class NamedTestTable(SourceTable):
    """A `[data.tests.NAME]` table: a test set from its own source, or from positions within each class."""

    positions: Positions | None = None

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.positions is None and self.path is None and self.x is None:
            raise ValueError("a test set needs path, x or positions")
        if self.positions and any(key is not None for key in (self.path, self.x, self.y, self.y_path)):
            raise ValueError("positions selects from the training file, so it excludes path, x and y")
        return self


_TRAINING_KEYS = ("test_fraction", "train_per_class", "train_size", "train_positions", "index_files")
TEST_PROTOCOL_KEYS = ("test_fraction", "index_files", "test_per_class", "test_size")
_MUTUALLY_EXCLUSIVE_KEYS = [
    ("path", "builtin"),
    _TRAINING_KEYS,
    (*TEST_PROTOCOL_KEYS, "tests", "test_path"),
    (*TEST_PROTOCOL_KEYS, "tests", "test_x"),
    ("index_files", "min_per_class"),
    ("label_pattern", "y_path"),
    ("groups", "train_per_class", "train_size"),
    *(("builtin", key) for key in ("x", "y", "y_path", "ignore")),
]


class DataTable(ReaderConfig, SourceTable):
    """The ``[data]`` table of a supervised sweep: the samples, and the test protocol.

    Every parameter defaults to None, which means that it is inferred or unused. A column is given by its
    name or by its number: 1 is the first and -1 the last.

    Parameters
    ----------
    path : str or Path
        The data file, or a directory of images or Parquet files.
    builtin : {"digits", "olivetti", "lfw"}
        A built-in data set, instead of `path`.
    x : str, list of str or int, array-like, sparse matrix or DataFrame
        The variable with the samples, the feature columns, or the samples themselves.
    y : str, int or array-like
        The variable or column with the target, or the target itself.
    y_path : str or Path
        A second file with the target. `y` then refers to that file.
    target_type : {"classes", "continuous"}
        The meaning of a numeric target.
    groups : str, int or array-like
        The group of each sample. No group is on both sides of a split.
    sample_weight : str, int or array-like
        The variable or column with the weight of each sample, or the weights themselves.
    ignore : list of str or int
        Columns, or subdirectories of images, to leave out. ``[]`` keeps a column that looks like an id.
    column_types : dict of str to {"number", "category", "date"}
        The types of feature columns, where the inferred ones are wrong.
    missing_values : list of str or numbers
        The values that denote a missing label or feature, besides an empty cell.
    samples : {"rows", "columns"}
        The axis along which the samples lie.
    header : bool
        Whether the first row of a text table or spreadsheet is a header.
    decimal : {".", ","}
        The decimal mark of a text table.
    sheet : str or int
        The name or the 1-based number of a workbook's sheet.
    day_first : bool
        Whether an ambiguous date such as 01/02/2024 starts with the day.
    index_base : {0, 1}
        The index of the first feature in a libsvm file.
    case_sensitive : bool
        Whether labels or categories that differ only in letter case are distinct.
    image_shape : tuple of (int, int)
        The height and width that images are resized to; for a matrix, the shape of a sample.
    image_order : {"C", "F"}
        Whether a sample lists its pixels row by row or column by column.
    color : bool
        Whether color images keep their three channels. By default they are converted to grayscale.
    label_pattern : str
        A regular expression whose first group is the label, in an image's relative path without its suffix.
    split_directories : bool
        Whether directories with names such as ``train`` and ``test`` are data sets, as opposed to classes.
    pages : {"all", "first"}
        The pages of a multi-page image that are samples.
    min_per_class : int
        Classes with fewer samples are left out.
    test_path, test_x, test_y, test_y_path : as `path`, `x`, `y` and `y_path`
        The source of a given test set.
    tests : dict of str to dict
        Named test sets, each with ``path``, ``x``, ``y`` and ``y_path``, or with ``positions``.
    test_fraction : float
        The fraction of each class to test on.
    train_per_class, test_per_class : int
        The number of training and of test samples in each class.
    train_size, test_size : int
        The total number of training and of test samples.
    train_positions : list of int
        The 1-based positions of the training samples within each class.
    index_files : list of str or Path
        Files, directories or patterns with the training and test indices of each repeat.
    repeats : int
        The number of times that the test protocol is drawn.
    """

    builtin: Builtin | None = None
    target_type: Literal["classes", "continuous"] | None = None
    groups: Any = None
    sample_weight: Annotated[Any, AfterValidator(_reject_boolean)] = None
    samples: Literal["rows", "columns"] | None = None
    column_types: dict[str, Literal["number", "category", "date"]] | None = None
    day_first: bool | None = None
    index_base: Literal[0, 1] | None = None
    case_sensitive: bool | None = None
    image_shape: tuple[Count, Count] | None = None
    image_order: Literal["C", "F"] | None = None
    color: bool | None = None
    label_pattern: Annotated[str, AfterValidator(_check_label_pattern)] | None = None
    split_directories: bool | None = None
    pages: Literal["all", "first"] | None = None
    min_per_class: Count | None = None

    test_path: FileName | None = None
    test_x: Any = None
    test_y: Any = None
    test_y_path: FileName | None = None
    tests: dict[str, NamedTestTable] | None = None

    test_fraction: Fraction | None = None
    train_per_class: Count | None = None
    test_per_class: Count | None = None
    train_size: Count | None = None
    test_size: Count | None = None
    train_positions: Positions | None = None
    index_files: Annotated[list[FileName], Field(min_length=1), BeforeValidator(_wrap_in_list)] | None = None
    repeats: Annotated[int, Field(ge=1, le=1000)] | None = None

    @model_validator(mode="after")
    def _check_key_combinations(self) -> Self:
        given = {key for key, value in self if value is not None}
        if not given & {"path", "builtin"} and (self.x is None or is_name(self.x)):
            raise ValueError('set path to a data file or a directory of images, or builtin = "digits"')
        for keys in _MUTUALLY_EXCLUSIVE_KEYS:
            if len(conflict := [key for key in keys if key in given]) > 1:
                raise ValueError(f"{conflict[0]} and {conflict[1]} are mutually exclusive: keep one")
        for keys, required in [
            (("test_y", "test_y_path"), ("test_x", "test_path")),
            (("test_per_class", "test_size"), ("train_per_class", "train_size", "train_positions")),
        ]:
            if (present := sorted(given.intersection(keys))) and given.isdisjoint(required):
                raise ValueError(f"{present[0]} needs {' or '.join(required)}")
        return self

    @property
    def test_sets(self) -> dict[str, NamedTestTable]:
        """The test sets that the table names. The single one of `test_path` or `test_x` is "test"."""
        if self.test_path is None and self.test_x is None:
            return self.tests or {}
        single = NamedTestTable(path=self.test_path, x=self.test_x, y=self.test_y, y_path=self.test_y_path)
        return {"test": single}


class SplitsTable(ConfigModel):
    """The ``[splits]`` table of a sweep: the validation splits of the training data.

    Parameters
    ----------
    count : int, default=4
        The number of random splits.
    validation_fraction : float, default=0.5
        The fraction of the training data that each random split holds out.
    folds : int, default=None
        The number of folds of a k-fold cross-validation, instead of the other two parameters.
    kind : str or splitter, default=None
        A scikit-learn splitter, or an import path such as ``"sklearn.model_selection:TimeSeriesSplit"``,
        instead of the other parameters. Further keys are the arguments of the class at that path.
    """

    model_config = ConfigDict(extra="allow")

    count: Annotated[int, Field(ge=1, le=MAX_SPLITS)] = 4
    validation_fraction: Fraction = 0.5
    folds: Annotated[int, Field(ge=2, le=MAX_SPLITS)] | None = None
    kind: Annotated[Any, AfterValidator(_check_import_path)] = None

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, raw: Any) -> Any:
        if not isinstance(raw, Mapping) or raw.get("kind") is None:
            return super()._check_keys(raw)  # type: ignore[operator]
        if conflict := [key for key in raw if key != "kind" and key in cls.model_fields]:
            raise ValueError(f"kind and {conflict[0]} are mutually exclusive: keep one")
        return raw  # the other keys are checked against the splitter's signature

    @model_validator(mode="after")
    def _check_folds(self) -> Self:
        for key in ("count", "validation_fraction"):
            if self.folds and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"folds and {key} are mutually exclusive: keep one")
        return self


def is_name(value: Any) -> bool:
    """Return whether `value` names a variable or a column, as opposed to containing data."""
    return isinstance(value, str | int)


def are_names(value: Any) -> bool:
    """Return whether `value` is a name or a list of names."""
    return is_name(value) or (isinstance(value, list) and all(map(is_name, value)))
