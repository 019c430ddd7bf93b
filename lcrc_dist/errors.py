"""Errors that the command line prints as one line, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

_MAX_MESSAGE_LENGTH = 1000


class InputError(ValueError):
    """Invalid input. The message names the cause, and the command exits with status 2."""


class SweepError(RuntimeError):
    """A sweep could not continue. Its finished trials are kept, and the command exits with status 1."""


def suggest_name(name: str, known_names: Iterable[str], *, list_known: bool = True) -> str:
    """Return a sentence that suggests the known name closest to `name`, or lists all if `list_known`."""
    by_lower_case = {known.lower(): known for known in known_names}
    if matches := get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.5):
        return f"Did you mean {by_lower_case[matches[0]]!r}?"
    return f"Known: {', '.join(sorted(by_lower_case.values())) or 'none'}." if list_known else ""


def format_error(error: BaseException) -> str:
    """Format an exception as one line."""
    text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return " ".join(text.split())[:_MAX_MESSAGE_LENGTH]
