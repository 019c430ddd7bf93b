"""Parsing the table of a searched parameter, such as `{ low = 1, high = 10, log = true }`."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Self

from pydantic import Field, model_validator

from lcrc_dist.config import ConfigModel
from lcrc_dist.errors import InputError
from lcrc_dist.search_space import (
    Choices,
    Distribution,
    FloatRange,
    IntRange,
    round_significant,
    to_value_key,
)
from sweeps.config.schema import to_json_value
from sweeps.config.values import parse_value


class RangeConfig(ConfigModel):
    low: float | None = None
    high: float | None = None
    log: bool = False
    step: float | None = None
    choices: list[Any] | None = None
    when: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.choices is not None:
            if self.model_fields_set - {"choices", "when"} or not self.choices:
                raise ValueError(
                    "choices must be a non-empty list, and cannot be combined with low, high, log or step"
                )
        elif self.low is None or self.high is None:
            raise ValueError("a range needs low and high, or choices")
        elif self.low > self.high:
            raise ValueError(f"low ({self.low:g}) is above high ({self.high:g})")
        elif self.log and self.low <= 0:
            raise ValueError(f"a log range needs low > 0, not {self.low:g}")
        elif self.step is not None and (self.log or self.step <= 0):
            raise ValueError("step must be positive, and cannot be combined with log")
        return self


def parse_distribution(raw: Mapping[str, Any], key: str, is_real: bool) -> Distribution:
    """Parse the table at the dotted `key`. Integer bounds give integers, unless the parameter `is_real`."""
    raw = {name: item if name in ("choices", "when") else to_json_value(item) for name, item in raw.items()}
    if "value" in raw and "when" in raw:  # a fixed value under a condition
        raw["choices"] = [{"value": raw.pop("value")}]
    config = RangeConfig.parse(raw, key)
    when = dict(_parse_conditions(config.when, f"{key}.when"))
    if config.low is None or config.high is None:
        choices = [parse_value(choice, f"{key}.choices") for choice in config.choices or ()]
        return Choices(list({to_value_key(choice): choice for choice in choices}.values()), when=when)
    low, high, step = config.low, config.high, config.step
    if step:
        high = round_significant(low + math.floor((high - low) / step + 1e-9) * step)
    if not is_real and all(isinstance(raw.get(name, 1), int) for name in ("low", "high", "step")):
        return IntRange(int(low), int(high), config.log, step and int(step), when=when)
    return FloatRange(low, high, config.log, step, when=when)


def _parse_conditions(
    table: Mapping[str, Any], key: str, prefix: str = ""
) -> Iterator[tuple[str, list[Any]]]:
    for name, values in table.items():
        if isinstance(values, Mapping):  # TOML reads the dotted key features.kind as a nested table
            yield from _parse_conditions(values, key, f"{prefix}{name}.")
        elif not (values := values if isinstance(values, list | tuple) else [values]):
            raise InputError(f"{key}.{name}: the list of values is empty")
        else:
            yield f"{prefix}{name}", [parse_value(value, f"{key}.{name}") for value in values]
