"""A sweep's stored configuration as a TOML sweep file."""

from collections.abc import Mapping
from typing import Any

import tomlkit

from lcrc_dist.values import LITERAL_TAG

_STEP_TABLES = ("preprocess", "features", "steps", "model")


def format_sweep_file(config: Mapping[str, Any]) -> str:
    tables = {key: _replace_nulls(value, key in _STEP_TABLES) for key, value in config.items()}
    return tomlkit.dumps({key: value for key, value in tables.items() if config[key] not in (None, {}, [])})


def _replace_nulls(value: Any, is_step: bool) -> Any:
    """TOML has no null. In a step, None is a parameter's value. Elsewhere, it means that a key is unset."""
    if isinstance(value, Mapping):
        return {
            key: _replace_nulls(item, is_step)
            for key, item in value.items()
            if is_step or item not in (None, {}, [])
        }
    if isinstance(value, list):
        return [_replace_nulls(item, is_step) for item in value]
    return {LITERAL_TAG: "None"} if value is None else value
