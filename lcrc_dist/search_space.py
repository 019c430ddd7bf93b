"""The distributions of searched parameters. This module imports nothing heavy, for read-only commands."""

import itertools
import json
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, ClassVar

MAX_TRIALS = 1_000_000  # per study and repeat


@dataclass(frozen=True)
class _Conditional:
    # The parameter is active only if each of these parameters has one of the listed values.
    when: dict[str, list[Any]] = field(default_factory=dict, kw_only=True)

    def is_active(self, params: Mapping[str, Any]) -> bool:
        return all(
            name in params and to_value_key(params[name]) in map(to_value_key, values)
            for name, values in self.when.items()
        )


@dataclass(frozen=True)
class NumericRange(_Conditional):
    """The interval from `low` to `high`, both included, on a log scale or in multiples of `step`.

    With `quantiles`, the values at equally spaced probabilities, it has that distribution instead.
    """

    type_name: ClassVar[str]

    low: float
    high: float
    log: bool = False
    step: float | None = None
    quantiles: list[float] | None = None

    @property
    def size(self) -> int | None:
        """The number of values, or None if the range is continuous or on a log scale."""
        if self.low == self.high:
            return 1
        return round((self.high - self.low) / self.step) + 1 if self.step else None

    def get_value_at(self, position: float) -> Any:
        """Map `position` in [0, 1] to a value. Each value of a finite range has an equal interval."""
        if self.quantiles:
            index = _get_index_at(position, len(self.quantiles) - 1)
            below, above = self.quantiles[index : index + 2]
            return self.round_value(below + (above - below) * (position * (len(self.quantiles) - 1) - index))
        if size := self.size:
            return self.round_value(self.low + _get_index_at(position, size) * (self.step or 1))
        if self.log:
            return self.round_value(self.low * (self.high / self.low) ** position)
        return self.round_value(self.low + (self.high - self.low) * position)

    def get_position(self, value: float) -> float:
        """Map `value` to [0, 1] on the range's scale."""
        if quantiles := self.quantiles:
            start, stop = bisect_left(quantiles, value), bisect_right(quantiles, value)
            if start < stop or not 0 < start < len(quantiles):  # a discrete value spans several quantiles
                return min(max((start + stop - 1) / 2 / (len(quantiles) - 1), 0), 1)
            below, above = quantiles[start - 1 : start + 1]
            return (start - 1 + (value - below) / (above - below)) / (len(quantiles) - 1)
        low, high, value = map(math.log if self.log else float, (self.low, self.high, value))
        return (value - low) / (high - low) if high > low else 0.5

    def to_config(self) -> dict[str, Any]:
        """Return the range as a sweep file writes it."""
        options = {"log": self.log, "step": self.step, "when": self.when}
        return {"low": self.low, "high": self.high} | {key: value for key, value in options.items() if value}

    def __contains__(self, value: Any) -> bool:
        if type(value) not in (int, float) or not self.low <= value <= self.high:
            return False
        step_count = (value - self.low) / self.step if self.step else 0
        return math.isclose(step_count, round(step_count), abs_tol=1e-6)

    def round_value(self, value: float) -> float:
        return min(max(round_significant(value), self.low), self.high)


@dataclass(frozen=True)
class FloatRange(NumericRange):
    """A range of real numbers."""

    type_name: ClassVar[str] = "float"

    def round_value(self, value: float) -> float:
        return float(super().round_value(value))


@dataclass(frozen=True)
class IntRange(NumericRange):
    """A range of integers. With `quantiles`, it has only the values that they list."""

    type_name: ClassVar[str] = "int"

    @property
    def size(self) -> int | None:
        return super().size or (None if self.log or self.quantiles else int(self.high - self.low) + 1)

    def get_value_at(self, position: float) -> Any:
        if self.quantiles:  # a value between two quantiles may be outside the support
            return round(self.quantiles[round(position * (len(self.quantiles) - 1))])
        return super().get_value_at(position)

    def __contains__(self, value: Any) -> bool:
        return type(value) is int and super().__contains__(value) and value in (self.quantiles or [value])

    def round_value(self, value: float) -> int:
        return round(value)


@dataclass(frozen=True)
class Choices(_Conditional):
    """A finite, unordered set of JSON values. They are equally likely, unless `weights` is set."""

    type_name: ClassVar[str] = "choices"

    choices: list[Any]
    weights: list[float] | None = None  # the probability of each choice

    @property
    def size(self) -> int:
        return len(self.choices)

    @cached_property
    def is_numeric(self) -> bool:
        return all(type(choice) in (int, float) for choice in self.choices)

    @cached_property
    def labels(self) -> list[Any]:
        """One scalar per choice, for Optuna. They differ under ==, for which 1 and 1.0 are equal."""
        labels = [json.dumps(each) if isinstance(each, list | dict) else each for each in self.choices]
        return labels if len(set(labels)) == len(labels) else list(map(json.dumps, self.choices))

    @cached_property
    def label_indices(self) -> dict[Any, int]:
        return _map_to_first_index(self.labels)

    def get_value_at(self, position: float) -> Any:
        if not self.weights:
            return self.choices[_get_index_at(position, self.size)]
        bounds = self._cumulative_weights
        return self.choices[bisect_right(bounds, position * bounds[-1], hi=bisect_left(bounds, bounds[-1]))]

    def get_index(self, value: Any) -> int:
        """Return the index of `value`. Unlike for `list.index`, 1, 1.0 and True are different values."""
        return self._indices[to_value_key(value)]

    def get_position(self, value: float) -> float:
        """Map a numeric choice to [0, 1] by its rank."""
        return self._ranks[value] / (self.size - 1) if self.size > 1 else 0.5

    def __contains__(self, value: Any) -> bool:
        return to_value_key(value) in self._indices

    @cached_property
    def _indices(self) -> dict[str, int]:
        return _map_to_first_index(list(map(to_value_key, self.choices)))

    @cached_property
    def _ranks(self) -> dict[float, int]:
        return _map_to_first_index(sorted(self.choices))

    @cached_property
    def _cumulative_weights(self) -> list[float]:
        return list(itertools.accumulate(self.weights or ()))

    def to_config(self) -> dict[str, Any]:
        return {"choices": self.choices} | ({"when": self.when} if self.when else {})


type Distribution = FloatRange | IntRange | Choices
# By dotted parameter name, such as "model.lam". A parameter comes after those that its `when` names.
type SearchSpace = Mapping[str, Distribution]

_DISTRIBUTION_TYPES: dict[str, type[Distribution]] = {
    cls.type_name: cls for cls in (FloatRange, IntRange, Choices)
}


def encode_distribution(distribution: Distribution) -> dict[str, Any]:
    fields = {"type": distribution.type_name, **asdict(distribution)}
    return {name: value for name, value in fields.items() if name != "weights" or value}


def decode_distribution(fields: Mapping[str, Any]) -> Distribution:
    arguments = dict(fields)
    return _DISTRIBUTION_TYPES[arguments.pop("type")](**arguments)


class _SteppedValues(Sequence[Any]):
    """The values of a finite range, computed on access, since there may be a million."""

    def __init__(self, distribution: NumericRange, size: int) -> None:
        self._distribution, self._indices = distribution, range(size)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        return self._distribution.get_value_at((self._indices[index] + 0.5) / len(self._indices))


def get_grid_values(distribution: Distribution, point_count: int) -> Sequence[Any]:
    """Return every value of a finite distribution, or `point_count` evenly spaced values of another."""
    if isinstance(distribution, Choices):
        return distribution.choices
    if size := distribution.size:
        return _SteppedValues(distribution, size)
    values = (distribution.get_value_at(index / (point_count - 1)) for index in range(point_count))
    return list(dict.fromkeys(values))


def to_value_key(value: Any) -> str:
    """Return a text that is equal only for equal JSON values of equal types, unlike 1, 1.0 and True."""
    return json.dumps(value, sort_keys=True) if isinstance(value, list | dict) else repr(value)


def to_params_key(params: Mapping[str, Any]) -> str:
    return str(sorted((name, to_value_key(value)) for name, value in params.items()))


def drop_inactive(space: SearchSpace, params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of `params` for the parameters of `space` whose conditions hold."""
    active: dict[str, Any] = {}
    for name, distribution in space.items():
        if name in params and (not distribution.when or distribution.is_active(active)):
            active[name] = params[name]
    return active


def get_params_at(space: SearchSpace, positions: Sequence[float]) -> dict[str, Any]:
    """Map a point of the unit cube, with one coordinate per parameter of `space`, to parameters."""
    pairs = zip(space.items(), positions, strict=True)
    return drop_inactive(space, {name: each.get_value_at(position) for (name, each), position in pairs})


def is_in_space(space: SearchSpace, params: Mapping[str, Any]) -> bool:
    active_names = {name for name, distribution in space.items() if distribution.is_active(params)}
    return active_names == params.keys() and all(value in space[name] for name, value in params.items())


def get_finite_axes(space: SearchSpace) -> dict[str, Sequence[Any]] | None:
    """Return all values of each parameter, or None if one has more than a sweep has trials."""
    axes: dict[str, Sequence[Any]] = {}
    for name, distribution in space.items():
        if isinstance(distribution, IntRange) and distribution.quantiles:
            axes[name] = list(dict.fromkeys(map(round, distribution.quantiles)))
        elif isinstance(distribution, IntRange):
            axes[name] = range(int(distribution.low), int(distribution.high) + 1, int(distribution.step or 1))
        elif (distribution.size or math.inf) <= MAX_TRIALS:
            axes[name] = get_grid_values(distribution, 0)
        else:
            return None
    return axes if all(len(values) <= MAX_TRIALS for values in axes.values()) else None


def iterate_points(space: SearchSpace, axes: Mapping[str, Sequence[Any]]) -> Iterator[dict[str, Any]]:
    """Yield each distinct combination of the values in `axes`. The last parameter varies fastest."""

    def extend_point(point: dict[str, Any], names: list[str]) -> Iterator[dict[str, Any]]:
        if not names:
            yield point
        elif not (distribution := space[names[0]]).when or distribution.is_active(point):
            for value in axes[names[0]]:
                yield from extend_point(point | {names[0]: value}, names[1:])
        else:
            yield from extend_point(point, names[1:])

    return extend_point({}, list(axes))


def count_points(space: SearchSpace, axes: Mapping[str, Sequence[Any]], limit: int) -> int:
    """Count what `iterate_points` yields, up to `limit`. Only the axes that a `when` names are iterated."""
    parents, count = {name for distribution in space.values() for name in distribution.when}, 0
    for point in iterate_points(space, {name: axes[name] if name in parents else [None] for name in axes}):
        count += math.prod(len(axes[name]) for name in point if name not in parents)
        if count >= limit:
            return limit
    return count


def round_significant(value: float) -> float:
    """Round to 14 significant digits, which turns 0.30000000000000004 into 0.3."""
    return float(f"{value:.14g}")


def _map_to_first_index[T](items: list[T]) -> dict[T, int]:
    return {item: index for index, item in reversed(list(enumerate(items)))}


def _get_index_at(position: float, size: int) -> int:
    return min(int(position * size), size - 1)
