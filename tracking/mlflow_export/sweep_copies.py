"""Finding the copies of a sweep directory. They have the same id, so they share one experiment."""

import json
import socket
from collections.abc import Iterable, Mapping
from pathlib import Path

from tracking.mlflow_export.entities import compute_digest
from tracking.storage.files import MANIFEST_FILE

_LOCATION_TAG_PREFIX = "mlflow.lcrc.location."


def build_location_tag(sweep_directory: Path) -> dict[str, str]:
    """Return the experiment tag by which a tracking server remembers a directory that exported to it."""
    location = json.dumps([socket.gethostname(), str(sweep_directory.resolve())])
    return {_LOCATION_TAG_PREFIX + compute_digest(location): location}


def find_local_copy(sweep_directory: Path, sweep_id: str, candidates: Iterable[Path]) -> str | None:
    for candidate in candidates:
        try:
            candidate_id = json.loads((candidate / MANIFEST_FILE).read_bytes())["id"]
        except OSError, ValueError, KeyError, TypeError:  # not a sweep directory
            continue
        if candidate_id == sweep_id and not candidate.samefile(sweep_directory):
            return str(candidate)
    return None


def find_tagged_copy(sweep_directory: Path, sweep_id: str, experiment_tags: Mapping[str, str]) -> str | None:
    """Return another directory that exported the sweep. One on another host is assumed to still exist."""
    for key, location in experiment_tags.items():
        if key.startswith(_LOCATION_TAG_PREFIX):
            host, path = json.loads(location)
            if host != socket.gethostname() and Path(path).resolve() != sweep_directory.resolve():
                return f"{host}:{path}"
            if copy := find_local_copy(sweep_directory, sweep_id, [Path(path)]):
                return copy
    return None
