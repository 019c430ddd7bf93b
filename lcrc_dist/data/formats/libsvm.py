"""libsvm text: a label and index:value pairs on each line."""

import io
import re
from pathlib import Path

from lcrc_dist.data.formats.options import ReadOptions
from lcrc_dist.data.formats.text import read_utf8
from lcrc_dist.data.limits import MAX_SPARSE_DIMENSION, check_memory, check_size
from lcrc_dist.data.table import NUMBER
from lcrc_dist.data.variables import Variables

_LINE = re.compile(rf"(?>{NUMBER})(\s+qid:\d+)?(\s+\d+:(?>{NUMBER}|(?i:nan|[-+]?inf)))*+".encode())
_CLOCK_TIMES = re.compile(rb"\S+(\t[0-2]?\d:[0-5]\d)+")


def is_libsvm(prefix: bytes, is_complete: bool) -> bool:
    """Return whether every line in `prefix`, the start of a file, is a label followed by pairs."""
    if not is_complete:
        prefix = b"".join(prefix.rsplit(maxsplit=1)[:-1])  # the last token may be truncated
    lines = [line.partition(b"#")[0].strip() for line in prefix.removeprefix(b"\xef\xbb\xbf").splitlines()]
    lines = list(filter(None, lines))[:20]
    has_pairs = any(b":" in line for line in lines)
    return has_pairs and all(map(_LINE.fullmatch, lines)) and not all(map(_CLOCK_TIMES.fullmatch, lines))


def read_libsvm(path: Path, options: ReadOptions) -> Variables:
    """Return the sparse matrix "x", with index k of the file in column k, and the labels "y"."""
    from scipy.sparse import csr_array
    from sklearn.datasets import load_svmlight_file

    content = read_utf8(path)
    check_memory(path.name, 3 * len(content))
    X, y = load_svmlight_file(io.BytesIO(content), zero_based=True)
    check_size(path.name, X.shape[1], MAX_SPARSE_DIMENSION, "features")
    return Variables({"x": csr_array(X), "y": y})
