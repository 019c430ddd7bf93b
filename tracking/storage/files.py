"""The names of a sweep directory's files, and checksummed reads and durable writes of them."""

import hashlib
import io
import os
import re
import zlib
from pathlib import Path

from tracking.storage.schema import FileRange

MANIFEST_FILE = "sweep.json"
JOURNAL_FILE = "journal.jsonl"
WEIGHTS_DIRECTORY = "weights"
REFITS_DIRECTORY = "best"
ARCHIVE_DIRECTORY = "archive"
ARRAYS_FILE = "arrays.npz"
MODEL_FILE = "model.npz"


def to_directory_name(text: str) -> str:
    """Return `text` if it is a safe file name, and otherwise a sanitized name with a hash of `text`."""
    sanitized = re.sub(r"[^\w.+-]+", "_", text).strip("._-")[:60]
    # The MLflow store is in the same directory as the sweeps.
    if sanitized == text and not sanitized.lower().startswith("mlflow"):
        return sanitized
    return f"{sanitized or 'sweep'}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def get_refit_directory(study_id: str, repeat: int, trial_number: int) -> str:
    """Return the directory of a refit's files, relative to the sweep directory."""
    return f"{REFITS_DIRECTORY}/{to_directory_name(study_id)}/{repeat}-{trial_number}"


def list_files(directory: Path, *subdirectories: str) -> list[str]:
    """Return the files and symbolic links below `subdirectories`, or else all, relative to `directory`."""
    paths = (path for name in subdirectories or ["."] for path in (directory / name).rglob("*"))
    return [str(path.relative_to(directory)) for path in paths if not path.is_dir(follow_symlinks=False)]


def resolve_path(directory: Path, location: FileRange) -> Path:
    """Return the file of `location`. A journal from elsewhere must not name files outside `directory`."""
    relative_path = Path(location.path)
    if relative_path.is_absolute() or ".." in relative_path.parts:
        raise FileNotFoundError(f"{location.path} is outside the sweep directory")
    return directory / relative_path


def read_range(directory: Path, location: FileRange) -> bytes | None:
    """Return the bytes at `location`, or None if they are missing, truncated or corrupt."""
    try:
        with resolve_path(directory, location).open("rb") as file:
            file.seek(location.offset)
            content = file.read(location.size)
    except FileNotFoundError, NotADirectoryError, IsADirectoryError:
        return None
    if location.crc32 is None:
        return content if len(content) == location.size and _is_intact_archive(content) else None
    return content if zlib.crc32(content) == location.crc32 else None


def _is_intact_archive(content: bytes) -> bool:
    """Format 1 stores no checksums, but its files are zip archives, which have their own."""
    import zipfile

    try:
        return zipfile.ZipFile(io.BytesIO(content)).testzip() is None
    except zipfile.BadZipFile, NotImplementedError, RuntimeError, ValueError, EOFError, zlib.error:
        return False


def write_at_offset(descriptor: int, content: bytes, offset: int) -> None:
    """Write all of `content` at `offset`. Repeating an interrupted call has the same result."""
    remaining = memoryview(content)
    while remaining:  # a full disk accepts part of a write, and raises on the next one
        written = os.pwrite(descriptor, remaining, offset)
        remaining, offset = remaining[written:], offset + written


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` with `content`, so that a crash leaves either the old or the new file."""
    temporary_path = path.with_suffix(".partial")
    with temporary_path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(path)
