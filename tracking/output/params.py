"""Formatting a trial's parameters according to their distributions."""

from collections.abc import Mapping
from typing import Any

from lcrc_dist.search_space import Choices, SearchSpace
from tracking.output.formatting import format_literal, format_value, get_short_names


def format_param(name: str, params: Mapping[str, Any], space: SearchSpace) -> str:
    """Format a sample of a range rounded, and other values exactly. An inactive parameter is empty."""
    if name not in params:
        return ""
    is_exact = name not in space or isinstance(space[name], Choices)
    return format_literal(params[name]) if is_exact else format_value(params[name])


def format_searched_params(params: Mapping[str, Any], space: SearchSpace) -> str:
    names = get_short_names(name for name in space if name in params)
    return " ".join(f"{short}={format_param(name, params, space)}" for name, short in names.items())
