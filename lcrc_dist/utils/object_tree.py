"""Replacement of values that are nested in containers and in objects' attributes."""

import copy
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any


def replace_nested(root: Any, replace: Callable[[Any], Any]) -> Any:
    """Return `root` with each nested value replaced by `replace(value)`. `root` is not modified.

    `replace` returns its argument to keep a value, whose children are then visited. Only the containers and
    objects above a replaced value are copied.
    """
    results: dict[int, Any] = {}

    def visit(value: Any) -> Any:
        if id(value) not in results:
            results[id(value)] = value  # ends reference cycles
            replacement = replace(value)
            results[id(value)] = visit_children(value) if replacement is value else replacement
        return results[id(value)]

    def visit_children(value: Any) -> Any:
        if type(value) in (list, tuple):
            items = [visit(item) for item in value]
            is_changed = any(new is not old for new, old in zip(items, value, strict=True))
            return type(value)(items) if is_changed else value
        if isinstance(value, type | FunctionType | ModuleType):
            return value
        children = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        changes = {key: new for key, old in children.items() if (new := visit(old)) is not old}
        if not changes:
            return value
        result = copy.copy(value)
        (result if isinstance(result, dict) else vars(result)).update(changes)
        return result

    return visit(root)
