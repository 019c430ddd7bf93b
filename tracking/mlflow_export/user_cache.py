"""Files that MLflow is slow to create, kept in the user's cache directory as zip archives with checksums."""

import io
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

_MAX_ENTRY_COUNT = 32


def get_cached_files(name: str, create_files: Callable[[], dict[str, bytes]]) -> dict[str, bytes]:
    """Return the files of the entry `name`, which is created if it is missing or corrupt."""
    path = user_cache_path("lcrc-dist") / f"mlflow-{name}.zip"
    with suppress(OSError, zipfile.BadZipFile, zlib.error), zipfile.ZipFile(path) as archive:
        files = {member: archive.read(member) for member in archive.namelist()}
        with suppress(OSError):
            path.touch()
        return files
    files = create_files()
    with suppress(OSError):  # the home directory may be read-only
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as directory:
            (temporary_path := Path(directory, path.name)).write_bytes(create_zip(files))
            temporary_path.replace(path)
        entries = sorted(path.parent.glob("mlflow-*.zip"), key=lambda entry: entry.stat().st_mtime)
        for entry in entries[:-_MAX_ENTRY_COUNT]:
            entry.unlink()
    return files


def create_zip(files: Mapping[str, bytes]) -> bytes:
    """Return an archive without timestamps, so that equal files give equal bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
