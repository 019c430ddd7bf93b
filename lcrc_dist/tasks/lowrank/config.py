"""The [data] keys that all low-rank tasks share, and their simulated data."""

import inspect
from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import model_validator

from lcrc_dist.data.config import Fraction, MatrixSourceConfig, are_names
from lcrc_dist.data.limits import check_allocation
from lcrc_dist.errors import InputError, suggest_name
from lcrc_dist.utils.validation import check_count, check_positive

_MIN_COUNTS = {"hidden": 0, "errors": 0, "seed": 0, "rank": 1, "nonzeros": 1}
_DEFAULT_MIN_COUNT = 4


class LowRankDataConfig(MatrixSourceConfig):
    """From Python, an array may replace the name of a variable."""

    builtin: Literal["simulated"] | None = None
    simulation: dict[str, int | float] | None = None
    test_fraction: Fraction | None = None

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.builtin and (self.path or self.x is not None):
            raise ValueError(f"builtin and {'path' if self.path else 'x'} are mutually exclusive: keep one")
        if not self.builtin and not self.path and (self.x is None or are_names(self.x)):
            raise ValueError('set path to a data file, or builtin = "simulated"')
        if self.simulation is not None and not self.builtin:
            raise ValueError('simulation needs builtin = "simulated"')
        return self

    def run_simulation(
        self, simulator: Callable[..., Any], seed: int, count_elements: Callable[[dict[str, Any]], int]
    ) -> Any:
        """Call a function of `lcrc_dist.lowrank.simulate`. `count_elements` maps its arguments to a size."""
        parameters = inspect.signature(simulator).parameters
        arguments = {
            name: seed if name == "seed" else parameter.default for name, parameter in parameters.items()
        }
        for name, value in (self.simulation or {}).items():
            if name not in arguments:
                raise InputError(f"data.simulation: unknown key {name!r}. {suggest_name(name, arguments)}")
            if isinstance(arguments[name], int):
                check_count(f"data.simulation.{name}", value, _MIN_COUNTS.get(name, _DEFAULT_MIN_COUNT))
            else:
                check_positive(f"data.simulation.{name}", value, or_zero=True)
            arguments[name] = value
        check_allocation(
            "data.simulation", count_elements(arguments), 24
        )  # the data, the truth and the noise
        return simulator(**arguments)
