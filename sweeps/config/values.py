"""Parsing a parameter's fixed values into their stored form, which JSON can represent."""

import ast
import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from lcrc_dist.errors import InputError, format_error
from lcrc_dist.values import IMPORT_TAG, LITERAL_TAG, decode_value, get_tag

RANGE_KEYS = frozenset({"low", "high", "log", "step", "choices", "when"})


def is_range_table(value: Any) -> bool:
    return isinstance(value, Mapping) and "kind" not in value and not RANGE_KEYS.isdisjoint(value)


def parse_compared_values(value: Any, key: str) -> list[Any]:
    """Return the values that `key` compares: those of a list, or else `value` alone."""
    is_list = isinstance(value, list | tuple | range) or (hasattr(value, "ndim") and value.ndim > 0)
    values = list(value) if is_list else [value]
    if not values:
        raise InputError(f"{key}: the list of values to compare is empty")
    if any(map(is_range_table, values)):
        raise InputError(f"{key}: a list compares fixed values. To compare ranges, repeat the table")
    return [parse_value(each, key) for each in values]


def parse_value(value: Any, key: str) -> Any:
    if isinstance(value, Mapping) and set(value) == {"value"}:
        return _encode_literal(_to_builtin(value["value"], key))
    value = _to_builtin(value, key)
    if tag := get_tag(value):
        try:
            decoded = decode_value(value)
        except Exception as error:  # a user's module can raise any exception
            expected = "a Python literal" if tag == LITERAL_TAG else "an importable package.module:name"
            raise InputError(f"{key}: {value[tag]!r:.80} is not {expected} ({format_error(error)})") from None
        return value if tag == IMPORT_TAG else _encode_literal(_to_builtin(decoded, key))
    if isinstance(value, dict):  # TOML's keys are always text, and class_weight = {0 = 1} means integers
        value = {int(name) if _is_integer(name) else name: item for name, item in value.items()}
    return _encode_literal(value)


def format_label(value: Any) -> str:
    """Return a stored value as it appears in a study's id."""
    if get_tag(value) == IMPORT_TAG:
        return str(value[IMPORT_TAG]).rpartition(":")[2]
    value = decode_value(value) if get_tag(value) else value
    return "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def to_comparison_key(value: Any) -> str:
    """Return a text that is equal for equal stored values. Tuples equal lists, as format 1 had only lists."""
    return json.dumps(
        ast.literal_eval(value[LITERAL_TAG]) if get_tag(value) == LITERAL_TAG else value, default=str
    )


def _is_integer(name: Any) -> bool:
    return isinstance(name, str) and re.fullmatch(r"0|-?[1-9][0-9]*", name) is not None


def _to_builtin(value: Any, key: str) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {_to_builtin(name, key): _to_builtin(item, key) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(_to_builtin(item, key) for item in value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise InputError(
        f"{key}: should hold numbers, text, booleans, or lists or tables of them; got {value!r:.60}. "
        'Write an estimator as { kind = "module:Class" }, and a function as { import = "module:name" }'
    )


def _encode_literal(value: Any) -> Any:
    if repr(json.loads(json.dumps(value, skipkeys=True))) == repr(value):
        return value
    # literal_eval has no name for infinity, but this number overflows to it.
    return {LITERAL_TAG: re.sub(r"(?<=[\s(\[-])inf(?=[,)\]}])", "1e999", repr(value))}
