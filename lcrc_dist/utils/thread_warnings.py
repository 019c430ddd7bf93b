"""Recording and ignoring the warnings of one thread, which `warnings.catch_warnings` cannot do.

The filters and the `showwarning` hook are process-wide, so ours consult context variables. They have no
effect in other threads, nor if a library's own `catch_warnings` restores them later.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from lcrc_dist.utils.shared_context import share_context

# Pairs of a filter's category and the category that it matches, innermost first.
_rules = ContextVar[tuple[tuple[type, type[Warning]], ...]]("rules", default=())
_records = ContextVar[list[Warning] | None]("records", default=None)
_restore_filters = share_context(warnings.catch_warnings)


class _ContextCategory(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return cls is next((each for each, base in _rules.get() if issubclass(category, base)), None)


class _IgnoredWarning(Warning, metaclass=_ContextCategory):
    pass


class _RecordedWarning(Warning, metaclass=_ContextCategory):
    pass


class _WarningRouter:
    def __init__(self, show_warning: Callable[..., None]) -> None:
        self._show_warning = show_warning

    def __call__(self, message: Any, *args: Any, **kwargs: Any) -> None:
        if (records := _records.get()) is None:
            self._show_warning(message, *args, **kwargs)
        else:
            records.append(message)


def ignore_warnings(category: type[Warning] = Warning) -> AbstractContextManager[None]:
    """Ignore this thread's warnings of `category`."""
    return _add_rule(_IgnoredWarning, category)


@contextmanager
def record_warnings() -> Iterator[list[Warning]]:
    """Collect this thread's warnings instead of showing them. No outer filter applies to a UserWarning."""
    records: list[Warning] = []
    with _add_rule(_RecordedWarning, UserWarning), _records.set(records):
        if not isinstance(warnings.showwarning, _WarningRouter):
            warnings.showwarning = _WarningRouter(warnings.showwarning)
        yield records


@contextmanager
def _add_rule(filter_category: type[Warning], category: type[Warning]) -> Iterator[None]:
    with _restore_filters(), _rules.set(((filter_category, category), *_rules.get())):
        warnings.simplefilter("ignore" if filter_category is _IgnoredWarning else "always", filter_category)
        yield
