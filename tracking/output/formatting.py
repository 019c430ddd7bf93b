"""Formatting of names and numbers, shared by the terminal, the figures and the report."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from lcrc_dist.values import OBJECT_TAG, get_tag

# Computed on the samples that the model was fitted to, although stored as validation and test metrics.
TRAINING_METRICS = frozenset({"ebic"})

_NON_STRING_LITERAL = re.compile(r"true|false|None|-?inf|-?\d[\d.e+-]*|")


def escape_control_characters(text: str) -> str:
    """Replace control characters with escapes, so that `text` cannot control a terminal or break a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def get_short_names(names: Iterable[str]) -> dict[str, str]:
    """Map each parameter name, such as "model.lam", to its name without the step, if that is unique."""
    suffixes = {name: name.partition(".")[2] or name for name in names}
    counts = Counter(suffixes.values())
    return {name: suffix if counts[suffix] == 1 else name for name, suffix in suffixes.items()}


def format_value(value: Any) -> str:
    """Format a measured or sampled value, with floats rounded to three significant digits."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"
    if isinstance(value, list):
        return "×".join(map(format_value, value))
    return str(value)


def format_literal(value: Any) -> str:
    """Format a value of the sweep file exactly, so that 1, 1.0, true and "1" differ."""
    if isinstance(value, str) and not _NON_STRING_LITERAL.fullmatch(value):
        return value
    if isinstance(value, dict) and (tag := get_tag(value) or (OBJECT_TAG in value and OBJECT_TAG)):
        return str(value[tag])
    if value is None or isinstance(value, float):
        return repr(value)
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def is_percentage(metric: str) -> bool:
    return metric == "rate" or metric.endswith("accuracy")


def format_metric_name(metric: str) -> str:
    return f"{metric} (%)" if is_percentage(metric) else metric


def format_score_source(metric: str, test_set: str | None = None) -> str:
    """Name the samples on which `metric` was computed. `test_set` is None for a trial's score."""
    if metric in TRAINING_METRICS:
        return "training" if test_set is None else "refit training"
    if test_set is None:
        return "mean" if metric.endswith("_seconds") else "validation"
    return test_set if test_set == "test" else f"test {test_set}"


def format_score_title(metric: str, test_set: str | None = None) -> str:
    """Return a title such as "test rate (%)"."""
    return f"{format_score_source(metric, test_set)} {format_metric_name(metric)}"


def to_display_unit(metric: str, score: float) -> float:
    """Convert `score` to the unit that `format_metric_name` shows."""
    return 100 * score if is_percentage(metric) else score


def format_score(metric: str, score: float | None, std: float | None = None) -> str:
    if score is None:
        return ""
    if is_percentage(metric):
        digits = f"{100 * score:.2f}"
    else:
        digits = f"{score:.0f}" if 1e4 <= abs(score) < 1e9 else f"{score:#.5g}"
    return digits if std is None else f"{digits} {format_std(metric, std)}"


def format_std(metric: str, std: float) -> str:
    return f"± {100 * std:.2f}" if is_percentage(metric) else f"± {format_value(std)}"


def format_p_value(p_value: float) -> str:
    return "< 0.001" if p_value < 0.001 else f"{p_value:.2g}"


def format_p_equation(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def format_count(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1e3:.3g} ms"
    if seconds < 120:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.3g} min" if seconds < 7200 else f"{seconds / 3600:.3g} h"


def format_size(size_bytes: int) -> str:
    unit, factor = next(
        each for each in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1)) if max(size_bytes, 1) >= each[1]
    )
    return f"{format_value(size_bytes / factor)} {unit}"
