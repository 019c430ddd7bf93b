"""Writing and verifying artifact files in a local directory.

MLflow's `log_artifacts` overwrites files in place, so an artifact is never a hard link to a sweep's file.
"""

import os
import zlib
from collections.abc import Mapping
from pathlib import Path

from tracking.mlflow_export.entities import Files

_CHUNK_BYTES = 2**20


def write_files(directory: Path, files: Files) -> None:
    for parent in {(directory / name).parent for name in files}:
        parent.mkdir(parents=True, exist_ok=True)
    for name, source in files.items():
        target = directory / name
        target.unlink(missing_ok=True)  # it may be a hard link
        if isinstance(source, bytes):
            target.write_bytes(source)
        else:
            source.copy(target)  # copy-on-write, where the file system supports it


def link_shared_file(target: Path, shared_path: Path, content: bytes) -> None:
    """Make `target` a hard link to `shared_path`, which is created or repaired to hold `content`."""
    if not (shared_path.is_file() and shared_path.read_bytes() == content):
        write_files(shared_path.parent, {shared_path.name: content})
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        os.link(shared_path, target)
    except OSError:  # the file system has no hard links, or too many of this file
        target.write_bytes(content)


def compute_checksum(source: Path | bytes) -> int:
    if isinstance(source, bytes):
        return zlib.crc32(source)
    checksum = 0
    with source.open("rb", buffering=0) as file:
        while chunk := file.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def are_files_intact(directory: Path, checksums: Mapping[str, int]) -> bool:
    try:
        return all(compute_checksum(directory / name) == checksum for name, checksum in checksums.items())
    except FileNotFoundError, NotADirectoryError:
        return False
