"""Restoring categories that a CSV parser read as numbers or booleans, as MLflow's server does with 01234."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from lcrc_dist.data.table import normalize_name
from lcrc_dist.errors import InputError


def restore_categories(X: pd.DataFrame, layout: Mapping[str, Any]) -> pd.DataFrame:
    """Return `X` with the training data's spelling for each number or boolean in a categorical feature."""
    names = [normalize_name(str(label)) for label in X.columns]
    feature_names = list(map(normalize_name, layout["feature_names"]))
    if len(names) == len(feature_names) and set(names).isdisjoint(feature_names):
        names = feature_names  # such columns are matched by position
    categories = {normalize_name(name): known for name, known in layout["categories"].items()}
    X = X.copy(deep=False)
    for index, name in enumerate(names):
        if name in categories and not pd.api.types.is_string_dtype(column := X.iloc[:, index]):
            X.isetitem(index, _restore_column(column, categories[name]))
    return X


def _restore_column(column: pd.Series, categories: Sequence[str]) -> pd.Series:
    spellings = defaultdict(list)
    for category in categories:
        spellings[_parse_value(category)].append(category)

    def restore_value(value: Any) -> str:
        text = str(value).removesuffix(".0")
        matches = [value] if isinstance(value, str) else spellings.get(_parse_value(text), [text])
        if len(matches) > 1:
            raise InputError(
                f"the value {text} of feature {column.name!r} could be any of the categories {matches}. "
                "Pass that column as strings; to a served model, in JSON"
            )
        return matches[0]

    return column.astype(object).map({value: restore_value(value) for value in column.dropna().unique()})


def _parse_value(text: str) -> int | float | str:
    for parse in (int, float):  # int first, because float rounds long codes
        with suppress(ValueError):
            return parse(text)
    return text.lower()
