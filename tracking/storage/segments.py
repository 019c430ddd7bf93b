"""Segment files: trials' weights as consecutive .npz archives, so that a sweep needs few files."""

import os
import re
import zlib
from contextlib import suppress
from pathlib import Path

from tracking.storage.files import WEIGHTS_DIRECTORY, list_files, write_at_offset
from tracking.storage.schema import FileRange

# The second alternative is a format 1 file, which is a segment with one entry.
_SEGMENT_PATH = re.compile(rf"{WEIGHTS_DIRECTORY}/(?:segment-(\d+)\.bin|[^/]+/\d+-\d+\.npz)")


class SegmentWriter:
    """Appends to new segments. An existing one is never modified, since readers may have its offsets.

    Attributes
    ----------
    sizes : dict
        The size in bytes of each segment on disk, by relative path.
    """

    def __init__(self, directory: Path, max_segment_bytes: float, referenced_paths: set[str]) -> None:
        self._directory, self._max_segment_bytes = directory, max_segment_bytes
        names = filter(_SEGMENT_PATH.fullmatch, list_files(directory, WEIGHTS_DIRECTORY))
        self.sizes = {name: (directory / name).stat().st_size for name in names}
        matches = map(_SEGMENT_PATH.fullmatch, self.sizes.keys() | referenced_paths)
        self._last_number = max((int(match[1]) for match in matches if match and match[1]), default=0)
        self._descriptor: int | None = None
        self._path = ""
        self._needs_sync = False

    def append(self, content: bytes) -> FileRange:
        if self._descriptor is not None and self.sizes[self._path] >= self._max_segment_bytes:
            self.close()
        if self._descriptor is None:
            self._last_number += 1
            self._path = f"{WEIGHTS_DIRECTORY}/segment-{self._last_number:06d}.bin"
            (self._directory / WEIGHTS_DIRECTORY).mkdir(exist_ok=True)
            self.sizes[self._path] = 0
            self._descriptor = os.open(self._directory / self._path, os.O_WRONLY | os.O_CREAT, 0o666)
        location = FileRange(self._path, self.sizes[self._path], len(content), zlib.crc32(content))
        self._needs_sync = True
        write_at_offset(self._descriptor, content, location.offset)
        self.sizes[self._path] += len(content)
        return location

    def sync(self) -> None:
        if self._descriptor is not None and self._needs_sync:
            os.fsync(self._descriptor)
            self._needs_sync = False

    def close(self) -> None:
        """Sync and close the open segment. The next `append` starts a new one."""
        self.sync()
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def delete(self, relative_path: str) -> None:
        path = self._directory / relative_path
        path.unlink(missing_ok=True)
        del self.sizes[relative_path]
        if path.parent.name != WEIGHTS_DIRECTORY:
            with suppress(OSError):  # a format 1 study's directory, which is not empty yet
                path.parent.rmdir()
