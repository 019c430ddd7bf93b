"""The contents of a figure as plain data. A panel's `name` is the stem of its file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

type Arrays = Mapping[str, np.ndarray]
type SeriesStyle = Literal[
    "line", "steps", "segments", "dots", "marked line", "ring", "hollow", "crosses", "up", "down"
]

GRAY = -1  # as `Series.color`


@dataclass(frozen=True)
class Axis:
    label: str
    log: bool = False
    extent: tuple[float, float] | None = None  # shown even where there is no data
    categories: Sequence[str] = ()  # the tick labels at 0, 1, 2, ...
    is_integer: bool = False


@dataclass(frozen=True)
class Series:
    """Points that an axis cannot show, such as NaN, are omitted and break a line."""

    x: ArrayLike
    y: ArrayLike
    style: SeriesStyle = "line"
    label: str = ""  # in the legend
    color: int = 0  # an index into the palette, which also selects the marker of a "marked line"
    y_errors: ArrayLike | None = None
    shades: ArrayLike | None = None  # from 0 to 1 for each point; replaces `color`
    annotations: Sequence[str] = ()  # of the first points


@dataclass(frozen=True)
class Chart:
    """Without axes, x and y have the same scale, as in the drawing of a graph."""

    name: str
    title: str
    series: Sequence[Series]
    x: Axis | None = None
    y: Axis | None = None
    shade_axis: Axis | None = None  # its categories are evenly spaced from shade 0 to shade 1


@dataclass(frozen=True)
class Bars:
    name: str
    title: str
    labels: Sequence[str]
    values: Sequence[float]  # not negative
    value_labels: Sequence[str]


@dataclass(frozen=True)
class Images:
    """Arrays of shape (height, width) or (height, width, 3)."""

    name: str
    title: str
    images: Sequence[np.ndarray]
    captions: Sequence[Sequence[str]]  # up to two lines below each image
    value_range: tuple[float, float] | None = None  # black and white; by default, each image's extremes


type Panel = Chart | Bars | Images
