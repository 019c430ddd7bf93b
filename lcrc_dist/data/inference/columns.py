"""Which columns of a table are the labels, the features and the sample names."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from lcrc_dist.data.dataset import Layout
from lcrc_dist.data.errors import MissingLabelsError
from lcrc_dist.data.inference.dates import is_date_column
from lcrc_dist.data.labels import is_integral
from lcrc_dist.data.table import ID_NAME, LABEL_NAME, Table
from lcrc_dist.errors import InputError

# Names decide only between readings whose values are alike: a price or a length, a serial number or a count.
_REMARK_NAME = re.compile(r"(remark|comment|note|description)s?", re.I)
_CODE_NAME = re.compile(r"(.*[ _.-])?(code|number|no|nr|key|serial)\.?", re.I)
_OUTCOME_NAME = re.compile(
    r"y|outcome|result|response|diagnosis|survived|churn(ed)?|default(ed)?|(is_)?(fraud|spam)", re.I
)
_MEASUREMENT_NAME = re.compile(
    r"price|(?<![a-z])(target|cost|charges|salary|wage|sales|revenue|profit|rent|yield|mpg)(?![a-z])", re.I
)
_FEATURE_OR_LABEL_NAME = re.compile(r"class|category", re.I)  # as in a passenger's class
_MAX_CATEGORY_COUNT = 20  # above it, text that is mostly distinct is a name and not a category


def choose_label_column(
    table: Table, name: Any, indices: Sequence[int], key: str, *, allow_continuous: bool = False
) -> int:
    """Return the index of the column `name`, or else of the only plausible label column in `indices`.

    With `allow_continuous`, a plausible regression target makes an unnamed column of classes ambiguous.
    """
    if name is not None:
        return table.require_index(name, key)
    indices = [
        index
        for index in indices
        if LABEL_NAME.fullmatch(table.names[index])
        or not (table.is_empty(index) or _get_exclusion(table, index))
    ] or indices
    candidates = _find_label_candidates(table, indices) if len(indices) > 1 else indices
    if allow_continuous and len(candidates) == 1:
        candidates = sorted({*candidates, *_find_regression_targets(table, indices, candidates[0])})
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        cause = f"the labels could be in any of the columns {table.format_columns(candidates)}"
    else:
        cause = f"none of the columns {table.format_columns(indices)} looks like labels"
    raise MissingLabelsError(
        f"{table.origin}: {cause}. Set {key} to a column's name or number (-1 is the last), "
        f"or {key}_path if the labels are in another file"
    )


def choose_feature_columns(
    table: Table, indices: Sequence[int], notes: list[str], *, keep_ids: bool, typed: Collection[int] = ()
) -> list[int]:
    """Return `indices` without sample names and remarks. Columns in `typed` are always features.

    Raises InputError for a column that may be an id, unless `keep_ids` is true.
    """
    features = []
    # In an otherwise numeric table, a date that never repeats names the samples.
    text_features = [
        index
        for index in filter(table.is_text, indices)
        if index in typed or not _get_exclusion(table, index)
    ]
    for index in indices:
        name = table.get_reference(index)
        if index in typed or (text_features and is_date_column(table, index)):
            features.append(index)
        elif reason := _get_exclusion(table, index):
            hint = " To use it, add it to data.column_types." if is_date_column(table, index) else ""
            notes.append(f"Left out column {name!r}, which {reason}.{hint}")
        elif not keep_ids and _is_unique_id(table, index):
            notes.append(f"Left out column {name!r}, which is an id. To keep it, set data.ignore = [].")
        elif not keep_ids and may_be_id(table, index):
            setting = f'"{name}"' if str(name).isidentifier() else index + 1
            raise InputError(
                f"{table.origin}: column {name!r} may be an id, not a feature. The columns are "
                f"{table.format_columns(table.indices)}. Set data.ignore = [{setting}] to leave it out, "
                "or data.ignore = [] to keep it"
            )
        else:
            features.append(index)
    return features


def match_feature_columns(table: Table, indices: list[int], layout: Layout) -> list[int]:
    """Return the columns with the training data's features: by name, by number, or else by count."""
    names, numbers = layout.feature_names, layout.column_numbers
    has_default_header = table.header == list(map(str, table.indices))  # as pandas numbers columns
    if (
        names
        and not numbers
        and table.has_header
        and not (has_default_header and names[0] not in table.names)
    ):
        return [table.require_index(name, "a feature of the training data is missing") for name in names]
    is_numeric = [kind == "number" for kind in layout.get_column_types()]
    if (
        numbers
        and not table.has_header
        and len(indices) > layout.n_features
        and max(numbers) <= len(table.names)
    ):
        columns = [number - 1 for number in numbers]
        if not any(
            may_be_id(table, index) or (expects_number and table.is_non_numeric(index))
            for index, expects_number in zip(columns, is_numeric, strict=True)
        ):
            return columns
    for is_extra in (
        lambda index: all(is_numeric) and table.is_non_numeric(index),
        lambda index: LABEL_NAME.fullmatch(table.names[index]),
        lambda index: table.is_row_names(index) or may_be_id(table, index),
    ):
        if len(indices) > layout.n_features:
            indices = [index for index in indices if not is_extra(index)]
    if len(indices) == layout.n_features + 1 and all(is_numeric):
        integral = [index for index in indices if is_integral(table.get_values(index))]
        indices = [index for index in indices if [index] != integral]
    if len(indices) != layout.n_features:
        raise InputError(
            f"{table.origin} has {len(indices)} columns that could be features, but the training data has "
            f"{layout.n_features} features. Add the training data's header, or keep only those columns"
        )
    return indices


def get_row_names(table: Table, excluded: Collection[int | None] = ()) -> list[str] | None:
    """Return the cells of the first column that names the rows, or None."""
    for index in table.indices:
        is_candidate = table.is_text(index) or table.header[index] in table.index_columns
        if is_candidate and table.is_row_names(index) and index not in excluded:
            return table.get_text(index).decode().tolist()
    return None


def may_be_id(table: Table, index: int) -> bool:
    """Return whether a column's name or values suggest an identifier."""
    has_id_name = bool(ID_NAME.fullmatch(table.names[index]))
    if table.is_text(index):
        return has_id_name
    if not (has_id_name or float(table.get_values(index, 1)[0]).is_integer()):
        return False
    head = table.get_values(index, 64).astype(float)
    head = head[~np.isnan(head)]
    if not (head == np.rint(head)).all():
        return False
    if has_id_name:
        return True
    if len(head) < 8 or len(set(head.tolist())) < 0.9 * len(head):
        return False
    values = table.get_values(index)
    if is_integral(values) and ((np.diff(values) > 0).all() or (np.diff(np.sort(values)) == 1).all()):
        return True
    is_code = (
        _CODE_NAME.fullmatch(table.names[index]) if table.has_header else _is_leading_outlier(table, index)
    )
    return bool(is_code) and head.min() >= 100 and table.count_distinct(index) >= 0.9 * table.row_count


def _is_unique_id(table: Table, index: int) -> bool:
    if not (ID_NAME.fullmatch(table.names[index]) and may_be_id(table, index)):
        return False
    return len(table.get_text(index).strings) == table.row_count


def _is_leading_outlier(table: Table, index: int) -> bool:
    """Return whether a column is the first, and unlike the next numeric column in type or magnitude."""
    other = (
        next((other for other in table.indices[1:] if not table.is_text(other)), None) if not index else None
    )
    if other is None:
        return False
    values = table.get_values(other, 64)
    return not is_integral(values) or values.max() < table.get_values(index, 64).max() / 10


def _find_label_candidates(table: Table, indices: Sequence[int]) -> list[int]:
    """Return one index if names and positions single out the label column; else all plausible ones."""
    indices = [index for index in indices if not _is_unique_id(table, index)] or indices
    named = [index for index in indices if LABEL_NAME.fullmatch(table.names[index])]
    if named and not (len(named) == 1 and _FEATURE_OR_LABEL_NAME.fullmatch(table.names[named[0]])):
        return named
    first, last = indices[0], indices[-1]
    outcomes = [i for i in indices if _OUTCOME_NAME.fullmatch(table.names[i]) and _has_classes(table, i)]
    if named == [last]:
        return [*outcomes, last]
    discrete = [index for index in indices if _has_classes(table, index)]
    if not named and (named_y := [index for index in outcomes if table.names[index].lower() == "y"]):
        return named_y
    preferred = named or list(filter(table.is_text, discrete)) or discrete
    if len(preferred) != 1:
        return sorted({*preferred, *outcomes, *([last] if preferred and table.has_header else [])})
    # Labels are usually at one end. A column with few values there competes, unless most columns are so.
    competitors = set(outcomes)
    if table.has_header and preferred[0] not in (first, last) and not named:
        competitors |= {first, last}
    elif 2 * (len(discrete) - 2) <= len(indices) - 2:
        end, max_count = (first, 2) if preferred[0] == last else (last, 10)
        if end in discrete and table.count_distinct(end) <= max_count:
            competitors.add(end)
    return sorted({*preferred, *competitors})


def _find_regression_targets(table: Table, indices: Sequence[int], class_index: int) -> list[int]:
    """Return the numeric columns that are as plausible a target as the column `class_index`."""
    name = table.names[class_index]
    if not table.has_header or LABEL_NAME.fullmatch(name) or _OUTCOME_NAME.fullmatch(name):
        return []
    has_coordinates = table.get_index("x") is not None
    numeric = [index for index in indices if not table.is_text(index)]
    # A target is usually last, except in a numbered series (pixel783) or among counts.
    is_last_plausible = not table.names[indices[-1]][-1].isdigit() and not all(
        is_integral(table.get_values(index, 16)) for index in numeric
    )
    return [
        index
        for index in numeric
        if _MEASUREMENT_NAME.search(table.names[index])
        or (_OUTCOME_NAME.fullmatch(table.names[index]) and not has_coordinates)
        or (index == indices[-1] and is_last_plausible)
    ]


def _has_classes(table: Table, index: int) -> bool:
    if table.is_text(index):
        if not table.is_non_numeric(index) or _is_remarks(table, index) or is_date_column(table, index):
            return False
    elif not all(is_integral(np.nan_to_num(table.get_values(index, count))) for count in (16, None)):
        return False
    return 1 < table.count_distinct(index) <= table.row_count / 2


def _get_exclusion(table: Table, index: int) -> str | None:
    """Return why a column is not a feature, or None."""
    if table.is_row_names(index):
        return "names the rows"
    if _is_remarks(table, index):
        return "has remarks or is mostly empty"
    if table.is_non_numeric(index) and not is_date_column(table, index):
        count = table.count_distinct(index)
        if count > max(_MAX_CATEGORY_COUNT, table.row_count / 2):
            return f"has {count} different texts in {table.row_count} rows"
    return None


def _is_remarks(table: Table, index: int) -> bool:
    if _REMARK_NAME.fullmatch(table.names[index]):
        return table.is_text(index) or table.is_empty(index)
    text = table.columns[index]
    return table.is_non_numeric(index) and (len(text.strings) == 1 or text.is_mostly_empty)
