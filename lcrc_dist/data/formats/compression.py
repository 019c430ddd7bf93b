"""The bytes of a file, decompressed if it is gzip, bzip2, xz or Zstandard."""

import mmap
import re
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

from lcrc_dist.data.limits import MAX_TEXT_BYTES, check_memory, check_size, translate_parse_errors
from lcrc_dist.errors import InputError

type Buffer = bytes | mmap.mmap

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
MAX_COMPRESSION_RATIO = 300
_CHUNK_SIZE = 1 << 25
_SIGNATURES = {"gzip": rb"\x1f\x8b", "bz2": rb"BZh\d1AY", "lzma": rb"\xfd7zXZ", "zstd": rb"\x28\xb5\x2f\xfd"}


def read_prefix(path: Path, size: int) -> bytes:
    """Return the first `size` bytes of the decompressed content."""
    with translate_parse_errors(path, "a valid compressed file"), path.open("rb") as file:
        return _open_decompressed(file).read(size)


def read_bytes(path: Path) -> Buffer:
    """Return the decompressed content. An uncompressed file is memory-mapped."""
    with translate_parse_errors(path, "a valid compressed file"), path.open("rb") as file:
        size = path.stat().st_size
        if (stream := _open_decompressed(file)) is file:
            _check_content_size(path.name, size)
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        chunks: list[bytes] = []
        while chunk := stream.read(_CHUNK_SIZE):
            chunks.append(chunk)
            if len(chunk) < _CHUNK_SIZE:
                continue
            # Extrapolate from the ratio so far, so that an oversized file is rejected after one chunk.
            ratio = len(chunks) * _CHUNK_SIZE / file.tell()
            if ratio > MAX_COMPRESSION_RATIO:
                raise InputError(
                    f"{path.name} is too large: it expands more than {MAX_COMPRESSION_RATIO}-fold. "
                    "Decompress it first"
                )
            _check_content_size(f"{path.name}, once decompressed,", int(ratio * size))
        return b"".join(chunks)


def _check_content_size(name: str, size: int) -> None:
    check_size(name, size, MAX_TEXT_BYTES, "bytes")
    check_memory(name, 2 * size)


def _open_decompressed(file: BinaryIO) -> Any:
    signature = file.read(8)
    file.seek(0)
    for module, pattern in _SIGNATURES.items():
        if re.match(pattern, signature):
            return import_module(f"compression.{module}").open(file)
    return file
