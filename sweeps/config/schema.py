"""The schema of a sweep file. The task validates [data] and [splits]."""

import re
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from lcrc_dist.config import ConfigModel
from lcrc_dist.errors import InputError, format_error
from lcrc_dist.search_space import MAX_TRIALS
from lcrc_dist.workers.resources import ResourcesConfig


class SamplerSpec(NamedTuple):
    class_path: str  # of a `Sampler`, imported on first use
    is_adaptive: bool = True  # its proposals depend on results; otherwise it takes no options
    is_ask_tell: bool = False  # these take long enough to run in actors
    is_multi_objective: bool = True
    proposal_seconds: float = 0.0  # per trial of two parameters, as scripts/bench_scaling.py measures it


_OPTUNA_MODULE = "sweeps.search.optuna_samplers"
_CUSTOM_SAMPLER = SamplerSpec(f"{_OPTUNA_MODULE}:CustomSampler", is_ask_tell=True)
SAMPLERS = {
    "tpe": SamplerSpec(f"{_OPTUNA_MODULE}:TpeSampler", is_ask_tell=True, proposal_seconds=4e-3),
    "rustuna": SamplerSpec(
        "sweeps.search.rustuna_sampler:RustunaSampler", is_ask_tell=True, proposal_seconds=3e-4
    ),
    "cmaes": SamplerSpec("sweeps.search.cma_sampler:CmaSampler", is_multi_objective=False),
    "nsga2": SamplerSpec(f"{_OPTUNA_MODULE}:Nsga2Sampler", is_ask_tell=True, proposal_seconds=1e-3),
    "qmc": SamplerSpec("sweeps.search.samplers:SobolSampler", is_adaptive=False),
    "random": SamplerSpec("sweeps.search.samplers:RandomSampler", is_adaptive=False),
    "grid": SamplerSpec("sweeps.search.samplers:GridSampler", is_adaptive=False),
}
PRUNERS = ("none", "racing")
_RESERVED_STEP_NAMES = ("data", "preprocess", "features", "model")


def _wrap_in_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _to_lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


StepTables = Annotated[list[dict[str, Any]], BeforeValidator(_wrap_in_list)]


Direction = Annotated[Literal["maximize", "minimize"], BeforeValidator(_to_lower_case)]


def _normalize_component(value: Any, names: Collection[str]) -> Any:
    """Accept one of `names`, an import path, or from Python an object."""
    if not isinstance(value, str | int | float | list | dict) or (isinstance(value, str) and ":" in value):
        return value
    if (name := str(value).strip().lower()) not in names:
        raise ValueError(
            f"should be one of {', '.join(names)}, or an import path module:Class; got {value!r}"
        )
    return name


def get_short_name(name: str) -> str:
    """Return the name by which a user's sampler or pruner knows a parameter."""
    return name.removeprefix("model.")


@contextmanager
def report_component_errors(key: str) -> Iterator[None]:
    """Convert an exception in building `search.KEY` to an InputError."""
    try:
        yield
    except Exception as error:  # a user's class can raise any exception
        raise InputError(f"search.{key}: {format_error(error)}") from None


class SearchConfig(ConfigModel):
    trials: Annotated[int, Field(gt=0, le=MAX_TRIALS)] | None = None
    sampler: Annotated[Any, BeforeValidator(lambda value: _normalize_component(value or "", SAMPLERS))] = (
        "tpe"
    )
    sampler_options: dict[str, Any] = Field(default_factory=dict)
    pruner: Annotated[Any, BeforeValidator(lambda value: _normalize_component(value or "none", PRUNERS))] = (
        "none"
    )
    pruner_options: dict[str, Any] = Field(default_factory=dict)
    early_stopping_trials: PositiveInt | None = None
    enqueue: Annotated[list[dict[str, Any]], BeforeValidator(_wrap_in_list)] = Field(default_factory=list)
    in_flight: PositiveInt = 8
    grid_points: Annotated[int, Field(ge=2)] | None = None
    metric: Annotated[list[str], BeforeValidator(_wrap_in_list)] = Field(default_factory=list)
    direction: Direction | None = None
    objectives: dict[str, Direction] = Field(default_factory=dict)
    positive_label: bool | int | float | str | None = None
    timeout: PositiveFloat | None = None
    trial_timeout: PositiveFloat | None = None

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.objectives and self.direction:
            raise ValueError("objectives gives each metric its direction, so remove the direction key")
        if self.pruner_options and not (isinstance(self.pruner, str) and ":" in self.pruner):
            raise ValueError("pruner_options requires a pruner that is named by its import path")
        if self.sampler_options and not (isinstance(self.sampler, str) and self.sampler_spec.is_adaptive):
            raise ValueError(f"sampler {to_json_value(self.sampler)!r} takes no sampler_options")
        return self

    @property
    def sampler_spec(self) -> SamplerSpec:
        return _CUSTOM_SAMPLER if self.has_custom_sampler else SAMPLERS[self.sampler]

    @property
    def has_custom_sampler(self) -> bool:
        """Whether `sampler` is an Optuna sampler's import path, or its object."""
        return not isinstance(self.sampler, str) or ":" in self.sampler

    @property
    def is_windowed(self) -> bool:
        """Whether trials depend on earlier results, so that `in_flight` limits how many run at once."""
        return (
            self.sampler_spec.is_adaptive or self.pruner != "none" or self.early_stopping_trials is not None
        )


class TrackingConfig(ConfigModel):
    mlflow: bool = True
    keep: NonNegativeInt | None = None
    weights_mb: NonNegativeFloat = 1000.0


class SweepConfig(ConfigModel):
    name: Annotated[str, Field(min_length=1, max_length=200)]
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    data: dict[str, Any] | Annotated[list[dict[str, Any]], Field(min_length=1)] = Field(default_factory=dict)
    splits: dict[str, Any] = Field(default_factory=dict)
    preprocess: StepTables = Field(default_factory=list)
    features: StepTables = Field(default_factory=list)
    steps: dict[str, StepTables] = Field(default_factory=dict)
    model: Annotated[StepTables, Field(min_length=1)]
    search: SearchConfig = Field(default_factory=SearchConfig)
    tracking: TrackingConfig = Field(default_factory=TrackingConfig)
    resources: ResourcesConfig = Field(default_factory=ResourcesConfig)

    @field_validator("steps")
    @classmethod
    def _check_step_names(cls, steps: dict[str, Any]) -> dict[str, Any]:
        for name in steps:
            if name in _RESERVED_STEP_NAMES or not re.fullmatch(r"[A-Za-z]\w*", name) or "__" in name:
                raise ValueError(
                    f"{name!r} must be an identifier other than {', '.join(_RESERVED_STEP_NAMES)}"
                )
        return steps

    @property
    def data_tables(self) -> list[dict[str, Any]]:
        return self.data if isinstance(self.data, list) else [self.data]

    @property
    def step_tables(self) -> dict[str, list[dict[str, Any]]]:
        """The tables of each step that the sweep has, in the order in which samples pass through them."""
        steps = {"preprocess": self.preprocess, "features": self.features, **self.steps, "model": self.model}
        return {name: tables for name, tables in steps.items() if tables}


def to_json_value(value: Any) -> Any:
    """Convert `value` to JSON types. An array of data becomes a description of its shape."""
    if isinstance(value, ConfigModel):
        value = vars(value)
    if isinstance(value, Mapping):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    if getattr(value, "shape", ()) != ():
        return f"<array {' × '.join(map(str, value.shape))}>"
    if hasattr(value, "item"):
        return value.item()
    if isinstance(value, str | int | float | None):
        return value
    # The default text of an object, such as an Optuna sampler, has its address, which differs in each run.
    has_default_text = type(value).__repr__ is object.__repr__
    text = f"{type(value).__module__}:{type(value).__qualname__}" if has_default_text else str(value)
    if (optuna := sys.modules.get("optuna")) and isinstance(value, optuna.samplers.BaseSampler):
        from sweeps.config.optuna_internals import get_listed_values

        # An edited grid must start a revision, or the study would remain exhausted.
        text += f" {to_json_value(values)}" if (values := get_listed_values(value)) else ""
    return text
