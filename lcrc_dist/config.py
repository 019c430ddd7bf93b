"""The base class of every table in a sweep file: strict types, and errors that name the file's keys."""

from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from lcrc_dist.errors import InputError, suggest_name


class ConfigModel(BaseModel):
    model_config = ConfigDict(
        frozen=True, arbitrary_types_allowed=True, allow_inf_nan=False, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, raw: Any) -> Any:
        for key in raw if isinstance(raw, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest_name(str(key), cls.model_fields)}")
            # pydantic would convert true to 1.
            if isinstance(raw[key], bool) and _is_numeric(cls.model_fields[key].annotation):
                raise ValueError(f"{key} should be a number, not {str(raw[key]).lower()}")
        return raw

    @classmethod
    def parse(cls, raw: Any, table_key: str = "") -> Self:
        """Validate `raw`, the table at the dotted key `table_key`. Raises InputError."""
        try:
            return cls.model_validate(raw)
        except ValidationError as error:
            details = error.errors()[0]
            # pydantic also puts the members of a union, such as "list[int]", into the location.
            keys = [part for part in details["loc"] if isinstance(part, str) and part.isidentifier()]
            location = ".".join(filter(None, [table_key, *keys])) or "sweep file"
            if details["type"] == "value_error":
                cause = str(details["ctx"]["error"])
            elif details["type"] == "missing":
                cause = "this key is required"
            elif details["type"] == "model_type":
                cause = f"should be a table, not {details['input']!r:.60}"
            else:
                cause = f"{details['msg'].removeprefix('Input ')}, not {details['input']!r:.60}"
            raise InputError(f"{location}: {cause}") from None


def _is_numeric(annotation: Any) -> bool:
    if get_origin(annotation) is Annotated:
        return _is_numeric(get_args(annotation)[0])
    if isinstance(annotation, UnionType):
        return all(member is NoneType or _is_numeric(member) for member in get_args(annotation))
    return annotation in (int, float)
