"""The settings that a file reader takes besides the path."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    """None means that the reader infers the setting."""

    header: bool | None = None
    decimal: str | None = None
    sheet: str | int | None = None
    default_decimal: str | None = None  # applies if the file's numbers are ambiguous
    missing_values: tuple[str, ...] = ()  # strings that mean missing among numbers
