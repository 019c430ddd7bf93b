"""Text in the encodings that editors, shells and spreadsheets save."""

from pathlib import Path

import numpy as np

from lcrc_dist.data.formats.compression import Buffer, read_bytes
from lcrc_dist.data.limits import check_memory
from lcrc_dist.errors import InputError

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def decode_text(content: bytes) -> str | None:
    """Decode UTF-8, UTF-16 or Windows-1252, without a byte-order mark. Return None for binary content."""
    from charset_normalizer import from_bytes

    # The whole content is still decoded strictly. The minimal sample only disables the language heuristics,
    # which prefer Windows-1252 for valid UTF-8 that is mostly numbers.
    match = from_bytes(
        content, steps=1, chunk_size=1, threshold=100, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    return None if match is None else str(match)


def read_utf8(path: Path) -> Buffer:
    """Return a text file, which may be compressed, as UTF-8 with line feeds."""
    content = read_bytes(path)
    if np.frombuffer(content, np.uint8).max(initial=0) > 127:  # ASCII stays memory-mapped
        check_memory(path.name, 4 * len(content))
        content = (decode_text(content[:]) or "").encode()
    if not content or b"\0" in content[:4096]:
        raise InputError(f"{path} is neither a supported format nor text. Save a table as CSV in UTF-8")
    return content if content.find(b"\n") >= 0 else content[:].replace(b"\r", b"\n")
