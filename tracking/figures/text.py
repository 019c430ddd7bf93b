"""Measuring, wrapping and shortening the text of figures. Widths are in points."""

import textwrap
from functools import cache

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from tracking.output.formatting import escape_control_characters

FONT_SIZE = 8


def measure_text(text: str) -> float:
    return max(sum(map(_measure_character, line)) for line in text.split("\n"))


@cache
def _measure_character(character: str) -> float:
    """Laying out whole strings would add kerning, which only narrows them, and takes 1 ms per string."""
    return text_to_path.get_text_width_height_descent(character, FontProperties(size=FONT_SIZE), False)[0]


def count_lines(text: str) -> int:
    return text.count("\n") + 1


def _count_fitting_characters(text: str, width: float) -> int:
    if 1.2 * FONT_SIZE * len(text) <= width:
        return len(text)
    return int(len(text) * width / (measure_text(text) or 1))


def wrap_text(text: str, width: float) -> str:
    text = escape_control_characters(text)
    return textwrap.fill(text, max(_count_fitting_characters(text, width), 1), max_lines=6, placeholder="")


def shorten_text(text: str, width: float) -> str:
    """Replace the middle of `text` with an ellipsis, since similar labels often differ only at the end."""
    text = escape_control_characters(text)
    length = _count_fitting_characters(text, width)
    return text if length >= len(text) else f"{text[: length // 2 - 1]}…{text[len(text) - length // 2 :]}"
