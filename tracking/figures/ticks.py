"""The limits and tick labels of a chart's axis, computed before drawing so that margins can be sized."""

import math
from dataclasses import dataclass

import numpy as np
from matplotlib.ticker import LogLocator, MaxNLocator

from lcrc_dist.tasks.panels import Axis

_PADDING_FRACTION = 0.06
_MAX_MAGNITUDE = 1e150  # matplotlib's transforms overflow near the limits of float
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Scale:
    limits: tuple[float, float]
    ticks: list[float]
    labels: list[str]


def mask_undrawable(axis: Axis | None, values: object) -> np.ndarray:
    """Return `values` as floats, with NaN for those that `axis` cannot show."""
    array = np.asarray(values, dtype=float)
    minimum = 1 / _MAX_MAGNITUDE if axis and axis.log else -_MAX_MAGNITUDE
    return np.where((array >= minimum) & (array <= _MAX_MAGNITUDE), array, np.nan)


def compute_scale(axis: Axis, values: np.ndarray) -> Scale:
    if axis.categories:
        count = len(axis.categories)
        return Scale((-0.5, count - 0.5), list(range(count)), list(axis.categories))
    values = mask_undrawable(axis, np.append(values, axis.extent or ()))
    values = values[~np.isnan(values)]
    low, high = (float(values.min()), float(values.max())) if len(values) else (1.0, 1.0)
    if axis.log:
        low, high = (10**exponent for exponent in _pad_interval(math.log10(low), math.log10(high), 0.3))
    else:
        low, high = _pad_interval(low, high, 1.0 if axis.is_integer else max(0.01 * abs(high), 1e-100))
    if axis.log and high > 8 * low:
        multiples = (1,) if high > 150 * low else (1, 2, 5)
        candidates = LogLocator(subs=multiples, numticks=6).tick_values(low, high)
    else:
        locator = MaxNLocator(5, steps=[1, 2, 5, 10], integer=axis.is_integer, min_n_ticks=2)
        candidates = locator.tick_values(low, high)
    ticks = [float(tick) for tick in candidates if low <= tick <= high]
    return Scale((low, high), ticks, [_format_tick(tick, axis.log) for tick in ticks])


def _pad_interval(low: float, high: float, default_padding: float) -> tuple[float, float]:
    is_degenerate = high - low <= max(1e-9 * abs(high), 1e-100)
    padding = default_padding if is_degenerate else _PADDING_FRACTION * (high - low)
    return low - padding, high + padding


def _format_tick(value: float, log: bool) -> str:
    # Unicode superscripts, because matplotlib's math parser takes longer to load than a figure to draw.
    if value and not (0.01 if log else 1e-4) <= abs(value) < (1e4 if log else 1e7):
        mantissa, exponent = f"{value:.9e}".split("e")
        factor = f"{float(mantissa):.10g}×".removeprefix("1×")
        return f"{factor}10{str(int(exponent)).translate(_SUPERSCRIPTS)}".replace("-", "−")
    return f"{value + 0:.10g}".replace("-", "−")
