"""Size limits, memory checks before allocation, and the translation of parser errors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lcrc_dist.errors import InputError
from lcrc_dist.utils.memory import MAX_NUMBERS, get_available_memory

MAX_FILE_BYTES = 4_000_000_000
MAX_TEXT_BYTES = 2_000_000_000
MAX_COLUMNS = 100_000
MAX_SPARSE_DIMENSION = 50_000_000
_MIN_CHECKED_BYTES = 100_000_000  # smaller allocations do not justify importing psutil


def check_size(name: str, size: int, limit: int = MAX_NUMBERS, unit: str = "numbers") -> None:
    if size > limit:
        raise InputError(f"{name} is too large: it has {size:,} {unit}, and the limit is {limit:,}")


def check_memory(name: str, byte_count: int) -> None:
    """Raise InputError if `byte_count` more bytes cannot be allocated."""
    if byte_count > _MIN_CHECKED_BYTES and byte_count > (available := get_available_memory()):
        raise InputError(
            f"{name} is too large: it needs {byte_count / 1e9:.2f} GB of memory, "
            f"and {max(available, 0) / 1e9:.2f} GB is available"
        )


def check_allocation(name: str, element_count: int, bytes_per_element: int = 8) -> None:
    """Check an array against both the size limit and the available memory."""
    check_size(name, element_count)
    check_memory(name, element_count * bytes_per_element)


@contextmanager
def translate_memory_errors(name: Path | str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise InputError(f"{name} is too large for the available memory") from None


@contextmanager
def translate_parse_errors(path: Path | str, format_name: str) -> Iterator[None]:
    """Convert a parser's failure to InputError. On corrupt input, parsers raise exceptions of any type."""
    try:
        with translate_memory_errors(path):
            yield
    except InputError, ImportError:
        raise
    except PermissionError:
        raise InputError(f"{path} cannot be read: permission denied") from None
    except Exception as error:
        detail = re.sub(r"\s*<[^>]* at 0x\w+>", "", str(error)) or type(error).__name__
        raise InputError(f"{path} is corrupt, truncated or not {format_name}: {detail!r:.200}") from error
