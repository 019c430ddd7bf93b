"""Reading the parameters of users' classes and functions."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from typing import Any


def get_parameters(target: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Annotations stay text, since they may name types that are imported only for a type checker."""
    return inspect.signature(target, annotation_format=Format.STRING).parameters
