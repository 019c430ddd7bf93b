"""Reading a sweep file and applying overrides."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lcrc_dist.data.formats.text import decode_text
from lcrc_dist.errors import InputError
from sweeps.config.schema import SweepConfig

_MAX_FILE_BYTES = 1_000_000


def load_sweep_config(
    source: str | Path | Mapping[str, Any], overrides: Mapping[str, Any]
) -> tuple[SweepConfig, Path]:
    """Return the sweep's configuration, and the directory that its paths are relative to."""
    if isinstance(source, Mapping):
        raw, base_directory = {"name": "sweep", **_copy_tables(source)}, Path.cwd()
    else:
        path = Path(source)
        raw, base_directory = {"name": path.stem, **_read_toml(path)}, path.absolute().parent
    for key, value in overrides.items():
        _apply_override(raw, key.split("."), value, key)
    return SweepConfig.parse(raw), base_directory


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InputError(
                f"{path} exceeds 1 MB, the limit for a sweep file. For a data file, start with `lcrc init`"
            )
        if (text := decode_text(path.read_bytes())) is None:
            raise InputError(f"{path} is not text. For a data file, start with `lcrc init`")
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"cannot read the sweep file {path}: {error.strerror}") from None
    except RecursionError:
        raise InputError(f"{path} has arrays or tables that are nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def _copy_tables(value: Any) -> Any:
    """Copy dicts and lists, so that overrides do not modify the caller's. Arrays are not copied."""
    if isinstance(value, Mapping):
        return {key: _copy_tables(item) for key, item in value.items()}
    return [_copy_tables(item) for item in value] if isinstance(value, list) else value


def _apply_override(parent: Any, keys: list[str], value: Any, dotted_key: str) -> None:
    """Set a dotted key. In a list of tables it is set in each table, unless an index follows."""
    key, *remaining_keys = keys
    if isinstance(parent, list) and key.isdigit() and int(key) < len(parent) and remaining_keys:
        _apply_override(parent[int(key)], remaining_keys, value, dotted_key)
    elif isinstance(parent, list) and not key.isdigit():
        for table in parent:
            _apply_override(table, keys, value, dotted_key)
    elif not isinstance(parent, dict):
        raise InputError(f"cannot set {dotted_key}: the parent of {key!r} is not a table")
    elif remaining_keys:
        _apply_override(parent.setdefault(key, {}), remaining_keys, value, dotted_key)
    else:
        parent[key] = value
