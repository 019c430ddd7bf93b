"""Parameter values that TOML and JSON lack, as tables with one tag.

{"python": "(100, 50)"} is a Python literal, and {"import": "package.module:name"} an importable object.
"""

import ast
from pkgutil import resolve_name
from typing import Any

LITERAL_TAG, IMPORT_TAG = "python", "import"
OBJECT_TAG = "object"  # the description of a value that only the calling process has, such as an estimator


def get_tag(value: Any) -> str | None:
    if isinstance(value, dict) and len(value) == 1:
        ((tag, text),) = value.items()
        if tag in (LITERAL_TAG, IMPORT_TAG) and isinstance(text, str):
            return str(tag)
    return None


def decode_value(value: Any) -> Any:
    """Return the object that an estimator receives for a stored value."""
    if isinstance(value, list):
        return [decode_value(item) for item in value]
    if (tag := get_tag(value)) is None:
        return value
    return ast.literal_eval(value[tag]) if tag == LITERAL_TAG else resolve_name(value[tag])
